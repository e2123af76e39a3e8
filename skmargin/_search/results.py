"""Lay a search's trials out as GridSearchCV's `cv_results_`."""

from typing import Any

import numpy as np
from scipy.stats import rankdata

from skmargin._search.study import Trial


def by_grid_point(trials: list[Trial], C_positions: list[int]) -> Trial:
    """Stack the trials as (grid points, folds), with C varying slowest."""
    stacked: Any = np.array(trials)[..., C_positions]  # settings, fields, folds, Cs
    return Trial(
        *stacked.transpose(1, 3, 0, 2).reshape(len(Trial._fields), -1, stacked.shape[2])
    )


def cv_results(points: list[dict[str, Any]], outcome: Trial) -> dict[str, Any]:
    """Return the table, with GridSearchCV's keys in its order."""
    results: dict[str, Any] = {}

    def summarise(name: str, values: Any) -> None:
        results[f"mean_{name}"], results[f"std_{name}"] = (
            values.mean(axis=1),
            values.std(axis=1),
        )

    summarise("fit_time", outcome.fit_times)
    summarise("score_time", outcome.score_times)
    for name in points[0]:
        values = [point[name] for point in points]
        dtype = object if any(isinstance(value, str) for value in values) else None
        results[f"param_{name}"] = np.ma.MaskedArray(values, mask=False, dtype=dtype)
    results["params"] = points
    for fold, scores in enumerate(outcome.scores.T):
        results[f"split{fold}_test_score"] = scores
    summarise("test_score", np.ascontiguousarray(outcome.scores))
    means = np.where(
        np.isnan(results["mean_test_score"]), -np.inf, results["mean_test_score"]
    )
    results["rank_test_score"] = rankdata(-means, method="min").astype(np.int32)
    return results
