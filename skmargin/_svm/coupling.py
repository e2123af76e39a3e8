"""Couple the log odds of each pair of classes into one distribution."""

import math

import numpy as np

from skmargin._utils.jit import jit
from skmargin._utils.typing import Array

_LEAD = 1e-9  # of the predicted class's log probability, where it had to be raised
_LARGEST_LOGIT = 1e300
_SUREST_LOGIT = math.log(1e7)  # or an outlying row could rule its own class out
_SETTLED = 1e-11  # the relative change of every probability in a sweep
_MOST_SWEEPS = 200


def log_probabilities(
    logits: Array,
    predicted: Array,
    present: Array,
    *,
    has_offsets: bool,
    closed_form: bool = False,
) -> Array:
    """Return each row's log probabilities, from log odds for each pair's earlier class.

    If no sigmoid of the model has an offset, every pair agrees with its vote, and the
    `predicted` class is kept in the lead. Classes not `present` get no probability.

    Models fitted by 0.1.0 ask for the `closed_form`. It is exact for two classes, but
    with more, one pair's extreme odds can rule out the likeliest class.
    """
    logits = np.ascontiguousarray(logits, np.float64)
    classes = np.flatnonzero(present)
    tables = np.empty((2, len(classes), len(classes)))
    scores = np.empty((len(logits), len(classes)))
    if closed_form or len(classes) == 2:
        _in_closed_form(logits, classes, len(present), tables[0], scores)
    else:
        _by_least_squares(logits, classes, len(present), tables, scores)
    # Scores may be so large that adding the lead, or a log of the total, is lost.
    scores -= scores.max(axis=1, keepdims=True)
    result = np.full((len(logits), len(present)), -np.inf)
    result[:, classes] = scores
    if not has_offsets:
        rows = np.arange(len(logits))
        own = result[rows, predicted]
        result[rows, predicted] = -np.inf
        result[rows, predicted] = np.maximum(own, result.max(axis=1) + _LEAD)
    result -= np.log(np.exp(result).sum(axis=1, keepdims=True))
    return result


@jit(no_cpython_wrapper=True)
def _tabulate(
    logits: Array, classes: Array, n_classes: int, limit: float, table: Array
) -> None:
    """Fill table[i, j] with the log odds of j against i. NaN is no evidence."""
    for i in range(len(classes)):
        earlier = classes[i]
        before = earlier * (2 * n_classes - earlier - 3) // 2 - 1
        table[i, i] = 0
        for j in range(i + 1, len(classes)):
            logit = logits[before + classes[j]]
            if not -limit < logit < limit:
                logit = limit if logit > 0 else -limit if logit < 0 else 0.0
            table[i, j], table[j, i] = -logit, logit


@jit()
def _in_closed_form(
    logits: Array, classes: Array, n_classes: int, table: Array, scores: Array
) -> None:
    """p(i) is proportional to 1 / (1 + the sum over j of the odds of j against i).

    That is exact whenever the pairs agree with each other (Price et al., 1995).
    """
    for row in range(len(logits)):
        _tabulate(logits[row], classes, n_classes, _LARGEST_LOGIT, table)
        for i in range(len(classes)):
            largest = total = 0.0
            for j in range(len(classes)):
                largest = table[i, j] if table[i, j] > largest else largest
            for j in range(len(classes)):
                total += math.exp(table[i, j] - largest)
            scores[row, i] = -largest - math.log(total)


@jit(fastmath={"reassoc", "contract"})
def _by_least_squares(
    logits: Array, classes: Array, n_classes: int, tables: Array, scores: Array
) -> None:
    """Minimise the sum over pairs of (r[j, i] p[i] - r[i, j] p[j])², where p sums to 1.

    r[i, j] is the chance that i beats j (Wu, Lin and Weng, 2004, their second method).
    At the optimum, half the gradient in each p[i] equals the objective. Solving that
    for one p[i] after another adds only positive terms, so tiny ones stay accurate.
    """
    k, wins, losses = len(classes), tables[0], tables[1]
    for row in range(len(logits)):
        _tabulate(logits[row], classes, n_classes, _SUREST_LOGIT, wins)
        p = scores[row]
        for i in range(k):
            p[i], losses[i, i] = 1 / k, 0
            for j in range(i + 1, k):
                odds_against = math.exp(wins[i, j])
                wins[i, j] = losses[j, i] = 1 / (1 + odds_against)
                wins[j, i] = losses[i, j] = odds_against / (1 + odds_against)
        for _ in range(_MOST_SWEEPS):
            objective = total = 0.0
            for i in range(k):
                for j in range(k):
                    gap = losses[i, j] * p[i] - wins[i, j] * p[j]
                    objective += gap * gap / 2
            settled = True
            for i in range(k):
                support, curvature = objective, 0.0
                for j in range(k):
                    support += losses[i, j] * wins[i, j] * p[j]
                    curvature += losses[i, j] * losses[i, j]
                settled &= abs(support - curvature * p[i]) <= _SETTLED * support
                p[i] = support / curvature
                total += p[i]
            for i in range(k):
                p[i] /= total
            if settled:
                break
        for i in range(k):
            p[i] = math.log(p[i])
