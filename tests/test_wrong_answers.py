"""Ordinary inputs that can get a wrong model in silence, for every kernel estimator."""

import pickle
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optimality import kkt_violations, mispredictions
from reference import blobs, dense
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import make_classification, make_friedman1
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, SVR, NuSVR

from skmargin import (
    KernelNuSVC,
    KernelNuSVR,
    KernelOneClassSVM,
    KernelPerceptronClassifier,
    KernelSVC,
    KernelSVR,
)

SVMS = {
    "svc": KernelSVC(),
    "nu_svc": KernelNuSVC(nu=0.7),
    "svr": KernelSVR(),
    "nu_svr": KernelNuSVR(),
    "one_class": KernelOneClassSVM(),
}
MODELS = SVMS | {"perceptron": KernelPerceptronClassifier(max_iter=5)}
every_svm = pytest.mark.parametrize("kind", SVMS)
every_model = pytest.mark.parametrize("kind", MODELS)

pytestmark = pytest.mark.filterwarnings("ignore:No epoch of max_iter")


@pytest.fixture
def r():
    return np.random.RandomState(0)


def make(kind, **options):
    return clone(MODELS[kind]).set_params(**options)


def values(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def assert_optimal(model, kind, X, y, weights=None):
    truth = kkt_violations(model, kind, X, y, weights)
    assert (truth <= model.tol).all()
    assert (truth <= model.kkt_violation_ + 2e-7).all()


def assert_labels_follow_values(model, X):
    expected = model.decision_function(X) > 0
    assert_array_equal(model.predict(X), expected)
    assert_array_equal([model.predict(row[None])[0] for row in X], expected)


@pytest.mark.parametrize("C", [1, 100])
def test_labels_of_much_repeated_rows(r, C):
    X = r.randint(0, 2, (100_000, 4))
    model = KernelSVC(C=C).fit(X, X[:, 0] + 2 * r.randn(100_000) > 0.5)
    assert_labels_follow_values(model, np.unique(X[:500], axis=0))


def test_labels_under_a_flat_kernel(r):
    X = r.randn(20_000, 5)
    score = X[:, 0] + 2 * r.randn(20_000)
    model = KernelSVC(gamma=1e-6).fit(X, score > np.median(score))
    assert_labels_follow_values(model, X[:600])


@pytest.mark.parametrize("kind", ["svc", "nu_svc", "one_class"])
@pytest.mark.parametrize("storage", [np.asarray, np.float32, sparse.csr_array])
@pytest.mark.parametrize(
    "options",
    [{"gamma": 1e-4}, {"kernel": "poly", "gamma": 1e-3, "coef0": 1}, {"gamma": 0.3}],
)
def test_labels_of_rows_that_round_alike(r, kind, storage, options):
    X = r.randint(0, 3, (1500, 5)) / 3
    y = np.digitize(X[:, 0] + r.randn(1500) / 4, [0.17, 0.5])
    model = make(kind, **options).fit(X := storage(X), y)
    assert mispredictions(model, kind, X) == 0


@every_model
def test_float32_rows_give_the_model_of_their_values(r, kind):
    X = r.randn(1500, 3)
    y = (X[:, 1] + r.randn(1500) > 0).astype(int)
    X[:, 0] += 101.37 * (np.arange(1500) % 3)
    X = np.add(X, [0, 0, 2020]).astype(np.float32)
    model = make(kind, gamma=1, **{"C": 100} if kind == "svc" else {})
    expected = values(clone(model).fit(wide := X.astype(float), y), wide)
    assert_allclose(values(model.fit(X, y), X), expected, atol=1e-9)
    if kind in SVMS:
        assert_optimal(model, kind, wide, y)


@every_model
@pytest.mark.parametrize("cache_size", [200, 1])
def test_a_timestamp_in_a_few_sparse_rows(r, kind, cache_size):
    X = sparse.random(600, 200, 0.02, random_state=r).toarray()
    y = (X[:, :100].sum(axis=1) + r.randn(600) / 3 > 1).astype(int)
    X[::10, -1] = 1.7e9 + r.randn(60)
    model = make(kind, gamma=0.5, cache_size=cache_size)
    expected = values(clone(model).fit(X, y), X)
    rows = sparse.csr_array(X)
    assert_allclose(values(model.fit(rows, y), rows), expected, atol=2e-3)
    if kind in SVMS:
        assert_optimal(model, kind, X, y)


def test_distant_groups_at_a_huge_c(r):
    X = r.randn(600, 2)
    y = X[:, 0] + r.randn(600) > 0
    X[::2, 1] += 200
    assert kkt_violations(KernelSVC(gamma=1, C=1e8).fit(X, y), "svc", X, y) <= 1e-3


def rare_class(r, rows=400, features=2):
    X = r.randn(rows, features)
    return X, X[:, 0] + 2 * r.randn(rows) > 3


def assert_constant(model, X):
    assert_array_equal(model.margin_, np.inf)
    assert np.ptp(scores := model.decision_function(X)) == 0
    assert scores[0] == pytest.approx(-1, abs=1e-7)
    assert not model.predict(X).any()
    if model.kernel == "linear":
        assert not dense(model.coef_).any()


def warns_of_a_constant():
    return pytest.warns(UserWarning, match="w = 0.*constant.*'balanced' or another")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"solver": "cvxopt"},
        {"solver": "smo"},
        {"C": 1e-6},
        {"C": 1e-3},
        {"C": 1e4},
        {"probability": True},
        {"kernel": "poly", "degree": 1},
        {"kernel": "poly", "degree": 2, "coef0": 1},
        {"kernel": lambda left, right: left @ right.T},
    ],
    ids=lambda options: str(options).split("<")[0],
)
def test_w_is_exactly_zero(r, options):
    X, y = rare_class(r)
    with warns_of_a_constant():
        model = KernelSVC(**{"kernel": "linear"} | options).fit(X, y)
    assert_constant(model, X)


@pytest.mark.parametrize(
    "form", ["large", "wide", "sparse", "weights", "units", "offset", "precomputed"]
)
def test_w_is_exactly_zero_on_any_form_of_data(r, form):
    X, y = rare_class(r, *{"large": (20_000, 5), "wide": (3000, 30)}.get(form, ()))
    X = {
        "sparse": lambda: sparse.hstack([X, sparse.csr_array((400, 5000))], "csr"),
        "units": lambda: X * [1e-2, 1e3],
        "offset": lambda: X + 2020,
        "precomputed": lambda: X @ X.T,
    }.get(form, lambda: X)()
    model = KernelSVC(kernel=form if form == "precomputed" else "linear")
    with warns_of_a_constant():
        model.fit(X, y, r.uniform(0.5, 1.5, 400) if form == "weights" else None)
    assert_constant(model, X)


@pytest.mark.parametrize("C", [1e-3, 1, 100])
@pytest.mark.parametrize(("columns", "levels"), [(4, 2), (2, 20), (1, 200)])
def test_w_is_zero_where_a_class_is_outweighed_at_every_point(r, columns, levels, C):
    X = r.randint(0, levels, (30_000, columns))
    y = r.rand(30_000) < 0.05 + 0.05 * X[:, 0] / levels
    with warns_of_a_constant():
        model = KernelSVC(C=C).fit(X, y)
    assert_constant(model, X[:100])


@pytest.mark.filterwarnings("ignore:The optimum is w = 0")
@pytest.mark.parametrize("seed", range(40))
def test_w_is_zero_just_where_a_linear_program_says(seed):
    r = np.random.RandomState(seed)
    X, y = rare_class(r, r.choice([60, 400, 1500]), r.choice([1, 3, 8]))
    X, y[:2], weights = X ** r.choice([1, 3]), True, r.uniform(0.5, 2, len(X))
    # It is where the common class, within its weights, can match the rare one's sums.
    A, box = np.c_[X, np.ones(len(X))], np.c_[0 * weights, weights][~y]
    matching = linprog(box[:, 0], A_eq=A[~y].T, b_eq=weights[y] @ A[y], bounds=box)
    X = X * 10 ** r.uniform(-3, 2, X.shape[1]) + r.choice([0, 2020])
    model = KernelSVC(kernel="linear", C=10 ** r.uniform(-4, 2)).fit(X, y, weights)
    assert model.coef_.any() != matching.success
    assert kkt_violations(model, "svc", X, y, weights) <= model.tol


def test_w_is_zero_for_some_pairs_only(r):
    X, y = rare_class(r)
    X, y = np.vstack([X, X[:50] + 20]), np.append(y, [2] * 50)
    with pytest.warns(UserWarning, match="for 1 of the 3 pairs"):
        model = KernelSVC(kernel="linear").fit(X, y)
    assert list(model.coef_.any(axis=1)) == [False, True, True]
    assert_array_equal(model.predict(X), 2 * (y == 2))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("scale", "options"),
    [
        (1, {"kernel": "linear", "C": 1e-9}),
        (1, {"kernel": "linear", "C": 1e-15}),
        (1e-8, {"kernel": "linear"}),
        (1, {"C": 1e-12}),
        (1, {"gamma": 1e-9}),
        (1, {"gamma": 1e-12}),
        (1, {"gamma": 1e-8, "C": 1e-4}),
        (1, {"kernel": "poly", "gamma": 1e-9, "coef0": 1}),
    ],
)
def test_a_faint_w_is_not_taken_for_zero(r, scale, options):
    X = r.randn(400, 2)
    score = X[:, 0] + r.randn(400) / 2
    model = KernelSVC(**options).fit(scale * X, score > np.median(score))
    assert np.corrcoef(model.decision_function(scale * X), X[:, 0])[0, 1] > 0.8


def by_first_variance(left, right):
    return np.exp(-cdist(left, right, "sqeuclidean") / left[:, 0].var())


def by_second_variance(left, right):
    return by_first_variance(right, left).T


def by_largest_value(left, right):
    return left @ right.T / max(left.max(), right.max())


def sorted_rows(r, rows):
    X = r.randn(rows, 2)
    X = X[X[:, 0].argsort()]
    return X, (X.sum(axis=1) + r.randn(rows) > 0).astype(int)


CONTEXTUAL = [by_first_variance, by_second_variance, by_largest_value]


@pytest.mark.parametrize("kernel", CONTEXTUAL)
def test_a_function_of_its_whole_arguments_gives_svcs_model(r, kernel):
    X, y = sorted_rows(r, 1600)
    ours, theirs = (
        KernelSVC(kernel=kernel).fit(X, y),
        SVC(kernel=kernel, tol=1e-7).fit(X, y),
    )
    for rows in X, X[:30], 2 * r.randn(3000, 2):
        expected = theirs.decision_function(rows)
        assert_allclose(ours.decision_function(rows), expected, atol=1e-3)
        assert_array_equal(ours.predict(rows), ours.decision_function(rows) > 0)


@pytest.mark.filterwarnings("ignore:The optimum is w = 0")
@every_model
@pytest.mark.parametrize("kernel", CONTEXTUAL)
def test_a_function_of_its_whole_arguments_is_called_once(r, kind, kernel):
    X, y = sorted_rows(r, 300)
    queries = r.randn(50, 2)
    given = make(kind, kernel="precomputed").fit(kernel(X, X), y)
    model = pickle.loads(pickle.dumps(make(kind, kernel=kernel).fit(X, y)))
    if kind == "perceptron":  # its visiting order follows the rows' values
        given.set_params(shuffle=False).fit(kernel(X, X), y)
        model.set_params(shuffle=False).fit(X, y)
    assert_allclose(
        values(model, queries), values(given, kernel(queries, X)), atol=1e-5
    )
    with pytest.raises(ValueError, match=r"depends on the other rows.*cache_size"):
        model.set_params(cache_size=0.1).fit(X, y)


def test_queries_beyond_the_cache_go_in_blocks_only_if_those_agree(r):
    X, y = sorted_rows(r, 300)
    queries = r.randn(2000, 2)
    model = KernelSVC(kernel=by_second_variance).fit(X, y)
    small = clone(model).set_params(cache_size=1).fit(X, y)
    assert_allclose(values(small, queries), values(model, queries), atol=1e-6)
    with pytest.raises(ValueError, match=r"depends on the other rows.*cache_size"):
        small.set_params(kernel=by_first_variance).fit(X, y).predict(queries)


@every_model
@pytest.mark.parametrize("form", ["matrix", "function", "function in blocks"])
def test_asymmetry_is_named(kind, form):
    X, y = blobs(300)

    def lopsided(left, right):
        return rbf_kernel(left, right) / rbf_kernel(left, X).sum(axis=1, keepdims=True)

    model = make(kind, kernel=lopsided, cache_size=0.1 if "blocks" in form else 200)
    with pytest.raises(ValueError, match="not symmetric"):
        if form == "matrix":
            model.set_params(kernel="precomputed").fit(lopsided(X, X), y)
        else:
            model.fit(X, y)


@every_svm
@pytest.mark.parametrize("noise", [1e-7, 1e-5])
def test_slight_asymmetry_still_fits(r, kind, noise):
    X, y = blobs(300)
    K = rbf_kernel(X)
    model = make(kind, kernel="precomputed")
    expected = values(model.fit(K, y), K)
    model.fit(noisy := K + noise * r.randn(300, 300), y)
    assert_allclose(values(model, K), expected, atol=0.01)
    assert_optimal(model, kind, noisy, y)


@pytest.mark.parametrize(
    "place", [(0, 1), (299, 0), (127, 128), (200, 299), (290, 260)]
)
def test_one_asymmetric_entry_is_found_unless_its_row_has_no_weight(place):
    X, y = blobs(300)
    K, weights = rbf_kernel(X), np.ones(300)
    K[place] += 0.1
    model = KernelSVC(kernel="precomputed")
    with pytest.raises(ValueError, match=r"differ by 0\.1,"):
        model.fit(K, y)
    weights[place[0]] = 0
    assert model.fit(K, y, weights).kkt_violation_ < 1e-7


def test_asymmetry_behind_one_huge_entry_is_not_missed():
    X, y = blobs(300)
    K = rbf_kernel(X) * np.linspace(1, 3, 300)[:, None]
    K[0, 0] = 1e6
    with pytest.raises(ValueError, match="not symmetric"):
        KernelSVC(kernel="precomputed").fit(K, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_max_iter_is_on_average_as_useful_as_svcs():
    cases = [(4000, 2, 10, 200), (8000, 2, 1, 300), (1000, 2, 1, 30), (1500, 4, 1, 50)]
    leads = []
    for (rows, classes, C, max_iter), seed in product(cases, range(6)):
        X, y = make_classification(
            rows + 500, n_informative=10, n_classes=classes, random_state=seed
        )
        ours, theirs = (
            model.fit(X[:rows], y[:rows]).score(X[rows:], y[rows:])
            for model in (kind(C=C, max_iter=max_iter) for kind in (KernelSVC, SVC))
        )
        leads.append(ours - theirs)
    assert np.mean(leads) > -0.01


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("kind", "theirs"), [("svr", SVR), ("nu_svr", NuSVR)])
def test_max_iter_is_as_useful_in_regression(kind, theirs):
    X, y = make_friedman1(1600, noise=1, random_state=0)
    y = (y - y.mean()) / y.std()
    ours, theirs = (
        model.fit(X[:800], y[:800]).score(X[800:], y[800:])
        for model in (make(kind, max_iter=300), theirs(max_iter=300))
    )
    assert ours > theirs - 0.01


@every_model
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_an_edit_is_refused_or_followed(kind, kernel, storage):
    X, y = blobs()
    model = make(kind, kernel=kernel).fit(X := storage(X + 1), y)
    before = values(model, X)
    for fitted in model, pickle.loads(pickle.dumps(model)):
        for name in "dual_coef_", "support_vectors_":
            with pytest.raises(ValueError, match="read-only"):
                terms = getattr(fitted, name)
                terms *= -1
    model.dual_coef_ = -model.dual_coef_
    model.intercept_ *= -1
    assert_allclose(values(model, X), -before, atol=1e-9)
    if kind in ("svc", "nu_svc", "perceptron"):
        assert_array_equal(model.predict(X), before < 0)


@pytest.mark.filterwarnings("ignore:The optimum is w = 0")
@pytest.mark.parametrize("kind", ["svc", "svr", "nu_svr", "one_class", "perceptron"])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("density", [0, 0.0005, 0.01])
def test_empty_rows_and_unseen_columns(kind, kernel, density):
    X = sparse.random(90, 3000, density, format="csr", random_state=0)
    X, y = X.multiply(np.arange(90)[:, None] % 4 > 0).tocsr(), np.arange(90) % 3
    model = make(kind, kernel=kernel, gamma=0.1, coef0=0.1)
    if kind in SVMS:
        model.set_params(tol=1e-9)
    from_dense = clone(model).fit(X.toarray(), y)
    model.fit(X, y)
    unseen = sparse.random(40, 3000, 0.02, format="csr", random_state=1)
    for rows in X, unseen, unseen[:1], sparse.csr_array((40, 3000)):
        expected = values(from_dense, rows.toarray())
        for form in rows, rows.toarray():
            assert_allclose(values(model, form), expected, atol=1e-6)
            assert model.predict(form).shape == (rows.shape[0],)


def test_the_parameters_of_an_svc_are_taken_as_they_are():
    model = KernelSVC(**SVC().get_params() | {"probability": "deprecated"}).fit(
        *blobs()
    )
    assert not hasattr(model, "predict_proba")
    assert model.probA_.size == 0
