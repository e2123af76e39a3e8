"""The code in the README and the manual runs, and their links lead somewhere."""

import re
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

import skmargin

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_code_runs(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(BLOCK.findall(page.read_text("utf-8"))), names)
    plt.close("all")
    assert any(
        getattr(skmargin, name) in [v for v in names.values() if callable(v)]
        for name in skmargin.__all__
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+\.(?:md|png))", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_map_names_every_package_and_solver_file():
    text = (ROOT / "docs" / "code-map.md").read_text("utf-8")
    package = ROOT / "skmargin"
    files = [*package.glob("_solver*/[a-z]*.py"), *package.glob("_kernels/[a-z]*.py")]
    assert [file.name for file in files if f"`{file.name}`" not in text] == []
