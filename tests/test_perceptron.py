"""The linear perceptron's updates, stop rule and interface."""

import io
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import Perceptron
from sklearn.model_selection import ShuffleSplit, cross_val_score

from skmargin._perceptron import passes, training
from skmargin._utils import progress
from skmargin.perceptron import PerceptronClassifier

TEXTBOOK = {"standardize": False, "average": False, "shuffle": False, "tol": None}
PENALTIES = [None, "l2", "l1", "elasticnet"]
HALVES = [0, 0, 0, 1, 1, 1]
THIN_GAP = np.r_[np.linspace(0, 0.695, 20), np.linspace(0.705, 1, 20)][:, None]
quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 2**31)


def column(values):
    return np.array(values, dtype=float)[:, None]


def noisy(seed=0, classes=2, rows=60, zeros=0.0):
    rng = np.random.default_rng(seed)
    y = np.arange(rows) % classes
    X = rng.normal(size=(rows, 5)) + 0.5 * y[:, None] * rng.normal(size=5)
    return X * (rng.random(X.shape) >= zeros), y


def documents(rows, classes, words=2000, length=40):
    """Return TF-IDF rows of Zipf-distributed words, whose odds vary with the class."""
    rng = np.random.default_rng(0)
    y = rng.permutation(rows) % classes
    odds = rng.lognormal(sigma=0.7, size=(classes, words)) / np.arange(3, words + 3)
    counts = rng.multinomial(length, (odds / odds.sum(axis=1, keepdims=True))[y])
    return TfidfTransformer().fit_transform(sparse.csr_matrix(counts)), y


def assert_same_model(first, second):
    assert first.coef_.any()
    assert_array_equal(first.coef_, second.coef_)
    assert_array_equal(first.intercept_, second.intercept_)
    assert_array_equal(first.mistakes_, second.mistakes_)


def plain_perceptron(X, y, epochs, keep=1.0):
    """Return the weights and bias after every visit, and each epoch's mistakes."""
    w, path, mistakes = np.zeros(X.shape[1] + 1), [], []
    for _ in range(epochs):
        mistakes.append(0)
        for x, sign in zip(np.c_[X, np.ones(len(X))], 2 * y - 1, strict=True):
            wrong = sign * (w @ x) <= 0
            w = np.append(keep * w[:-1], w[-1]) + wrong * sign * x
            mistakes[-1] += wrong
            path.append(w)
    return np.array(path), mistakes


def test_hand_derived_updates():
    # (w, b): (-1, -1), (2, 0) | (1, -1) | (0, -2), (3, -1) | (2, -2) | (1, -3), (4, -2)
    # | (3, -3) | (2, -4) | no mistake
    model = PerceptronClassifier(**TEXTBOOK).fit(column([1, 3]), [0, 1])
    assert (model.coef_.item(), model.intercept_.item()) == (2, -4)
    assert model.mistakes_.tolist() == [2, 1, 2, 1, 2, 1, 1, 0]
    assert (model.converged_, model.n_iter_, model.t_) == (True, 8, 17)
    assert model.predict([[2]]) == 0  # a score of exactly zero


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("average", [False, True])
@pytest.mark.parametrize("alpha", [0.0, 0.01, 0.5, 2.0])
def test_matches_a_plain_perceptron(standardize, average, alpha):
    X, y = noisy(zeros=0.3)
    X = X * [1, 10, 0.1, 1, 1] + [0, 0, 0, 5, 2000]
    mean, scale = (X.mean(axis=0), np.ptp(X, axis=0)) if standardize else (0, 1)
    path, mistakes = plain_perceptron((X - mean) / scale, y, 7, max(0, 1 - alpha))
    expected = path.mean(axis=0) if average else path[-1]
    model = PerceptronClassifier(**TEXTBOOK, penalty="l2", alpha=alpha, max_iter=7)
    model.set_params(standardize=standardize, average=average).fit(X, y)
    assert model.mistakes_.tolist() == mistakes
    assert_allclose(
        model.decision_function(X), (X - mean) / scale @ expected[:-1] + expected[-1]
    )


@pytest.mark.parametrize("penalty", PENALTIES)
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_matches_scikit_learn(penalty, classes, fit_intercept):
    X, y = noisy(classes=classes)
    shared = dict(penalty=penalty, alpha=0.01, eta0=0.5, max_iter=6, tol=None)
    shared |= dict(shuffle=False, class_weight={1: 3}, fit_intercept=fit_intercept)
    units = 1 if classes == 2 else 3
    ours = PerceptronClassifier(**TEXTBOOK | shared)
    theirs = Perceptron(**shared)
    for model in (ours, theirs):
        model.fit(X, y, np.ones((units, 5)), np.ones(units), np.linspace(0.5, 2, 60))
    assert_allclose(ours.coef_, theirs.coef_)
    assert_allclose(ours.intercept_, theirs.intercept_)
    assert (ours.n_iter_, ours.t_) == (theirs.n_iter_, theirs.t_)


def test_defaults_are_scikit_learns():
    expected = Perceptron().get_params() | {"average": True, "standardize": True}
    assert PerceptronClassifier().get_params() == expected


@quick
@given(seeds, st.sampled_from(PENALTIES), st.booleans(), st.booleans(), st.booleans())
def test_dense_equals_sparse(seed, penalty, standardize, shuffle, far):
    X, y = noisy(seed, classes=2 + seed % 2, zeros=0.5)
    X = np.tile(X.round(1), 5)  # decimals give ties, and wide rows vector sums
    X[:, 0] += 1.7e9 * far
    X[0, 1] = 1e5
    model = PerceptronClassifier(penalty=penalty, alpha=1e-3, max_iter=20, tol=None)
    params = model.set_params(standardize=standardize, shuffle=shuffle).get_params()
    other = PerceptronClassifier(**params).fit(sparse.csr_array(X), y)
    assert_same_model(model.fit(X, y), other)


@quick
@given(seeds, st.sampled_from([None, "balanced"]))
def test_weights_are_repeats_in_any_order(seed, class_weight):
    X, y = noisy(seed, classes=3)
    rng = np.random.default_rng(seed)
    counts = rng.integers(4, size=len(y))
    X[counts == 0] = 1e300
    rows = rng.permutation(np.arange(len(y)).repeat(counts))
    params = {"class_weight": class_weight, "max_iter": 10, "tol": None}
    assert_same_model(
        PerceptronClassifier(**params).fit(X, y, sample_weight=counts),
        PerceptronClassifier(**params).fit(X[rows], y[rows]),
    )


@quick
@given(seeds, st.sampled_from(PENALTIES))
def test_converged_weights_separate(seed, penalty):
    rng = np.random.default_rng(seed)
    X = rng.integers(-4, 5, size=(30, 3)).astype(float)
    y = X @ [1, -2, 1] > 0.5
    X = X * 10.0 ** rng.integers(-3, 7, size=3) + rng.choice([0, 100, 1.7e9], size=3)
    model = PerceptronClassifier(penalty=penalty, alpha=1e-6).fit(X, y)
    assert model.converged_ and model.mistakes_[-1] == 0
    assert model.score(X, y) == 1


@pytest.mark.parametrize("storage", [np.array, sparse.csr_matrix])
@pytest.mark.parametrize(
    "values",
    [
        [2, 3, 4, 6, 7, 8],
        [7, 8, 9, 11, 12, 13],
        [7, 8, 9, 11, 12, 1e9],
        [-1e9, 8, 9, 11, 12, 13],
        np.add([7, 8, 9, 11, 12, 13], 1.7e9),
        np.multiply([7, 8, 9, 11, 12, 13], 1e200),
        np.multiply([7, 8, 9, 11, 12, 13], 1e-200),
    ],
)
def test_separates_in_any_units(values, storage):
    X = storage(np.c_[values, np.full(6, 1.7e9), np.zeros(6)])
    model = PerceptronClassifier().fit(X, HALVES)
    assert model.converged_ and model.score(X, HALVES) == 1
    assert not model.coef_[0, 1:].any()


def test_shifting_and_scaling_columns_changes_no_score():
    X, y = noisy(zeros=0.6)
    moved = X * [1e-3, 1, 1e6, -1, 1] + [0, 1e4, -3e7, 2, 0]
    model = PerceptronClassifier(shuffle=False, max_iter=10, tol=None)
    expected = model.fit(X, y).decision_function(X)
    assert_allclose(model.fit(moved, y).decision_function(moved), expected)


@pytest.mark.parametrize("label", [0, 1])
def test_an_outlier_does_not_hide_its_feature(label):
    X = np.random.default_rng(0).normal(size=(500, 5))
    y = (X[:, 0] > 0).astype(int)
    X[7, 0], y[7] = 1e8, label
    assert PerceptronClassifier().fit(X, y).score(X, y) > 0.98


def test_averaging_steadies_noisy_fits():
    X, y = make_blobs(2000, centers=[[0, 0], [2.5, 0]], random_state=0)
    best = np.mean((X[:, 0] > 1.25) == y)
    for seed in range(20):
        model = PerceptronClassifier(random_state=seed).fit(X, y)
        assert model.score(X, y) > best - 0.01 and not model.converged_


@pytest.mark.parametrize("load", [load_breast_cancer, load_digits, load_iris])
def test_default_accuracy_is_no_worse_than_scikit_learns(load):
    X, y = load(return_X_y=True)
    ours, theirs = (
        cross_val_score(model, X, y, cv=ShuffleSplit(12, random_state=0)).mean()
        for model in (PerceptronClassifier(), Perceptron())
    )
    assert ours >= theirs


def test_a_flat_loss_stops_the_fit_after_100000_visits():
    X, y = noisy(rows=1000)
    model = PerceptronClassifier(tol=10)
    assert model.fit(X, y, np.ones(5)).n_iter_ == 100
    assert model.set_params(n_iter_no_change=150).fit(X, y).n_iter_ == 151
    assert model.set_params(tol=None, max_iter=1500).fit(X, y).n_iter_ == 1500


def test_overlapping_rows_stop_sooner_and_a_thin_gap_is_still_found(monkeypatch):
    model = PerceptronClassifier(tol=10)
    assert 5 < model.fit(*noisy(rows=1000)).n_iter_ < 100
    monkeypatch.setattr(training, "_FIRST_REVIEW", 1)  # so that the gap is judged
    assert model.fit(THIN_GAP, THIN_GAP[:, 0] > 0.7).converged_ and model.n_iter_ > 40


def test_the_margin_bound_is_no_less_than_the_margin(monkeypatch):
    bounds, bound_margins = [], passes.bound_margins

    def record(units, columns, margins):
        bound_margins(units, columns, margins)
        bounds.append(margins.item())

    monkeypatch.setattr(passes, "bound_margins", record)
    monkeypatch.setattr(training, "_FIRST_REVIEW", 1)
    PerceptronClassifier(tol=10).fit(THIN_GAP, THIN_GAP[:, 0] > 0.7)
    assert 0.005 / np.hypot(1, 0.7 - THIN_GAP.mean()) <= min(bounds) < 0.1


@pytest.mark.parametrize(("classes", "each"), [(30, 5), (20, 20)])
def test_few_documents_a_class_are_learned_as_well_as_by_scikit_learn(classes, each):
    X, y = documents(classes * each + 1000, classes)
    ours, theirs = (
        model.fit(X[1000:], y[1000:]).score(X[:1000], y[:1000])
        for model in (PerceptronClassifier(), Perceptron())
    )
    assert ours >= theirs > 2 / classes


@pytest.mark.parametrize("unit", [1e-100, 1e6])
def test_text_gives_the_same_scores_in_any_unit(unit):
    X, y = documents(300, 3)
    model = PerceptronClassifier(shuffle=False)
    expected = model.fit(X, y).decision_function(X)
    assert_allclose(model.fit(X * unit, y).decision_function(X * unit), expected)


@pytest.mark.parametrize("share", [0.1, 1])
@pytest.mark.parametrize(("unit", "origin"), [(1e-6, 0), (1e6, 0), (1e3, 1.7e9)])
def test_a_column_in_other_units_does_not_drown_the_words(share, unit, origin):
    X, y = documents(1600, 3)
    rng = np.random.default_rng(0)
    extra = (origin + unit * rng.random((1600, 1))) * (rng.random((1600, 1)) < share)
    plain, mixed = (
        PerceptronClassifier().fit(rows[:600], y[:600]).score(rows[600:], y[600:])
        for rows in (X, sparse.hstack([X, extra]).tocsr())
    )
    assert mixed > plain - 0.05 > 0.7


@pytest.mark.parametrize(("unit", "origin"), [(1e-6, 0), (1e6, 0), (1e3, 1.7e9)])
def test_a_column_in_other_units_is_heard_beside_the_words(unit, origin):
    X, _ = documents(1600, 3)
    extra = np.random.default_rng(0).random((1600, 1))
    X, y = sparse.hstack([X, origin + unit * extra]).tocsr(), extra[:, 0] > 0.5
    assert PerceptronClassifier().fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.8


@pytest.mark.parametrize("penalty", PENALTIES)
def test_text_gives_one_model_in_any_storage_and_order(penalty):
    X, y = documents(200, 3)
    model = PerceptronClassifier(penalty=penalty, max_iter=5, tol=None)
    assert_same_model(clone(model).fit(X, y), model.fit(X.toarray()[::-1], y[::-1]))


def test_float32_never_undoes_a_separation():
    X = np.float32([[99], [99 + 2**-17], [101]])
    # In float32, the first boundary rounds onto the first row, which does no harm.
    for boundary, dtype in [(99 + 1e-6, np.float32), (99 + 7e-6, np.float64)]:
        model = PerceptronClassifier().fit(X, [0, 1, 1], [1], -boundary)
        assert model.converged_ and model.score(X, [0, 1, 1]) == 1
        assert model.coef_.dtype == dtype


def test_concurrent_fits_leave_each_threads_seterr_alone():
    def fit(mode):
        np.seterr(all=mode)
        for _ in range(20):
            PerceptronClassifier(tol=None, max_iter=50).fit(X, y).partial_fit(X, y)
        return set(np.geterr().values())

    X, y = noisy()
    modes = ["raise", "warn", "print"]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(fit, modes)) == [{mode} for mode in modes]


def test_works_without_the_compiler():
    script = """
import numpy as np
from scipy import sparse
from skmargin import PerceptronClassifier
rng = np.random.default_rng(0)
X, y = rng.normal(size=(24, 40)).astype("f4"), np.arange(24) % 3
for rows in (X, sparse.csr_matrix(X * (rng.random(X.shape) < 0.08))):
    for penalty in (None, "elasticnet"):
        model = PerceptronClassifier(penalty=penalty, max_iter=2, tol=None).fit(rows, y)
        model.partial_fit(rows[:6], y[:6]).partial_fit(rows[6:9], y[6:9])
        print(*model.coef_.ravel())
"""
    with redirect_stdout(io.StringIO()) as compiled:
        exec(script, {})
    interpreted = subprocess.check_output(
        [sys.executable, "-W", "error::RuntimeWarning", "-c", script],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
    )
    expected = np.array(compiled.getvalue().split(), float)
    assert_allclose(np.array(interpreted.split(), float), expected, rtol=1e-6)


def test_a_seed_acts_as_its_random_state():
    first, same, other = (
        PerceptronClassifier(random_state=seed).fit(*noisy())
        for seed in (3, np.random.RandomState(3), 4)
    )
    assert_same_model(first, same)
    assert not np.array_equal(first.coef_, other.coef_)


def test_l1_ratio_moves_the_scaled_weights():
    first, second = (
        PerceptronClassifier(penalty="elasticnet", l1_ratio=ratio).fit(*noisy()).coef_
        for ratio in (0, 0.15)
    )
    assert not np.allclose(first, second)


def test_warns_when_cut_short():
    with pytest.warns(ConvergenceWarning, match="max_iter") as caught:
        PerceptronClassifier(max_iter=2).fit(*noisy())
    assert caught[0].filename == __file__


def test_early_stopping_holds_rows_out():
    X, y = noisy(rows=400)
    model = PerceptronClassifier(early_stopping=True, tol=1, n_iter_no_change=3)
    assert model.fit(X, y).n_iter_ == 4
    assert model.set_params(validation_fraction=0.95).fit(X, y).mistakes_.max() <= 20


def test_l1_drops_noise_and_sparsify_keeps_scores():
    X = np.random.default_rng(0).normal(size=(300, 20)) + 3
    X[:, 0] += 5 * (y := np.arange(300) % 2)
    model = PerceptronClassifier(penalty="l1", alpha=0.002, average=False).fit(X, y)
    coef, scores = model.coef_, model.decision_function(X)
    assert coef[0, 0] > 0 and np.count_nonzero(coef) < 10
    assert sparse.issparse(model.sparsify().coef_)
    assert_allclose(model.decision_function(sparse.csr_array(X)), scores)
    assert_array_equal(model.densify().coef_, coef)


def test_warm_start_goes_on_from_the_model():
    X, y = noisy(classes=3)
    warm = PerceptronClassifier(**TEXTBOOK, max_iter=2, warm_start=True)
    whole = PerceptronClassifier(**TEXTBOOK, max_iter=4).fit(X, y)
    assert_array_equal(warm.fit(X, y).fit(X, y).coef_, whole.coef_)


def test_a_separating_start_is_kept():
    X = column([7, 8, 9, 11, 12, 13])
    model = PerceptronClassifier().fit(X, HALVES, [1], -10)
    assert model.mistakes_.tolist() == [0]
    assert_allclose(model.decision_function(X), X.ravel() - 10)


def test_a_class_without_weight_never_wins():
    X, y = column([0, 1, 4, 5, 8, 9]), [0, 0, 1, 1, 2, 2]
    model = PerceptronClassifier().fit(X, y, sample_weight=[0, 0, 1, 1, 1, 1])
    assert model.predict(X).tolist() == [1, 1, 1, 1, 2, 2]


def test_float32_is_kept_unless_it_would_lose_the_model():
    X = column([7, 8, 9, 11, 12, 13]).astype(np.float32)
    for data, dtype in [(X, np.float32), (X + 1e7, np.float64)]:
        model = PerceptronClassifier().fit(data, HALVES)
        assert model.coef_.dtype == dtype and model.score(data, HALVES) == 1


def test_threads_do_not_change_the_model(monkeypatch):
    X, y = load_digits(return_X_y=True)
    alone = PerceptronClassifier(n_jobs=1).fit(X, y)
    monkeypatch.setattr(training, "_THREADED_WORK", 0)
    assert_same_model(PerceptronClassifier(n_jobs=3).fit(X, y), alone)


def test_an_interrupt_inside_an_epoch_leaves_the_old_model(monkeypatch):
    model = PerceptronClassifier().fit(*noisy())
    before, run_epochs = vars(model).copy(), passes.run_epochs

    def interrupted(*arguments):
        assert run_epochs(*arguments) == 0  # it hands control back within the epoch
        raise KeyboardInterrupt

    monkeypatch.setattr(passes, "run_epochs", interrupted)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*noisy(classes=1000, rows=8000))
    assert vars(model).keys() == before.keys()
    assert all(vars(model)[name] is value for name, value in before.items())


def test_the_callers_arrays_are_left_alone():
    X, y = noisy()
    arrays = [X + 1e6, y, np.ones((1, 5)), np.ones(1), np.ones(60)]
    for array in arrays:
        array.flags.writeable = False
    state = vars(PerceptronClassifier(tol=None).fit(*arrays))
    for kept in (state.pop("_stream") | state).values():
        assert not any(np.shares_memory(kept, array) for array in arrays)


def test_only_verbose_prints(capsys, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    PerceptronClassifier().fit(*noisy())
    assert capsys.readouterr() == ("", "")
    PerceptronClassifier(verbose=1).fit(*noisy())
    assert "100%" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({"eta0": 0}, {}, "'eta0' parameter"),
        ({"penalty": "l3"}, {}, "'penalty' parameter"),
        ({"eta0": 1e308, "standardize": False, "tol": None}, {}, "overflow"),
        ({}, {"coef_init": np.ones(4)}, "coef_init does not match"),
        ({}, {"coef_init": np.full(5, np.nan)}, "coef_init contains NaN"),
        ({}, {"intercept_init": [1, 2]}, "intercept_init does not match"),
        ({}, {"sample_weight": np.arange(60) % 2}, "two classes"),
    ],
)
def test_bad_input_names_its_cause(params, arguments, message):
    model = PerceptronClassifier(**params)
    with pytest.raises(ValueError, match=message):
        model.fit(*noisy(), **arguments)
    assert not hasattr(model, "classes_")
