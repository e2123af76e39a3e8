"""Class probabilities: Platt's sigmoid for each pair of classes, coupled into one.

A fit takes these steps, over flat arrays in which pair p owns [edges[p]:edges[p + 1]].

1. `calibration_weights` and `assign_folds`, once, on the distinct rows.
2. Solve each pair again for each f in range(FOLDS), without the rows of fold f (a row
   whose fold is FOLDS is in all of them). Where that would leave a class no rows, the
   final model stands in for the fold's. Solve to `fold_tolerance`.
3. `held_out_values` takes every fold's values on ALL of the pair's rows. It aligns the
   folds with the final model, which matters most at a small C and with small
   classes. The folds' own intercepts are not needed.
4. `fit_sigmoids`. In SVC's terms the earlier class has the sign +1, also with two
   classes, and then probA_ = -slopes and probB_ = -offsets.

`log_probabilities` then turns a query's log odds into its distribution.

Newton's method is written out, since a call of SciPy's optimisers takes a thousand
times as long as a small pair does here, and there may be 500,000 pairs.
"""

import math
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from skmargin._svm.coupling import log_probabilities
from skmargin._utils.jit import jit
from skmargin._utils.typing import Array

__all__ = [
    "FOLDS",
    "assign_folds",
    "calibration_weights",
    "fit_sigmoids",
    "fold_tolerance",
    "held_out_values",
    "log_probabilities",
]

FOLDS = 5

_TRUSTED_COUNT = 100  # up to this total, weights are taken as numbers of observations
_LEAST_SLOPE = 1e-3  # for values of size 1
_SMALL_CLASS = 8  # an offset needs twice the evidence at this weight
_CLEAR_GAIN = 2  # in log likelihood; chance gives as much one time in twenty
_SETTLED = 1e-10  # the gain in log likelihood, for each unit of weight, left to Newton
_MOST_STEPS = 100


def calibration_weights(weights: Array) -> Array:
    """Scale the distinct rows' weights to the number of observations behind them.

    A weight may be a count or on any scale, and copies of a row add no evidence. So
    each distinct row counts as one on average, unless there are few of them.
    """
    total = weights.sum()
    return weights / total * max(np.count_nonzero(weights), min(total, _TRUSTED_COUNT))


def assign_folds(identities: Array, labels: Array, random_state: Any) -> Array:
    """Deal each class's distinct rows out to the folds.

    Equal rows with different labels get FOLDS, and so are never left out. They show
    that the same rows recur, as in a table of a few categories, so the model will meet
    them again. Leaving them out would test it on another task.
    """
    order = np.arange(len(labels))
    if random_state is not None:
        shuffled = check_random_state(random_state).permutation(len(labels))
        order = shuffled[np.argsort(labels[shuffled], kind="stable")]
    recurs = np.bincount(identities)[identities] > 1
    return np.where(recurs, FOLDS, np.argsort(order) % FOLDS)


def fold_tolerance(tol: float, spread: Array) -> Array:
    """Return the folds' tol, given the standard deviation of the final model's values.

    At a small C the values vary by less than `tol`, and the folds' errors would pass
    for noise in the data.
    """
    return np.minimum(tol, np.maximum(spread / 10, tol / 1000))


def held_out_values(
    fold_values: Array, fitted_values: Array, folds: Array, weights: Array, edges: Array
) -> Array:
    """Return each row's decision value under the fold that left it out.

    `fold_values` has shape (FOLDS, rows), and `fitted_values` are the final model's.
    At a small C, or with small classes, a fold's intercept swings against the rows it
    lacks by more than the values vary. So each fold is first shifted to have the final
    model's mean on the pair's rows.
    """
    values = np.empty(len(folds))
    _align(
        np.ascontiguousarray(fold_values), fitted_values, folds, weights, edges, values
    )
    return values


@jit()
def _align(
    fold_values: Array,
    fitted_values: Array,
    folds: Array,
    weights: Array,
    edges: Array,
    values: Array,
) -> None:
    for pair in range(len(edges) - 1):
        for fold in range(FOLDS):
            drift = total = 0.0
            for row in range(edges[pair], edges[pair + 1]):
                drift += weights[row] * (fold_values[fold, row] - fitted_values[row])
                total += weights[row]
            for row in range(edges[pair], edges[pair + 1]):
                if folds[row] == fold:
                    values[row] = fold_values[fold, row] - drift / total
                elif folds[row] == FOLDS:
                    values[row] = fitted_values[row]


def fit_sigmoids(
    values: Array, signs: Array, weights: Array, edges: Array
) -> tuple[Array, Array]:
    """Return each pair's slope, which is positive, and its offset.

    The log odds of the sign +1 are slope * value + offset. The offset is exactly 0,
    so that the odds agree with the label, unless the data gives evidence for another.
    A pair that lacks a class gets the slope 1.
    """
    slopes, offsets = np.ones(len(edges) - 1), np.zeros(len(edges) - 1)
    _fit_sigmoids(values, signs, weights, edges, slopes, offsets)
    return slopes, offsets


@jit()
def _fit_sigmoids(
    all_values: Array,
    all_signs: Array,
    all_weights: Array,
    edges: Array,
    slopes: Array,
    offsets: Array,
) -> None:
    for pair in range(len(slopes)):
        rows = slice(edges[pair], edges[pair + 1])
        values, signs, weights = all_values[rows], all_signs[rows], all_weights[rows]
        positive = negative = moment = squares = 0.0
        for row in range(len(values)):
            positive += weights[row] * (signs[row] > 0)
            negative += weights[row] * (signs[row] < 0)
            moment += weights[row] * values[row]
            squares += weights[row] * values[row] * values[row]
        smaller = positive if positive < negative else negative
        if smaller == 0:
            continue
        total = positive + negative
        size = math.sqrt(squares / total) if squares > 0 else 1.0
        least_slope = _LEAST_SLOPE / size
        # However light its rows, a class has been observed once.
        unit = smaller if smaller < 1 else 1.0
        # Jeffreys's prior smooths the targets, so separable values get a finite slope.
        high = 1 - 0.5 / (positive / unit + 1)
        low = 0.5 / (negative / unit + 1)
        sample = values, signs, weights, low, high, total

        slope, _, loss = _newton(sample, least_slope, 0.0, 0.0, 0.0)
        slopes[pair] = slope
        # An offset must pay Akaike's price for a parameter, raised for a small class,
        # or else clearly beat both this sigmoid and the classes' shares alone.
        share = (positive * high + negative * low) / total
        priced = loss - unit * (1 + (_SMALL_CLASS * unit / smaller) ** 2)
        needed = max(priced, min(loss, total * _entropy(share)) - unit * _CLEAR_GAIN)
        if needed > positive * _entropy(high) + negative * _entropy(low):
            prior, mean = math.log(share / (1 - share)), moment / total
            slope, level, loss = _newton(sample, least_slope, mean, prior, 1.0)
            if loss < needed:
                slopes[pair], offsets[pair] = slope, level - slope * mean


@jit(inline="always")
def _entropy(p: float) -> float:
    """Return the least loss of a row whose target is p."""
    return -p * math.log(p) - (1 - p) * math.log(1 - p)


@jit(no_cpython_wrapper=True)
def _newton(
    sample: tuple[Array, Array, Array, float, float, float],
    least_slope: float,
    centre: float,
    level: float,
    moves_level: float,
) -> tuple[float, float, float]:
    """Minimise the log loss of slope * (value - centre) + level, from the least slope.

    Return the slope, the level and the loss. The level stays if `moves_level` is 0.
    """
    values, signs, weights, low, high, total = sample
    slope, best = least_slope, math.inf
    slope_step = level_step = 0.0
    for _ in range(_MOST_STEPS):
        loss = slope_pull = level_pull = slope_curve = mixed_curve = level_curve = 0.0
        for row in range(len(values)):
            x, weight = values[row] - centre, weights[row]
            target = high if signs[row] > 0 else low
            logit = (slope + slope_step) * x + level + level_step
            if logit < 0:  # mirrored, so that nothing overflows
                sign, logit, target = -1.0, -logit, 1 - target
            else:
                sign = 1.0
            odds_against = math.exp(-logit)
            p = 1 / (1 + odds_against)
            loss += weight * ((1 - target) * logit - math.log(p))
            pull, curve = sign * weight * (target - p), weight * odds_against * p * p
            slope_pull += pull * x
            level_pull += pull
            slope_curve += curve * x * x
            mixed_curve += curve * x
            level_curve += curve
        if not loss <= best:
            slope_step, level_step = slope_step / 2, level_step / 2
            continue
        slope, level, best = slope + slope_step, level + level_step, loss
        # Eliminate the level, step the slope as far as it may go, and substitute back.
        inverse = moves_level / (level_curve + _SETTLED * total)
        curvature = slope_curve - mixed_curve * mixed_curve * inverse
        pull = slope_pull - mixed_curve * level_pull * inverse
        slope_step = pull / curvature if curvature > 0 else 0.0
        if slope + slope_step < least_slope:
            slope_step = least_slope - slope
        level_step = (level_pull - mixed_curve * slope_step) * inverse
        if slope_step * slope_pull + level_step * level_pull <= _SETTLED * total:
            return slope + slope_step, level + level_step, best
    return slope, level, best
