import pkgutil
import re
from pathlib import Path
from textwrap import indent

import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from msvr.algorithms.metrics import roc_auc

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_dotted_name_exists(page):
    for name in re.findall(r"\bmsvr\.(?:algorithms|datasets|tuning)(?:\.\w+)*", page.read_text()):
        assert pkgutil.resolve_name(name) is not None


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def test_every_page_that_the_code_cites_exists():
    folders = ("algorithms", "benchmarks", "datasets", "examples", "tuning")
    code = "".join(file.read_text() for folder in folders for file in (ROOT / folder).rglob("*.py"))
    cited = set(re.findall(r"docs/([\w-]+\.md)", code))
    assert cited
    assert cited <= {page.name for page in PAGES}


def loops():
    """Both sides of each diff on the page about own loops, and the README's loop."""
    for diff in re.findall(r"```diff\n(.*?)```", (ROOT / "docs/own-loop.md").read_text(), re.DOTALL):
        for other in "+-":
            yield "\n".join(line[1:] for line in diff.splitlines() if not line.startswith(other))
    _, loop = re.findall(r"```python\n(.*?)```", PAGES[0].read_text(), re.DOTALL)
    yield "from msvr.algorithms.losses import APLoss, Indexed\nfor epoch in range(10):\n" + indent(loop, "    ")


@pytest.mark.parametrize("code", list(loops()), ids=range(7))
def test_each_loop_trains(code):
    torch.manual_seed(0)
    x, model = (
        torch.randn(1280, 8),
        torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.ReLU(), torch.nn.Linear(16, 1)),
    )
    y = (x[:, :1] + x[:, 1:2] > 1).float()
    dataset = TensorDataset(x, y)
    given = {"model": model, "dataset": dataset, "train_labels": y, "DataLoader": DataLoader}
    given |= {"loader": DataLoader(dataset, 64, shuffle=True), "optimizer": torch.optim.AdamW(model.parameters())}
    assert roc_auc(model(x).T, y.T.bool()) < 0.8
    exec(code, given)
    assert roc_auc(model(x).T, y.T.bool()) > 0.95


def test_the_parts_on_their_page_keep_the_contract():
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/own-parts.md").read_text(), re.DOTALL)), names)
    assert [names["check_part"](names[part]) for part in ("geometric", "Sign", "fade", "Lion")] == [[]] * 4


def test_the_code_on_the_page_about_statistics_calibrates_its_model():
    loop, stock, problem = re.findall(r"```python\n(.*?)```", (ROOT / "docs/statistics.md").read_text(), re.DOTALL)
    torch.manual_seed(0)
    names = {"torch": torch, "model": torch.nn.Linear(64, 3), "payoffs": torch.relu, "prices": torch.ones(3)}
    exec(loop + stock + problem, names := names | {"steps": 200, "make_model": lambda: names["model"]})
    assert names["Calibration"]().evaluate("val") < 0.01
