"""The code in the README and the manual runs, and their links lead somewhere."""

import re
import sys
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))],
    ids=lambda page: page.name,
)
def test_code_runs_and_fits_a_model(page, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    fitted = []

    def watch(frame, event, argument):
        is_ours = frame.f_globals.get("__name__", "").startswith("skmargin.")
        if is_ours and frame.f_code.co_name in ("fit", "partial_fit"):
            fitted.append(True)
            sys.setprofile(None)

    sys.setprofile(watch)
    try:
        exec("\n".join(BLOCK.findall(page.read_text("utf-8"))), {})
    finally:
        sys.setprofile(None)
        plt.close("all")
    assert fitted


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+\.(?:md|png))", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_map_names_every_package_and_solver_file():
    text = (ROOT / "docs" / "code-map.md").read_text("utf-8")
    package = ROOT / "skmargin"
    files = [*package.glob("_solver*/[a-z]*.py"), *package.glob("_kernels/[a-z]*.py")]
    assert [file.name for file in files if f"`{file.name}`" not in text] == []
