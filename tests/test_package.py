import ast
import subprocess
import sys
import zipfile
from pathlib import Path
from shutil import copy, copytree, ignore_patterns

ROOT = Path(__file__).parents[1]
PARTS = ("algorithms", "datasets", "tuning")


def test_the_wheel_holds_every_file_under_msvr(tmp_path):
    for part in PARTS:
        copytree(ROOT / part, tmp_path / part, ignore=ignore_patterns("__pycache__"))
    expected = {f"msvr/{file.relative_to(tmp_path).as_posix()}" for file in tmp_path.rglob("*") if file.is_file()}
    for name in ("pyproject.toml", "README.md"):
        copy(ROOT / name, tmp_path)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=tmp_path, check=True, capture_output=True
    )
    with zipfile.ZipFile(next((tmp_path / "dist").glob("*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
    assert {f"msvr/{part}/py.typed" for part in PARTS} <= expected


def test_a_checkout_does_not_hide_hugging_faces_datasets():
    assert not (ROOT / "datasets/__init__.py").exists()


def test_the_algorithms_name_no_other_library_than_torch():
    named = set()
    for file in (ROOT / "algorithms").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                named |= {(file.name, alias.name.split(".")[0]) for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                named.add((file.name, node.module.split(".")[0]))
    others = {(file, name) for file, name in named if name not in {"torch", *sys.stdlib_module_names}}
    assert others == {("tuned.py", "yaml")}  # only to read a file


IMPORT_AND_STEP = """
import pkgutil, sys, torch, msvr.algorithms as package

before = {name.split(".")[0] for name in sys.modules}
compiling = [f"msvr.algorithms.fusion.{name}" for name in ("graph", "compiler", "cuda_graph")]
for found in pkgutil.walk_packages(package.__path__, "msvr.algorithms."):
    if found.name not in compiling:
        __import__(found.name)
package.Solver(package.checks.toys.Bowl()).step()
print(sorted({name.split(".")[0] for name in sys.modules} - before - sys.stdlib_module_names))
print([name for name in sys.modules if name.startswith(("msvr.tuning", "msvr.datasets"))])
"""


def test_only_compiling_makes_the_algorithms_load_more_than_torch():
    """Some parts of torch bring SymPy, which takes a second in every worker."""
    assert subprocess.check_output([sys.executable, "-c", IMPORT_AND_STEP], text=True) == "[]\n[]\n"
