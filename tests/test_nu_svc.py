"""KernelNuSVC: solutions by hand, weights, and the values of nu that it refuses."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import kkt_violations
from reference import SOLVERS, blobs, column
from scipy import sparse
from scipy.optimize import linprog
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss

from skmargin import KernelNuSVC, KernelSVC

every_solver = pytest.mark.parametrize("solver", SOLVERS)


def overlapping(rows=200, noise=1.0):
    rng = np.random.RandomState(0)
    X = rng.randn(rows, 3)
    return X, (X[:, 0] + noise * rng.randn(rows) > 0).astype(int)


@every_solver
def test_by_hand(solver):
    # Each class's multipliers add up to νn/2 = 1.5: 1 on its inner row, and 0.5 on its
    # outer one, which is then on the margin. So f(±3) = ±1. Undivided, w = 2(1 + 1.5)
    # and the margin is 3w = 15.
    model = KernelNuSVC(kernel="linear", nu=0.75, solver=solver)
    model.fit(column([-3, -1, 1, 3]) + 5, [0, 0, 1, 1])
    assert_allclose(model.dual_coef_, np.array([[-0.5, -1, 1, 0.5]]) / 15)
    assert_allclose([model.coef_[0, 0], model.intercept_[0]], [1 / 3, -5 / 3])
    assert_allclose(model.margin_, [6])


@pytest.mark.parametrize("nu", [0.02, 0.2, 0.5, 0.9])
def test_nu_bounds_the_margin_errors_of_the_same_svc(nu):
    X, y = overlapping()
    model = KernelNuSVC(nu=nu).fit(X, y)
    values = model.decision_function(X)
    assert np.mean((2 * y - 1) * values < 1 - 1e-6) <= nu <= len(model.support_) / 200
    same = KernelSVC(C=np.abs(model.dual_coef_).sum() / (nu * 200)).fit(X, y)
    assert_allclose(same.decision_function(X), values, atol=1e-5)
    assert_allclose(same.margin_, model.margin_, rtol=1e-4)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("classes", [2, 3])
def test_class_weights_are_repeats(kernel, classes):
    X, y = blobs(classes=classes)
    repeats = np.arange(len(y)).repeat(np.where(y == 1, 4, 1))
    model = KernelNuSVC(nu=0.3, kernel=kernel, decision_function_shape="ovo")
    plain, repeated = (
        model.fit(X[rows], y[rows]).decision_function(X) for rows in (..., repeats)
    )
    weighted = model.set_params(class_weight={1: 4}).fit(X, y).decision_function(X)
    assert_allclose(weighted, repeated, atol=1e-8)
    assert np.abs(weighted - plain).max() > 0.1


@pytest.mark.parametrize("unit", [1e-9, 1 / 200, 1e9])
def test_the_weights_unit_makes_no_difference(unit):
    X, y = overlapping()
    plain, scaled = (KernelNuSVC().fit(X, y, w) for w in (None, np.full(200, unit)))
    assert_allclose(scaled.decision_function(X), plain.decision_function(X), atol=1e-8)


@pytest.mark.parametrize(
    ("sizes", "class_weight", "largest"),
    [
        ([240, 60], None, "0.4"),
        ([50, 10, 30], None, "0.3333"),
        ([200, 30], None, "0.2608"),  # 0.26087, rounded down
        ([40, 40], {0: 9}, "0.2"),
        ([50, 40, 10], {0: 0}, "0.4"),
    ],
)
def test_an_infeasible_nu_is_told_the_largest_that_fits(sizes, class_weight, largest):
    y = np.arange(len(sizes)).repeat(sizes)
    X = np.random.RandomState(0).randn(len(y), 2) + y[:, None]
    model = KernelNuSVC(class_weight=class_weight)
    with pytest.raises(ValueError, match=re.escape(f"infeasible above {largest},")):
        model.fit(X, y)
    assert model.set_params(nu=float(largest)).fit(X, y).score(X, y) > 0.3
    assert model.set_params(nu=1, class_weight="balanced").fit(X, y).score(X, y) > 0.6


def least_nu(X, y):
    """Return the largest nu with w = 0, where the classes' reduced hulls still meet."""
    signs = 2 * y - 1
    balance = np.c_[X, np.ones(len(y))].T * signs
    zeros = np.zeros(len(balance))
    return -linprog(
        -np.ones(len(y)), A_eq=balance, b_eq=zeros, bounds=(0, 1)
    ).fun / len(y)


@pytest.mark.parametrize(
    ("solver", "scales", "storage"),
    [
        *((solver, 1, np.asarray) for solver in SOLVERS),
        ("auto", 1, sparse.csr_array),
        ("auto", 1e-6, np.asarray),
        ("auto", [1, 1e3, 1e7], np.asarray),
        ("auto", [1, 1e3, 1e7], sparse.csr_array),
        ("auto", [1e7, 1, 1], np.asarray),
        ("cvxopt", [1, 1e3, 1e7], np.asarray),
    ],
)
def test_no_margin_exactly_where_a_linear_program_finds_none(solver, scales, storage):
    X, y = overlapping()
    threshold, X = least_nu(X, y), storage(X * scales)
    model = KernelNuSVC(kernel="linear", solver=solver)
    for nu in (0.1, 0.99 * threshold):
        with pytest.raises(ValueError, match="no margin at this nu"):
            model.set_params(nu=nu).fit(X, y)
    assert model.set_params(nu=1.01 * threshold).fit(X, y).score(X, y) > 0.7


@pytest.mark.parametrize("kernel", ["rbf", "poly", "sigmoid", "laplacian"])
def test_no_kernel_has_a_margin_between_equal_rows(kernel):
    X, y = overlapping(40)
    with pytest.raises(ValueError, match="no margin at this nu"):
        KernelNuSVC(kernel=kernel).fit(np.r_[X, X], np.r_[y, 1 - y])


def test_the_refusal_names_the_pair():
    X, y = overlapping()
    X, y = np.r_[X, X[:100] + 20], np.array(["b", "c", "a"])[np.r_[y, [2] * 100]]
    with pytest.raises(ValueError, match="classes 'b' and 'c' overlap"):
        KernelNuSVC(kernel="linear", nu=0.1).fit(X, y)


@every_solver
def test_tol_holds_for_each_pair_however_narrow_its_margin(solver):
    X, y = overlapping(80)
    X, y = np.r_[X, X[:40] + 9], np.r_[y, [2] * 40]
    model = KernelNuSVC(nu=0.1, gamma=0.2, solver=solver).fit(X, y)
    assert model.margin_[0] < model.margin_[1] / 50
    assert kkt_violations(model, "nu_svc", X, y).max() <= model.tol


@pytest.mark.parametrize("max_iter", [5, 50, 500])
def test_running_out_of_steps_is_not_taken_for_a_lack_of_margin(max_iter):
    X, y = overlapping()
    X, y = np.r_[X, X[:100] + 2], np.r_[y, [2] * 100]
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = KernelNuSVC(nu=0.1, max_iter=max_iter, solver="smo").fit(X, y)
    assert model.n_iter_.max() == max_iter


@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_are_as_good_as_the_c_svcs(classes):
    X, y = blobs(800, classes=classes)
    losses = []
    for Model in (KernelNuSVC, KernelSVC):
        model = Model(probability=True).fit(X[::2], y[::2])
        losses.append(log_loss(y[1::2], model.predict_proba(X[1::2])))
        assert_array_equal(model.predict(X), Model().fit(X[::2], y[::2]).predict(X))
    assert losses[0] < 1.15 * losses[1]


def test_probabilities_where_nu_is_infeasible_in_a_fold():
    X, y = overlapping(noise=0.1)
    rows = np.r_[np.flatnonzero(y == 0)[:48], np.flatnonzero(y == 1)[:12]]
    model = KernelNuSVC(nu=0.4, probability=True).fit(X[rows], y[rows])
    assert log_loss(y, model.predict_proba(X)) < np.log(2) * 0.7
