"""The linear perceptron's partial_fit."""

import copy
import pickle
import tracemalloc
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.linear_model import Perceptron
from test_perceptron import PENALTIES, documents

from skmargin._perceptron.stream import Stream, _shrink
from skmargin.perceptron import PerceptronClassifier

X, y = load_wine(return_X_y=True)
X, y = (part[np.random.default_rng(0).permutation(178)] for part in (X, y))
CLASSES = [0, 1, 2]
TEXT, TOPICS = documents(600, 3)
both_kinds = pytest.mark.parametrize(
    ("X", "y"), [(X, y), (TEXT, TOPICS)], ids=["table", "text"]
)


def hashed(X, width):
    return sparse.csr_matrix((X.data, X.indices * 101, X.indptr), (X.shape[0], width))


def stream(model, X, y, size=20):
    for at in range(0, len(y), size):
        model.partial_fit(X[at : at + size], y[at : at + size], classes=np.unique(y))
    return model


def test_matches_scikit_learn():
    ours = PerceptronClassifier(standardize=False, average=False, shuffle=False)
    theirs = stream(Perceptron(shuffle=False), X, y)
    assert_allclose(stream(ours, X, y).coef_, theirs.coef_)
    assert (ours.n_iter_, ours.t_) == (theirs.n_iter_, theirs.t_)


def test_the_average_spans_the_batches():
    params = {"standardize": False, "shuffle": False, "max_iter": 1, "tol": None}
    whole = PerceptronClassifier(**params).fit(X, y)
    assert_allclose(stream(PerceptronClassifier(**params), X, y).coef_, whole.coef_)


@pytest.mark.parametrize("size", [1, 32])
def test_learns_features_in_their_own_units(size):
    X, y = load_breast_cancer(return_X_y=True)
    rows = np.random.default_rng(0).permutation(len(y))
    X, y = X[rows], y[rows]
    X[:, :10] += 1.7e9
    model = stream(PerceptronClassifier(), X, y, size)
    assert model.score(X, y) > 0.94


def test_dense_equals_sparse():
    thinned = X * (X.round(1) * 10 % 2 == 0)
    assert_array_equal(
        stream(PerceptronClassifier(), thinned, y).coef_,
        stream(PerceptronClassifier(), sparse.csr_array(thinned), y).coef_,
    )


def test_converged_means_the_batch_is_separated():
    model = PerceptronClassifier().partial_fit(X, y, CLASSES)
    for _ in range(1000):
        if model.partial_fit(X, y).converged_:
            break
    assert model.converged_ and model.score(X, y) == 1


def test_a_batch_without_weight_changes_nothing():
    model = stream(PerceptronClassifier(), X, y)
    before = pickle.dumps(model)
    assert pickle.dumps(model.partial_fit(X * 9, y, sample_weight=0)) == before
    late = PerceptronClassifier().partial_fit(X * 9, y, CLASSES, sample_weight=0)
    assert_array_equal(stream(late, X, y).coef_, model.coef_)


@pytest.mark.parametrize(
    ("params", "batch", "message"),
    [
        ({}, (X[:2], [0, 7]), r"labels \[7\]"),
        ({}, (X[:2], [0, 1], [0, 1]), "not the same"),
        ({}, (X[:2, :3], [0, 1]), "3 features"),
        ({"class_weight": "balanced"}, (X, y), "balanced"),
        ({"early_stopping": True}, (X, y), "early_stopping"),
        ({"eta0": 1e308}, (X, y[::-1]), "overflow"),
    ],
)
def test_a_refused_batch_changes_nothing(params, batch, message):
    model = stream(PerceptronClassifier(), X, y).set_params(**params)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        model.partial_fit(*batch)
    assert pickle.dumps(model) == before


def test_the_first_call_needs_classes():
    with pytest.raises(ValueError, match="classes must be passed"):
        PerceptronClassifier().partial_fit(X, y)


@both_kinds
@pytest.mark.parametrize("params", [{}, {"standardize": False, "penalty": "l1"}])
def test_goes_on_after_loading_or_copying(X, y, params, tmp_path):
    model = stream(PerceptronClassifier(**params), X[:80], y[:80])
    plain = (np.ndarray, int, float, str, tuple, type(None))
    state = vars(model).copy()
    assert all(isinstance(v, plain) for v in (state.pop("_stream") | state).values())
    joblib.dump(model, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    read = copy.deepcopy(model)
    assert read.coef_.any()
    for each in (model, mapped, read, copy.copy(model)):
        assert_array_equal(each.partial_fit(X[80:], y[80:]).coef_, model.coef_)


@both_kinds
def test_goes_on_after_sparsifying(X, y):
    model = stream(PerceptronClassifier(), X[:120], y[:120])
    before = model.score(X, y)
    model = pickle.loads(pickle.dumps(model.sparsify()))
    assert model.score(X, y) == before
    assert stream(model, X[120:], y[120:]).score(X, y) > max(before - 0.02, 0.9)


@pytest.mark.parametrize("streamed", [False, True])
def test_sparsify_shrinks_the_pickle_as_scikit_learns_does(streamed):
    X, sizes = hashed(TEXT, 2**18), []
    for model in (PerceptronClassifier(), Perceptron()):
        model = stream(model, X, TOPICS) if streamed else model.fit(X, TOPICS)
        sizes.append(len(pickle.dumps(model.sparsify())))
    assert sizes[0] < 1.5 * sizes[1]


def test_a_streams_pickle_leaves_out_the_unused_columns():
    narrow, wide = (
        len(pickle.dumps(stream(PerceptronClassifier(), hashed(TEXT, width), TOPICS)))
        for width in (2**18, 2**20)
    )
    assert narrow == wide < 8 * 2**18


def test_a_few_hashed_rows_need_no_array_as_wide_as_the_model():
    X = hashed(TEXT, 2**20)
    model = stream(PerceptronClassifier(penalty="elasticnet"), X[:40], TOPICS[:40])
    model.predict(X[:4])
    tracemalloc.start()
    model.partial_fit(X[40:44], TOPICS[40:44]).predict(X[:4])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**19


@pytest.mark.parametrize("penalty", PENALTIES)
def test_absent_words_are_penalised_as_in_scikit_learn(penalty):
    # Each word is in one batch only, since scikit-learn's L1 restarts with each call.
    rng = np.random.default_rng(0)
    X = sparse.block_diag(list(map(sparse.coo_array, rng.random((30, 4, 3))))).tocsr()
    y = rng.integers(2, size=120)
    shared = {"penalty": penalty, "alpha": 0.01, "shuffle": False}
    ours = PerceptronClassifier(**shared, standardize=False, average=False)
    theirs = stream(Perceptron(**shared), X.toarray(), y, 4)
    assert theirs.coef_.any()
    assert_allclose(stream(ours, X, y, 4).coef_, theirs.coef_, atol=1e-12)


@pytest.mark.parametrize("alpha", [0, 0.01, 2])
def test_absent_words_stay_in_the_average(alpha):
    params = {"standardize": False, "shuffle": False, "max_iter": 1, "tol": None}
    params |= {"penalty": "l2", "alpha": alpha}
    whole = PerceptronClassifier(**params).fit(TEXT, TOPICS)
    streamed = stream(PerceptronClassifier(**params), TEXT, TOPICS, 7)
    assert_allclose(streamed.coef_, whole.coef_, atol=1e-9)


@pytest.mark.parametrize("keep", [0, 0.9, 1 - 1e-7, 1])
@pytest.mark.parametrize("cut", [0, 1e-6, 0.03, 5])
def test_missed_rows_in_closed_form(keep, cut):
    path = [1.0]
    for _ in range(50):
        path.append(max(0, keep * path[-1] - cut))
    ends = _shrink(1.0, 50.0, float(keep), float(cut))
    assert_allclose(ends, [path[-1], sum(path[1:])], atol=1e-8)


@pytest.mark.parametrize("size", [1, 4, 200])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_text_streams_alike_in_any_storage_and_learns(size, dtype):
    X = sparse.vstack([sparse.csr_matrix((1, 2000)), TEXT[1:]], "csr", dtype)
    X.data[::50] = 0
    model = stream(PerceptronClassifier(), X[:400], TOPICS[:400], size)
    rows = [model.decision_function(X[row]) for row in range(5)]
    dense = stream(PerceptronClassifier(), X[:400].toarray(), TOPICS[:400], size)
    assert_array_equal(model.coef_, dense.coef_)
    assert model.coef_.dtype == dtype
    assert_array_equal(np.vstack(rows), X[:5] @ model.coef_.T + model.intercept_)
    assert model.score(X[400:], TOPICS[400:]) > 0.85


def test_a_refused_batch_of_text_changes_nothing():
    model = stream(PerceptronClassifier(), TEXT, TOPICS).set_params(eta0=1e308)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match="overflow"):
        model.partial_fit(TEXT, TOPICS[::-1])
    assert pickle.dumps(model) == before


def test_a_write_that_fails_midway_is_undone():
    model = stream(PerceptronClassifier(), TEXT, TOPICS)
    before, columns = pickle.dumps(model), np.arange(50)
    whole = Stream(**model._stream)
    old = whole.take(columns)
    with pytest.raises(ValueError, match="broadcast"):
        whole.put(columns, old._replace(last=old.last + 1, summary=np.ones(7)), old)
    assert pickle.dumps(model) == before


def test_a_text_stream_follows_an_edit():
    model = stream(PerceptronClassifier(), TEXT, TOPICS > 0)
    before = model.decision_function(TEXT)
    model.coef_ *= -1
    model.intercept_ *= -1
    assert_allclose(model.decision_function(TEXT[:2]), -before[:2])
    clear = np.abs(before) > 0.1
    model.partial_fit(TEXT[clear], before[clear] < 0)
    assert_allclose(model.decision_function(TEXT), -before)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_a_model_stored_by_0_1_goes_on_as_it_did():
    stored = pickle.loads((Path(__file__).parent / "stored/0.1.0.pickle").read_bytes())
    ((model, rows, _),) = (s for s in stored if type(s[0]) is PerceptronClassifier)
    model.partial_fit(2 * rows + 1, np.arange(24) % 3)
    # What version 0.1.0 gives.
    assert model.mistakes_.tolist() == [37]
    assert_allclose(
        model.decision_function(rows[:1])[0],
        [-0.5387910535, -0.7092806692, 0.4812768313],
    )


def test_goes_on_from_weights_that_the_caller_set():
    rows, labels = [[1.0], [3.0]], ["a", "b"]
    model = PerceptronClassifier().partial_fit(rows, labels, labels)
    model.coef_[:], model.intercept_[:] = 50, -100
    assert_allclose(model.partial_fit(rows, labels).decision_function(rows), [-50, 50])
