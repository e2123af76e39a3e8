"""Judge a fitted SVC or KernelSVC by its public attributes, apart from any solver."""

from collections.abc import Callable
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils import check_array
from sklearn.utils.extmath import safe_sparse_dot

from skmargin._kernels.called import take_rows
from skmargin._kernels.gram import spans
from skmargin._kernels.kernel import Kernel
from skmargin._svm.pairs import alpha_bounds
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import as_dense

Blocks: TypeAlias = Callable[[Array, Array], Any]

_BLOCK_ENTRIES = 1 << 20
_ON_BOUND = 1 - 1e-12  # equal rows share a bound, with rounding


def kernel_blocks(kernel: Kernel, X: Data) -> Blocks:
    """Return a function from row and column numbers to float64 kernel values."""
    if not callable(kernel.kind):
        X = check_array(X, accept_sparse="csr", dtype=np.float64)
    if kernel.kind in ("linear", "rbf") and not sparse.issparse(X):
        X = X - X.mean(axis=0)  # the same dual, without an offset's rounding errors

    def block(rows: Array, columns: Array) -> Any:
        if kernel.kind == "precomputed":
            return X[np.ix_(rows, columns)]
        left, right = take_rows(X, rows), take_rows(X, columns)
        if kernel.formula is None:
            return kernel.function(left, right)
        if kernel.kind == "rbf":
            distances = euclidean_distances(left, right, squared=True)
            return np.exp(-kernel.gamma * distances)
        dots = safe_sparse_dot(left, right.T, dense_output=True)
        if kernel.kind == "linear":
            return dots
        inner = kernel.gamma * dots + kernel.coef0
        return np.tanh(inner) if kernel.kind == "sigmoid" else inner**kernel.degree

    return block


def objective_and_violation(model: Any, block: Blocks, y: Array) -> tuple[float, float]:
    """Return the dual objective summed over the pairs, and the worst KKT violation."""
    labels = np.searchsorted(model.classes_, y)
    bounds = alpha_bounds(model.C, model.class_weight_[labels])
    multipliers = np.zeros((len(model.classes_) - 1, len(y)))
    multipliers[:, model.support_] = abs(as_dense(model.dual_coef_))
    objective = violation = 0.0
    for i, j in combinations(range(len(model.classes_)), 2):
        rows = np.flatnonzero(np.isin(labels, (i, j)) & (bounds > 0))
        earlier = labels[rows] == i
        t = np.where(earlier, 1.0, -1.0)
        alpha = multipliers[np.where(earlier, j - 1, i), rows]
        sums = _kernel_sums(block, rows, alpha * t)
        objective += alpha.sum() - (alpha * t) @ sums / 2
        can_grow, can_shrink = alpha < bounds[rows] * _ON_BOUND, alpha > 0
        rising = (t - sums)[np.where(earlier, can_grow, can_shrink)]
        falling = (t - sums)[np.where(earlier, can_shrink, can_grow)]
        gap = rising.max(initial=-np.inf) - falling.min(initial=np.inf)
        violation = max(violation, gap)
    return float(objective), float(violation)


def _kernel_sums(block: Blocks, rows: Array, coefficients: Array) -> Array:
    """Return K[rows, rows] @ coefficients, a block at a time."""
    sums = np.zeros(len(rows))
    if len(used := np.flatnonzero(coefficients)):
        for part in spans(len(rows), _BLOCK_ENTRIES // len(used) + 1):
            sums[part] = as_dense(block(rows[part], rows[used])) @ coefficients[used]
    return sums
