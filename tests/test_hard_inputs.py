"""Inputs that break other SVMs, each with its right answer."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import SOLVERS, blobs, column, dual_objective, kkt_violations
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning

from skmargin import KernelSVC

A, A_LABELS = column([-4, -1, 1, 5]), [0, 0, 1, 1]
R, R_LABELS = np.random.RandomState(0).randn(30, 2), np.arange(30) % 2

every_solver = pytest.mark.parametrize("solver", SOLVERS)
both_storages = pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])


def dot(left, right):
    return left @ right.T


def primal_objective(model, X, y):
    hinge = np.maximum(0, 1 - (2 * y - 1) * model.decision_function(X))
    return (model.coef_**2).sum() / 2 + model.C * hinge.sum()


@every_solver
@pytest.mark.parametrize("kernel", ["linear", "precomputed", dot])
def test_unequal_columns(kernel, solver):
    X = R * [1, 3000]
    X = dot(X, X) if kernel == "precomputed" else X
    model = KernelSVC(kernel=kernel, solver=solver).fit(X, R_LABELS)
    assert dual_objective(model, X, R_LABELS) == pytest.approx(24.477450, abs=1e-5)


@pytest.mark.parametrize("solver", ["auto", "cvxopt"])
def test_unscaled_breast_cancer(solver):
    X, y = load_breast_cancer(return_X_y=True)
    model = KernelSVC(kernel="linear", solver=solver).fit(X, y)
    assert dual_objective(model, X, y) == pytest.approx(48.875726, abs=1e-5)
    assert primal_objective(model, X, y) == pytest.approx(48.875726, abs=1e-5)


@every_solver
@pytest.mark.parametrize("offset", [12, 1000])
def test_offset_polynomial_meets_tol_or_says_to_scale(solver, offset):
    model = KernelSVC(kernel="poly", degree=4, gamma=1, C=10, solver=solver)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(R + offset, R_LABELS)
    if caught:
        assert [warning.category for warning in caught] == [ConvergenceWarning]
        assert f"{model.kkt_violation_[0]:.3g}" in str(caught[0].message)
        assert "scale" in str(caught[0].message)
    else:
        assert kkt_violations(model, R + offset, R_LABELS) <= 1e-3


@pytest.mark.parametrize("solver", ["auto", "cvxopt"])
@pytest.mark.parametrize("span", [3e7, 3e10])
def test_timestamps_beside_small_features(solver, span):
    X, y = blobs(400, 3)
    when = np.random.RandomState(0).rand(400) + 0.2 * y
    stamped = np.c_[X, 1.7e9 + span * when]
    model = KernelSVC(kernel="linear", solver=solver).fit(stamped, y)
    # Past some size a column's weight costs nothing, so a milder scale is the same fit.
    mild = np.c_[X, 1e4 * when]
    expected = KernelSVC(kernel="linear").fit(mild, y).decision_function(mild)
    assert_allclose(model.decision_function(stamped), expected, atol=1e-4)


def test_a_timestamp_among_more_features_than_rows():
    rng = np.random.RandomState(0)
    X, y = np.c_[rng.randn(200, 500), 1.7e9 + 3e7 * rng.rand(200)], np.arange(200) % 2
    model = KernelSVC(kernel="linear").fit(X, y)
    margins = (2 * y - 1) * model.decision_function(X)
    assert margins.min() >= 1 - 1e-3
    assert_allclose(margins[model.support_], 1, atol=1e-3)


def test_a_tiny_class_among_heavy_tailed_columns():
    rng = np.random.RandomState(0)
    X, y = rng.standard_cauchy((6000, 6)).clip(-500, 500) * 30, np.arange(6000) < 8
    assert kkt_violations(KernelSVC(kernel="linear").fit(X, y), X, y) <= 1e-3


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize("C", [1e-9, 1e6, 1e9])
def test_extreme_c(kernel, C):
    X, y = blobs(200, 2)
    model = KernelSVC(kernel=kernel, C=C).fit(X, y)
    assert kkt_violations(model, X, y) <= 1e-3


@every_solver
def test_hard_margin_on_a_line(solver):
    model = KernelSVC(kernel="linear", C=np.inf, solver=solver).fit(
        column([1, 3]), [0, 1]
    )
    assert_allclose(
        [model.coef_[0, 0], model.intercept_[0], model.margin_[0]], [1, -2, 2]
    )


@every_solver
def test_hard_margin_on_xor(solver):
    X, y = [[1, 1], [-1, -1], [1, -1], [-1, 1]], [0, 0, 1, 1]
    model = KernelSVC(
        kernel="poly", degree=2, gamma=1, coef0=1, C=np.inf, solver=solver, tol=1e-9
    )
    model.fit(X, y)
    assert_allclose(np.abs(model.dual_coef_), 1 / 8)
    assert_allclose(model.intercept_, 0, atol=1e-9)
    assert_allclose(model.margin_, 2 * np.sqrt(2))


def test_hard_margin_on_barely_separable_unscaled_data():
    X, y = load_breast_cancer(return_X_y=True)
    model = KernelSVC(kernel="linear", C=np.inf).fit(X, y)
    assert ((2 * y - 1) * model.decision_function(X)).min() == pytest.approx(
        1, abs=1e-3
    )


@every_solver
@pytest.mark.parametrize(
    ("X", "y", "kernel"),
    [
        (column([0, 1, 3]), [0, 1, 0], "linear"),
        (column([0, 1, 3]), [0, 1, 0], dot),
        (column([0, 1, 1]), [0, 1, 0], "rbf"),
        (column([2, 2]), [0, 1], "linear"),
        (*blobs(500, 3), "linear"),
        (*blobs(300, 2), "poly"),
    ],
)
def test_hard_margin_on_overlapping_classes(X, y, kernel, solver):
    with pytest.raises(ValueError, match=r"not separable.*finite C"):
        KernelSVC(kernel=kernel, C=np.inf, solver=solver).fit(X, y)


@every_solver
@both_storages
def test_large_offsets(solver, storage):
    X = storage(A + 1e6)
    model = KernelSVC(kernel="linear", solver=solver).fit(X, A_LABELS)
    assert_allclose(model.decision_function(X), [-4, -1, 1, 5], atol=1e-6)
    X = storage(A + 1.7e9)
    model = KernelSVC(gamma=0.5, solver=solver, tol=1e-7).fit(X, A_LABELS)
    assert_allclose(model.decision_function(X), [-1, -0.870325, 0.870379, 1], atol=1e-6)


def test_rbf_on_clusters_far_apart():
    X, y = np.vstack([A, A + 1.7e9]), A_LABELS * 2
    values = KernelSVC(gamma=0.5).fit(X, y).decision_function(X)
    assert_allclose(values, [-1, -0.870325, 0.870379, 1] * 2, atol=1e-6)


@every_solver
def test_large_scales(solver):
    model = KernelSVC(kernel="linear", solver=solver).fit(A * 1000, A_LABELS)
    assert_array_equal(model.support_, [1, 2])
    assert_allclose(model.dual_coef_, [[-5e-7, 5e-7]])
    X = column([-1e8, 1e8])
    model = KernelSVC(kernel="poly", gamma=1, solver=solver).fit(X, [0, 1])
    assert_allclose(model.decision_function(X), [-1, 1])


@every_solver
def test_no_free_multiplier_decides_the_intercept(solver):
    model = KernelSVC(kernel="linear", solver=solver, tol=1e-10)
    model.fit(column([0, 1, 2, 3, 4, -6]), [0, 0, 1, 1, 1, 1])
    assert_allclose([model.coef_[0, 0], model.intercept_[0]], [0, 1], atol=1e-9)
    assert model.margin_ == np.inf


@every_solver
def test_indefinite_kernel(solver):
    model = KernelSVC(kernel="sigmoid", gamma=1, coef0=-1, solver=solver)
    try:
        assert kkt_violations(model.fit(R, R_LABELS), R, R_LABELS) <= 1e-3
    except ValueError as error:
        assert solver == "cvxopt"
        assert "kernel is not positive semi-definite" in str(error)


@every_solver
@pytest.mark.parametrize("kernel", ["linear", "precomputed", dot])
def test_rows_of_zero_weight(kernel, solver):
    x = column([-9, 8, -3, -1, 1, 3])
    X = dot(x, x) if kernel == "precomputed" else x
    model = KernelSVC(kernel=kernel, solver=solver)
    model.fit(X, [0, 1, 0, 0, 1, 1], sample_weight=[0, 0, 1, 1, 1, 1])
    assert_array_equal(model.support_, [3, 4])
    assert_allclose(model.decision_function(X), x[:, 0])


@every_solver
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("by_class", [False, True])
def test_class_of_zero_weight(solver, kernel, by_class):
    X, y = column([0, 1, 4, 5, 8, 9]), [0, 0, 1, 1, 2, 2]
    model = KernelSVC(kernel=kernel, gamma=0.05, solver=solver, probability=True)
    if by_class:
        model.set_params(class_weight={0: 0}).fit(X, y)
    else:
        model.fit(X, y, sample_weight=[0, 0, 1, 1, 1, 1])
    assert_array_equal(model.predict(X), [1, 1, 1, 1, 2, 2])
    assert_array_equal(model.decision_function(X).argmax(axis=1), [1, 1, 1, 1, 2, 2])
    assert_array_equal(model.predict_proba(X)[:, 0], 0)
    assert list(model.solver_[:2]) == ["none", "none"]


@pytest.mark.parametrize("far", [900, 1e200])
def test_zero_weight_does_not_reach_gamma(far):
    model = KernelSVC().fit(np.vstack([A, [far]]), [*A_LABELS, 1], [1, 1, 1, 1, 0])
    assert_allclose(model.decision_function(A), [-1, -0.532395, 0.478806, 1], atol=1e-6)


def test_balanced_classes_count_by_weight():
    model = KernelSVC(class_weight="balanced")
    model.fit(R[:20], np.repeat([0, 1], 10), sample_weight=np.repeat([3, 1], 10))
    assert_allclose(model.class_weight_, [2 / 3, 2])


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_constant_features(kernel):
    model = KernelSVC(kernel=kernel).fit(np.zeros((5, 2)), [0, 1, 1, 1, 0])
    assert_allclose(model.decision_function([[0, 0]]), [1])


def test_callable_sees_only_the_support_vectors_and_its_parameters():
    calls = []

    def letters(left, right, letter):
        calls.append(list(right))
        return np.outer(
            *([word.count(letter) for word in side] for side in (left, right))
        )

    words = ["b", "ab", "aaab", "aaaaa"]
    model = KernelSVC(kernel=letters, kernel_params={"letter": "a"}).fit(
        words, A_LABELS
    )
    assert_allclose(
        model.decision_function(["aa", "aaaa", "x"]), [0, 2, -2], atol=1e-12
    )
    assert calls[-1] == ["ab", "aaab"]
