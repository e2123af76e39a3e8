"""Slow, obvious float64 versions of what the package computes."""

from itertools import combinations

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_classification

SOLVERS = ["auto", "cvxopt", "smo"]
KERNELS = ["linear", "poly", "rbf", "sigmoid"]

needs_longdouble = pytest.mark.skipif(
    np.finfo(np.longdouble).eps > 1e-18, reason="longdouble is no wider than float64"
)


def dense(X):
    return X.toarray() if sparse.issparse(X) else np.asarray(X, dtype=float)


def column(values):
    return np.array(values, dtype=float)[:, None]


def values(model, X):
    """Return a model's real-valued output, be it a classifier or a regressor."""
    return getattr(model, "decision_function", model.predict)(X)


def blobs(rows=120, features=5, classes=2, seed=0):
    return make_classification(
        rows,
        features,
        n_informative=features,
        n_redundant=0,
        n_classes=classes,
        n_clusters_per_class=1,
        flip_y=0.05,
        random_state=seed,
    )


def gram(model, A, B):
    if callable(model.kernel):
        return model.kernel(A, B)
    if model.kernel == "precomputed":
        return A
    A, B = dense(A), dense(B)
    if model.kernel == "rbf":
        return np.exp(-model.gamma_ * cdist(A, B, "sqeuclidean"))
    if model.kernel == "linear":
        return (A - B.mean(axis=0)) @ (B - B.mean(axis=0)).T
    inner = model.gamma_ * A @ B.T + model.coef0
    return inner**model.degree if model.kernel == "poly" else np.tanh(inner)


def extended_gram(kernel, A, B):
    """Return the values of a `Kernel` in longdouble."""
    A, B = (X.toarray() if sparse.issparse(X) else X for X in (A, B))
    A, B = A.astype(np.longdouble), B.astype(np.longdouble)
    if kernel.kind == "rbf":
        return np.exp([-kernel.gamma * ((x - B) ** 2).sum(axis=1) for x in A])
    dots = np.array([(x * B).sum(axis=1) for x in A])
    if kernel.kind == "linear":
        return dots
    inner = kernel.gamma * dots + kernel.coef0
    return inner**kernel.degree if kernel.kind == "poly" else np.tanh(inner)


def pair_duals(model, X, y, weights=None):
    """Yield each pair's K, labels t, alpha and bounds, from public attributes."""
    K = gram(model, X, X)
    labels = np.searchsorted(model.classes_, y)
    bounds = model.class_weight_[labels] * (1 if weights is None else weights)
    coefficients = np.zeros((len(model.classes_) - 1, len(y)))
    coefficients[:, model.support_] = dense(model.dual_coef_)
    for i, j in combinations(range(len(model.classes_)), 2):
        rows = np.flatnonzero(np.isin(labels, (i, j)) & (bounds > 0))
        t = np.where(labels[rows] == i, 1.0, -1.0)
        c = np.where(t > 0, coefficients[j - 1, rows], coefficients[i, rows])
        alpha = c * t * (-1 if len(model.classes_) == 2 else 1)
        yield K[np.ix_(rows, rows)], t, alpha, model.C * bounds[rows]


def kkt_violations(model, X, y, weights=None):
    violations = []
    for K, t, alpha, bound in pair_duals(model, X, y, weights):
        assert (alpha >= 0).all()
        assert (alpha <= bound * (1 + 1e-14)).all()
        assert abs(alpha @ t) <= 1e-10 * alpha.sum()
        residual = t - K @ (alpha * t)
        below = alpha < bound * (1 - 1e-14)  # equal rows share a bound, with rounding
        rises = np.where(t > 0, below, alpha > 0)
        falls = np.where(t > 0, alpha > 0, below)
        violations.append(max(residual[rises].max() - residual[falls].min(), 0))
    return np.array(violations)
