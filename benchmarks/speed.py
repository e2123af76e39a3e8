"""The suites that time one interface against its peers."""

import copy
import os
import subprocess
import sys
import tempfile
import warnings
from functools import partial

import cases
import cvxopt
import numpy as np
from measure import (
    PEERS,
    Table,
    checked_agreement,
    checked_violation,
    exact_share,
    race,
    shape,
)
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

from skmargin import KernelPerceptronClassifier, KernelSVC

CONTENDERS = {"skmargin": KernelSVC} | PEERS


def chosen(every, quick):
    return [case for case in every if case.quick or not quick]


def fits(kinds, X, y, options):
    return {name: partial(kind(**options).fit, X, y) for name, kind in kinds.items()}


def fit(quick):
    table = Table("Fit")
    for case in chosen(cases.FITS, quick):
        X, y = case.data()
        kinds = {
            name: kind for name, kind in CONTENDERS.items() if name not in case.without
        }
        times, models = race(fits(kinds, X, y, case.options), 0.3 if quick else 1.5)
        ours = models["skmargin"]
        checks = {
            "KKT": checked_violation(ours, X, y),
            "Exact": exact_share(ours),
            "Unlike SVC": checked_agreement(ours, models["SVC"], X)
            if "SVC" in kinds
            else "",
        }
        table.timed(
            {"Data": case.name, "Shape, classes": shape(X, y)},
            times,
            checks,
            CONTENDERS,
        )
    table.conclude()


def _calibrated_svc(**options):
    return SVC(probability=True, **options)


def small(quick):
    """Everyday data against SVC, with every case in the mean."""
    for probability in (False, True):
        table = Table(
            "Small fits" + ", with probabilities" * probability, counted_from=0
        )
        kinds = {
            "skmargin": partial(KernelSVC, probability=probability),
            "SVC": _calibrated_svc if probability else SVC,
        }
        for case in chosen(cases.SMALL, quick):
            X, y = case.data()
            for kernel in ("rbf", "linear"):
                with warnings.catch_warnings(action="ignore"):  # SVC deprecates it
                    times, models = race(
                        fits(kinds, X, y, {"kernel": kernel}), 0.15, 40
                    )
                ours = models["skmargin"]
                assert ours.kkt_violation_.max() <= ours.tol
                about = {
                    "Data": case.name,
                    "Shape, classes": shape(X, y),
                    "Kernel": kernel,
                }
                table.timed(about, times, {"Exact": exact_share(ours)})
        table.conclude()


def threads(quick):
    table = Table("Two threads against one", counted_from=0)
    for case in cases.FITS:
        if case.name in cases.THREADED and not quick:
            kinds = {
                "skmargin": partial(KernelSVC, n_jobs=2),
                "One thread": partial(KernelSVC, n_jobs=1),
            }
            table.timed(
                {"Data": case.name}, race(fits(kinds, *case.data(), case.options), 1)[0]
            )
    table.conclude()


def conditioning(quick):
    table = Table("Badly conditioned fits")
    for case in chosen(cases.BADLY_CONDITIONED, quick):
        X, y = case.data()
        times, models = race(
            fits({"skmargin": KernelSVC, "SVC": SVC}, X, y, case.options)
        )
        ours = models["skmargin"]
        # SVC is not the judge here: its float32 kernel leaves it far from the optimum.
        checks = {
            "KKT": checked_violation(ours, X, y),
            "Unlike SVC": np.count_nonzero(ours.predict(X) != models["SVC"].predict(X)),
        }
        table.timed({"Data": case.name}, times, checks)
    table.conclude()


def predict(quick):
    table = Table("Predict", counted_from=0)
    for case in chosen(cases.PREDICTIONS, quick):
        X, y = case.data()
        models = {
            name: call() for name, call in fits(CONTENDERS, X, y, case.options).items()
        }
        checked_agreement(models["skmargin"], models["SVC"], X)
        most = 2000 if quick or X.shape[1] > 100 else 20_000
        for count in (1, 100, most):
            rows = X[np.arange(count) * 7 % len(y)]
            calls = {
                name: partial(model.predict, rows) for name, model in models.items()
            }
            times, _ = race(calls, 0.5, 200 if count == 1 else 15)
            table.timed({"Model": case.name, "Rows": f"{count:,}"}, times)
    table.conclude()


def _textbook_qp(X, y, C):
    t, size = 2.0 * y - 1, len(y)
    P = np.outer(t, t) * rbf_kernel(X, gamma=1 / (X.shape[1] * X.var()))
    G, h = np.vstack([-np.eye(size), np.eye(size)]), np.repeat([0.0, C], size)
    parts = P, -np.ones(size), G, h, t[None], np.zeros(1)
    return cvxopt.solvers.qp(
        *map(cvxopt.matrix, parts), options={"show_progress": False}
    )


def whole(quick):
    table = Table('solver="cvxopt" against the textbook call')
    X, y = cases.scaled("spam")
    for size in (1000,) if quick else (1000, 2000):
        rows = np.random.default_rng(0).permutation(len(y))[:size]
        model = KernelSVC(C=10, solver="cvxopt")
        calls = {
            "skmargin": partial(model.fit, X[rows], y[rows]),
            "Dense G": partial(_textbook_qp, X[rows], y[rows], 10),
        }
        times, _ = race(calls)
        table.timed(
            {"Rows of spam": f"{size:,}"},
            times,
            {"KKT": checked_violation(model, X[rows], y[rows])},
        )
    table.conclude()


def interfaces(quick):
    table = Table("Other interfaces", counted_from=0)

    def add(name, ours, theirs):
        ours()
        times, _ = race(
            {"skmargin": ours, "scikit-learn": theirs}, 0.3 if quick else 1, 100
        )
        table.timed({"Work": name}, times)

    def add_fit(name, ours, theirs, *data):
        add(name, partial(ours.fit, *data), partial(theirs.fit, *data))

    X, y = cases.scaled("spam")
    ours, theirs = KernelSVC(C=10), SVC(C=10)
    add_fit("fit, iris", ours, theirs, *cases.plain("iris"))
    ours.fit(X, y), theirs.fit(X, y)
    for label, rows in [("one row", X[:1]), ("spam", X)]:
        add(
            f"decision_function, {label}",
            *(partial(m.decision_function, rows) for m in (ours, theirs)),
        )
    ours, theirs = (
        KernelSVC(C=10, probability=True),
        CalibratedClassifierCV(SVC(C=10), ensemble=False),
    )
    add_fit("probability=True against CalibratedClassifierCV, spam", ours, theirs, X, y)
    add("predict_proba, spam", *(partial(m.predict_proba, X) for m in (ours, theirs)))
    for label, kernel, rows in [
        ("precomputed", "precomputed", rbf_kernel(X)),
        ("callable", rbf_kernel, X),
    ]:
        ours, theirs = KernelSVC(C=10, kernel=kernel), SVC(C=10, kernel=kernel)
        add_fit(f"fit, {label}, spam", ours, theirs, rows, y)
        add(
            f"predict, {label}, spam",
            *(partial(m.predict, rows) for m in (ours, theirs)),
        )
    add_fit(
        "kernel perceptron, 10 epochs, against SVC, spam",
        KernelPerceptronClassifier(max_iter=10),
        SVC(),
        X,
        y,
    )


def warm(quick):
    table = Table("Warm start, on spam with C=10")
    X, y = (
        part[np.random.default_rng(0).permutation(4601)]
        for part in cases.scaled("spam")
    )
    earlier = {
        "C was 8": (len(y), {"C": 8}),
        "C was 1": (len(y), {"C": 1}),
        "gamma was 20% lower": (len(y), {"gamma": 0.016}),
        "1% of the rows are new": (4555, {}),
    }
    settings = {"C": 10, "gamma": 0.02}
    for change, (rows, before) in earlier.items():
        start = KernelSVC(warm_start=True, **settings | before).fit(X[:rows], y[:rows])
        start.set_params(**settings)
        calls = {
            "skmargin": lambda start=start: copy.copy(start).fit(X, y),
            "Cold": partial(KernelSVC(**settings).fit, X, y),
        }
        times, models = race(calls, 0.2 if quick else 1)
        steps = " / ".join(f"{model.n_iter_[0]:,}" for model in models.values())
        table.counted_from = 0
        table.timed({"Change": change}, times, {"Steps": steps})


_FIRST_CALL = """
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from {} import {} as Model
X, y = load_digits(n_class=3, return_X_y=True)
GridSearchCV(Model(), {{"kernel": ["rbf", "poly"], "C": [1, 1000]}}, cv=2).fit(X, y)
"""


def first(quick):
    table = Table("A small search in a new process", counted_from=0)
    with tempfile.TemporaryDirectory() as folder:

        def process(*names):
            command = [sys.executable, "-c", _FIRST_CALL.format(*names)]
            return partial(
                subprocess.run,
                command,
                env=os.environ | {"NUMBA_CACHE_DIR": folder},
                check=True,
            )

        calls = {
            "skmargin": process("skmargin", "KernelSVC"),
            "SVC": process("sklearn.svm", "SVC"),
        }
        for state, rounds in [("compiles", 1), ("loads the disk cache", 3)]:
            table.timed({"numba": state}, race(calls, 10, rounds)[0])
