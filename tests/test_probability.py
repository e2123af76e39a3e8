"""Probabilities: consistent with the labels, and well calibrated."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, column
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from skmargin import KernelSVC
from skmargin._svm.probability import assign_folds


@pytest.mark.parametrize("break_ties", [False, True])
@pytest.mark.parametrize(
    "sizes", [(1, 1), (1, 30), (3, 40), (2, 1, 20), (30, 30, 30, 30)]
)
def test_most_probable_class_is_the_prediction(sizes, break_ties):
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
    assert ours < 1.1 * theirs


def test_repeating_noise_does_not_make_it_look_learnable():
    rng = np.random.RandomState(0)
    X, y = rng.randn(100, 5).repeat(4, axis=0), rng.randint(2, size=100).repeat(4)
    model = KernelSVC(probability=True, C=100, gamma=1).fit(X, y)
    assert model.predict_proba(X).max() < 0.8


@pytest.mark.parametrize("seed", [None, 0])
def test_equal_rows_share_a_fold_whatever_their_labels(seed):
    folds = assign_folds(
        np.array([0, 1, 2, 3, 2, 0, 4]), np.array([0, 0, 0, 1, 1, 1, 1]), seed
    )
    assert (folds[0], folds[2]) == (folds[5], folds[4])
    assert len(set(folds[:3])) == 3


def test_folds_reuse_the_kernel_values():
    entries = []

    def counted(left, right):
        entries.append(len(left) * len(right))
        return left @ right.T

    KernelSVC(kernel=counted, probability=True).fit(*blobs(100))
    assert sum(entries) == 100**2


def test_a_small_cache_gives_the_same_probabilities():
    X, y = blobs(400, classes=3)
    roomy, tight = (
        KernelSVC(probability=True, cache_size=size).fit(X, y).predict_proba(X)
        for size in (200, 0.01)
    )
    assert_allclose(roomy, tight, atol=1e-3)
