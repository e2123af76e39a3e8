"""The progress bar."""

import sys

import pytest

from skmargin._utils import progress as module
from skmargin._utils.progress import progress


@pytest.fixture(autouse=True)
def shown_at_once(monkeypatch):
    monkeypatch.setattr(module, "QUIET_SECONDS", 0)


def test_an_estimate_ends_at_the_total(capsys):
    with progress(1, "Title", 4) as advance:
        advance(1)
    assert "Title: 100%" in capsys.readouterr().err


def test_without_an_estimate_the_work_is_only_counted(capsys):
    with progress(1, "Title", 4, estimate=False) as advance:
        advance(1200), advance(34)
    shown = capsys.readouterr().err
    assert "Title: 1,234 done, 00:00" in shown
    assert not set("%<") & set(shown)


def test_no_bar_without_a_standard_error(capsys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", None)
        with progress(1, "Title", 4) as advance:
            advance(1)
    assert capsys.readouterr() == ("", "")
