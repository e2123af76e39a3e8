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


# Field, label, format, and the words for KernelSVC's figure being less and greater.
_ROWS = (
    ("score", "Accuracy", "{:.4f}", "lower", "higher"),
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
        The means over the folds of `score` (accuracy), `fit_time` and `predict_time`
        (seconds), `n_support` and `dual_objective` (summed over the pairs of classes);
        the largest `kkt_violation`; and the number of `unconverged_fits`.
    svc : named tuple or None
        The same for SVC, or None if it raised an error.
    equal_predictions : float
        The share of test rows that got the same label from both. NaN without `svc`.
    largest_difference : float
        The largest difference in a test row's one-vs-one decision values. NaN without
        `svc`.
    n_splits : int
        Number of folds.
    notes : tuple of str
        Settings that SVC has no counterpart for, and fits that stopped short or failed.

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

    def __repr__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        line = "{{:<{}}}  {{:>{}}}  {{:>{}}}  {{}}".format(*widths)
        table = [line.format(*row).rstrip() for row in cells]
        remarks = [textwrap.fill(remark, 79) for remark in self._remarks()]
        return "\n".join([*table, "", *remarks])

    def _repr_html_(self) -> str:
        header, *rows = self._cells()
        head = f"<tr><th>{'</th><th>'.join(header)}</th></tr>"
        body = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows)
        remarks = "<br>".join(map(html.escape, self._remarks()))
        return (
            f"<table><thead>{head}</thead><tbody>{body}</tbody></table><p>{remarks}</p>"
        )

    def _cells(self) -> list[tuple[str, str, str, str]]:
        cells = [("", "KernelSVC", "SVC", "KernelSVC is")]
        for field, label, style, less, greater in _ROWS:
            ours = getattr(self.kernel_svc, field)
            if self.svc is None:
                cells.append((label, style.format(ours), "failed", ""))
                continue
            theirs = getattr(self.svc, field)
            verdict = less if ours < theirs else greater
            if style.format(ours) == style.format(theirs):
                verdict = "the same"
            elif field.endswith("time") and min(ours, theirs) > 0:
                verdict = f"{max(ours / theirs, theirs / ours):.2f}x {verdict}"
            cells.append((label, style.format(ours), style.format(theirs), verdict))
        return cells

    def _remarks(self) -> list[str]:
        agreement = []
        if self.svc is not None:
            share = math.floor(self.equal_predictions * 1e4) / 1e4  # never up to 100%
            agreement = [
                f"Equal predictions: {share:.2%}",
                f"Largest difference in decision values: {self.largest_difference:.1e}",
            ]
        method = (
            f"Means over {self.n_splits} fold(s); the KKT violation is the worst. "
            "Times leave out compilation and preprocessing. KernelSVC uses n_jobs "
            "threads, and SVC one."
        )
        return [*agreement, method, *(f"Note: {note}" for note in self.notes)]
