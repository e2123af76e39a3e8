"""The suites that time searches, on a StandardScaler pipeline with the refit."""

from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import cases
import numpy as np
from measure import PEERS, Table, race
from scipy.stats import loguniform
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVR

import skmargin
from skmargin import KernelGridSearchCV, KernelRandomizedSearchCV, KernelSVC

REGRESSORS = {"SVC": SVR}
if "sklearnex" in PEERS:
    from sklearnex.svm import SVR as IntelSVR

    REGRESSORS["sklearnex"] = IntelSVR


class Search(NamedTuple):
    name: str
    data: Callable[[], tuple]
    space: dict  # lists make a grid, and distributions a randomised search
    options: dict = {}  # noqa: RUF012
    scoring: str | None = None
    quick: bool = False

    @property
    def is_random(self):
        return not isinstance(self.space["C"], list)

    @property
    def is_regression(self):
        return "epsilon" in self.options


def standard_target(X, y):
    return X, (y - y.mean()) / y.std()


def diabetes():
    return standard_target(*load_diabetes(return_X_y=True))


def friedman():
    return standard_target(*make_friedman1(1500, noise=1, random_state=0))


def shuttle_halves():
    X, y = cases.plain("shuttle", 20_000)
    return X, (y > 0).astype(int)


def satellite_half():
    return tuple(part[::2] for part in cases.plain("satellite"))


def data(name, rows=None):
    return partial(cases.plain, name, rows)


RBF = {"C": [0.1, 1, 10, 100, 1000], "gamma": [0.001, 0.003, 0.01, 0.03, 0.1]}
FEW_FEATURES = RBF | {"gamma": [0.01, 0.03, 0.1, 0.3, 1]}
POLY = {"C": [0.1, 1, 10], "gamma": [0.003, 0.01, 0.03], "degree": [2, 3, 4]}
REGRESSION = RBF | {"C": [0.1, 0.3, 1, 3, 10]}
RANDOM = {"C": loguniform(0.1, 1000), "gamma": loguniform(0.001, 0.1)}
TUBE = {"epsilon": 0.1}

GRIDS = [
    Search("iris", data("iris"), FEW_FEATURES, quick=True),
    Search("cancer", data("cancer"), RBF, quick=True),
    Search("vehicle", data("vehicle"), RBF),
    Search("vehicle, poly", data("vehicle"), POLY, cases.POLY),
    Search("digits", data("digits"), RBF),
    Search("digits, poly", data("digits"), POLY, cases.POLY),
    Search("spam", data("spam"), RBF),
    Search("satellite, poly", satellite_half, POLY, cases.POLY),
    Search(
        "shuttle, 1 v rest",
        shuttle_halves,
        FEW_FEATURES | {"C": [10, 30, 100, 300, 1000]},
    ),
    Search("diabetes", diabetes, REGRESSION, TUBE, quick=True),
    Search("Friedman 1", friedman, REGRESSION, TUBE),
]
OTHERS = [
    Search("cancer, randomised", data("cancer"), RANDOM, quick=True),
    Search("digits, randomised", data("digits"), RANDOM),
    Search("cancer, roc_auc", data("cancer"), RBF, scoring="roc_auc", quick=True),
    Search("pima, roc_auc", data("pima"), RBF, scoring="roc_auc"),
]
BY_NAME = {case.name: case for case in GRIDS + OTHERS}


def our_model(case):
    return skmargin.KernelSVR if case.is_regression else KernelSVC


def make_search(case, model, shared, n_jobs):
    pipeline = Pipeline([("scale", StandardScaler()), ("svm", model(**case.options))])
    space = {f"svm__{name}": values for name, values in case.space.items()}
    options = {"scoring": case.scoring, "n_jobs": n_jobs}
    if case.is_random:
        kind = KernelRandomizedSearchCV if shared else RandomizedSearchCV
        return kind(pipeline, space, n_iter=25, random_state=0, **options)
    return (KernelGridSearchCV if shared else GridSearchCV)(pipeline, space, **options)


def timed(case, model, shared, n_jobs):
    """Return a search's best time and its scores. A slow one runs once."""
    X, y = case.data()
    # Start the workers, and load the estimator and its compiled code everywhere.
    corners = case._replace(space={"C": [1, 1000]})
    step = 1 if shared else len(y) // 400 + 1
    make_search(corners, model, shared, n_jobs).fit(X[::step], y[::step])
    search = make_search(case, model, shared, n_jobs)
    times, _ = race({"search": partial(search.fit, X, y)}, seconds=1, rounds=10)
    return times["search"], search.cv_results_["mean_test_score"]


@cache
def peers(name, n_jobs):
    case = BY_NAME[name]
    models = REGRESSORS if case.is_regression else PEERS
    return {peer: timed(case, model, False, n_jobs) for peer, model in models.items()}


def add_row(table, case, shared, n_jobs):
    seconds, scores = timed(case, our_model(case), shared, None if shared else n_jobs)
    theirs = peers(case.name, n_jobs)
    X, y = case.data()
    gap = np.abs(scores - theirs["SVC"][1]).max()
    # A row within tol of a boundary may fall on either side of it.
    assert gap < max(2e-3, 2.1 / len(y)), f"A mean score differs from SVC's by {gap}."
    target = "regression" if case.is_regression else len(np.unique(y))
    table.timed(
        {"Data": case.name, "Shape, classes": f"{len(y):,} × {X.shape[1]}, {target}"}
        | ({} if shared else {"n_jobs": n_jobs}),
        {"skmargin": seconds} | {peer: time for peer, (time, _) in theirs.items()},
        {"Largest score gap": f"{gap:.4f}"},
    )


def search(quick):
    for title, every in [
        ("KernelGridSearchCV against GridSearchCV(n_jobs=2)", GRIDS),
        (
            "Randomised and roc_auc searches, against scikit-learn's with n_jobs=2",
            OTHERS,
        ),
    ]:
        table = Table(title)
        for case in every:
            if case.quick or not quick:
                add_row(table, case, shared=True, n_jobs=2)
        table.conclude()


def grid(quick):
    if not quick:
        table = Table("scikit-learn's GridSearchCV around each estimator")
        for name in ("cancer", "digits, poly"):
            add_row(table, BY_NAME[name], shared=False, n_jobs=1)
        for name in ("cancer", "digits, poly", "spam"):
            add_row(table, BY_NAME[name], shared=False, n_jobs=2)
        table.conclude()
