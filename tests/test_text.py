"""Coordinate descent: the linear kernel on sparse text, and on long tables."""

import pickle
import tracemalloc

import numpy as np
import pytest
from optimality import kkt_violations
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import normalize
from sklearn.svm import SVC

import skmargin
from skmargin import KernelSVC
from skmargin._solver import coordinate_descent, screen

pytestmark = pytest.mark.filterwarnings("error")

MODELS = {
    "svc": skmargin.KernelSVC,
    "nu_svc": skmargin.KernelNuSVC,
    "svr": skmargin.KernelSVR,
    "nu_svr": skmargin.KernelNuSVR,
    "one_class": skmargin.KernelOneClassSVM,
}


def documents(n_rows, n_classes=2, width=8000, seed=0):
    """Return unit rows of Zipf-distributed words, a few of them the class's own."""
    rng = np.random.default_rng(seed)
    y = np.arange(n_rows) % n_classes
    rows = np.arange(n_rows).repeat(30)
    words = (8000 ** rng.random(len(rows))).astype(int)
    words = (words + (rng.random(len(rows)) < 0.1) * 37 * (1 + y[rows])) % 8000
    entries = np.ones(len(rows)), (rows, words * (width // 8000))
    return normalize(sparse.csr_matrix(entries, (n_rows, width))), y


def with_columns(X, *columns):
    return sparse.hstack([X, sparse.csr_matrix(np.column_stack(columns))], format="csr")


def assert_weights_are_optimal(model, X, y):
    """Check the KKT conditions from `coef_`, and that the multipliers give it."""
    c = np.zeros(len(y))
    c[model.support_] = model.dual_coef_.toarray()[0]
    w, signs = model.coef_.toarray()[0], 2 * y - 1
    margins = signs * (X @ w + model.intercept_[0])
    assert (signs * c).min() >= 0 and np.abs(c).max() <= model.C
    assert abs(c.sum()) < 1e-9 * np.abs(c).sum()
    assert margins[np.abs(c) < model.C].min() >= 1 - model.tol
    assert margins[c != 0].max() <= 1 + model.tol
    assert (np.abs(c @ X - w) <= 1e-7 * (np.abs(c) @ abs(X))).all()
    np.testing.assert_allclose(model.decision_function(X), signs * margins, atol=1e-8)


@pytest.mark.parametrize("kind", MODELS)
def test_every_model_ends_exactly_without_smo(kind, monkeypatch):
    monkeypatch.delattr(screen, "_screen_in")
    X, y = documents(600)
    rng = np.random.default_rng(0)
    y = y + rng.normal(size=len(y)) if kind.endswith("svr") else y
    weights = rng.integers(4, size=len(y)).astype(float)
    model = MODELS[kind](kernel="linear").fit(X, y, sample_weight=weights)
    assert kkt_violations(model, kind, X, y, weights).max() < 1e-6
    assert model.solver_[0] == "cvxopt"


@pytest.mark.parametrize("seed", range(10))
def test_random_problems_are_optimal(seed):
    rng = np.random.default_rng(seed)
    X, y = documents(rng.integers(400, 900), rng.integers(2, 5), seed=seed)
    X = sparse.diags(rng.lognormal(sigma=seed % 3 / 2, size=len(y))) @ X
    X, y = sparse.vstack([X, X[:20], 0 * X[:3]], "csr"), np.r_[y, y[1:21], y[:3]]
    options = {"C": 10 ** rng.uniform(-2, 3), "shrinking": bool(seed % 2)}
    model = KernelSVC(kernel="linear", **options).fit(X, y)
    assert kkt_violations(model, "svc", X, y).max() <= model.tol


def test_pairs_match_svc_whatever_the_threads():
    X, y = documents(900, 4)
    one, two = (KernelSVC(kernel="linear", n_jobs=n).fit(X, y) for n in (1, 2))
    reference = SVC(kernel="linear", tol=1e-9).fit(X.toarray(), y)
    for model in one, two:
        assert abs(model.coef_.toarray() - reference.coef_).max() < 1e-5
        np.testing.assert_allclose(model.intercept_, reference.intercept_, atol=1e-5)


def test_a_fit_repeats_exactly():
    X, y = documents(1000)
    first, second = (KernelSVC(kernel="linear").fit(X, y) for _ in range(2))
    assert (first.dual_coef_ != second.dual_coef_).nnz == 0


def test_max_iter_stops_at_a_feasible_point():
    X, y = documents(600)
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = KernelSVC(kernel="linear", max_iter=2).fit(X, y)
    assert model.n_iter_[0] == 2
    assert model.tol < kkt_violations(model, "svc", X, y).max() < np.inf


def test_memory_and_pickles_follow_the_entries():
    X, y = documents(2000, 20, width=2**26)
    KernelSVC(kernel="linear").fit(X[:400], y[:400] % 2)  # compiles
    tracemalloc.start()
    model = KernelSVC(kernel="linear").fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6
    assert len(pickle.dumps(model)) < 2e6


@pytest.mark.parametrize("n_rows", [60, 3000])
@pytest.mark.parametrize("form", ["seconds", "nanoseconds", "rare", "two", "price"])
def test_text_with_raw_timestamps(form, n_rows):
    X, y = documents(n_rows, width=80_000)
    rng = np.random.default_rng(1)
    seconds = np.round(1.7e9 + 1e7 * (rng.normal(size=n_rows) + y))
    columns = {
        "seconds": [seconds],
        "nanoseconds": [1e9 * seconds],
        "rare": [seconds * (rng.random(n_rows) < 0.05)],
        "two": [seconds, seconds + rng.integers(86_400, size=n_rows)],
        "price": [rng.lognormal(3 + y)],
    }[form]
    X = with_columns(X, *columns)
    model = KernelSVC(kernel="linear").fit(X, y)
    assert_weights_are_optimal(pickle.loads(pickle.dumps(model)), X, y)


def stamped(n_rows, n_classes=2, seed=0, lead=0.0, unit=1.0):
    """Return documents and their times, which each class moves `lead` deviations on."""
    X, y = documents(n_rows, n_classes, seed=seed)
    days = np.random.default_rng(seed).normal(size=n_rows) + lead * y
    return with_columns(X, unit * np.round(1.7e9 + 1e7 * days)), y


@pytest.mark.parametrize("C", [1e-4, 0.01, 0.1])
@pytest.mark.parametrize("n_rows", [60, 480, 1500])
@pytest.mark.parametrize("seed", [2, 4])
def test_a_timestamp_with_hardly_any_free_multipliers(n_rows, C, seed):
    X, y = stamped(n_rows, seed=seed)
    assert_weights_are_optimal(KernelSVC(kernel="linear", C=C).fit(X, y), X, y)


@pytest.mark.parametrize("unit", [1.0, 1e9])
@pytest.mark.parametrize("kind", ["svc", "nu_svc"])
def test_a_timestamp_that_alone_parts_the_classes(kind, unit):
    X, y = stamped(200, lead=10, unit=unit)
    model = MODELS[kind](kernel="linear").fit(X, y)
    assert model.score(X, y) == 1
    assert kkt_violations(model, kind, X, y).max() <= model.tol


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_search_over_text_with_a_timestamp(n_classes):
    X, y = stamped(600, n_classes)
    given = KernelSVC(kernel="linear", tol=1e-6), {"C": [0.1, 1, 10]}
    ours, theirs = (
        search(*given, error_score="raise").fit(X, y).cv_results_["mean_test_score"]
        for search in (skmargin.KernelGridSearchCV, GridSearchCV)
    )
    np.testing.assert_allclose(ours, theirs)


def test_a_timestamp_makes_no_dense_weights_for_each_pair():
    X, y = stamped(600, 60)
    X = sparse.hstack(
        [X, sparse.identity(600).tocsr()[:, np.arange(15_000) % 600] / 50]
    )
    KernelSVC(kernel="linear").fit(*stamped(600, 3))  # compiles
    tracemalloc.start()
    KernelSVC(kernel="linear").fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 15_000 * (60 * 59 // 2)


@pytest.mark.parametrize("kind", list(MODELS)[:4])
def test_every_model_takes_a_timestamp_in_any_unit(kind):
    """Beyond some size a column's weight costs nothing, so its unit cannot matter."""
    X, y = documents(2400, 3)
    days = np.random.default_rng(1).normal(size=len(y)) + y
    values = []
    for column in 1e3 * days, 1.7e9 + 1e7 * days:
        rows = with_columns(X, column)
        model = MODELS[kind](kernel="linear").fit(rows, y)
        if kind.endswith("svr"):
            values.append(model.predict(rows))
        else:
            model.set_params(decision_function_shape="ovo")
            values.append(model.decision_function(rows))
    np.testing.assert_allclose(*values, atol=0.02)


@pytest.mark.parametrize("kind", ["svc", "svr", "nu_svr"])
def test_a_long_dense_table_is_descended_and_then_finished(kind, monkeypatch):
    runs, run = [], coordinate_descent._run
    monkeypatch.setattr(coordinate_descent, "_run", lambda *a: runs.append(run(*a)))
    rng = np.random.default_rng(0)
    X = 1 + rng.normal(size=(3200, 8))
    y = X[:, 0] + 0.5 * rng.normal(size=len(X))
    y = y if kind.endswith("svr") else y > 1
    model = MODELS[kind](kernel="linear").fit(X, y)
    assert runs
    assert kkt_violations(model, kind, X, y).max() < 1e-6
