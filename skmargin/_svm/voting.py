"""One-vs-one decisions. A positive value favours the pair's earlier class."""

from functools import cache

import numpy as np

from skmargin._utils.jit import jit
from skmargin._utils.typing import Array

UNSURE = -1


@cache
def class_pairs(n_classes: int) -> tuple[Array, Array]:
    """Return each pair's earlier and later class: (0, 1), (0, 2), ..., (1, 2), ..."""
    earlier, later = np.triu_indices(n_classes, 1)
    return earlier, later


def decisions(values: Array, n_classes: int, shape: str) -> Array:
    """Return the pairs' values as `decision_function` gives them."""
    if n_classes == 2:
        return 0.0 - values[:, 0]
    return values if shape == "ovo" else ovr_scores(values, n_classes)


def ovr_scores(values: Array, n_classes: int) -> Array:
    """Return each class's votes, with its summed values squashed to break ties."""
    scores = np.zeros((len(values), n_classes))
    _score(values, scores)
    return scores


def winners(
    values: Array, n_classes: int, break_ties: bool, doubt: Array | None = None
) -> Array:
    """Return each row's class, or UNSURE where an error of `doubt` could change it."""
    exact = doubt is None or not doubt.any()
    if exact and break_ties and n_classes > 2:
        return ovr_scores(values, n_classes).argmax(axis=1)
    chosen = np.empty(len(values), np.intp)
    _vote(values, np.zeros(len(values)) if exact else doubt, n_classes, exact, chosen)
    return chosen


@jit(_nrt=True)
def _score(values: Array, scores: Array) -> None:
    n_classes = scores.shape[1]
    totals = np.empty(n_classes)
    for row in range(len(values)):
        for i in range(n_classes):
            totals[i] = 0
        pair = 0
        for i in range(n_classes):
            for j in range(i + 1, n_classes):
                value = values[row, pair]
                scores[row, i] += value >= 0
                scores[row, j] += value < 0
                totals[i] += value
                totals[j] -= value
                pair += 1
            scores[row, i] += totals[i] / (3 * (abs(totals[i]) + 1))


@jit(_nrt=True)
def _vote(
    values: Array, doubt: Array, n_classes: int, exact: bool, chosen: Array
) -> None:
    tally = np.empty((2, n_classes), np.intp)
    wins, losses = tally[0], tally[1]
    for row in range(len(values)):
        for i in range(n_classes):
            wins[i] = losses[i] = 0
        pair = best = 0
        for i in range(n_classes):
            for j in range(i + 1, n_classes):
                value = values[row, pair]
                earlier, later = value > doubt[row], value <= -doubt[row]
                wins[i] += earlier
                losses[j] += earlier
                wins[j] += later
                losses[i] += later
                pair += 1
            best = i if wins[i] > wins[best] else best
        chosen[row] = best
        for i in range(n_classes):
            if not exact and i != best and n_classes - 1 - losses[i] >= wins[best]:
                chosen[row] = UNSURE
