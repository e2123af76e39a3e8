"""KernelSVC against hand-derived solutions, the KKT conditions and SVC."""

import cvxopt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import KERNELS, SOLVERS, blobs, column, dense, kkt_violations, pair_duals
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels, rbf_kernel
from sklearn.svm import SVC

from skmargin import KernelSVC


@pytest.mark.parametrize("solver", SOLVERS)
def test_two_points_with_a_binding_box(solver):
    # Unbounded, alpha would be 1/2. At C = 1/4, w = 1/2 and b centres the boundary.
    model = KernelSVC(kernel="linear", C=0.25, solver=solver).fit([[1], [3]], [0, 1])
    assert_array_equal(model.dual_coef_, [[-0.25, 0.25]])
    assert_allclose([model.coef_[0, 0], model.intercept_[0]], [0.5, -1])
    assert_allclose(model.margin_, [4])


@pytest.mark.parametrize("solver", SOLVERS)
def test_two_points_with_the_rbf_kernel(solver):
    alpha = 1 / (1 - np.exp(-2))
    model = KernelSVC(gamma=0.5, C=10, solver=solver, tol=1e-9).fit([[0], [2]], [0, 1])
    assert_allclose(model.dual_coef_, [[-alpha, alpha]], rtol=1e-8)
    assert_allclose(model.margin_, [2 / np.sqrt(2 * alpha)], rtol=1e-8)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("solver", SOLVERS)
def test_matches_svc_at_a_tight_tolerance(solver, kernel, classes):
    X, y = blobs(classes=classes)
    options = {"kernel": kernel, "C": 2, "tol": 1e-9, "class_weight": {1: 2}}
    if kernel == "sigmoid":
        options["gamma"] = 0.002  # nearly linear, so the optimum is unique
    ours = KernelSVC(solver=solver, **options).fit(X, y)
    theirs = SVC(**options).fit(X, y)
    assert kkt_violations(ours, X, y).max() < 2e-9
    assert_array_equal(ours.support_, theirs.support_)
    assert_array_equal(ours.n_support_, theirs.n_support_)
    assert_array_equal(ours.support_vectors_, theirs.support_vectors_)
    assert_array_equal(ours.class_weight_, theirs.class_weight_)
    assert_array_equal(ours.predict(X), theirs.predict(X))
    # SVC keeps its kernel values in float32, which limits the agreement.
    assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=2e-3)
    assert_allclose(ours.intercept_, theirs.intercept_, atol=1e-4)
    for shape in ("ovr", "ovo"):
        ours.decision_function_shape = theirs.decision_function_shape = shape
        assert_allclose(
            ours.decision_function(X), theirs.decision_function(X), atol=1e-4
        )
    for name in ("support_", "n_support_", "n_iter_", "intercept_"):
        assert getattr(ours, name).dtype == getattr(theirs, name).dtype
        assert getattr(ours, name).shape == getattr(theirs, name).shape
    if kernel == "linear":
        assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)


def test_takes_every_parameter_of_svc_with_its_default():
    theirs = SVC().get_params() | {"probability": False}
    assert theirs.items() <= KernelSVC().get_params().items()


@pytest.mark.parametrize("solver", ["auto", "cvxopt"])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize(("rows", "classes"), [(400, 3), (900, 3), (400, 6), (1300, 5)])
def test_cvxopt_makes_the_answer_exact_at_the_default_tol(
    kernel, solver, rows, classes
):
    X, y = blobs(rows, 5 if classes == 3 else 40, classes)
    model = KernelSVC(kernel=kernel, solver=solver).fit(X, y)
    assert set(model.solver_) == {"cvxopt"}
    assert kkt_violations(model, X, y).max() < 1e-7
    alpha = np.abs(model.dual_coef_)
    assert not ((alpha > 0) & (alpha < 1e-6) | (alpha > 1 - 1e-6) & (alpha < 1)).any()


@pytest.mark.parametrize("rows", [200, 2000])
def test_default_fit_returns_cvxopts_answer(monkeypatch, rows):
    X, y = blobs(rows)
    honest, solve = KernelSVC().fit(X, y), cvxopt.solvers.qp
    nudge = 1e-11  # too little to be rejected, but enough to see

    def nudged(*args, **kwargs):
        answer = solve(*args, **kwargs)
        answer["x"][0] += nudge
        answer["x"][1] -= nudge
        return answer

    monkeypatch.setattr(cvxopt.solvers, "qp", nudged)
    change = KernelSVC().fit(X, y).dual_coef_ - honest.dual_coef_
    assert_allclose(np.sort(np.abs(change[0]))[-3:], [0, nudge, nudge], atol=1e-14)


def test_smo_never_calls_cvxopt(monkeypatch):
    monkeypatch.delattr(cvxopt.solvers, "qp")
    X, y = blobs()
    model = KernelSVC(solver="smo").fit(X, y)
    assert list(model.solver_) == ["smo"]
    assert kkt_violations(model, X, y).max() <= 1e-3


@pytest.mark.parametrize("solver", ["auto", "cvxopt"])
def test_cvxopt_is_silent_and_its_global_options_are_left_alone(
    solver, monkeypatch, capfd
):
    options = {"show_progress": True, "maxiters": 1}
    for name, value in options.items():
        monkeypatch.setitem(cvxopt.solvers.options, name, value)
    X, y = blobs()
    assert KernelSVC(solver=solver).fit(X, y).kkt_violation_ < 1e-7
    assert cvxopt.solvers.options == options
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("features", "options"),
    [
        (8, {}),
        (8, {"shrinking": False}),
        (8, {"tol": 1e-7}),
        (8, {"kernel": "poly", "coef0": 1}),
        (8, {"kernel": "linear"}),
        (8, {"kernel": "sigmoid", "gamma": 0.01}),
        (8, {"gamma": 3, "C": 100}),
        (200, {}),
        (200, {"cache_size": 8}),
        (200, {"cache_size": 0.1}),
    ],
)
def test_large_problems_report_their_true_violation(features, options):
    X, y = blobs(3000, features)
    model = KernelSVC(**options).fit(X, y)
    truth = kkt_violations(model, X, y)
    assert truth <= model.tol
    assert_allclose(model.kkt_violation_, truth, atol=1e-9)
    assert_array_equal(model.predict(X), model.decision_function(X) > 0)


@pytest.mark.parametrize("kernel", KERNELS[:3])
def test_wide_sparse_data_gives_the_dense_model(kernel):
    rng = np.random.RandomState(0)
    filled = rng.randn(1500, 3) + np.array([0, 0, 0 if kernel == "poly" else 1e6])
    X = sparse.hstack([filled, sparse.random(1500, 800, 0.01, random_state=0)]).tocsr()
    y = filled[:, 0] + np.ravel(X[:, 3:400].sum(axis=1)) > 2
    options = {"kernel": kernel, "gamma": 0.1, "tol": 1e-8}
    from_sparse = KernelSVC(**options).fit(X, y)
    from_dense = KernelSVC(**options).fit(X.toarray(), y)
    assert sparse.issparse(from_sparse.support_vectors_)
    expected = from_dense.decision_function(X.toarray())
    for model, rows in [(from_sparse, X), (from_sparse, dense(X)), (from_dense, X)]:
        assert_allclose(model.decision_function(rows), expected, atol=1e-6)
        assert_array_equal(model.predict(rows), expected > 0)


@pytest.mark.parametrize("kernel", KERNELS[:3])
def test_margin_is_two_over_the_norm(kernel):
    X, y = blobs(300, classes=3)
    model = KernelSVC(kernel=kernel).fit(X, y)
    norms = [np.sqrt((a * t) @ K @ (a * t)) for K, t, a, _ in pair_duals(model, X, y)]
    assert_allclose(model.margin_, 2 / np.array(norms), rtol=1e-6)


def test_margin_is_nan_where_the_squared_norm_is_negative():
    model = KernelSVC(kernel="precomputed").fit([[0, 1], [1, 0]], [0, 1])
    assert np.isnan(model.margin_).all()


@pytest.mark.parametrize("gamma", ["scale", "auto", 0.3])
def test_gamma_is_public(gamma):
    X, y = blobs()
    expected = {"scale": 1 / (5 * X.var()), "auto": 1 / 5}.get(gamma, gamma)
    for rows in (X, sparse.csr_array(X)):
        assert KernelSVC(gamma=gamma).fit(rows, y).gamma_ == pytest.approx(expected)


def test_equal_rows_share_their_multiplier_by_weight():
    model = KernelSVC(kernel="linear", C=10)
    model.fit(column([-1, 1, 1, 5]), [0, 1, 1, 1], sample_weight=[1, 1, 3, 1])
    assert_array_equal(model.support_, [0, 1, 2])
    assert_allclose(model.dual_coef_, [[-1 / 2, 1 / 8, 3 / 8]])


@pytest.mark.parametrize("max_iter", [0, 3])
@pytest.mark.parametrize("solver", SOLVERS)
def test_max_iter_ends_the_fit_where_it_stands(solver, max_iter):
    X, y = blobs(classes=3)
    with pytest.warns(ConvergenceWarning, match="KKT violation is .* larger max_iter"):
        model = KernelSVC(solver=solver, max_iter=max_iter).fit(X, y)
    assert_array_equal(model.n_iter_, [max_iter] * 3)
    assert model.fit_status_ == 1
    assert_allclose(model.kkt_violation_, kkt_violations(model, X, y))
    assert model.predict(X).shape == y.shape


def test_an_impossible_tol_ends_with_a_warning():
    X, y = blobs()
    with pytest.warns(ConvergenceWarning, match="float64"):
        model = KernelSVC(tol=1e-300).fit(X, y)
    assert kkt_violations(model, X, y) < 1e-11


def test_whole_gram_solver_refuses_a_huge_matrix():
    X, y = blobs(10_001)
    with pytest.raises(
        ValueError, match=r"10,001 x 10,001.*10,000 rows.*solver='auto'"
    ):
        KernelSVC(solver="cvxopt").fit(X, y)


@pytest.mark.parametrize("break_ties", [False, True])
def test_predict_is_exact_next_to_the_boundary(break_ties):
    X, y = blobs(300, classes=3)
    model = KernelSVC(break_ties=break_ties).fit(X, y)
    low, high = X[model.predict(X) == 0][:50], X[model.predict(X) == 1][:50]
    for _ in range(30):  # bisect to far below float32's resolution
        middle = (low + high) / 2
        stays = (model.decision_function(middle).argmax(axis=1) == 0)[:, None]
        low, high = np.where(stays, middle, low), np.where(stays, high, middle)
    rows = np.vstack([low, high])
    scores = model.decision_function(rows)
    expected = (scores if break_ties else scores.round()).argmax(axis=1)
    assert_array_equal(model.predict(rows), expected)


@pytest.mark.parametrize("cache_size", [200, 0.01])
@pytest.mark.parametrize(
    "name", ["laplacian", "chi2", "additive_chi2", "cosine", "polynomial"]
)
def test_named_kernels(name, cache_size):
    X, y = load_digits(n_class=3, return_X_y=True)
    X, y = X[:150] / 16, y[:150]
    K = pairwise_kernels(X, metric=name, filter_params=True, gamma=0.05, coef0=0)
    expected = SVC(kernel="precomputed", tol=1e-9).fit(K, y).decision_function(K)
    for rows in (X, sparse.csr_array(X)):
        model = KernelSVC(kernel=name, gamma=0.05, cache_size=cache_size).fit(rows, y)
        assert_allclose(model.decision_function(rows), expected, atol=1e-5)


def test_callable_on_a_large_set_matches_the_built_in_kernel():
    X, y = blobs(1300)
    weights = np.arange(1300) % 4
    options = {"tol": 1e-8, "gamma": 0.2}
    called = KernelSVC(kernel=rbf_kernel, kernel_params={"gamma": 0.2}, **options)
    expected = KernelSVC(**options).fit(X, y, weights).decision_function(X)
    assert_allclose(called.fit(X, y, weights).decision_function(X), expected, atol=1e-6)


@pytest.mark.parametrize(
    "change",
    ["C", "gamma", "weights", "appended", "other data", "fewer rows", "classes"],
)
@pytest.mark.parametrize("classes", [2, 3])
def test_warm_start_reaches_the_cold_optimum(change, classes):
    X, y = blobs(300, classes=classes)
    warm = KernelSVC(warm_start=True, gamma=0.2).fit(X[:250], y[:250])
    rows, labels, weights = {
        "weights": (X[:250], y[:250], np.arange(250) % 3),
        "appended": (X, y, None),
        "other data": (*blobs(250, 9, classes, seed=5), None),
        "fewer rows": (X[200:], y[200:], None),
        "classes": (X, np.arange(300) % 4, None),
    }.get(change, (X[:250], y[:250], None))
    options = {"C": {"C": 0.3}, "gamma": {"gamma": 0.5}}.get(change, {})
    warm.set_params(**options).fit(rows, labels, weights)
    cold = KernelSVC(**{"gamma": 0.2} | options).fit(rows, labels, weights)
    assert kkt_violations(warm, rows, labels, weights).max() < 1e-7
    assert_allclose(
        warm.decision_function(rows), cold.decision_function(rows), atol=1e-6
    )


def test_warm_start_saves_steps():
    X, y = blobs(1000)
    model = KernelSVC(warm_start=True, solver="smo", gamma=0.1)
    cold_steps = model.fit(X, y).n_iter_
    assert model.fit(X, y).n_iter_ < cold_steps / 20


def test_later_set_params_does_not_change_the_model():
    X, y = blobs()
    model = KernelSVC(kernel="poly").fit(X, y)
    before = model.decision_function(X)
    assert_array_equal(
        model.set_params(kernel="rbf", degree=1).decision_function(X), before
    )
