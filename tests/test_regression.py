"""KernelSVR and KernelNuSVR: solutions by hand, and targets in their own units."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import SOLVERS, column
from sklearn import svm
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics.pairwise import rbf_kernel

from skmargin import KernelNuSVR, KernelSVR

S = np.random.RandomState(0).uniform(-2, 2, (200, 2))
T = np.sin(S[:, 0]) + S[:, 1] / 2
both = pytest.mark.parametrize("Model", [KernelSVR, KernelNuSVR])
every_solver = pytest.mark.parametrize("solver", SOLVERS)


@every_solver
@pytest.mark.parametrize(
    ("C", "epsilon", "slope"),
    [(10, 1, 2), (np.inf, 1, 2), (np.inf, 0, 3), (0.25, 1, 0.5), (10, 4, 0)],
)
def test_two_points_by_hand(solver, C, epsilon, slope):
    # The flattest line within ε of (0, 0) and (2, 6) has the slope 3 - ε. The
    # coefficients ∓a give the slope 2a, so C caps it at 2C. It passes through (1, 3).
    model = KernelSVR(kernel="linear", C=C, epsilon=epsilon, solver=solver)
    model.fit(column([0, 2]), [0, 6])
    assert_allclose(model.coef_, [[slope]], atol=1e-9)
    assert_allclose(model.intercept_, [3 - slope], atol=1e-9)
    assert_allclose(model.dual_coef_, [[-slope / 2, slope / 2] if slope else []])


@every_solver
def test_rbf_by_hand(solver):
    # With k between the two rows, ±a gives the values ±a(1 - k), which must be 1 - ε.
    model = KernelSVR(gamma=np.log(2), C=10, epsilon=0.25, solver=solver)
    model.fit(column([0, 1]), [1, -1])
    assert_allclose(model.dual_coef_, [[1.5, -1.5]])
    assert_allclose(model.predict(column([0, 0.5, 1])), [0.75, 0, -0.75], atol=1e-9)


@every_solver
def test_nu_by_hand(solver):
    # Each side's coefficients add up to Cνn/2 = 0.6, all on its outermost row. So the
    # slope is 1.2, and the tube reaches those rows: ε = 3 - 1.2.
    model = KernelNuSVR(kernel="linear", C=1, nu=0.4, solver=solver)
    model.fit(column([0, 1, 2]), [0, 3, 6])
    assert_array_equal(model.support_, [0, 2])
    assert_allclose(model.dual_coef_, [[-0.6, 0.6]])
    assert_allclose([model.intercept_[0], model.epsilon_], 1.8)


@pytest.mark.parametrize("nu", [1e-9, 0.05, 0.5, 1])
def test_nu_bounds_the_rows_outside_the_tube_of_the_same_svr(nu):
    y = T + 0.3 * np.random.RandomState(1).randn(200)
    model = KernelNuSVR(nu=nu).fit(S, y)
    outside = np.abs(y - model.predict(S)) > model.epsilon_ + 1e-7
    assert outside.mean() <= nu <= len(model.support_) / 200
    same = KernelSVR(epsilon=model.epsilon_).fit(S, y)
    assert_allclose(same.predict(S), model.predict(S), atol=1e-6)


@both
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize(
    ("unit", "origin"),
    [(0.01, 0), (1e5, 0), (-3, 7), (1e3, 1.7e9), (1e-200, 0), (1e200, 0)],
)
def test_predictions_scale_and_shift_with_the_targets(Model, kernel, unit, origin):
    plain = Model(kernel=kernel, tol=1e-9).fit(S, T)
    model = Model(kernel=kernel, tol=1e-9).fit(S, unit * T + origin)
    assert_allclose((model.predict(S) - origin) / unit, plain.predict(S), atol=1e-7)
    assert_allclose(model.C_ / abs(unit), plain.C_)
    assert_allclose(model.epsilon_ / abs(unit), plain.epsilon_, atol=1e-7)


@both
@pytest.mark.parametrize("unit", [0.01, 1, 1e5])
def test_the_defaults_fit_targets_in_any_unit(Model, unit):
    assert Model().fit(S, unit * T).score(S, unit * T) > 0.995


@both
def test_the_defaults_are_scikit_learns_on_standardised_targets(Model):
    y = (T - T.mean()) / T.std()
    peer = getattr(svm, Model.__name__.removeprefix("Kernel"))(tol=1e-8)
    model = Model(tol=1e-8).fit(S, y)
    assert_allclose(model.predict(S), peer.fit(S, y).predict(S), atol=1e-4)


def test_scale_is_the_weighted_deviation():
    # The mean of 0, 0, 0 and 4 is 1, and their variance (3 + 9) / 4.
    model = KernelSVR().fit(column([0, 1, 2]), [0, 4, 1e300], [3, 1, 0])
    assert_allclose([model.C_, model.epsilon_], [3**0.5, 3**0.5 / 10])
    model.set_params(C=5, epsilon=2).fit(S, T)
    assert (model.C_, model.epsilon_) == (5, 2)


@both
@every_solver
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize(("rows", "value"), [(1, 2), (50, 0), (50, 0.1), (50, -1e9)])
@pytest.mark.filterwarnings("error")
def test_constant_targets(Model, solver, kernel, rows, value):
    model = Model(kernel=kernel, solver=solver).fit(S[:rows], np.full(rows, value))
    assert_allclose(model.predict(3 * S), value, atol=1e-9)


@both
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_identical_rows_give_the_median(Model, kernel):
    tube = {"epsilon": 0} if Model is KernelSVR else {"nu": 1}
    model = Model(kernel=kernel, **tube).fit(np.ones((5, 2)), [1, 2, 4, 8, 16])
    assert_allclose(model.predict(S), 4)


@both
@pytest.mark.parametrize("unit", [1, 1e-9])
@pytest.mark.parametrize(
    ("scales", "origins"), [([1, 100, 1e4], 0), ([1, 1e3, 1e7], [2020, 0, 1.7e9])]
)
def test_a_linear_fit_on_raw_columns(Model, scales, origins, unit):
    rng = np.random.RandomState(0)
    Z = rng.randn(100, 3)
    X, y = Z * scales + origins, Z.sum(axis=1) + 0.1 * rng.randn(100)
    model = Model(kernel="linear").fit(X, unit * y)
    assert model.score(X, unit * y) > 0.995
    assert model.n_iter_ < 100_000
    # The primal objective is convex, so no step away from its optimum may lower it.
    w, b = model.coef_[0] / unit, model.intercept_[0] / unit
    residuals = y - X @ w - b

    def objective(step):
        errors = np.abs(residuals - Z @ step[:3] - step[3]) - model.epsilon_ / unit
        norm = np.sum((w + step[:3] / scales) ** 2)
        return norm / 2 + model.C_ / unit * np.maximum(errors, 0).sum()

    assert objective(np.zeros(4)) < min(map(objective, 1e-3 * rng.randn(200, 4)))


@both
def test_zero_weights_with_a_precomputed_kernel(Model):
    K = rbf_kernel(S)
    model = Model(kernel="precomputed").fit(K, T, np.arange(200) >= 50)
    assert model.score(K, T) > 0.99


@every_solver
def test_a_tube_that_nothing_fits_has_no_hard_solution(solver):
    with pytest.raises(ValueError, match="C=inf has no solution"):
        KernelSVR(kernel="linear", C=np.inf, solver=solver).fit(S, T)


COUNTS = np.round(20 * T + 100)


@both
@pytest.mark.parametrize(
    "y",
    [
        COUNTS.tolist(),
        COUNTS.astype(np.uint8),
        COUNTS.astype(np.float32),
        COUNTS.astype(object),
        pd.Series(COUNTS, index=np.arange(200)[::-1], dtype="Int64"),
        pl.Series(COUNTS),
    ],
    ids=lambda y: f"{type(y).__name__} {getattr(y, 'dtype', '')}",
)
def test_any_targets(Model, y):
    expected = Model().fit(S, COUNTS).predict(S)
    assert_array_equal(Model().fit(S, y).predict(S), expected, strict=True)


@both
def test_a_column_of_targets_warns_and_two_are_refused(Model):
    with pytest.warns(DataConversionWarning):
        assert Model().fit(S, T[:, None]).predict(S).shape == (200,)
    with pytest.raises(ValueError, match="1d array"):
        Model().fit(S, S)


@pytest.mark.parametrize(
    "model",
    [
        KernelSVR(C=0),
        KernelSVR(C="auto"),
        KernelSVR(epsilon=-1),
        KernelSVR(epsilon=np.inf),
        KernelNuSVR(C=np.inf),
        KernelNuSVR(nu=0),
        KernelNuSVR(nu=1.01),
    ],
    ids=repr,
)
def test_values_out_of_range(model):
    name = repr(model).split("(")[1].split("=")[0]
    with pytest.raises(ValueError, match=f"'{name}' parameter"):
        model.fit(S, T)
