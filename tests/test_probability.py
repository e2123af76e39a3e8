"""Probabilities: calibrated, and true to the labels unless the data says otherwise."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, column
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import (
    load_breast_cancer,
    load_digits,
    load_wine,
    make_classification,
)
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale
from sklearn.svm import SVC

from skmargin import KernelSVC
from skmargin._svm.probability import (
    FOLDS,
    assign_folds,
    calibration_weights,
    fit_sigmoids,
    held_out_values,
    log_probabilities,
)


@pytest.mark.parametrize("break_ties", [False, True])
@pytest.mark.parametrize("sizes", [(1, 1), (1, 30), (3, 40), (2, 1, 20), (3,) * 12])
def test_with_tiny_classes_the_most_probable_is_the_prediction(sizes, break_ties):
    rng = np.random.RandomState(0)
    y = np.repeat(np.arange(len(sizes)), sizes)
    X, queries = rng.randn(len(y), 2) + 0.3 * y[:, None], 3 * rng.randn(2000, 2)
    model = KernelSVC(probability=True, C=10, break_ties=break_ties).fit(X, y)
    probabilities = model.predict_proba(queries)
    assert_allclose(probabilities.sum(axis=1), 1)
    assert_array_equal(probabilities.argmax(axis=1), model.predict(queries))
    assert_allclose(np.exp(model.predict_log_proba(queries)), probabilities)
    plain = KernelSVC(C=10, break_ties=break_ties).fit(X, y)
    assert_array_equal(
        model.decision_function(queries), plain.decision_function(queries)
    )


def test_two_points_and_their_exact_tie():
    model = KernelSVC(kernel="linear", probability=True).fit(column([-3, 3]), [0, 1])
    queries = column([-3, 0, 3])
    # With one row a class, the smoothed targets are 1/4 and 3/4.
    assert_allclose(model.predict_proba(queries)[:, 1], [1 / 4, 1 / 2, 3 / 4])
    assert_array_equal(
        model.predict_proba(queries).argmax(axis=1), model.predict(queries)
    )


@pytest.mark.parametrize("load", [load_breast_cancer, load_digits, load_wine])
def test_log_loss_is_near_calibrated_svcs(load):
    X, y = load(return_X_y=True)
    ours, theirs = (
        log_loss(
            y,
            cross_val_predict(
                make_pipeline(StandardScaler(), model), X, y, method="predict_proba"
            ),
        )
        for model in (
            KernelSVC(C=3, probability=True),
            CalibratedClassifierCV(SVC(C=3), ensemble=False),
        )
    )
    assert ours < 1.05 * theirs


def test_repeating_noise_does_not_make_it_look_learnable():
    rng = np.random.RandomState(0)
    X, y = rng.randn(100, 5).repeat(4, axis=0), rng.randint(2, size=100).repeat(4)
    model = KernelSVC(probability=True, C=100, gamma=1).fit(X, y)
    assert model.predict_proba(X).max() < 0.8


@pytest.mark.parametrize("seed", [None, 0])
def test_equal_rows_with_different_labels_are_never_left_out(seed):
    identities = np.array([0, 1, 2, 3, 4, 2, 5, 6])
    folds = assign_folds(identities, np.arange(8) // 5, seed)
    assert_array_equal(folds == FOLDS, identities == 2)
    assert len(set(folds[:5])) == 5


def test_folds_reuse_the_kernel_values():
    entries = []

    def counted(left, right):
        entries.append(len(left) * len(right))
        return left @ right.T

    KernelSVC(kernel=counted, probability=True).fit(*blobs(100))
    assert entries[0] == 100**2
    assert sum(entries[1:]) < 200  # two glances at whether values depend on other rows


def test_a_small_cache_gives_the_same_probabilities():
    X, y = blobs(400, classes=3)
    roomy, tight = (
        KernelSVC(probability=True, cache_size=size).fit(X, y).predict_proba(X)
        for size in (200, 0.01)
    )
    assert_allclose(roomy, tight, atol=1e-3)


def cancer():
    X, y = load_breast_cancer(return_X_y=True)
    return scale(X)[::2], scale(X)[1::2], y[::2], y[1::2]


def rare():
    X, y = make_classification(
        4000,
        n_informative=5,
        weights=[0.95],
        flip_y=0.03,
        class_sep=0.5,
        random_state=0,
    )
    return train_test_split(X, y, test_size=0.5, stratify=y, random_state=0)


def skewed_digits():
    X, y = load_digits(return_X_y=True)
    kept = np.random.RandomState(0).rand(len(y)) < 0.75**y
    return train_test_split(X[kept], y[kept], stratify=y[kept], random_state=0)


def categories():
    rng = np.random.RandomState(0)
    X = rng.randint(2, size=(1000, 2))
    return train_test_split(X, X[:, 0] + rng.randn(1000) / 2 > 0.5, random_state=0)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("data", [cancer, rare, skewed_digits, categories])
@pytest.mark.parametrize(
    "options", [{"C": 0.001}, {"C": 0.01}, {}, {"class_weight": "balanced"}], ids=str
)
def test_log_loss_is_within_5_percent_of_svcs(data, options):
    X, queries, y, answers = data()
    ours, theirs = (
        log_loss(answers, model.fit(X, y).predict_proba(queries))
        for model in (
            KernelSVC(probability=True, **options),
            SVC(probability=True, random_state=0, **options),
        )
    )
    assert ours < 1.05 * theirs


@pytest.mark.parametrize("weight", [1e-9, 1 / 285, 1000])
def test_the_scale_of_the_weights_does_not_matter(weight):
    X, queries, y, _ = cancer()
    plain = KernelSVC(probability=True, tol=1e-6).fit(X, y)
    scaled = KernelSVC(probability=True, tol=1e-6, C=1 / weight)
    scaled.fit(X, y, np.full(len(y), weight))
    assert_allclose(
        scaled.predict_proba(queries), plain.predict_proba(queries), atol=1e-4
    )


def test_integer_weights_are_repeats():
    X, y = blobs(90, classes=3)
    counts = np.random.RandomState(0).randint(4, size=90)
    weighted = KernelSVC(probability=True).fit(X, y, counts)
    repeated = KernelSVC(probability=True).fit(X.repeat(counts, 0), y.repeat(counts))
    assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-7)


def test_a_few_distinct_rows_keep_their_counts():
    assert_allclose(calibration_weights(np.array([3.0, 7, 0])), [3, 7, 0])
    assert_allclose(calibration_weights(np.array([3e3, 7e3])), [30, 70])
    assert_allclose(calibration_weights(np.array([0.3, 0.7, 0])), [0.6, 1.4, 0])


def test_probabilities_rank_as_the_decision_values_even_on_noise():
    rng = np.random.RandomState(0)
    X, y = rng.randn(200, 2), rng.rand(200) < 0.2
    model = KernelSVC(probability=True, class_weight="balanced").fit(X, y)
    assert model.probB_[0] != 0
    order = model.decision_function(X).argsort()
    assert (np.diff(model.predict_proba(X)[order, 1]) >= 0).all()


def test_far_queries_sum_to_one():
    X, y = load_digits(return_X_y=True)
    model = KernelSVC(kernel="poly", probability=True).fit(X[:300] / 16, y[:300])
    queries = np.random.RandomState(0).rand(200, 64) * np.logspace(0, 8, 200)[:, None]
    assert_allclose(model.predict_proba(queries).sum(axis=1), 1)


def one_sigmoid(values, signs, weights=None):
    weights = np.ones(len(values)) if weights is None else weights
    edges = np.array([0, len(values)])
    return np.ravel(
        fit_sigmoids(np.array(values, float), np.array(signs, float), weights, edges)
    )


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("shift", [0, 3, 1e4])
def test_the_sigmoid_minimises_the_smoothed_log_loss(shift, unit):
    rng = np.random.RandomState(0)
    half, weights = 1 + rng.randn(100), np.tile(rng.uniform(1, 2, 100), 2)
    values, signs = np.append(half, -half), np.repeat([1, -1], 100)
    targets = 0.5 + signs * (0.5 - 0.5 / (weights.sum() / 2 + 1))

    def loss(slope):
        return weights @ (np.logaddexp(0, slope * values) - targets * slope * values)

    # By symmetry, the best sigmoid crosses 1/2 at the shift.
    best = minimize(loss, 1.0).x[0]
    slope, offset = one_sigmoid(unit * (values + shift), signs, weights)
    assert_allclose([slope * unit, offset], [best, -best * shift], rtol=1e-5)


@pytest.mark.parametrize("values", [np.zeros(200), np.linspace(-1, 1, 200)])
def test_useless_or_contrary_values_give_the_class_shares(values):
    slope, offset = one_sigmoid(values, np.repeat([1, -1], [40, 160]))
    assert slope > 0
    assert_allclose(expit(slope * values + offset), 0.2, atol=5e-3)


def test_a_batch_treats_each_pair_alone():
    rng = np.random.RandomState(0)
    signs = rng.choice([-1.0, 1.0], 100)
    signs[:3] = 1
    values, edges = signs + 1 + rng.randn(100), np.array([0, 0, 3, 10, 100])
    batch = np.transpose(fit_sigmoids(values, signs, np.ones(100), edges))
    alone = [
        one_sigmoid(values[at], signs[at]) for at in (slice(3, 10), slice(10, 100))
    ]
    assert_array_equal(batch, [(1, 0), (1, 0), *alone])


def test_a_folds_intercept_does_not_reach_its_values():
    rng = np.random.RandomState(0)
    fitted, folds, edges = rng.randn(20), np.arange(20) % 6, np.array([0, 8, 20])
    drifted = fitted + rng.randn(FOLDS, 2).repeat([8, 12], axis=1)
    assert_allclose(
        held_out_values(drifted, fitted, folds, rng.rand(20), edges), fitted
    )


@pytest.mark.parametrize("closed_form", [False, True])
@pytest.mark.parametrize("present", [[1, 1], [1, 1, 1, 1], [1, 0, 1, 1, 0, 1]])
def test_pairs_that_agree_are_coupled_exactly(present, closed_form):
    present = np.array(present, bool)
    scores = np.random.RandomState(0).randn(50, len(present))
    earlier, later = np.triu_indices(len(present), 1)
    logits, expected = scores[:, earlier] - scores[:, later], np.exp(scores) * present
    coupled = log_probabilities(
        logits, None, present, has_offsets=True, closed_form=closed_form
    )
    assert_allclose(np.exp(coupled), expected / expected.sum(axis=1, keepdims=True))


@pytest.mark.parametrize("k", [3, 12])
def test_pairs_that_disagree_are_coupled_by_least_squares(k):
    earlier, later = np.triu_indices(k, 1)
    logits = 3 * np.random.RandomState(0).randn(20, len(earlier))
    coupled = log_probabilities(logits, None, np.ones(k, bool), has_offsets=True)
    for row, result in zip(logits, np.exp(coupled), strict=True):
        gaps = np.eye(k)[earlier].T * expit(-row) - np.eye(k)[later].T * expit(row)
        best = np.linalg.solve(gaps @ gaps.T, np.ones(k))
        assert_allclose(result, best / best.sum(), rtol=1e-6)


@pytest.mark.parametrize("closed_form", [False, True])
@pytest.mark.parametrize("has_offsets", [False, True])
@pytest.mark.parametrize("k", [2, 5])
def test_any_odds_give_a_distribution(k, has_offsets, closed_form):
    rng = np.random.RandomState(0)
    extremes = [0, 1, -1, 1e24, -1e24, np.inf, -np.inf, np.nan]
    logits = rng.choice(extremes, (300, k * (k - 1) // 2))
    predicted, present = rng.randint(k, size=300), np.ones(k, bool)
    probabilities = np.exp(
        log_probabilities(
            logits, predicted, present, has_offsets=has_offsets, closed_form=closed_form
        )
    )
    assert_allclose(probabilities.sum(axis=1), 1)
    assert has_offsets or (probabilities.argmax(axis=1) == predicted).all()
