"""Inputs that break other SVMs, each with its right answer."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import SOLVERS, blobs, column, kkt_violations, pair_duals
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


def duality_gap(model, X, y):
    """Return the primal objective less the dual one. Only the optimum has no gap."""
    ((K, t, alpha, _),) = pair_duals(model, X, y)
    hinge = np.maximum(0, 1 - (2 * y - 1) * model.decision_function(X))
    return (alpha * t) @ K @ (alpha * t) + model.C * hinge.sum() - alpha.sum()


def rbf_values_of_a(gamma):
    """Solve A at C = 1, where the inner rows are bound and the outer ones score ±1."""
    K = np.exp(-gamma * (A - A.T) ** 2)
    # The coefficients (-a, -1, 1, a) add up to 0, which leaves a and the intercept.
    inner, outer = K[:, 2] - K[:, 1], K[:, 3] - K[:, 0]
    ends = [0, 3]
    a, b = np.linalg.solve(np.c_[outer[ends], [1, 1]], [-1, 1] - inner[ends])
    values = inner + a * outer + b
    assert 0 < a < 1 and values[1] > -1 and values[2] < 1  # the KKT conditions
    return values


def warns_of_a_constant():
    return pytest.warns(UserWarning, match="w = 0")


@every_solver
@pytest.mark.parametrize("kernel", ["linear", "precomputed", dot])
def test_unequal_columns(kernel, solver):
    X = R * [1, 3000]
    X = dot(X, X) if kernel == "precomputed" else X
    model = KernelSVC(kernel=kernel, solver=solver).fit(X, R_LABELS)
    assert kkt_violations(model, X, R_LABELS) <= 1e-3
    assert abs(duality_gap(model, X, R_LABELS)) < (1e-2 if solver == "smo" else 1e-5)


@pytest.mark.parametrize("solver", ["auto", "cvxopt"])
def test_unscaled_breast_cancer(solver):
    X, y = load_breast_cancer(return_X_y=True)
    model = KernelSVC(kernel="linear", solver=solver).fit(X, y)
    assert abs(duality_gap(model, X, y)) < 1e-5


@pytest.mark.parametrize("solver", ["auto", "cvxopt"])
def test_offset_polynomial(solver):
    model = KernelSVC(kernel="poly", degree=4, gamma=1, C=10, solver=solver)
    assert kkt_violations(model.fit(R + 12, R_LABELS), R + 12, R_LABELS) <= 1e-3


@pytest.mark.parametrize("solver", ["auto", "cvxopt"])
def test_a_polynomial_beyond_float64_says_to_scale(solver):
    # The kernel's values are near 1e25, so each is rounded by about 1e9.
    model = KernelSVC(kernel="poly", degree=4, gamma=1, C=10, solver=solver)
    with pytest.warns(ConvergenceWarning, match="scale the features") as caught:
        model.fit(R + 1000, R_LABELS)
    assert f"{model.kkt_violation_[0]:.3g}" in str(caught.pop(ConvergenceWarning))
    assert model.fit_status_ == 1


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
    with warns_of_a_constant():
        model = KernelSVC(kernel="linear").fit(X, y)
    assert kkt_violations(model, X, y) <= 1e-3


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
    assert_allclose(model.decision_function(X), rbf_values_of_a(0.5), atol=1e-6)


def test_rbf_on_clusters_far_apart():
    X, y = np.vstack([A, A + 1.7e9]), A_LABELS * 2
    values = KernelSVC(gamma=0.5).fit(X, y).decision_function(X)
    assert_allclose(values, np.tile(rbf_values_of_a(0.5), 2), atol=1e-6)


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
    with warns_of_a_constant():
        model.fit(column([0, 1, 2, 3, 4, -6]), [0, 0, 1, 1, 1, 1])
    assert_allclose([model.coef_[0, 0], model.intercept_[0]], [0, 1], atol=1e-9)
    assert model.margin_ == np.inf


@pytest.mark.parametrize("solver", ["auto", "smo"])
def test_indefinite_kernel(solver):
    model = KernelSVC(kernel="sigmoid", gamma=1, coef0=-1, solver=solver)
    assert kkt_violations(model.fit(R, R_LABELS), R, R_LABELS) <= 1e-3


def test_the_interior_point_method_names_an_indefinite_kernel():
    model = KernelSVC(kernel="sigmoid", gamma=1, coef0=-1, C=100, solver="cvxopt")
    with pytest.raises(ValueError, match="kernel is not positive semi-definite"):
        model.fit(*blobs(300))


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
    assert_allclose(model.decision_function(A), rbf_values_of_a(1 / A.var()), atol=1e-6)


def test_balanced_classes_count_by_weight():
    model = KernelSVC(class_weight="balanced")
    model.fit(R[:20], np.repeat([0, 1], 10), sample_weight=np.repeat([3, 1], 10))
    assert_allclose(model.class_weight_, [2 / 3, 2])


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_constant_features(kernel):
    with warns_of_a_constant():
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
