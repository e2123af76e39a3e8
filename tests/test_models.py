"""What the regressors, KernelNuSVC and KernelOneClassSVM all promise."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import kkt_violations
from problems import KINDS
from reference import KERNELS, SOLVERS, dense, values
from scipy import sparse
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel

import skmargin

pytestmark = pytest.mark.parametrize("kind", ["svr", "nu_svr", "nu_svc", "one_class"])

OPTIONS = {
    "svr": {"C": 2, "epsilon": 0.2},
    "nu_svr": {"C": 2, "nu": 0.4},
    "nu_svc": {"nu": 0.62, "decision_function_shape": "ovo"},
    "one_class": {"nu": 0.31},
}


def ours(kind, **options):
    return getattr(skmargin, "Kernel" + KINDS[kind])(**OPTIONS[kind] | options)


def data(kind, rows=90, classes=3):
    rng = np.random.RandomState(0)
    labels = np.arange(rows) % classes
    X = rng.randn(rows, 4) + np.eye(4)[labels] * 2 + 0.7
    targets = 2 * np.sin(X[:, 0]) + X[:, 1] + 0.3 * rng.randn(rows)
    y = {"nu_svc": labels, "one_class": np.zeros(rows)}.get(kind, targets)
    return X, y, rng.uniform(0.5, 2, rows)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("kernel", [*KERNELS, "precomputed", laplacian_kernel])
@pytest.mark.parametrize("classes", [2, 3])
def test_parity_with_scikit_learn(kind, classes, kernel, storage):
    X, y, weights = data(kind, classes=classes)
    X = rbf_kernel(X) if kernel == "precomputed" else storage(X)
    # So small a gamma keeps the sigmoid kernel's dual from having several optima.
    gamma, coef0 = (0.02, -1) if kernel == "sigmoid" else (0.2, 1)
    options = OPTIONS[kind] | {"kernel": kernel, "gamma": gamma, "coef0": coef0}
    options |= {"degree": 2, "tol": 1e-9}
    model = ours(kind, **options).fit(X, y, weights)
    peer = getattr(svm, KINDS[kind])(**options).fit(X, y, weights)

    # LIBSVM keeps its kernel in float32, which is as close as it gets.
    close = {"rtol": 1e-4, "atol": 1e-4 * np.abs(values(peer, X)).max()}
    assert_allclose(values(model, X), values(peer, X), strict=True, **close)
    clear = np.abs(values(peer, X)).reshape(len(y), -1).min(axis=1) > close["atol"]
    assert_allclose(model.predict(X)[clear], peer.predict(X)[clear], **close)
    assert model.predict(X).dtype == peer.predict(X).dtype
    if kind == "one_class":
        assert_allclose(model.score_samples(X), peer.score_samples(X), **close)

    names = {"support_", "support_vectors_", "dual_coef_", "intercept_", "n_support_"}
    names |= {"n_iter_", "fit_status_", "shape_fit_", "n_features_in_"}
    names |= {"coef_"} if kernel == "linear" else set()
    names |= {"classes_", "class_weight_"} if kind == "nu_svc" else set()
    names |= {"offset_"} if kind == "one_class" else set()
    names -= {"n_features_in_"} if callable(kernel) else set()  # which it lacks
    for name in names:
        actual, expected = getattr(model, name), getattr(peer, name)
        if name == "support_vectors_" and callable(kernel):
            assert actual.shape[0] == 0
            continue
        if not callable(kernel):
            assert sparse.issparse(actual) == sparse.issparse(expected), name
        if isinstance(expected, np.ndarray):
            assert actual.dtype == expected.dtype, name
        assert np.shape(actual) == np.shape(expected), name
        if name != "n_iter_":
            size = np.abs(dense(expected)).max(initial=0)
            assert_allclose(
                dense(actual), dense(expected), atol=2e-3 * size, err_msg=name
            )
    assert type(model.n_iter_) is (np.ndarray if kind == "nu_svc" else int)
    assert hasattr(model, "coef_") == (kernel == "linear")


def test_it_takes_every_parameter_of_its_counterpart(kind):
    theirs = getattr(svm, KINDS[kind])().get_params()
    defaults = type(ours(kind))().get_params()
    changed = {name for name in theirs if defaults[name] != theirs[name]}
    assert changed <= {"C", "epsilon", "probability"}
    assert ours(kind, **theirs).fit(*data(kind)).fit_status_ == 0


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize("solver", SOLVERS)
def test_each_solver_meets_tol_and_reports_the_truth(kind, solver, kernel):
    X, y, weights = data(kind)
    model = ours(kind, solver=solver, kernel=kernel, coef0=1).fit(X, y, weights)
    truth = kkt_violations(model, kind, X, y, weights)
    assert truth.max() <= (model.tol if solver == "smo" else 1e-7)
    assert_allclose(model.kkt_violation_, truth, atol=1e-7)
    assert set(model.solver_) == {"smo" if solver == "smo" else "cvxopt"}


@pytest.mark.parametrize("options", [{}, {"cache_size": 0.3}, {"shrinking": False}])
def test_a_problem_larger_than_the_cache(kind, options):
    X, y, weights = data(kind, 1200)
    model = ours(kind, **{"cache_size": 1} | options).fit(X, y, weights)
    assert kkt_violations(model, kind, X, y, weights).max() <= model.tol


@pytest.mark.parametrize(
    "options",
    [
        {"kernel": "laplacian", "gamma": 0.3},
        {"kernel": laplacian_kernel, "kernel_params": {"gamma": 0.3}},
        {"kernel": lambda A, B: laplacian_kernel(A, B, gamma=0.3), "cache_size": 0.03},
    ],
)
def test_a_kernel_by_name_or_function_is_its_matrix(kind, options):
    X, y, weights = data(kind)
    K = laplacian_kernel(X, X.copy(), gamma=0.3)
    expected = values(ours(kind, kernel="precomputed").fit(K, y, weights), K)
    model = ours(kind, tol=1e-8, **options).fit(X, y, weights)
    assert_allclose(values(model, X), expected, atol=1e-6)


def test_a_kernel_on_strings(kind):
    X, y, _ = data(kind)
    words = [f"row {number}" for number in range(len(X))]

    def kernel(left, right):
        return rbf_kernel(*(X[[int(w[4:]) for w in side]] for side in (left, right)))

    expected = values(ours(kind, gamma=0.25).fit(X, y), X)
    assert_allclose(
        values(ours(kind, kernel=kernel).fit(words, y), words), expected, atol=1e-7
    )


def test_rows_of_weight_zero_are_absent_from_a_precomputed_kernel(kind):
    X, y, _ = data(kind, 200)
    K, weights = rbf_kernel(X), np.arange(200) >= 50
    weighted = ours(kind, kernel="precomputed").fit(K, y, weights)
    dropped = ours(kind, kernel="precomputed").fit(K[50:, 50:], y[50:])
    assert_allclose(values(weighted, K), values(dropped, K[:, 50:]), atol=1e-8)
    assert_array_equal(weighted.support_, dropped.support_ + 50)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_rbf_on_timestamps(kind, storage):
    X, y, _ = data(kind)
    X = (X * 1024).round() / 1024  # so that the shift itself is exact
    near, far = (
        values(ours(kind, gamma=0.5).fit(rows, y), rows)
        for rows in (X, storage(X + 1.7e9))
    )
    assert_allclose(far, near, atol=1e-7)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("max_iter", [0, 1, 3])
def test_max_iter_warns_and_leaves_a_model(kind, solver, max_iter):
    X, y, _ = data(kind, 300)
    with pytest.warns(ConvergenceWarning, match=f"max_iter={max_iter}"):
        model = ours(kind, solver=solver, max_iter=max_iter).fit(X, y)
    assert model.fit_status_ == 1
    assert np.max(model.n_iter_) == max_iter
    assert model.kkt_violation_.max() > model.tol
    assert np.isfinite(values(model, X)).all()


@pytest.mark.parametrize("change", ["rows", "gamma", "nu or epsilon", "weights", "all"])
def test_a_warm_start_reaches_the_cold_optimum(kind, change):
    X, y, weights = data(kind, 300)
    tube = "epsilon" if kind == "svr" else "nu"
    before, earlier = {
        "rows": ({}, (X[:280], y[:280])),
        "gamma": ({"gamma": 1e-3}, (X, y)),
        "nu or epsilon": ({tube: 0.9}, (X, y)),
        "weights": ({}, (X, y, 100 * weights)),
        "all": ({"kernel": "poly"}, data(kind, 400)),
    }[change]
    cold = ours(kind, gamma=0.3, warm_start=True)
    warm = ours(kind, **cold.get_params() | before).fit(*earlier)
    warm.set_params(**cold.get_params()).fit(X, y)
    assert_allclose(values(warm, X), values(cold.fit(X, y), X), atol=1e-6)


def test_a_warm_start_saves_steps(kind):
    X, y, weights = data(kind, 600)
    model = ours(kind, warm_start=True, solver="smo", gamma=0.3)
    cold = np.sum(model.fit(X, y, weights).n_iter_)
    assert np.sum(model.fit(X, y, weights).n_iter_) <= cold / 20
    model.fit(X[:597], y[:597], weights[:597])
    assert np.sum(model.fit(X, y, weights).n_iter_) < cold


def test_memory_follows_cache_size_and_not_the_squared_rows(kind):
    X, y, _ = data(kind, 6000, classes=2)  # whose float32 kernel takes 144 MB
    model = ours(kind, cache_size=8).fit(X, y)  # compiling takes memory too
    tracemalloc.start()
    try:
        values(model.fit(X, y), X)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * 8 * 2**20


def test_threads_agree(kind):
    X, y, _ = data(kind, 2000)
    one, two = (values(ours(kind, n_jobs=n).fit(X, y), X[:200]) for n in (1, 2))
    assert_allclose(one, two, atol=5e-3)
