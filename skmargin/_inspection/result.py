"""The result of a comparison, and its table."""

import html
import math
import textwrap
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Measurements(NamedTuple):
    """One model's figures. :class:`SVCComparison` describes the fields."""

    score: float
    fit_time: float
    predict_time: float
    n_support: float
    dual_objective: float
    kkt_violation: float
    unconverged_fits: int


def over_folds(folds: list[Measurements]) -> Measurements:
    """Return the folds' means, but their worst violation and total of failures."""
    means = Measurements(*np.mean(folds, axis=0).tolist())
    return means._replace(
        kkt_violation=max(fold.kkt_violation for fold in folds),
        unconverged_fits=sum(fold.unconverged_fits for fold in folds),
    )


_TIMING_NOISE = 1.2  # times within this ratio of each other get no verdict
# Field, label, format, and the words for our figure being less and greater.
_ROWS = (
    ("score", "", "{:.4f}", "lower", "higher"),
    ("fit_time", "Fit time (s)", "{:.3g}", "faster", "slower"),
    ("predict_time", "Predict time (s)", "{:.3g}", "faster", "slower"),
    ("n_support", "Support vectors", "{:.1f}", "fewer", "more"),
    ("dual_objective", "Dual objective", "{:.9g}", "lower (worse)", "higher (better)"),
    ("kkt_violation", "KKT violation", "{:.1e}", "lower (better)", "higher (worse)"),
)


@dataclass(frozen=True, repr=False)
class SVCComparison:
    """What :func:`compare_with_svc` found. It prints as a table.

    Attributes
    ----------
    kernel_svc : named tuple
        Our model's figures: the means over the folds of `score`, `fit_time` and
        `predict_time` (seconds), `n_support` and `dual_objective` (summed over the
        pairs of classes); the largest `kkt_violation`; and the number of
        `unconverged_fits`.
    svc : named tuple or None
        The same for scikit-learn's model, or None if it raised an error.
    equal_predictions : float
        The share of test rows that got the same label from both. NaN without `svc`,
        and for regression.
    largest_difference : float
        The largest difference in a test row's one-vs-one decision values, or in its
        predicted target. NaN without `svc`.
    n_splits : int
        Number of folds.
    notes : tuple of str
        Settings without a counterpart, and fits that stopped short or failed.
    names : tuple of str
        The classes of the two models, ours first.
    score_name : str
        What `score` measures.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skmargin import KernelSVC, compare_with_svc
    >>> result = compare_with_svc(KernelSVC(), *load_iris(return_X_y=True))
    >>> round(result.kernel_svc.score, 3), round(result.svc.score, 3)
    (0.967, 0.967)
    """

    kernel_svc: Measurements
    svc: Measurements | None
    equal_predictions: float
    largest_difference: float
    n_splits: int
    notes: tuple[str, ...]
    names: tuple[str, str] = ("KernelSVC", "SVC")
    score_name: str = "Accuracy"

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        line = "{{:<{}}}  {{:>{}}}  {{:>{}}}  {{}}".format(*widths)
        table = [line.format(*row).rstrip() for row in cells]
        remarks = [textwrap.fill(remark, 79) for remark in self._remarks()]
        return "\n".join([*table, "", *remarks])

    def _repr_html_(self) -> str:
        header, *rows = [map(html.escape, row) for row in self._cells()]
        head = f"<tr><th>{'</th><th>'.join(header)}</th></tr>"
        body = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows)
        remarks = "<br>".join(map(html.escape, self._remarks()))
        return (
            f"<table><thead>{head}</thead><tbody>{body}</tbody></table><p>{remarks}</p>"
        )

    def _cells(self) -> list[tuple[str, str, str, str]]:
        cells = [("", *self.names, f"{self.names[0]} is")]
        for field, label, style, less, greater in _ROWS:
            label, ours = label or self.score_name, getattr(self.kernel_svc, field)
            if self.svc is None:
                cells.append((label, style.format(ours), "failed", ""))
                continue
            theirs = getattr(self.svc, field)
            verdict = less if ours < theirs else greater
            if math.isnan(ours - theirs):
                verdict = ""
            elif field.endswith("time") and min(ours, theirs) > 0:
                ratio = max(ours / theirs, theirs / ours)
                clear = ratio >= _TIMING_NOISE
                verdict = f"{ratio:.2f}x {verdict}" if clear else "about the same"
            elif style.format(ours) == style.format(theirs):
                verdict = "the same"
            cells.append((label, style.format(ours), style.format(theirs), verdict))
        return cells

    def _remarks(self) -> list[str]:
        agreement = []
        if not math.isnan(self.equal_predictions):
            share = math.floor(self.equal_predictions * 1e4) / 1e4  # never up to 100%
            agreement = [
                f"Equal predictions: {share:.2%}",
                f"Largest difference in decision values: {self.largest_difference:.1e}",
            ]
        elif self.svc is not None:
            agreement = [
                f"Largest difference in predictions: {self.largest_difference:.1e}"
            ]
        method = (
            f"Means over {self.n_splits} fold(s); the KKT violation is the worst. "
            "Times leave out compilation and preprocessing, and short ones are the "
            f"best of several runs. {self.names[0]} uses n_jobs threads, and "
            f"{self.names[1]} one."
        )
        return [*agreement, method, *(f"Note: {note}" for note in self.notes)]
