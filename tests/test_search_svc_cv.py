"""KernelSVCCV against GridSearchCV."""

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import get_scorer, make_scorer, roc_auc_score
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    ShuffleSplit,
    cross_val_score,
    cross_validate,
)

from skmargin import GridEdgeWarning, KernelSVC, KernelSVCCV

pytestmark = pytest.mark.filterwarnings("ignore::skmargin.GridEdgeWarning")

GRID = {"C": [10, 0.1, 1], "gamma": [0.01, "scale", 0.5]}


def count_vectors(model, X, y):
    return -len(model.support_) + model.score(X[:5], y[:5])


def both_searches(X, y, grid=GRID, search=None, fit=None, **options):
    search, fit, options = search or {}, fit or {}, {"tol": 1e-7} | options
    axes = {name + "s": values for name, values in grid.items()}
    ours = KernelSVCCV(**axes, **search, **options).fit(X, y, **fit)
    return ours, GridSearchCV(KernelSVC(**options), grid, **search).fit(X, y, **fit)


def assert_same_search(ours, theirs):
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key in theirs.cv_results_:
        if key.endswith("test_score"):
            assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=1e-6)
    assert (ours.best_index_, ours.best_params_) == (
        theirs.best_index_,
        theirs.best_params_,
    )
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    assert ours.kkt_violation_.max() <= ours.tol


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    "case",
    [
        {},
        {"class_weight": "balanced"},
        {"cache_size": 0.001},
        {"solver": "cvxopt", "grid": {"C": [1, 10], "gamma": [0.1]}},
        {"solver": "smo", "break_ties": True},
        {
            "kernel": "poly",
            "coef0": 1,
            "grid": {"C": [1, 100], "gamma": [0.1, 1], "degree": [3, 2]},
        },
        {"kernel": "linear", "grid": {"C": [0.1, 1e5]}},
        {"kernel": "laplacian"},
        {"kernel": "sigmoid"},
        {"kernel": rbf_kernel, "grid": {"C": [1, 10]}},
        {"grid": {"C": [1, np.inf], "gamma": [1]}},
        {"search": {"scoring": "f1_macro", "cv": ShuffleSplit(3, random_state=0)}},
        {"search": {"scoring": count_vectors, "cv": 2}},
        {"search": {"scoring": "neg_log_loss", "cv": 2}, "probability": True},
        {"search": {"cv": GroupKFold(3)}, "fit": {"groups": np.arange(150) % 7}},
    ],
    ids=lambda case: " ".join(case),
)
def test_matches_grid_search(case, classes):
    X, y = blobs(150, classes=classes)
    X[100:120], y[100:120] = X[:20], y[:20]  # equal rows across the folds
    ours, theirs = both_searches(X, np.array(list("abcd"))[y], **case)
    assert_same_search(ours, theirs)
    assert_array_equal(ours.decision_function(X), theirs.decision_function(X))


@pytest.mark.parametrize("scoring", [None, "roc_auc"])
@pytest.mark.parametrize("form", ["sparse", "frame", "precomputed"])
def test_other_forms_of_data(form, scoring):
    X, y = blobs()
    data = {
        "sparse": sparse.coo_matrix,
        "frame": pd.DataFrame,
        "precomputed": rbf_kernel,
    }[form](X)
    case = {"kernel": form, "grid": {"C": [1, 10]}} if form == "precomputed" else {}
    assert_same_search(*both_searches(data, y, search={"scoring": scoring}, **case))


def test_a_class_missing_from_a_training_fold():
    X, y = blobs(classes=3)
    order = np.argsort(y != 0, kind="stable")
    assert_same_search(*both_searches(X[order], y[order], search={"cv": KFold(2)}))


def test_default_tol_changes_only_rows_on_the_boundary():
    X, y = blobs(2000)
    ours, theirs = both_searches(X, y, {"C": [1, 100], "gamma": [0.05, 0.5]}, tol=1e-3)
    assert ours.kkt_violation_.max() <= 1e-3
    assert_allclose(
        *(s.cv_results_["mean_test_score"] for s in (ours, theirs)), atol=1.1 / 2000
    )


@pytest.mark.parametrize("scoring", ["accuracy", "balanced_accuracy"])
def test_weights_reach_the_fits_the_scorer_and_the_grid(scoring):
    X, y = blobs()
    weights = np.arange(len(y)) % 4
    search = KernelSVCCV(cv=KFold(2), scoring=scoring, tol=1e-7).fit(X, y, weights)
    gammas = np.unique(search.cv_results_["param_gamma"].data)
    assert gammas[2] == pytest.approx(1 / X.repeat(weights, axis=0).var(axis=0).sum())
    for point, score in zip(
        search.cv_results_["params"],
        search.cv_results_["split0_test_score"],
        strict=True,
    ):
        model = KernelSVC(**point).fit(X[60:], y[60:], weights[60:])
        assert score == pytest.approx(
            get_scorer(scoring)(model, X[:60], y[:60], sample_weight=weights[:60])
        )


@pytest.mark.parametrize("kernel", ["rbf", "poly", "linear"])
@pytest.mark.parametrize("load", [load_breast_cancer, load_digits])
def test_the_default_grid_finds_a_good_model_on_unscaled_data(load, kernel):
    X, y = (part[:600] for part in load(return_X_y=True))
    search = KernelSVCCV(kernel=kernel).fit(X, y)
    assert (
        search.best_score_
        >= cross_val_score(KernelSVC(kernel=kernel), X, y).mean() - 0.01
    )
    table = pd.DataFrame(search.cv_results_)
    expected = {
        "rbf": ["C", "gamma"],
        "poly": ["C", "degree", "gamma"],
        "linear": ["C"],
    }
    assert list(table.filter(like="param_")) == [
        "param_" + name for name in expected[kernel]
    ]
    assert search.n_iter_.shape == (len(table), 5)


def test_says_when_the_best_point_is_on_the_edge():
    with pytest.warns(GridEdgeWarning, match="C=1"):
        search = KernelSVCCV(Cs=[1e-4, 1e-3, 1], gammas=[0.1]).fit(*blobs(121))
    assert search.on_edge_ == ["C"]


def test_a_tie_goes_to_the_first_point():
    X, y = np.r_[-10:-5, 5:10][:, None], np.repeat([0, 1], 5)
    assert KernelSVCCV(kernel="linear", Cs=[10, 1, 100]).fit(X, y).best_params_ == {
        "C": 10
    }


def test_without_refit_there_is_nothing_to_predict_with():
    X, y = blobs()
    search = KernelSVCCV().fit(X, y).set_params(refit=False).fit(X, y)
    with pytest.raises(NotFittedError, match="refit=True"):
        search.predict(X)


def test_max_iter_reaches_the_folds():
    with pytest.warns(ConvergenceWarning, match="max_iter=5"):
        search = KernelSVCCV(max_iter=5, refit=False).fit(*blobs())
    assert search.n_iter_.max() == 5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"Cs": []}, "grid is empty: Cs"),
        ({"gammas": 0}, "grid is empty: gammas"),
        ({"Cs": [1, -1]}, "'Cs'.*-1"),
        ({"gammas": ["big"]}, "'gammas'.*'big'"),
        ({"kernel": "poly", "degrees": [1.5]}, "'degrees'.*1.5"),
        ({"cv": KFold(2)}, "fold 0 hold only one class"),
        ({"cv": []}, "no folds"),
        ({"scoring": "speed"}, "scoring"),
    ],
)
def test_clear_errors(options, cause):
    with pytest.raises(ValueError, match=cause):
        KernelSVCCV(**options).fit(np.arange(20)[:, None], np.repeat([0, 1], 10))


def test_score_uses_the_scoring():
    X, y = blobs()
    ours, theirs = both_searches(X, y, search={"scoring": "roc_auc"})
    assert ours.score(X, y) == theirs.score(X, y) != np.mean(ours.predict(X) == y)
    weights = np.arange(len(y)) % 3
    expected = roc_auc_score(y, ours.decision_function(X), sample_weight=weights)
    assert ours.score(X, y, weights) == expected


def test_coef_and_support_are_the_best_estimators():
    search = KernelSVCCV(kernel="linear", Cs=2).fit(*blobs())
    assert_array_equal(search.coef_, search.best_estimator_.coef_)
    assert_array_equal(search.support_, search.best_estimator_.support_)
    assert not hasattr(KernelSVCCV(Cs=2, gammas=2).fit(*blobs()), "coef_")
    assert not hasattr(KernelSVCCV(), "support_")


def test_a_metric_that_takes_no_weights():
    X, y = blobs()
    search = {"scoring": make_scorer(lambda truth, labels: np.mean(truth == labels))}
    fit = {"sample_weight": np.arange(len(y)) % 3}
    with pytest.warns(UserWarning, match="does not support sample_weight"):
        assert_same_search(*both_searches(X, y, search=search, fit=fit))


def test_a_scorer_that_declines_the_weights():
    X, y = blobs()
    weights = np.arange(len(y)) % 3
    with sklearn.config_context(enable_metadata_routing=True):
        scorer = get_scorer("accuracy").set_score_request(sample_weight=False)
        ours = KernelSVCCV(Cs=GRID["C"], gammas=GRID["gamma"], scoring=scorer)
        theirs = GridSearchCV(
            KernelSVC().set_fit_request(sample_weight=True), GRID, scoring=scorer
        )
        assert_same_search(
            *(s.fit(X, y, sample_weight=weights) for s in (ours, theirs))
        )


def test_nested_groups_with_routing():
    X, y = blobs()
    options = {"cv": GroupKFold(2), "scoring": "roc_auc"}
    outer = {"cv": GroupKFold(3), "params": {"groups": np.arange(len(y)) % 7}}
    with sklearn.config_context(enable_metadata_routing=True):
        ours, theirs = (
            cross_validate(search, X, y, **outer)["test_score"]
            for search in (
                KernelSVCCV(Cs=GRID["C"], gammas=GRID["gamma"], **options),
                GridSearchCV(KernelSVC(), GRID, **options),
            )
        )
    assert_array_equal(ours, theirs)


def test_the_splitter_gets_the_callers_frame():
    class ByIndex:
        def get_n_splits(self, X, y, groups):
            return 1

        def split(self, X, y, groups):
            yield np.flatnonzero(X.index < 2000), np.flatnonzero(X.index >= 2000)

    X, y = blobs()
    frame = pd.DataFrame(X, index=np.arange(1920, 2040))
    assert_same_search(*both_searches(frame, y, search={"cv": ByIndex()}))


def test_the_multiprocessing_backend():
    with joblib.parallel_config("multiprocessing", n_jobs=2):
        assert_same_search(*both_searches(*blobs()))


def test_an_impossible_hard_margin_is_always_explained():
    for _ in range(5):
        with pytest.raises(ValueError, match="separa"):
            KernelSVCCV(kernel="linear", Cs=[1, np.inf]).fit(*blobs(300))


def test_warns_when_every_score_is_nan():
    with pytest.warns(UserWarning, match="test scores are non-finite"):
        KernelSVCCV(Cs=2, gammas=2, scoring=lambda *_: np.nan).fit(*blobs())


@pytest.mark.parametrize("kernel", ["rbf", "poly"])
def test_the_default_grid_is_the_same_for_sparse_rows(kernel):
    X, y = blobs()
    X = np.c_[X * (X > 0), np.full(len(y), 2020 if kernel == "rbf" else 1)]
    dense, other = (
        KernelSVCCV(kernel=kernel, Cs=1, degrees=[2]).fit(rows, y, np.arange(120) % 3)
        for rows in (X, sparse.csr_array(X))
    )
    assert_allclose(other.cv_results_["param_gamma"], dense.cv_results_["param_gamma"])
