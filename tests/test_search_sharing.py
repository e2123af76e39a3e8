"""The searches share their work, for every model, and get ordinary fits' results."""

import threading
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import make_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold, ShuffleSplit
from sklearn.preprocessing import StandardScaler
from test_search import compare, piped

from skmargin import (
    KernelGridSearchCV,
    KernelNuSVC,
    KernelNuSVR,
    KernelOneClassSVM,
    KernelSVC,
    KernelSVCCV,
    KernelSVR,
)
from skmargin._kernels.kernel import Kernel
from skmargin._kernels.points import Points
from skmargin._search import batch, table
from skmargin._search.grams import MeasuredGram, Measures, StackedGram
from skmargin._solver.iterate import Iterate
from skmargin._utils.threads import Team

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X, Y = blobs(100, classes=3)
TARGETS = 50 * np.sin(X[:, 0]) + 20 * X[:, 1] + 1000
WEIGHTS = np.arange(len(Y)) % 4 / 2
GAMMAS = {"gamma": [0.05, 0.3, "scale"]}
MODELS = {
    "SVC": (KernelSVC, {"C": [1, 30], "class_weight": [None, {0: 3}]}, Y),
    "NuSVC": (KernelNuSVC, {"nu": [0.55, 0.7], "class_weight": [None, "balanced"]}, Y),
    "SVR": (KernelSVR, {"C": ["scale", 300], "epsilon": ["scale", 1]}, TARGETS),
    "NuSVR": (KernelNuSVR, {"C": ["scale", 300], "nu": [0.2, 0.7]}, TARGETS),
    "OneClass": (KernelOneClassSVM, {"nu": [0.1, 0.5]}, np.where(Y, 1, -1)),
}


def mean_value(y, values, sample_weight=None):
    return np.tanh(values).mean()


BY_VALUES = make_scorer(mean_value, response_method=["decision_function", "predict"])


@pytest.fixture
def solved(monkeypatch):
    """List the number of problems in each call of the solver, and if it was exact."""
    calls, begin = [], Iterate.__init__

    def counted(self, problems, limits):
        calls.append((len(problems.starts) - 1, limits.exact))
        begin(self, problems, limits)

    monkeypatch.setattr(Iterate, "__init__", counted)
    return calls


def assert_shared(search, solved, X, y, **params):
    solved.clear()
    clone(search).set_params(refit=False).fit(X, y, **params)
    assert solved
    assert not any(exact for _, exact in solved)  # as an ordinary fit is


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("name", MODELS)
def test_every_model(name, scaled, solved):
    kind, grid, y = MODELS[name]
    model, grid, fit = kind(tol=1e-8), grid | GAMMAS, {"sample_weight": WEIGHTS}
    if scaled:
        model = piped(StandardScaler(), last=model)
        grid, fit = ({f"last__{k}": v for k, v in d.items()} for d in (grid, fit))
    scoring = {"values": BY_VALUES, "usual": "r2" if y is TARGETS else "f1_macro"}
    search = compare(model, grid, X, y, fit, scoring=scoring, refit="values")
    assert_shared(search, solved, X, y, **fit)


@pytest.mark.parametrize(
    "kernel", ["linear", "poly", "laplacian", "precomputed", rbf_kernel]
)
@pytest.mark.parametrize("name", ["SVC", "SVR"])
@pytest.mark.parametrize("cv", [3, ShuffleSplit(2, train_size=0.5, random_state=0)])
def test_every_kernel(name, kernel, cv, solved):
    kind, grid, y = MODELS[name]
    rows = rbf_kernel(X) if kernel == "precomputed" else X
    rows = X + 1e6 if kernel == "linear" else rows
    model = kind(kernel=kernel, tol=1e-8, coef0=1)
    search = compare(model, grid, rows, y, cv=cv, return_train_score=True)
    assert_shared(search, solved, rows, y)


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
@pytest.mark.parametrize("form", ["wide", "sparse"])
def test_wide_and_sparse_rows_are_measured_once(form, kernel, solved, monkeypatch):
    measured = []
    monkeypatch.setattr(
        table, "MeasuredGram", lambda *a: measured.append(a[1]) or MeasuredGram(*a)
    )
    rng = np.random.default_rng(0)
    rows = np.c_[X, rng.normal(size=(len(X), 600)) * (rng.random((len(X), 600)) < 0.02)]
    rows = sparse.csr_array(rows) if form == "sparse" else rows
    grid = {"C": [1, 10], "gamma": [0.01, 0.03, "scale"], "degree": [2, 3]}
    model = KernelSVC(kernel=kernel, coef0=1, tol=1e-8)
    for estimator, prefix in [
        (model, ""),
        (piped("passthrough", last=model), "last__"),
    ]:
        points = {prefix + name: values for name, values in grid.items()}
        search = compare(estimator, points, rows, Y, scoring=BY_VALUES)
        measured.clear()
        assert_shared(search, solved, rows, Y)
        assert len(set(measured)) == (0 if kernel == "linear" else 3 if prefix else 1)


def test_gammas_share_a_batch_without_losing_digits_to_an_offset(solved):
    rows, grid = X + 1.7e9, {"C": [1, 100], "gamma": [0.1, 0.5]}
    search = compare(KernelSVC(tol=1e-8), grid, rows, Y, scoring=BY_VALUES)
    assert_shared(search, solved, rows, Y)
    assert solved == [(2 * 2 * 3 * 3, False)]  # points, folds and pairs


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("kind", ["rbf", "poly"])
@pytest.mark.parametrize("form", ["stacked", "measured", "sparse"])
def test_shared_kernel_values_keep_their_error_bounds(form, kind, dtype):
    rng, ids, gammas = np.random.default_rng(0), np.arange(60), [0.003, 0.7]
    rows = rng.normal(size=(60, 4)) + np.c_[ids % 2 * 200.0]  # two distant groups
    if form == "sparse":
        rows = np.c_[rows, rng.normal(size=(60, 900)) * (rng.random((60, 900)) < 0.003)]
    kernels = [Kernel(kind, gamma, 1.0, 3, None) for gamma in gammas]
    points = Points(sparse.csr_array(rows) if form == "sparse" else rows)
    measures = Measures(kernels[-1].computed_gram(points, ids, True), Team())
    wide = rows.astype(np.longdouble)
    for at, kernel in enumerate(kernels):
        gram, own = MeasuredGram(kernel, measures), ids
        if form == "stacked":
            gram, own = StackedGram(kernel.formula, rows, ids, gammas), ids + 60 * at
        if kind == "rbf":
            exact = np.exp(-kernel.gamma * ((wide[:, None] - wide) ** 2).sum(axis=2))
        else:
            exact = (kernel.gamma * (wide @ wide.T) + 1) ** 3
        bounds = np.outer(gram.entry_error(dtype)[own], gram.reach[own])
        assert (np.abs(gram.block(own, dtype, Team()) - exact) <= bounds).all()


def test_parameters_that_the_kernel_ignores_cost_nothing(solved):
    grid = {"C": [1, 10], "gamma": [0.1, "scale"], "degree": [2, 3]}
    search = compare(KernelSVC(kernel="linear", tol=1e-8), grid, X, Y == 0)
    assert_shared(search, solved, X, Y == 0)
    assert sum(count for count, _ in solved) == 2 * 3


@pytest.mark.parametrize("kernel", ["linear", "cosine"])
@pytest.mark.parametrize("kind", [KernelSVC, KernelOneClassSVM])
def test_a_constant_model_does_not_rank_the_rows(kind, kernel):
    rng = np.random.RandomState(0)
    rows = rng.randn(400, 2)
    y = np.where(rows[:, 0] + 2 * rng.randn(400) > 3, 1, -1)
    grid = {"C": [0.1, 10]} if kind is KernelSVC else {"nu": [0.1, 0.4]}
    with pytest.warns(UserWarning, match="w = 0"):
        search = compare(kind(kernel=kernel), grid, rows, y, scoring="roc_auc")
    assert_array_equal(search.cv_results_["mean_test_score"], 0.5)


def test_an_unscaled_linear_problem():
    rows = X * [1, 100, 1e4, 1e-2, 1e3]
    compare(
        KernelSVC(kernel="linear", tol=1e-6),
        {"C": [1, 1e3]},
        rows,
        Y,
        scoring=BY_VALUES,
    )


@pytest.mark.parametrize("at_once", [1 << 17, 500])
def test_separated_pairs_are_solved_once_for_all_large_values_of_C(
    solved, monkeypatch, at_once
):
    monkeypatch.setattr(batch, "_VARIABLES_AT_ONCE", at_once)
    rows, y = blobs(160, classes=8)
    grid = {"C": [1e5, 0.3, 1e4, 3, np.inf], "gamma": [1]}
    search = compare(KernelSVC(tol=1e-8), grid, rows, y, scoring=BY_VALUES, cv=2)
    assert_shared(search, solved, rows, y)
    if at_once > 500:
        assert sum(count for count, _ in solved) <= 3 * 2 * 28


def test_probabilities_cost_nothing_unless_a_scorer_needs_them(solved):
    search = KernelSVCCV(Cs=2, gammas=[0.1], probability=True, scoring="roc_auc")
    with pytest.warns(UserWarning, match="edge"):
        assert_shared(search, solved, X, Y == 0)
    assert solved == [(2 * 5, False)]


@pytest.mark.parametrize("kernel", ["rbf", "linear", rbf_kernel])
@pytest.mark.parametrize("name", MODELS)
def test_a_callable_scorer_gets_the_fitted_estimator_without_a_fit(
    name, kernel, solved
):
    kind, grid, y = MODELS[name]
    rows, seen = np.r_[X, X[:10]] + 3, []
    y, weights = np.r_[y, y[:10]], np.r_[WEIGHTS, np.ones(10)]
    train, test = np.arange(20, 110), np.arange(20)
    search = KernelGridSearchCV(
        kind(kernel=kernel, tol=1e-9),
        grid | {"gamma": [0.3, 0.5]},
        scoring=lambda model, X, y, sample_weight: seen.append(model) or 0,
        cv=[(np.r_[train, 1, 2], test)],
    )
    assert_shared(search, solved, rows, y, sample_weight=weights)
    for model in seen:
        fitted = clone(model).fit(
            *(one[np.r_[train, 1, 2]] for one in (rows, y, weights))
        )
        assert vars(model).keys() == vars(fitted).keys()
        for attribute in ("intercept_", "gamma_", "C_", "epsilon_", "class_weight_"):
            assert_allclose(
                *(getattr(m, attribute, 0) for m in (model, fitted)), atol=1e-4
            )
        method = "predict" if name.endswith("SVR") else "decision_function"
        assert_allclose(*(getattr(m, method)(rows) for m in (model, fitted)), atol=1e-4)


def test_an_infeasible_nu_fails_alone():
    with pytest.warns(FitFailedWarning, match="(?s)3 fits failed.*infeasible"):
        compare(KernelNuSVC(tol=1e-8), {"nu": [0.4, 0.95]}, X, Y == 0, error_score=0)


def test_a_kernel_function_stays_on_the_calling_thread():
    threads = set()

    def kernel(left, right):
        threads.add(threading.get_ident())
        return rbf_kernel(left, right)

    pipeline = piped(StandardScaler(), last=KernelSVC(kernel=kernel))
    KernelGridSearchCV(pipeline, {"last__C": [1, 2]}, n_jobs=2).fit(X, Y)
    assert threads == {threading.get_ident()}


def test_repeats_give_identical_scores():
    search = KernelGridSearchCV(
        piped(StandardScaler(), last=KernelSVR()),
        {"last__gamma": [0.1, 1], "last__C": [10, 1000]},
        cv=KFold(4),
    )
    first, second = (clone(search).fit(X, TARGETS).cv_results_ for _ in range(2))
    assert_array_equal(first["mean_test_score"], second["mean_test_score"])


def test_many_classes_take_little_memory():
    rng = np.random.default_rng(0)
    y = np.arange(2000) % 100
    rows = rng.normal(size=(100, 20))[y] + rng.normal(size=(2000, 20))
    search = KernelSVCCV(Cs=[1, 10], gammas=[0.02], cv=2, n_jobs=1, refit=False)
    with pytest.warns(UserWarning, match="edge"):
        search.fit(rows[:400], y[:400])  # compiles
        tracemalloc.start()
        search.fit(rows, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150 * 2**20  # the pairs' values alone would take 158 MB
