"""Class probabilities that never contradict the predicted label.

Each pair's probability is a sigmoid of its decision value. Unlike Platt's, the sigmoid
has a slope but no offset, so that it crosses 1/2 on the decision boundary.
"""

from typing import Any

import numpy as np
from scipy.special import expit, logsumexp
from sklearn.utils import check_random_state

from skmargin._solvers.dual import Limits, Problem, screening_dtype
from skmargin._solvers.family import solve_family
from skmargin._solvers.solution import Solution
from skmargin._svm.voting import class_pairs
from skmargin._utils.typing import Array

FOLDS = 5
_LEAST_SLOPE = 1e-3
_LEAD = 1e-9  # of the predicted class's log probability, where it had to be raised


def assign_folds(identities: Array, labels: Array, random_state: Any) -> Array:
    """Deal each class's rows out to the folds, equal rows to the same one."""
    order = np.arange(len(labels))
    if random_state is not None:
        shuffled = check_random_state(random_state).permutation(len(labels))
        order = shuffled[np.argsort(labels[shuffled], kind="stable")]
    _, first, inverse = np.unique(identities, return_index=True, return_inverse=True)
    return np.argsort(order)[first][inverse] % FOLDS


def pair_slope(
    problem: Problem, solution: Solution, folds: Array, weights: Array, limits: Limits
) -> float:
    """Fit the sigmoid's slope to decision values from cross-validation."""
    gram, ids, t, lower, upper = problem
    training = folds != np.arange(FOLDS)[:, None]
    # A fold that holds all of a class is not left out.
    training[~(training[:, t > 0].any(axis=1) & training[:, t < 0].any(axis=1))] = True
    lower, upper = (np.where(training, bound, 0)[:, None] for bound in (lower, upper))
    family = solve_family(
        Problem(gram, ids, t, lower, upper), limits, "auto", solution.c
    )
    support = family.support
    c = family.c[:, 0, support].T
    values = gram.product(
        ids, ids[support], c, screening_dtype(gram, problem.strain), limits.team
    )
    values = values[np.arange(len(t)), folds] + family.intercepts[folds, 0]
    return _fit_slope(t * values, t, weights)


def _fit_slope(margins: Array, t: Array, weights: Array) -> float:
    """Minimise the log loss against smoothed targets, by Newton's method."""
    totals = np.where(t > 0, weights[t > 0].sum(), weights[t < 0].sum())
    targets = (totals + 0.5) / (totals + 1)
    slope = 0.0
    for _ in range(100):  # the gradient is concave, so the steps rise to its root
        p = expit(slope * margins)
        curvature = (weights * margins**2) @ (p * (1 - p))
        step = (weights * margins) @ (targets - p) / curvature if curvature > 0 else 0
        if step <= 1e-12 * slope:
            break
        slope += step
    return max(slope, _LEAST_SLOPE)


def log_probabilities(logits: Array, predicted: Array, present: Array) -> Array:
    """Couple the pairs' log odds into one distribution, led by the predicted class.

    p(i) is proportional to 1 / (1 + the sum over j of the odds of j against i), which
    is exact whenever the pairs agree with each other (Price et al., 1995).
    """
    n_rows, n_classes = len(logits), len(present)
    earlier, later = class_pairs(n_classes)
    against = np.zeros((n_rows, n_classes, n_classes))
    against[:, earlier, later], against[:, later, earlier] = -logits, logits
    scores = np.where(present, -logsumexp(against[:, :, present], axis=2), -np.inf)
    rows = np.arange(n_rows)
    own = scores[rows, predicted].copy()
    scores[rows, predicted] = -np.inf
    scores[rows, predicted] = np.maximum(own, scores.max(axis=1) + _LEAD)
    return scores - logsumexp(scores, axis=1, keepdims=True)
