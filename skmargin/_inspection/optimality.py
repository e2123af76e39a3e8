"""Judge a fitted SVM, ours or scikit-learn's, by its public attributes alone.

Every dual is read as: maximise ``targets @ c - c @ K @ c / 2`` within bounds on c, with
the sum of c fixed in each group of variables.
"""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_outlier_detector, is_regressor
from sklearn.utils import check_array, gen_batches

from skmargin._inspection.counterpart import kernel_function
from skmargin._utils.rows import take_rows
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import as_dense

type Blocks = Callable[[Array, Array], Any]

_BLOCK_ENTRIES = 1 << 20
_ON_BOUND = 1 - 1e-9  # a bound may be shared among equal rows, or derived from a sum


class _Dual(NamedTuple):
    """Variables ``c = signs * alpha``, where ``0 <= alpha <= bounds``."""

    alpha: Array
    signs: Array
    bounds: Any
    targets: Any
    sums: Array  # K @ c
    grouped_by_sign: bool = False
    objective_scale: float = 1.0


def kernel_blocks(fitted: Any, X: Data) -> Blocks:
    """Return a function from row and column numbers to float64 kernel values."""
    if not callable(fitted.kernel):
        X = check_array(X, accept_sparse="csr", dtype=np.float64)
    if fitted.kernel == "precomputed":
        return lambda rows, columns: X[np.ix_(rows, columns)]
    shifts = ("rbf",) if is_outlier_detector(fitted) else ("rbf", "linear")
    if fitted.kernel in shifts and not sparse.issparse(X):
        X = X - X.mean(axis=0)  # the same dual, without an offset's rounding errors
    function = kernel_function(fitted)
    return lambda rows, columns: function(take_rows(X, rows), take_rows(X, columns))


def target_scale(model: Any, y: Any) -> float:
    """Return the unit of our `tol`: the standard deviation of a regression's y."""
    return float(np.std(y) or 1) if is_regressor(model) else 1.0


def objective_and_violation(model: Any, block: Blocks, y: Any) -> tuple[float, float]:
    """Return the dual objective summed over the pairs, and the worst KKT violation."""
    duals = _one_class
    if is_classifier(model):
        duals = _pairs
    elif is_regressor(model):
        duals = _regression
    objective = violation = 0.0
    for dual in duals(model, block, y):
        gain = (dual.alpha * dual.signs) @ (dual.targets - dual.sums / 2)
        objective += gain * dual.objective_scale
        violation = max(violation, _violation(dual))
    return float(objective), float(violation) / target_scale(model, y)


def _violation(dual: _Dual) -> float:
    """Return the steepest slope among the feasible moves of two variables."""
    gradient, positive = dual.targets - dual.sums, dual.signs > 0
    can_grow, can_shrink = dual.alpha < dual.bounds * _ON_BOUND, dual.alpha > 0
    rises = np.where(positive, can_grow, can_shrink)
    falls = np.where(positive, can_shrink, can_grow)
    return max(
        gradient[rises & group].max(initial=-np.inf)
        - gradient[falls & group].min(initial=np.inf)
        for group in ((positive, ~positive) if dual.grouped_by_sign else (True,))
    )


def _pairs(model: Any, block: Blocks, y: Any) -> Iterator[_Dual]:
    labels = np.searchsorted(model.classes_, y)
    weights = model.class_weight_[labels]
    multipliers = abs(_coefficients(model))
    for i, j in combinations(range(len(model.classes_)), 2):
        rows = np.flatnonzero(np.isin(labels, (i, j)) & (weights > 0))
        earlier = labels[rows] == i
        signs = np.where(earlier, 1.0, -1.0)
        alpha = multipliers[np.where(earlier, j - 1, i), rows]
        sums = _kernel_sums(block, rows, alpha * signs)
        if "C" in model.get_params():
            yield _Dual(alpha, signs, model.C * weights[rows], signs, sums)
        elif alpha.any():  # published multipliers are scaled to give a margin of 1
            C = alpha.sum() / (model.nu * weights[rows].sum())
            yield _Dual(alpha, signs, C * weights[rows], 0.0, sums, True, C**-2)


def _regression(model: Any, block: Blocks, y: Any) -> Iterator[_Dual]:
    (c,) = _coefficients(model)
    C = getattr(model, "C_", model.C)
    signs = np.repeat([1.0, -1.0], len(c))  # a variable for each side of the tube
    alpha = np.maximum(signs * np.tile(c, 2), 0)
    sums = np.tile(_kernel_sums(block, np.arange(len(c)), c), 2)
    targets = np.tile(y - y.mean(), 2)
    if "epsilon" in model.get_params():
        epsilon = getattr(model, "epsilon_", model.epsilon)
        yield _Dual(alpha, signs, C, targets - epsilon * signs, sums)
    else:  # nu caps the sum of the multipliers; below that cap the tube has no width
        capped = alpha.sum() >= C * model.nu * len(c) * _ON_BOUND
        yield _Dual(alpha, signs, C, targets, sums, capped)


def _one_class(model: Any, block: Blocks, y: Any) -> Iterator[_Dual]:
    (alpha,) = _coefficients(model)
    sums = _kernel_sums(block, np.arange(len(alpha)), alpha)
    yield _Dual(alpha, np.ones(len(alpha)), 1.0, 0.0, sums)


def _coefficients(model: Any) -> Array:
    """Return `dual_coef_` with a column for every training row."""
    coefficients = np.zeros((model.dual_coef_.shape[0], model.shape_fit_[0]))
    coefficients[:, model.support_] = as_dense(model.dual_coef_)
    return coefficients


def _kernel_sums(block: Blocks, rows: Array, coefficients: Array) -> Array:
    """Return K[rows, rows] @ coefficients, a block at a time."""
    sums = np.zeros(len(rows))
    if len(used := np.flatnonzero(coefficients)):
        for part in gen_batches(len(rows), _BLOCK_ENTRIES // len(used) + 1):
            sums[part] = as_dense(block(rows[part], rows[used])) @ coefficients[used]
    return sums
