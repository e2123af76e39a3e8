"""Read from a search's `cv_results_` the scores that can be set side by side."""

from typing import Any, NamedTuple

import numpy as np

from skmargin._utils.typing import Array

UNSET = "unset"
_MEAN = "mean_test_"


class Candidates(NamedTuple):
    """Each candidate's parameters and mean score, and which of them was chosen."""

    names: dict[Any, str]  # from a parameter's full name to its column's
    columns: dict[str, list[Any]]
    means: Array
    best: int
    metric: str
    verdict: str
    round_label: str


def read_results(search: Any, metric: str | None, iteration: int | None) -> Candidates:
    """Return a search's candidates; of a halving search, those of one round."""
    results = search.cv_results_
    metric, means, best = _scores(search, metric)
    points = list(results["params"])
    verdict, round_label = f"Best: {means[best]:.4g}", ""
    if "iter" in results:
        # From scikit-learn 1.10, `cv_results_` has the last round alone.
        results = getattr(search, "all_cv_results_", results)
        rounds = np.unique(results["iter"])
        if not -len(rounds) <= (iteration or 0) < len(rounds):
            raise ValueError(f"iteration must be one of {rounds}; got {iteration}.")
        kept = np.flatnonzero(results["iter"] == rounds[iteration or 0])
        winner = _without(search.resource, points[best])
        points = [_without(search.resource, results["params"][at]) for at in kept]
        means = results[_MEAN + metric][kept]
        best = list(map(repr, points)).index(repr(winner))  # values may be arrays
        verdict = "Winner of the last round"
        round_label = (
            f" in round {results['iter'][kept[0]]} "
            f"({search.resource}={results['n_resources'][kept[0]]})"
        )
    elif iteration is not None:
        raise ValueError("iteration picks a round, which only a halving search has.")
    if np.isnan(means).all():
        raise ValueError(f"Every {_MEAN}{metric} is NaN, so there is nothing to draw.")
    names = _short_names(points)
    columns = {
        short: [point.get(name, UNSET) for point in points]
        for name, short in names.items()
    }
    return Candidates(names, columns, means, best, metric, verdict, round_label)


def _scores(search: Any, metric: str | None) -> tuple[str, Array, int]:
    """Return the metric's name, its mean scores and the best candidate's position."""
    results = search.cv_results_
    metrics = [key.removeprefix(_MEAN) for key in results if key.startswith(_MEAN)]
    chosen_by = metrics[0] if len(metrics) == 1 else getattr(search, "refit", None)
    metric = metric or chosen_by
    if metric is None or metric not in metrics:
        raise ValueError(f"Pass one of this search's scorers as metric: {metrics}.")
    means = np.asarray(results[_MEAN + metric], dtype=float)
    best = np.where(np.isnan(means), -np.inf, means).argmax()
    if metric == chosen_by:  # a callable refit or a last round may choose another
        best = getattr(search, "best_index_", best)
    return metric, means, int(best)


def _without(resource: str, point: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in point.items() if name != resource}


def _short_names(points: list[dict[str, Any]]) -> dict[Any, str]:
    """Map each parameter to its name without a step's prefix, where that is unique."""
    ends = {name: name.split("__")[-1] for point in points for name in point}
    taken = list(ends.values())
    return {name: end if taken.count(end) == 1 else name for name, end in ends.items()}
