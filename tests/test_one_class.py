"""KernelOneClassSVM: solutions by hand, and the share of rows that it flags."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import kkt_violations
from reference import KERNELS, SOLVERS, column
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import rbf_kernel

from skmargin import KernelOneClassSVM

X = np.random.RandomState(0).randn(500, 4)
every_solver = pytest.mark.parametrize("solver", SOLVERS)


@every_solver
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("origin", [0, 1000])
def test_the_linear_kernel_by_hand_keeps_the_origin(solver, storage, origin):
    # The multipliers add up to νn = 1.5, on the rows nearest the origin. The second is
    # then free, so the boundary passes through it.
    rows = storage(column([1, 2, 3, 4]) + origin)
    model = KernelOneClassSVM(kernel="linear", nu=0.375, solver=solver).fit(rows)
    w = (1 + origin) + 0.5 * (2 + origin)
    assert_allclose(sparse.csr_array(model.dual_coef_).toarray(), [[1, 0.5]])
    assert_allclose(model.offset_, [w * (2 + origin)])
    assert_allclose(model.score_samples(rows), w * (np.arange(1, 5) + origin))
    assert_array_equal(model.predict(rows), [-1, 1, 1, 1])


@every_solver
def test_rbf_by_hand(solver):
    # By symmetry the two rows share νn = 1, and each scores (1 + k) / 2, with k = 1/2.
    model = KernelOneClassSVM(gamma=np.log(2), solver=solver).fit(column([0, 1]))
    assert_allclose(model.dual_coef_, [[0.5, 0.5]])
    assert_allclose(model.intercept_, [-0.75])
    assert_array_equal(
        model.predict(column([-0.01, 0, 0.5, 1, 1.01])), [-1, 1, 1, 1, -1]
    )


@pytest.mark.parametrize("solver", ["auto", "smo"])
@pytest.mark.parametrize("kernel", [*KERNELS, "precomputed", "laplacian"])
@pytest.mark.parametrize("nu", [1e-12, 1e-6, 0.001, 0.05, 0.5, 1])
def test_at_most_a_share_nu_is_flagged(nu, kernel, solver):
    rows = rbf_kernel(X) if kernel == "precomputed" else X + 2
    weights = np.random.RandomState(1).randint(0, 4, 500)
    model = KernelOneClassSVM(nu=nu, kernel=kernel, solver=solver)
    flagged = model.fit(rows, sample_weight=weights).predict(rows) < 0
    assert weights @ flagged <= nu * weights.sum() <= weights[model.support_].sum()
    assert_array_equal(flagged, model.decision_function(rows) < 0)
    for row in model.support_[:10]:  # alone, a row's sum is rounded in another order
        assert flagged[row] == (model.predict(rows[[row]]) < 0)


@pytest.mark.parametrize("nu", [1e-12, 1e-6, 0.001])
def test_every_nu_under_one_row_gives_the_same_boundary(nu):
    smallest, model = (KernelOneClassSVM(nu=one).fit(X) for one in (1 / 500, nu))
    assert_array_equal(model.predict(X), 1)
    expected = smallest.decision_function(2 * X)
    assert_allclose(model.decision_function(2 * X) / (500 * nu), expected, atol=1e-8)


@every_solver
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("nu", [1e-6, 0.5, 1])
@pytest.mark.parametrize("count", [1, 30])
def test_identical_rows_are_inliers(count, nu, kernel, solver):
    rows = np.tile([0.1, 0.7], (count, 1))
    model = KernelOneClassSVM(nu=nu, kernel=kernel, solver=solver).fit(rows)
    assert_array_equal(model.predict(rows), 1)
    assert model.predict([[-3, -3]]) == -1


def test_nu_of_one_is_a_density_estimate():
    model = KernelOneClassSVM(nu=1, gamma=0.3).fit(X)
    density = rbf_kernel(X, gamma=0.3).sum(axis=1)
    assert_allclose(model.score_samples(X), density)
    assert_allclose(model.offset_, density.max())


@pytest.mark.parametrize("max_iter", [0, 5, 50])
def test_a_fit_cut_short_still_flags_a_share_nu(max_iter):
    with pytest.warns(ConvergenceWarning):
        model = KernelOneClassSVM(nu=0.3, max_iter=max_iter).fit(X)
    assert 0.29 < np.mean(model.predict(X) < 0) <= 0.3


@pytest.mark.parametrize("seed", range(5))
def test_keeping_the_boundary_rows_in_does_not_break_tol(seed):
    rows = np.random.RandomState(seed).randn(300, 3)
    model = KernelOneClassSVM(solver="smo", nu=0.2).fit(rows)
    assert_allclose(
        kkt_violations(model, "one_class", rows), model.kkt_violation_, atol=1e-9
    )


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("scales", "origins"),
    [
        ([1, 1e6], [3, 0]),
        ([1, 1e8], [3, 0]),
        ([6, 1], [2010, 0]),
        pytest.param(  # scores of 1e20 cannot be certified to tol
            [1, 1e7],
            1.7e9,
            marks=pytest.mark.filterwarnings("ignore:The KKT violation"),
        ),
    ],
)
def test_the_linear_kernel_on_raw_columns(scales, origins, storage):
    rows = storage(X[:, :2] * scales + origins)
    model = KernelOneClassSVM(kernel="linear", nu=0.201).fit(rows)
    # Two columns and one sum leave at most three multipliers free.
    assert 0.201 - 3 / 500 <= np.mean(model.predict(rows) < 0) <= 0.201
    for row in model.support_[sparse.csr_array(model.dual_coef_).data < 1]:
        assert model.predict(rows[[row]]) == 1


def test_tol_holds_for_many_rows_with_a_year():
    rows = np.random.RandomState(0).randn(10_000, 3) + np.array([0, 0, 2010])
    model = KernelOneClassSVM(kernel="linear").fit(rows)
    assert kkt_violations(model, "one_class", rows) <= model.tol


@pytest.mark.parametrize("rows", [X, np.zeros((5, 4))])
def test_rows_around_the_origin_give_a_constant_linear_model(rows):
    with pytest.warns(UserWarning, match="surround the origin"):
        model = KernelOneClassSVM(kernel="linear").fit(rows)
    assert_array_equal(model.coef_, 0)
    assert_array_equal(model.predict(100 * X), 1)
