"""KernelPerceptronClassifier against the plain algorithm."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, gram
from scipy import sparse
from sklearn.datasets import make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from skmargin import KernelPerceptronClassifier

never_converges = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning"
)


def textbook(K, t, weights, epochs, average):
    c, total = np.zeros(len(t)), np.zeros(len(t))
    for _ in range(epochs):
        before = c.copy()
        for i in range(len(t)):
            if t[i] * (K[i] + 1) @ c <= 0:
                c[i] += t[i] * weights[i]
            total += c
        if (c == before).all():
            return c
    return total / (epochs * len(t)) if average else c


@never_converges
@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("kernel", "features"), [("rbf", 4), ("rbf", 150), ("poly", 4), ("linear", 4)]
)
def test_follows_the_textbook_update_for_update(kernel, features, classes, average):
    X, y = blobs(450, features, classes)
    weights = np.random.RandomState(0).uniform(0.5, 2, len(y))
    model = KernelPerceptronClassifier(
        kernel=kernel, shuffle=False, average=average, max_iter=6
    )
    model.fit(X, y, weights)
    K = X @ X.T if kernel == "linear" else gram(model, X, X)
    positives = range(classes) if classes > 2 else [1]
    c = np.array(
        [textbook(K, np.where(y == k, 1, -1), weights, 6, average) for k in positives]
    )
    assert_array_equal(model.support_, np.flatnonzero(c.any(axis=0)))
    assert_allclose(model.dual_coef_, c[:, model.support_], atol=1e-10)
    assert_allclose(model.decision_function(X), np.squeeze((K + 1) @ c.T), atol=1e-8)


def test_learns_xor_with_a_quadratic_kernel():
    X, y = [[1, 1], [-1, -1], [1, -1], [-1, 1]], ["same", "same", "differ", "differ"]
    model = KernelPerceptronClassifier(kernel="poly", degree=2).fit(X, y)
    assert model.converged_
    assert list(model.predict(X)) == y


def test_learns_rings_from_a_few_rows():
    X, y = make_circles(1000, noise=0.05, factor=0.5, random_state=0)
    model = KernelPerceptronClassifier().fit(X, y)
    assert model.converged_
    assert model.score(X, y) == 1
    assert len(model.support_) < 50
    assert (len(model.mistakes_), model.mistakes_[-1]) == (model.n_iter_, 0)
    assert_array_equal(model.support_vectors_, X[model.support_])


def test_warns_when_no_epoch_is_free_of_mistakes():
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        model = KernelPerceptronClassifier(max_iter=3).fit([[0], [0]], [0, 1])
    assert (model.n_iter_, model.converged_) == (3, False)


@never_converges
def test_weights_are_repeats_in_any_order_and_storage():
    X, y = blobs(classes=3)
    weights = np.arange(len(y)) % 4
    repeats = np.random.RandomState(0).permutation(np.arange(len(y)).repeat(weights))
    model = KernelPerceptronClassifier(max_iter=5, class_weight="balanced")
    expected = model.fit(X, y, weights).decision_function(X)
    model.fit(sparse.csr_array(X[repeats]), y[repeats])
    assert_allclose(model.decision_function(X), expected, atol=1e-10)


@never_converges
def test_weights_are_repeats_with_a_precomputed_kernel():
    X, y = blobs()
    K, weights = rbf_kernel(X), np.arange(len(y)) % 4
    repeats = np.arange(len(y)).repeat(weights)
    model = KernelPerceptronClassifier(kernel="precomputed", max_iter=5)
    expected = model.fit(K, y, weights).decision_function(K)
    model.fit(K[np.ix_(repeats, repeats)], y[repeats])
    assert_allclose(model.decision_function(K[:, repeats]), expected, atol=1e-10)


@never_converges
def test_a_class_without_weight_never_wins():
    X, y = blobs(classes=3)
    model = KernelPerceptronClassifier().fit(X, y, sample_weight=y > 0)
    assert set(model.predict(np.vstack([X, 5 * X]))) == {1, 2}
