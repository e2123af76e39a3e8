"""The drop-in searches against scikit-learn's."""

import os
import pickle
import re
import subprocess
import sys
import threading
import time
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs
from scipy import sparse
from scipy.stats import loguniform
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, get_scorer, make_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    RandomizedSearchCV,
    ShuffleSplit,
    TimeSeriesSplit,
    cross_validate,
)
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import (
    KernelCenterer,
    MinMaxScaler,
    OneHotEncoder,
    StandardScaler,
    TargetEncoder,
)
from sklearn.utils.estimator_checks import check_estimator

from skmargin import (
    KernelGridSearchCV,
    KernelPerceptronClassifier,
    KernelRandomizedSearchCV,
    KernelSVC,
)
from skmargin._utils import progress

# Two searches whose scores all failed would be equal too.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

X, Y = blobs(90, classes=3)
BINARY = Y == 0
WEIGHTS = np.arange(len(Y)) % 4 / 2
GROUPS = np.arange(len(Y)) % 7
GRID = {"C": [10, 0.3], "gamma": [0.05, "scale"]}
STEP_GRID = {f"last__{name}": values for name, values in GRID.items()}


def svc(**options):
    return KernelSVC(**{"tol": 1e-7} | options)


def piped(*earlier, last=None, kind=Pipeline):
    steps = [(f"step{at}", step) for at, step in enumerate(earlier)]
    return kind([*steps, ("last", svc() if last is None else last)])


def rounding_decides(ours, theirs):
    """Say whether two points' scores differ, but only in their last digits."""
    means = [
        np.sort(column)
        for search in (ours, theirs)
        for key, column in search.cv_results_.items()
        if key.startswith("mean_test")
    ]
    gaps = np.diff(means)
    return ((gaps > 0) & (gaps < 1e-6)).any() and not np.array_equal(
        *np.split(np.array(means), 2)
    )


def assert_same_search(ours, theirs):
    unsure = ("rank_", "best_") if rounding_decides(ours, theirs) else ()
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    for key, expected in theirs.cv_results_.items():
        column = ours.cv_results_[key]
        if key.startswith("param_"):
            assert column.dtype == expected.dtype
            assert column.tolist() == expected.tolist()
        elif key == "params":
            assert column == expected
        elif not (key.endswith("_time") or key.startswith(unsure)):
            assert column.dtype == expected.dtype
            assert_allclose(column, expected, atol=1e-6, err_msg=key)
    public = [{n for n in vars(one) if n[0] != "_"} for one in (ours, theirs)]
    assert public[0] == public[1]
    for name in ("best_index_", "best_params_", "n_splits_", "multimetric_"):
        if not name.startswith(unsure):
            assert getattr(ours, name, None) == getattr(theirs, name, None)


def compare(estimator, grid, X=X, y=Y, fit=None, **options):
    ours, theirs = (
        kind(estimator, grid, **{"cv": 3} | options).fit(X, y, **fit or {})
        for kind in (KernelGridSearchCV, GridSearchCV)
    )
    assert_same_search(ours, theirs)
    if ours.refit and ours.best_index_ == theirs.best_index_:
        assert_array_equal(ours.predict(X), theirs.predict(X))
    return ours


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.parametrize("y", [Y, np.where(BINARY, "yes", "no")], ids=["3", "2"])
@pytest.mark.parametrize(
    "grid",
    [
        GRID,
        [{"kernel": ["linear"], "C": [1, 1e4]}, {"kernel": ["rbf", "laplacian"]}],
        {"kernel": ["poly"], "degree": [2, 3], "coef0": [0, 1], "gamma": [0.1, "auto"]},
        {"kernel": ["poly"], "coef0": [-1], "C": [1, 10]},
        {"kernel": ["sigmoid"], "gamma": [0.05, 0.5], "C": [1, 10, 100]},
        {"kernel": [rbf_kernel], "kernel_params": [{"gamma": 0.1}, None], "C": [1, 9]},
        {"class_weight": [None, "balanced"], "break_ties": [False, True]},
        {"solver": ["auto", "smo", "cvxopt"], "shrinking": [True, False]},
        {"C": [1, np.inf], "gamma": [1]},
        {"cache_size": [0.001], "C": [1, 10]},
    ],
    ids=lambda grid: " ".join(grid) if isinstance(grid, dict) else "two grids",
)
def test_grids_alone_and_in_a_pipeline(grid, y):
    compare(svc(), grid, y=y, return_train_score=True)
    grids = [grid] if isinstance(grid, dict) else grid
    grids = [{f"last__{name}": part[name] for name in part} for part in grids]
    compare(piped(StandardScaler()), grids, y=y, return_train_score=True)


@pytest.mark.parametrize(
    ("pipeline", "more"),
    [
        (piped(), {}),
        (piped(StandardScaler(), PCA()), {"step1__n_components": [2, 4]}),
        (piped(SelectKBest()), {"step0__k": [1, 3]}),
        (piped(None), {"step0": [StandardScaler(), MinMaxScaler(), "passthrough"]}),
        (piped(StandardScaler().set_output(transform="pandas")), {}),
    ],
)
def test_earlier_steps(pipeline, more):
    compare(pipeline, STEP_GRID | more, y=BINARY, return_train_score=True)


@pytest.mark.parametrize("name", ["SMOTE", "RandomOverSampler"])
def test_samplers(name):
    sampler = getattr(pytest.importorskip("imblearn.over_sampling"), name)
    kind = pytest.importorskip("imblearn.pipeline").Pipeline
    pipeline = piped(sampler(random_state=0), StandardScaler(), kind=kind)
    compare(pipeline, STEP_GRID, y=BINARY, return_train_score=True)


def test_a_pipeline_in_a_pipeline():
    grid = {"last__last__C": [1, 10], "last__step0__n_components": [2, 3]}
    compare(piped(StandardScaler(), last=piped(PCA())), grid)


def test_other_models_in_the_grid():
    grid = [
        {"last": [svc(), svc(kernel="poly"), LogisticRegression()], "last__C": [1, 9]},
        {"last": [KernelPerceptronClassifier(max_iter=200, gamma=3, random_state=0)]},
    ]
    search = compare(
        piped(StandardScaler(), last="passthrough"), grid, scoring="f1_macro"
    )
    assert not hasattr(search.best_params_["last"], "classes_")


def test_a_subclass_keeps_its_own_behaviour():
    class Contrary(KernelSVC):
        def predict(self, X):
            return ~super().predict(X)

    assert compare(Contrary(), GRID, y=BINARY).best_score_ < 0.4


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_with_steps_that_transform_their_training_rows_differently(frame):
    table = frame({"a": X[:, 0], "b": X[:, 1], "kind": [f"k{g}" for g in GROUPS]})
    columns = make_column_transformer(
        (TargetEncoder(cv=KFold(3)), ["kind"]), remainder=StandardScaler()
    )
    search = compare(piped(columns), STEP_GRID, table, BINARY, return_train_score=True)
    assert list(search.feature_names_in_) == ["a", "b", "kind"]


def test_text_in_a_list():
    texts = [" ".join(f"w{k}x{round(v)}" for k, v in enumerate(row)) for row in X]
    grid = {"last__kernel": ["linear", "rbf"], "step0__use_idf": [True, False]}
    compare(piped(TfidfVectorizer()), grid, texts, list(Y))


@pytest.mark.parametrize(
    "form", [sparse.coo_array, sparse.csc_matrix, np.float32, np.ndarray.tolist]
)
def test_other_forms_of_rows(form):
    compare(svc(), GRID, form(X))
    compare(piped(StandardScaler(with_mean=False)), STEP_GRID, form(X))


@pytest.mark.parametrize("earlier", [None, (), (KernelCenterer(),)])
def test_precomputed_kernels(earlier):
    model, grid = svc(kernel="precomputed"), {"C": [1, 10]}
    if earlier is not None:
        model, grid = piped(*earlier, last=model), {"last__C": [1, 10]}
    compare(model, grid, rbf_kernel(X), return_train_score=True)


def test_a_kernel_that_looks_at_all_its_rows_sees_no_test_row():
    def adaptive(left, right):
        return rbf_kernel(left, right, gamma=0.2 / left[:, 0].var())

    compare(svc(kernel=adaptive), {"C": [1, 10]}, scoring="roc_auc", y=BINARY)


@pytest.mark.parametrize(
    "cv",
    [
        KFold(3),  # each training fold lacks a class, or nearly
        TimeSeriesSplit(2, test_size=20),
        ShuffleSplit(2, train_size=0.5, test_size=0.2, random_state=0),
        [(np.arange(120) % 70, np.arange(40, 90)), (GROUPS < 4, GROUPS >= 4)],
    ],
    ids=["sorted", "time", "partial", "repeats, overlap and masks"],
)
@pytest.mark.parametrize("scoring", [None, "f1_macro"])
def test_splitters(cv, scoring):
    order = np.argsort(Y, kind="stable")
    compare(svc(), GRID, X[order], Y[order], cv=cv, scoring=scoring)
    compare(piped(StandardScaler()), STEP_GRID, X[order], Y[order], cv=cv)


def test_groups_and_weights():
    fit = {"groups": GROUPS, "sample_weight": WEIGHTS}
    compare(svc(class_weight="balanced"), GRID, fit=fit, cv=GroupKFold(3))
    fit = {"step0__sample_weight": WEIGHTS, "last__sample_weight": list(WEIGHTS)}
    compare(piped(StandardScaler()), STEP_GRID, fit=fit)


def look_inside(pipeline, X, y):
    assert type(pipeline) is Pipeline
    assert type(pipeline[-1]) is KernelSVC
    X *= 2  # its own copy
    return {"vectors": -len(pipeline[-1].support_), "hits": pipeline.score(X / 2, y)}


@pytest.mark.parametrize(
    "options",
    [
        {"scoring": ["accuracy", "roc_auc", "average_precision"], "refit": "roc_auc"},
        {"scoring": {"f": "f1", "own": make_scorer(accuracy_score)}, "refit": False},
        {"scoring": ("f1", "recall"), "refit": lambda t: t["rank_test_f1"].argmax()},
        {"scoring": look_inside, "refit": "vectors"},
        {"refit": lambda table: 1},
        {"refit": False},
    ],
)
def test_metrics_and_refit(options):
    pipeline = piped(StandardScaler())
    compare(pipeline, STEP_GRID, y=BINARY, return_train_score=True, **options)


def test_probabilities():
    scoring = ["neg_log_loss", "roc_auc_ovr", "accuracy"]
    search = compare(svc(probability=True), GRID, scoring=scoring, refit="accuracy")
    assert search.predict_proba(X).shape == (len(X), 3)


def test_a_metric_that_takes_no_weights():
    scorer = make_scorer(lambda truth, predicted: np.mean(truth == predicted))
    fit = {"sample_weight": WEIGHTS}
    with pytest.warns(UserWarning, match="does not support sample_weight") as caught:
        compare(svc(), GRID, fit=fit, scoring={"a": scorer, "b": "accuracy"}, refit="a")
    assert len(caught) == 2  # one from each search


def test_randomised_search():
    space = [
        {"last__C": loguniform(0.1, 100), "last__gamma": loguniform(0.01, 1)},
        {"last__kernel": ["poly"], "last__degree": [2, 3], "step0__with_std": [False]},
    ]
    assert_same_search(
        *(
            kind(piped(StandardScaler()), space, n_iter=8, random_state=0).fit(X, Y)
            for kind in (KernelRandomizedSearchCV, RandomizedSearchCV)
        )
    )


@settings(max_examples=20)
@given(st.integers(0, 10_000), st.integers(2, 4), st.booleans())
def test_random_problems_with_repeated_rows_and_weights(seed, classes, scaled):
    rng = np.random.default_rng(seed)
    rows, y = blobs(50, 3, classes, seed)
    picked = rng.integers(50, size=70)
    grid = {"C": 10 ** rng.uniform(-1, 2, 2), "gamma": [rng.uniform(0.1, 2), "scale"]}
    model = svc(class_weight=rng.choice([None, "balanced"]))
    fit = {"sample_weight": rng.choice([0, 0.5, 1, 3], 70)}
    if scaled:
        model = piped(StandardScaler(), last=model)
        grid, fit = ({f"last__{k}": v for k, v in d.items()} for d in (grid, fit))
    compare(model, grid, rows[picked], y[picked], fit, cv=KFold(3))


class Spy(TransformerMixin, BaseEstimator):
    """Notes the rows that it is fitted on, which column 0 numbers, and its thread."""

    seen = ()

    def __init__(self, factor=1):
        self.factor = factor

    def fit(self, X, y=None):
        Spy.seen.append((self.factor, tuple(X[:, 0]), threading.get_ident()))
        return self

    def transform(self, X):
        return X[:, 1:] * self.factor


@pytest.mark.parametrize("n_jobs", [1, None, 64])
def test_earlier_steps_are_fitted_once_on_the_training_rows_alone(n_jobs, monkeypatch):
    monkeypatch.setattr(Spy, "seen", [])
    grid = STEP_GRID | {"step0__factor": [1, 2], "last": [svc(), svc(kernel="poly")]}
    search = KernelGridSearchCV(piped(Spy()), grid, cv=KFold(3), n_jobs=n_jobs)
    search.set_params(refit=False).fit(np.c_[np.arange(len(X)), X], Y)
    assert sorted(call[:2] for call in Spy.seen) == sorted(
        (factor, tuple(train)) for factor in (1, 2) for train, _ in KFold(3).split(X)
    )
    assert len({call[2] for call in Spy.seen}) <= min(n_jobs or 64, joblib.cpu_count())


@pytest.mark.parametrize("error_score", [np.nan, -1])
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"last__C": [1, -1]}, "'C' parameter"),
        ({"step0__n_components": [2, 99]}, "n_components"),
        ({"last__C": [1, np.inf], "last__kernel": ["linear"]}, "separa"),
        ({"last__class_weight": [None, {7: 1}]}, "class_weight"),
    ],
)
def test_failed_fits(bad, cause, error_score):
    with warnings.catch_warnings(record=True, action="always") as caught:
        compare(piped(PCA()), bad, error_score=error_score, return_train_score=True)
    ours, theirs = caught[: len(caught) // 2], caught[len(caught) // 2 :]
    assert [one.category for one in ours] == [one.category for one in theirs]
    assert ours[0].category is FitFailedWarning
    expected = f"(?s)3 fits failed out of a total of 6.*{cause}"
    assert re.search(expected, str(ours[0].message))
    with pytest.raises(ValueError, match=cause):
        KernelGridSearchCV(piped(PCA()), bad, error_score="raise").fit(X, Y)


def test_every_fit_failing_and_misspelt_parameters():
    with pytest.raises(ValueError, match=r"(?s)All the 20 fits failed.*NaN"):
        KernelGridSearchCV(svc(), GRID).fit(X * np.nan, Y)
    with pytest.raises(ValueError, match="Invalid parameter 'c'"):
        KernelGridSearchCV(piped(PCA()), {"last__c": [1]}).fit(X, Y)


@pytest.mark.filterwarnings("ignore:.*non-finite")
def test_a_test_row_that_the_earlier_steps_refuse():
    kinds = np.c_[GROUPS, np.arange(len(Y)) == 0]
    with pytest.warns(UserWarning, match="(?s)Scoring failed.*unknown categories"):
        search = compare(piped(OneHotEncoder()), STEP_GRID, kinds, error_score=0)
    assert not search.cv_results_["split0_test_score"].any()


@pytest.mark.parametrize("weighted", [True, False, "other"])
@pytest.mark.parametrize("scoring", [None, "one", "several"])
def test_metadata_routing(routing, scoring, weighted):
    last = svc().set_fit_request(sample_weight=True)
    scaler = StandardScaler().set_fit_request(sample_weight="other")
    pipeline = piped(scaler, last=last.set_score_request(sample_weight=weighted))
    one = get_scorer("f1_macro").set_score_request(sample_weight=weighted)
    several = {
        "a": one,
        "b": get_scorer("accuracy").set_score_request(sample_weight=True),
    }
    fit = {"sample_weight": WEIGHTS, "other": 2 - WEIGHTS, "groups": GROUPS}
    scoring = {"one": one, "several": several}.get(scoring)
    options = {"cv": GroupKFold(3), "scoring": scoring, "refit": "a"}
    # scikit-learn itself cannot route the rest to Pipeline.score.
    if scoring or weighted is True:
        compare(pipeline, STEP_GRID, fit=fit, **options)
    if weighted != "other":
        del fit["other"]
    compare(last, GRID, fit=fit, **options)


def test_nested_cross_validation(routing):
    ours, theirs = (
        cross_validate(
            kind(piped(StandardScaler()), STEP_GRID, cv=GroupKFold(2), scoring="f1"),
            X,
            BINARY,
            cv=GroupKFold(3),
            params={"groups": GROUPS},
        )["test_score"]
        for kind in (KernelGridSearchCV, GridSearchCV)
    )
    assert_array_equal(ours, theirs)


@pytest.mark.parametrize("backend", ["threading", "loky", "multiprocessing"])
def test_backends(backend):
    grid = [STEP_GRID, {"last": [LogisticRegression()]}]
    for estimator, points in [(piped(StandardScaler()), grid), (svc(), GRID)]:
        local = KernelGridSearchCV(estimator, points, n_jobs=1).fit(X, Y)
        with joblib.parallel_config(backend, n_jobs=2):
            assert_same_search(KernelGridSearchCV(estimator, points).fit(X, Y), local)


def test_the_callers_objects_are_left_alone_and_the_search_pickles():
    rows, pipeline = X.copy(), piped(StandardScaler(copy=False))
    search = KernelGridSearchCV(pipeline, STEP_GRID, refit=False).fit(rows, Y)
    assert_array_equal(rows, X)
    assert not hasattr(pipeline[0], "mean_")
    assert pipeline[-1].get_params() == svc().get_params()
    assert_same_search(pickle.loads(pickle.dumps(search)), clone(search).fit(X, Y))


def test_steps_on_threads_leave_the_warning_filters_alone():
    class Muted(StandardScaler):
        def fit(self, X, y=None):
            with warnings.catch_warnings(action="ignore"):
                time.sleep(0.002)  # so that two of these overlap
            return super().fit(X)

    before = list(warnings.filters)
    KernelGridSearchCV(piped(Muted()), {"last__C": [1]}, cv=8, n_jobs=2).fit(X, Y)
    assert warnings.filters == before


def test_progress_bar(capsys, monkeypatch):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    KernelGridSearchCV(svc(), GRID, verbose=2).fit(X, Y)
    assert "KernelGridSearchCV: 100%" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (KernelGridSearchCV, GridSearchCV),
        (KernelRandomizedSearchCV, RandomizedSearchCV),
    ],
)
def test_passes_the_estimator_checks_that_scikit_learns_search_does(ours, theirs):
    def failures(kind):
        search = kind(KernelSVC(), {"C": [0.1, 1]}, cv=2, error_score="raise")
        results = check_estimator(search, on_fail=None, on_skip=None)
        assert len(results) > 50
        return {one["check_name"] for one in results if one["status"] == "failed"}

    failed = failures(ours)
    assert not failed or failed <= failures(theirs)


def test_scikit_learns_own_search_tests_pass(tmp_path):
    folders = [str(Path(__file__).with_name("upstream")), os.getenv("PYTHONPATH", "")]
    options = "-q -p swap_in_searches -p no:cacheprovider --pyargs"
    module = "sklearn.model_selection.tests.test_search"
    run = subprocess.run(
        [sys.executable, "-m", "pytest", *options.split(), module],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(folders), "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-8000:] + run.stderr
    assert int(re.search(r"(\d+) passed", run.stdout)[1]) > 70
