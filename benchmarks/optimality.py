"""Check a fitted model from its public attributes, with no code of the package's.

With r the target less the kernel sum, an optimum has r <= offset wherever a coefficient
can still rise, and r >= offset wherever it can still fall. Each group of coefficients
whose sum is fixed has one offset. Everything is float64, on every row, in blocks.
"""

import math
import os
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
from problems import deviation
from scipy import sparse
from scipy.spatial.distance import cdist
from threadpoolctl import threadpool_limits

_BLOCK_ENTRIES = 2**18
_ROUNDING = 1e-9  # relative, of a bound or a sum
_MOST_DENSIFIED_COLUMNS = 300


def kkt_violations(model, kind, X, y=None, sample_weight=None):
    """Return each pair's KKT violation, or the one of a model that has no pairs.

    The units are the decision function's, or for regression the targets' weighted
    standard deviation. Coefficients that break a bound or a sum give infinity. A model
    of scikit-learn's needs a numeric gamma and no weight of 0.
    """
    weights = np.ones(X.shape[0]) if sample_weight is None else sample_weight
    sums = _KernelSums(model, X, centre=kind != "one_class")
    with threadpool_limits(1, "blas"):
        if kind.endswith("svc"):
            return _pair_violations(model, kind, sums, y, weights)
        c = np.zeros(len(weights))
        c[model.support_] = _dense(model.dual_coef_)[0]
        values = sums(np.arange(len(c)), c[model.support_, None])[:, 0]
    if kind == "one_class":
        return np.array([_one_class_violation(model, c, -values, weights)])
    violation = _regression_violation(model, kind, c, y - values, weights)
    return np.array([violation / (deviation(y, weights) or 1)])


def mispredictions(model, kind, X, singly=20):
    """Count the rows where `predict` contradicts `decision_function`.

    All rows go in one batch. Those nearest a boundary then go in one at a time.
    """
    if kind.endswith("svr"):
        batch = model.predict(X)
        alone = [model.predict(X[[row]])[0] for row in range(min(singly, len(batch)))]
        return np.count_nonzero(np.abs(alone - batch[:singly]) > 1e-6 * _size(batch))
    if kind == "one_class":
        values = model.decision_function(X)[:, None]
        expected = np.where(values[:, 0] >= 0, 1, -1)
    else:
        values, expected = _votes(model, X)
    nearest = np.abs(values).min(axis=1)
    # Where a value is zero but for rounding, the order of a sum decides its sign.
    clear = (nearest > 1e-9) | ~values.any(axis=1)
    wrong = clear & (model.predict(X) != expected)
    for row in np.flatnonzero(clear)[np.argsort(nearest[clear])[:singly]]:
        wrong[row] |= model.predict(X[[row]])[0] != expected[row]
    return np.count_nonzero(wrong)


def _size(predictions):
    return np.ptp(predictions) + 1e-6 * np.abs(predictions).max()


def _votes(model, X):
    """Return the pairs' values, and the class with most votes, the first in a tie."""
    shape, n_classes = model.decision_function_shape, len(model.classes_)
    values = model.set_params(decision_function_shape="ovo").decision_function(X)
    model.set_params(decision_function_shape=shape)
    values = -values[:, None] if n_classes == 2 else values
    earlier, later = np.triu_indices(n_classes, 1)
    winners = [
        np.bincount(np.where(row > 0, earlier, later)).argmax() for row in values
    ]
    return values, model.classes_[winners]


def _pair_violations(model, kind, sums, y, weights):
    """Fill in [a, b] for class a's rows against class b, signed in a's favour."""
    k = len(model.classes_)
    labels = np.searchsorted(model.classes_, y)
    weights = weights * model.class_weight_[labels]
    sign = -1 if k == 2 else 1
    coefficients, owners = sign * _dense(model.dual_coef_), labels[model.support_]
    earlier, later = np.triu_indices(k, 1)
    offsets = np.zeros((k, k))
    offsets[earlier, later] = sign * model.intercept_
    offsets -= offsets.T

    def alphas(a):
        """Return class a's multipliers, with a column for each other class."""
        signs = np.where(np.arange(k - 1) < a, -1, 1)
        return np.insert(coefficients[:, owners == a].T * signs, a, 0, axis=1)

    totals = np.array([alphas(a).sum(axis=0) for a in range(k)])
    if kind == "svc":
        C = np.full((k, k), model.C)
    else:  # divided by its margin, the model is a C-SVC whose sums give its C
        sizes = np.bincount(labels, weights, k)
        C = (totals + totals.T) / (model.nu * (sizes[:, None] + sizes))
    highest, lowest = np.empty((2, k, k))
    broken = np.abs(totals - totals.T) > _ROUNDING * totals
    for a in range(k):
        rows, own = np.flatnonzero(labels == a), owners == a
        alpha = np.zeros((len(rows), k))
        alpha[np.searchsorted(rows, model.support_[own])] = alphas(a)
        # Another class's vector counts against a, in that class's column alone.
        theirs = np.where(owners < a, -coefficients[a - 1], coefficients[a % (k - 1)])
        shape, starts = (len(owners), k), np.arange(len(owners) + 1)
        terms = sparse.csr_array((theirs * ~own, owners, starts), shape)
        places = np.flatnonzero(own).repeat(k), np.tile(np.arange(k), own.sum())
        terms += sparse.csr_array((alphas(a).ravel(), places), shape)
        bounds = weights[rows, None] * C[a]
        highest[a], lowest[a] = _extremes(1 - sums(rows, terms), alpha, bounds)
        broken[a] |= _out_of_bounds(alpha, bounds)
    if kind == "svc":  # the two classes are one group
        highest, lowest = np.maximum(highest, -lowest.T), np.minimum(lowest, -highest.T)
    violations = np.where(broken, np.inf, _gap(highest, lowest, offsets))
    return np.maximum(violations, violations.T)[earlier, later]


def _regression_violation(model, kind, c, residuals, weights):
    """A row's coefficient is the sum of one above the tube and one below it."""
    bounds = weights * (model.C_ if hasattr(model, "C_") else model.C)
    offset, used = model.intercept_[0], np.abs(c).sum()
    if _out_of_bounds(np.abs(c), bounds) or abs(c.sum()) > _ROUNDING * used:
        return np.inf
    high_above, low_above = _extremes(residuals - offset, np.maximum(c, 0), bounds)
    high_below, low_below = _extremes(offset - residuals, np.maximum(-c, 0), bounds)
    if kind == "svr":
        epsilon = model.epsilon_ if hasattr(model, "epsilon_") else model.epsilon
        highest = max(high_above - epsilon, epsilon - low_below)
        return _gap(highest, min(low_above - epsilon, epsilon - high_below), 0)
    allowed = model.nu * bounds.sum()
    if used > allowed * (1 + _ROUNDING):
        return np.inf
    # The tube's width is not public, so take the best. It is 0 if the sum has slack.
    least, most = max(high_above, high_below), min(low_above, low_below)
    epsilon = max((least + most) / 2, 0) if used > allowed * (1 - _ROUNDING) else 0
    return max(
        _gap(high_above, low_above, epsilon), _gap(high_below, low_below, epsilon)
    )


def _one_class_violation(model, alpha, residuals, weights):
    total = model.nu * weights.sum()
    if _out_of_bounds(alpha, weights) or abs(alpha.sum() - total) > _ROUNDING * total:
        return np.inf
    return _gap(*_extremes(residuals, alpha, weights), model.intercept_[0])


def _extremes(residuals, alpha, bounds):
    """Return the highest residual that can rise, and the lowest that can fall."""
    return (
        residuals.max(axis=0, where=alpha < bounds * (1 - _ROUNDING), initial=-np.inf),
        residuals.min(axis=0, where=alpha > 0, initial=np.inf),
    )


def _gap(highest, lowest, offset):
    """Return how far the extremes have crossed each other, or the model's offset."""
    return np.maximum(highest, offset) - np.minimum(lowest, offset)


def _out_of_bounds(alpha, bounds):
    return ~((alpha >= 0) & (alpha <= bounds * (1 + _ROUNDING))).all(axis=0)


def _dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


class _KernelSums:
    """Multiplies K(some rows, the support vectors) by columns of coefficients."""

    def __init__(self, model, X, centre):
        X = X.astype(np.float64)
        if sparse.issparse(X):
            X = X.tocsr()
            used, columns = np.unique(X.indices, return_inverse=True)
            X = sparse.csr_matrix((X.data, columns, X.indptr), (X.shape[0], len(used)))
            X.sum_duplicates()
            X = X.toarray() if len(used) <= _MOST_DENSIFIED_COLUMNS else X
        self.model, self.X, self.vectors = model, X, X[model.support_]
        if model.kernel == "linear" and centre and not sparse.issparse(X):
            # The coefficients add up to 0, so this changes only the rounding of w.
            self.vectors = self.vectors - X.mean(axis=0)

    def __call__(self, rows, terms):
        if terms.shape[1] <= 16:
            terms = _dense(terms)
        if self.model.kernel == "linear":
            return _dense(self.X[rows] @ (self.vectors.T @ terms))
        blocks = np.array_split(rows, len(rows) * terms.shape[0] // _BLOCK_ENTRIES + 1)
        if len(blocks) == 1:
            return self._kernel(rows) @ terms
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return np.vstack(list(pool.map(lambda b: self._kernel(b) @ terms, blocks)))

    def _kernel(self, rows):
        model, A, B = self.model, self.X[rows], self.vectors
        if model.kernel == "precomputed":
            return A[:, model.support_]
        gamma = model.gamma_ if hasattr(model, "gamma_") else model.gamma
        if model.kernel == "rbf":
            return np.exp(np.maximum(-gamma * _squared_distances(A, B), -700))
        inner = gamma * _dense(B @ A.T).T + model.coef0
        if model.kernel == "sigmoid":
            return np.tanh(inner)
        return math.prod([inner] * model.degree, start=np.ones_like(inner))


def _squared_distances(A, B):
    """Subtract the rows, as expanding the square would cancel."""
    if not sparse.issparse(A):
        return cdist(A, B, "sqeuclidean")
    distances = np.zeros((A.shape[0], B.shape[0]))
    _subtract_sparse(*((M.data, M.indices, M.indptr) for M in (A, B)), distances)
    return distances


@numba.njit(nogil=True)
def _subtract_sparse(A, B, distances):
    (a, a_columns, a_starts), (b, b_columns, b_starts) = A, B
    for i in range(distances.shape[0]):
        for j in range(distances.shape[1]):
            p, q, total = a_starts[i], b_starts[j], 0.0
            while p < a_starts[i + 1] or q < b_starts[j + 1]:
                left = a_columns[p] if p < a_starts[i + 1] else 2**62
                right = b_columns[q] if q < b_starts[j + 1] else 2**62
                first = a[p] if left <= right else 0.0
                second = b[q] if right <= left else 0.0
                total += (first - second) ** 2
                p += left <= right
                q += right <= left
            distances[i, j] = total
