"""The suites for regression, nu and one-class machines."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from cases import POLY, digits, letter_halves, scaled
from datasets import synthetic
from measure import PEERS, Table, race
from optimality import kkt_violations, mispredictions
from problems import KINDS
from sklearn import svm
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.preprocessing import scale

import skmargin

LIBRARIES = {"scikit-learn": svm}
if "sklearnex" in PEERS:
    import sklearnex.svm

    LIBRARIES["sklearnex"] = sklearnex.svm


class Case(NamedTuple):
    kind: str
    name: str
    data: Callable[[], tuple]
    options: dict
    quick: bool = False  # whether the quick mode includes it

    def models(self):
        """Return our estimator, and that of each library which has the class."""
        name = KINDS[self.kind]
        classes = {"skmargin": getattr(skmargin, "Kernel" + name)} | {
            library: getattr(module, name)
            for library, module in LIBRARIES.items()
            if hasattr(module, name)
        }
        return {library: kind(**self.options) for library, kind in classes.items()}

    def cells(self, X):
        settings = ", ".join(f"{name}={value}" for name, value in self.options.items())
        return {
            "Model": f"{KINDS[self.kind]}({settings})",
            "Data": f"{self.name}, {X.shape[0]:,} × {X.shape[1]}",
        }


# Targets are standardised, so that C, epsilon and tol mean the same to every library.
def diabetes(rows):
    X, y = load_diabetes(return_X_y=True)
    return scale(X[:rows]), scale(y[:rows])


def friedman(rows):
    X, y = make_friedman1(rows, noise=1, random_state=0)
    return scale(X), scale(y)


def one_column(name, column, rows=None):
    """Predict one column of a table from the others."""
    X, _ = scaled(name, rows)
    return np.delete(X, column, axis=1), X[:, column].copy()


LINEAR = {"kernel": "linear"}
FITS = [
    Case("svr", "diabetes", partial(diabetes, 300), {}, True),
    Case("svr", "Friedman", partial(friedman, 2000), {"C": 10}, True),
    Case("svr", "Friedman", partial(friedman, 3000), LINEAR),
    Case("svr", "satellite", partial(one_column, "satellite", 16), {}),
    Case("svr", "letter", partial(one_column, "letter", 12, 5000), POLY),
    Case("svr", "Friedman", partial(friedman, 20_000), {}),
    Case("nu_svr", "diabetes", partial(diabetes, 442), {}, True),
    Case("nu_svr", "Friedman", partial(friedman, 2000), {}, True),
    Case("nu_svr", "satellite", partial(one_column, "satellite", 16), {}),
    Case("nu_svr", "letter", partial(one_column, "letter", 12), {"nu": 0.2}),
    Case("nu_svc", "cancer", partial(scaled, "cancer"), {"nu": 0.2}, True),
    Case("nu_svc", "digits", digits, {"nu": 0.1}, True),
    Case("nu_svc", "spam", partial(scaled, "spam"), {"nu": 0.2}, True),
    Case("nu_svc", "satellite", partial(scaled, "satellite"), POLY | {"nu": 0.2}),
    Case("nu_svc", "synthetic", partial(synthetic, 10_000, 20), {}),
    Case("nu_svc", "letter A-M", letter_halves, {"nu": 0.2, "gamma": 0.2}),
    Case("one_class", "synthetic", partial(synthetic, 300, 10), {}, True),
    Case("one_class", "digits", digits, {"nu": 0.1}, True),
    Case("one_class", "spam", partial(scaled, "spam"), {"nu": 0.05}, True),
    Case("one_class", "satellite", partial(scaled, "satellite"), {}),
    Case("one_class", "shuttle", partial(scaled, "shuttle", 20_000), {"nu": 0.1}),
]
PREDICTIONS = [
    Case("svr", "Friedman", partial(friedman, 2000), {}, True),
    Case("nu_svr", "satellite", partial(one_column, "satellite", 16, 3000), {}),
    Case("nu_svc", "spam", partial(scaled, "spam"), {"nu": 0.2}),
    Case("one_class", "digits", digits, {"nu": 0.1}, True),
]


def _check(case, model, X, y):
    """Return the KKT violation, recomputed apart from the solver. It must meet tol."""
    violation = kkt_violations(model, case.kind, X, y).max()
    assert violation <= model.tol, f"The KKT violation is {violation}."
    assert not mispredictions(model, case.kind, X[:: len(X) // 1000 + 1])
    return {"KKT": f"{violation:.0e}"}


class _Table(Table):
    """A table that leaves a dash where a library lacks the class."""

    def row(self, cells):
        first = [name for name in ("Model", "Data", "Rows") if name in cells]
        super().row(dict.fromkeys([*first, "skmargin", *LIBRARIES], "–") | cells)


def models_fit(quick):
    table = _Table("Regression, nu and one-class: fit")
    for case in FITS:
        if quick and not case.quick:
            continue
        X, y = case.data()
        models = case.models()
        models["skmargin"].fit(X, y)  # whatever this compiles or loads is off the clock
        calls = {name: partial(model.fit, X, y) for name, model in models.items()}
        times, _ = race(calls, 0.3 if quick else 1)
        table.timed(case.cells(X), times, _check(case, models["skmargin"], X, y))
    table.conclude()


def models_predict(quick):
    table = _Table("Regression, nu and one-class: predict", counted_from=0)
    for case in PREDICTIONS:
        if quick and not case.quick:
            continue
        X, y = case.data()
        models = {name: model.fit(X, y) for name, model in case.models().items()}
        checks = _check(case, models["skmargin"], X, y)
        for count in (1, 100, 2000 if quick else 20_000):
            rows = X[np.arange(count) * 7 % len(X)]
            calls = {name: partial(one.predict, rows) for name, one in models.items()}
            times, _ = race(calls, 0.2 if quick else 0.5, 200 if count == 1 else 15)
            table.timed(case.cells(X) | {"Rows": f"{count:,}"}, times, checks)
    table.conclude()
