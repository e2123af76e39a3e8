"""Shapes of data on which an array for each pair or column would break the bound."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.base import clone

from skmargin import KernelOneClassSVM, KernelSVC, KernelSVR

ALLOWED = 150 * 2**20  # bytes, with a cache_size of next to nothing


def peak_of(call, *arguments):
    tracemalloc.start()
    try:
        call(*arguments)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def assert_within_bound(model, X, y, methods=("predict",)):
    model.set_params(cache_size=10, n_jobs=4)
    clone(model).fit(X[:20], y[:20] % 3).predict(X[:20])  # compiling is slow if traced
    assert peak_of(model.fit, X, y) < ALLOWED
    for name in methods:
        assert peak_of(getattr(model, name), X[:400]) < ALLOWED


def test_many_classes():
    X = np.random.RandomState(0).randn(600, 20)
    methods = "predict", "decision_function"
    assert_within_bound(KernelSVC(), X, np.arange(600) % 300, methods)


def test_a_weight_vector_for_each_of_many_pairs():
    X = np.random.RandomState(0).randn(100, 30_000)
    assert_within_bound(KernelSVC(kernel="linear"), X, np.arange(100) % 50)


@pytest.mark.parametrize("model", [KernelSVC, KernelSVR, KernelOneClassSVM])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_hashed_columns(model, kernel):
    rng = np.random.RandomState(0)
    columns = rng.zipf(1.3, 500 * 30) % 2**20 * 40_503 % 2**26
    entries = rng.rand(len(columns)), columns, np.arange(501) * 30
    X = sparse.csr_array(entries, (500, 2**26))
    assert_within_bound(model(kernel=kernel), X, np.arange(500) % 5)
