import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def run(monkeypatch, tmp_path, capsys):
    """Run an example, and return its variables and what it printed before `show`."""
    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    shown = []

    def show():
        plt.gcf().canvas.draw()
        shown.append(capsys.readouterr().out)

    def run_example(name):
        variables = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
        (output,) = shown
        assert capsys.readouterr().out == ""
        return SimpleNamespace(**variables, output=output)

    monkeypatch.setattr(plt, "show", show)
    yield run_example
    plt.close("all")


def test_every_example_has_a_test_and_is_listed():
    page = (EXAMPLES.parent / "docs" / "examples.md").read_text(encoding="utf-8")
    for script in EXAMPLES.glob("*.py"):
        assert hasattr(sys.modules[__name__], f"test_{script.stem}")
        assert script.name in page


def test_credit_approval(run):
    example = run("credit_approval")
    assert "synthetic" in example.output
    np.testing.assert_allclose(example.weights, [1, -1.5, 1, -12], rtol=0.2)
    np.testing.assert_array_equal(
        example.points > example.threshold,
        example.model.predict(example.X_new) == "repaid",
    )
    assert example.approved.sum() == example.MOST_APPROVALS


def test_widest_margin(run):
    example = run("widest_margin")
    *perceptrons, widest = example.clearances.values()
    assert example.output.count("accuracy 100%") == 3
    assert max(perceptrons) < widest
    assert example.model.margin_[0] == pytest.approx(2 * widest)


def test_four_svms(run):
    example = run("four_svms")
    for kernel, costs in example.costs.items():
        assert example.inside[kernel, np.inf] == 0
        for figures in example.widths, example.inside:
            assert (np.diff([figures[kernel, C] for C in costs]) > 0).all()


def test_kernel_trick(run):
    example = run("kernel_trick")
    assert example.difference < 1e-6
    assert example.scores["Cubic"] < 0.7
    assert example.scores["RBF"] > 0.98


def test_regression_tube(run):
    example = run("regression_tube")
    assert max(example.errors.values()) < example.NOISE / 2
    narrow, given, found = example.outside.values()
    assert narrow > given > found
    assert 0.05 < found <= 0.15


def test_novelty_detection(run):
    flagged = run("novelty_detection").flagged
    for (nu, _), shares in flagged.items():
        assert shares["training"] <= nu
        assert shares["new ordinary"] < shares["novel"] / 2
    assert flagged[0.05, 4]["novel"] > flagged[0.05, 0.5]["novel"] + 0.1


def test_string_kernel(run):
    example = run("string_kernel")
    assert example.search.best_params_["kernel_params"]["length"] >= 4
    assert example.accuracy > 0.95


def test_digits_search(run):
    example = run("digits_search")
    ours, theirs = example.searches.values()
    assert ours.best_score_ > 0.98
    np.testing.assert_allclose(
        ours.cv_results_["mean_test_score"],
        theirs.cv_results_["mean_test_score"],
        atol=0.002,
    )
    for words in [*example.searches, "1,347 rows", "off the clock"]:
        assert words in example.output
    assert example.comparison.equal_predictions > 0.995
    assert example.display.scores.max() == ours.best_score_
