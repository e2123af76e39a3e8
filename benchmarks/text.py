"""The suite that sets the linear kernel on sparse data against LinearSVC."""

import pickle
from functools import partial

import datasets
import numpy as np
from cases import Case, as_sparse, plain
from datasets import fortunes
from measure import Table, duration, race, shape
from optimality import kkt_violations
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.svm import SVC, LinearSVC

from skmargin import KernelSVC

OURS = {"skmargin": partial(KernelSVC, kernel="linear")}
LOSSES = {
    "LinearSVC, hinge": partial(LinearSVC, loss="hinge"),
    "squared hinge": LinearSVC,
}


def _odd_topics():
    X, y = fortunes(40)
    return X, y % 2


def _long_documents(count=2000, parts=12):
    """Return documents that each join some quotations on one of two topics."""
    (X, topics), rng = fortunes(2), np.random.default_rng(0)
    y = np.arange(count) % 2
    chosen = np.ravel([rng.choice(np.flatnonzero(topics == k), parts) for k in y])
    joins = np.ones(len(chosen)), (np.arange(count).repeat(parts), chosen)
    joined = sparse.csr_matrix(joins, (count, len(topics))) @ X
    return normalize(joined).sorted_indices(), y


FITS = [
    Case("fortunes", lambda: fortunes(2), {}, True),
    Case("fortunes, odd topics", _odd_topics, {}, True),
    Case("fortunes, joined", _long_documents, {}),
    Case("fortunes", fortunes, {}),
    Case("fortunes, hashed pairs", lambda: fortunes(5, None, 2, 2**20), {}),
    Case("fortunes, few of each", lambda: fortunes(40, 20), {}, True),
    Case("text", lambda: datasets.text(2000), {}, True),
    Case("text", lambda: datasets.text(60_000), {}),
    Case("text", lambda: datasets.text(10_000, classes=20), {}),
    Case("dna", lambda: as_sparse(*plain("dna")), {}),
]


def text(quick):
    _fits([case for case in FITS if case.quick or not quick])
    _wide()
    _timestamps(quick)


def _race(kinds, X, y):
    """Return the times of the fits, and what a check of our model shows."""
    kinds["skmargin"]().fit(X[:400], y[:400])  # compiles, off the clock
    calls = {name: partial(kind().fit, X, y) for name, kind in kinds.items()}
    times, models = race(calls, 0.5, 10)
    model = models["skmargin"]
    violation = kkt_violations(model, "svc", X, y).max()
    assert violation <= model.tol, f"The KKT violation is {violation}."
    return times, {
        "KKT": f"{violation:.0e}",
        "By CVXOPT": f"{np.mean(model.solver_ == 'cvxopt'):.0%}",
        "Pickle, MB": f"{len(pickle.dumps(model)) / 1e6:.1f}",
    }


def _fits(cases):
    table = Table("The linear kernel on sparse data", counted_from=0)
    for case in cases:
        X, y = case.data()
        described = {"Data": case.name, "Shape, classes": shape(X, y)}
        table.timed(described, *_race(OURS | LOSSES, X, y))
    table.conclude()


def _wide():
    table = Table("Rows of 30 entries in millions of columns", counted_from=0)
    rng, y = np.random.default_rng(0), np.arange(1000) % 2
    for width in 2**24, 2**26:
        places = np.arange(1000).repeat(30), rng.integers(width, size=30_000)
        X = sparse.csr_matrix((rng.random(30_000), places), (1000, width))
        kinds = OURS | {"SVC": partial(SVC, kernel="linear")}
        table.timed({"Shape, classes": shape(X, y)}, *_race(kinds, X, y))


def _timestamps(quick):
    """The check goes by `coef_`, as rounding `dual_coef_` would swamp the margins."""
    table = Table("Text and a raw timestamp")
    for X, y in [fortunes(2)] + ([] if quick else [datasets.text(20_000)]):
        seconds = 1.7e9 + 1e7 * (np.random.default_rng(0).normal(size=len(y)) + y)
        stamped = sparse.hstack([X, seconds[:, None]], format="csr")
        calls = {
            name: partial(OURS["skmargin"]().fit, rows, y)
            for name, rows in [("with", stamped), ("without", X)]
        }
        times, models = race(calls, 0.5, 5)
        model, alpha = models["with"], np.zeros(len(y))
        alpha[model.support_] = np.abs(model.dual_coef_.toarray()[0])
        values = stamped @ model.coef_.toarray()[0] + model.intercept_[0]
        slack = 1 - (2 * y - 1) * values
        violation = max(slack[alpha < model.C].max(), -slack[alpha > 0].min())
        assert violation <= model.tol, f"A margin is off by {violation}."
        shown = {f"Fit {name} it": duration(time) for name, time in times.items()}
        table.row(
            {"Shape, classes": shape(stamped, y)} | shown | {"KKT": f"{violation:.0e}"}
        )
