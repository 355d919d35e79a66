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


def test_the_algorithms_import_only_torch():
    program = (
        "import pkgutil, sys, torch, msvr.algorithms as package\n"
        "import torch._inductor.fx_utils, torch.fx.experimental.proxy_tensor\n"  # its compiler brings SymPy
        "before = {name.split('.')[0] for name in sys.modules}\n"
        "for found in pkgutil.walk_packages(package.__path__, 'msvr.algorithms.'): __import__(found.name)\n"
        "print(sorted({name.split('.')[0] for name in sys.modules} - before - sys.stdlib_module_names))\n"
        "print([name for name in sys.modules if name.startswith(('msvr.tuning', 'msvr.datasets'))])"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n[]\n"
