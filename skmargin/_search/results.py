"""Lay a search's outcomes out as GridSearchCV's `cv_results_`, with its warnings."""

import warnings
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from skmargin._search.scoring import Scores
from skmargin._utils.typing import Array


@dataclass(slots=True)
class Outcome:
    """What came of one point on one fold."""

    fit_time: float
    error: str | None = None  # the traceback of a failed fit, which has no scores
    score_time: float = 0.0
    scores: list[Scores] = field(default_factory=list)  # test, then perhaps train
    warnings: list[str] = field(default_factory=list)
    steps: int = 0
    violation: float = 0.0

    def record_solver(self, steps: Any, violations: Any) -> None:
        """Keep the most steps and the largest KKT violation of any pair."""
        self.steps, self.violation = int(np.max(steps)), float(np.max(violations))


Outcomes = dict[tuple[int, int], Outcome]  # by point and fold


def report_failures(outcomes: list[Outcome], error_score: Any) -> None:
    """Pass on the scorers' warnings and the failed fits. Raise if all failed."""
    for message in dict.fromkeys(note for one in outcomes for note in one.warnings):
        warnings.warn(message, stacklevel=5)
    errors = Counter(one.error for one in outcomes if one.error is not None)
    if not errors:
        return
    details = (
        "Set error_score='raise' to debug them. These are the errors:\n"
        + "\n".join(
            f"{'-' * 80}\n{count} fits failed with the following error:\n{error}"
            for error, count in errors.items()
        )
    )
    if errors.total() == len(outcomes):
        raise ValueError(
            f"\nAll the {len(outcomes)} fits failed, so probably your model is "
            f"misconfigured.\n{details}"
        )
    warnings.warn(
        f"\n{errors.total()} fits failed out of a total of {len(outcomes)}.\nThe score "
        "on these train-test partitions for these parameters will be set to "
        f"{error_score}.\n{details}",
        FitFailedWarning,
        stacklevel=5,
    )


def metric_names(outcomes: list[Outcome]) -> list[str] | None:
    """Return the names of several metrics, or None if there is just a score."""
    scores = (score for one in outcomes for score in one.scores)
    return next((list(score) for score in scores if isinstance(score, dict)), None)


def cv_results(
    points: list[dict[str, Any]], outcomes: list[Outcome], error_score: Any
) -> dict[str, Any]:
    """Return the table, with GridSearchCV's keys in its order. Folds vary fastest."""
    results: dict[str, Any] = {}

    def summarise(name: str, values: list[Any], by_split: bool = False) -> Array:
        table = np.array(values, dtype=np.float64).reshape(len(points), -1)
        if by_split:
            results.update({f"split{k}_{name}": row for k, row in enumerate(table.T)})
        with np.errstate(invalid="ignore"):  # infinite scores have no deviation
            results[f"mean_{name}"] = table.mean(axis=1)
            results[f"std_{name}"] = table.std(axis=1)
        return results[f"mean_{name}"]

    summarise("fit_time", [one.fit_time for one in outcomes])
    summarise("score_time", [one.score_time for one in outcomes])
    for name in dict.fromkeys(name for point in points for name in point):
        results[f"param_{name}"] = _parameter_column(points, name)
    results["params"] = points
    sides = ("test", "train")[: max(len(one.scores) for one in outcomes)]
    for metric in metric_names(outcomes) or ["score"]:
        for at, side in enumerate(sides):
            scores = [one.scores[at] if one.scores else error_score for one in outcomes]
            values = [one[metric] if isinstance(one, dict) else one for one in scores]
            means = summarise(f"{side}_{metric}", values, by_split=True)
            if not np.isfinite(means).all():
                warnings.warn(
                    f"One or more of the {side} scores are non-finite: {means}",
                    stacklevel=5,
                )
            if side == "test":
                results[f"rank_test_{metric}"] = _ranks(means)
    return results


def _ranks(means: Array) -> Array:
    """Return 1 plus the number of better points. NaN is the worst score."""
    losses = np.where(np.isnan(means), np.inf, -means)
    return (np.searchsorted(np.sort(losses), losses) + 1).astype(np.int32)


def _parameter_column(points: list[dict[str, Any]], name: str) -> Any:
    """Return a parameter's values, masked at the points that do not set it."""
    values = {at: point[name] for at, point in enumerate(points) if name in point}
    numeric = all(
        isinstance(value, (int, float, np.number, np.bool_))
        for value in values.values()
    )
    dtype = np.array(list(values.values())).dtype if numeric else object
    data, mask = np.empty(len(points), dtype), np.ones(len(points), bool)
    for at, value in values.items():
        data[at], mask[at] = value, False
    return np.ma.MaskedArray(data, mask)
