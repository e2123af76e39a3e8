"""The linear perceptron's partial_fit."""

import pickle

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.linear_model import Perceptron

from skmargin.perceptron import PerceptronClassifier

X, y = load_wine(return_X_y=True)
X, y = (part[np.random.default_rng(0).permutation(178)] for part in (X, y))
CLASSES = [0, 1, 2]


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


def test_goes_on_after_loading_or_sparsifying(tmp_path):
    model = stream(PerceptronClassifier(), X[:80], y[:80])
    plain = (np.ndarray, int, float, str, type(None))
    assert all(isinstance(value, plain) for value in vars(model).values())
    joblib.dump(model, tmp_path / "model")
    mapped = joblib.load(tmp_path / "model", mmap_mode="r")
    thinned = pickle.loads(pickle.dumps(model)).sparsify()
    for each in (model, mapped, thinned):
        assert_array_equal(each.partial_fit(X[80:], y[80:]).coef_, model.coef_)


def test_goes_on_from_weights_that_the_caller_set():
    rows, labels = [[1.0], [3.0]], ["a", "b"]
    model = PerceptronClassifier().partial_fit(rows, labels, labels)
    model.coef_[:], model.intercept_[:] = 50, -100
    assert_allclose(model.partial_fit(rows, labels).decision_function(rows), [-50, 50])
