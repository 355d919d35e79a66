"""Holds the layout that docs/architecture.md shows."""

import ast
import re
import subprocess
import sys
import tomllib
from collections import Counter
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest
from commands import TINY

ROOT = Path(__file__).parents[1]
#: A part may import those in the rows above its own.
LAYERS = {
    "algorithms": [
        ("errors", "upgrade"),
        ("options", "own", "outputs", "batches"),
        ("problem", "models", "sources", "moments"),
        ("parts", "rows"),
        ("settings", "rules"),
        ("schedules", "fusion"),
        ("engine",),
        ("scoring", "solver"),
        ("objectives", "metrics", "monitor"),
        ("losses", "checks"),
        ("tuned", "frameworks"),
        ("correction",),
        ("optim",),
    ],
    "tuning": [
        ("errors", "console", "digits"),
        ("paths", "notes"),
        ("signals", "config"),
        ("storage",),
        ("record",),
        ("encoders", "wording"),
        ("training",),
        ("search",),
        ("strategies", "workloads"),
        ("plan", "backends", "report"),
        ("commands", "trainables"),
        ("cli",),
        ("launcher", "__main__"),
    ],
    "datasets": [
        ("spec", "dataset"),
        ("files", "splitting", "pixels", "raw"),
        ("formats", "assembly"),
        ("images", "text", "frames"),
        ("tabular",),
        ("load",),
    ],
}
#: The only parts of `tuning` that may import a library.
LIBRARIES = {"ray": {"backends", "trainables"}, "optuna": {"record", "search", "report"}, "tensorboard": {"record"}}
INTERNALS = {"ray": "msvr.tuning.backends.ray_internals", "optuna": "msvr.tuning.search.optuna_internals"}

FILES = {
    ".".join(("msvr", *file.relative_to(ROOT).with_suffix("").parts)).removesuffix(".__init__"): file
    for top in ("algorithms", "datasets", "tuning")
    for file in (ROOT / top).rglob("*.py")
}


def nodes(module):
    return ast.walk(ast.parse(FILES[module].read_text()))


def imports(module):
    """Those inside functions too, and those that only a type checker reads."""
    package = module if FILES[module].name == "__init__.py" else module.rpartition(".")[0]
    for node in nodes(module):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            for name in (f"{base}.{alias.name}" for alias in node.names):
                yield base if base in FILES and name not in FILES else name


IMPORTS = {module: set(imports(module)) for module in FILES}


def test_no_import_cycle():
    graph = {module: found & FILES.keys() for module, found in IMPORTS.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(FILES)


def test_only_tuning_imports_the_other_two():
    for module, found in IMPORTS.items():
        tops = {name.split(".")[1] for name in found if name.startswith("msvr.")}
        assert module.startswith("msvr.tuning") or tops <= {module.split(".")[1]}, module


@pytest.mark.parametrize("top", LAYERS)
def test_a_part_imports_only_lower_layers(top):
    rank = {part: place for place, parts in enumerate(LAYERS[top]) for part in parts}
    for module in (name for name in FILES if name.startswith(f"msvr.{top}.")):
        own = module.split(".")[2]
        others = {name.split(".")[2] for name in IMPORTS[module] if name.startswith(f"msvr.{top}.")} - {own}
        assert not {part for part in others if rank[part] >= rank[own]}, module


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_library_stays_in_its_parts(library):
    users = {module for module, found in IMPORTS.items() if library in {name.split(".")[0] for name in found}}
    assert {".".join(module.split(".")[1:3]) for module in users} <= {f"tuning.{part}" for part in LIBRARIES[library]}


@pytest.mark.parametrize("library", INTERNALS)
def test_private_parts_of_a_library_stand_in_one_module_and_its_version_is_capped(library):
    def private(node):
        if isinstance(node, ast.Attribute):
            return re.match("_[a-z]", node.attr) and ast.unparse(node.value) not in ("self", "cls")
        if isinstance(node, ast.ClassDef) and any(ast.unparse(base).startswith(library) for base in node.bases):
            return any(re.match("_[a-z]", getattr(member, "name", "")) for member in node.body)
        return isinstance(node, ast.Constant) and str(node.value).startswith(f"{library}._")

    users = {m: [name for name in found if name.split(".")[0] == library] for m, found in IMPORTS.items()}
    found = {m for m, names in users.items() if names and ("._" in " ".join(names) or any(map(private, nodes(m))))}
    assert found == {INTERNALS[library]}

    major, minor = re.search(rf"^{library}==(\d+)\.(\d+)", (ROOT / "constraints.txt").read_text(), re.M).groups()
    needs = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert next(need for need in needs if need.startswith(library)).endswith(f",<{major}.{int(minor) + 1}")


def test_only_the_list_of_kinds_names_a_strategy_or_a_workload():
    for module, found in IMPORTS.items():
        for part in ("msvr.tuning.strategies", "msvr.tuning.workloads"):
            is_allowed = module.startswith(part) or module == "msvr.tuning.plan.kinds"
            assert is_allowed or not any(name.startswith(part) for name in found), module


def test_no_two_classes_share_a_name():
    names = Counter(node.name for module in FILES for node in nodes(module) if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_a_study_in_this_process_imports_no_ray(tmp_path):
    program = (
        "import sys; from msvr.tuning.commands.tune import run_here\n"
        f"print(run_here({TINY}, sys.argv[1])['status'], 'ray' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "finished False\n"
