"""The suite that sets PerceptronClassifier against scikit-learn's Perceptron."""

import pickle
from functools import partial

import numpy as np
from cases import Case, as_sparse, plain, scaled
from datasets import fortunes, synthetic, text
from measure import Table, race, shape
from sklearn.linear_model import Perceptron
from sklearn.model_selection import cross_val_score, train_test_split

from skmargin import PerceptronClassifier

KINDS = {"skmargin": PerceptronClassifier, "Perceptron": Perceptron}
HASHED = 2**18


def two_classes(X, y):
    return X, y % 2


FITS = [
    Case("synthetic", lambda: synthetic(200_000, 100), {}, True),
    Case("synthetic, narrow", lambda: synthetic(200_000, 20), {}),
    Case("synthetic, 5 classes", lambda: synthetic(50_000, 50, classes=5), {}),
    Case("fashion", lambda: plain("fashion", 15_000), {}),
    Case("fashion, sparse", lambda: as_sparse(*plain("fashion", 8000)), {}),
    Case("letter", lambda: plain("letter"), {}, True),
    Case("shuttle", lambda: plain("shuttle"), {}),
    Case("iris", lambda: plain("iris"), {}, True),
    Case("text", lambda: text(25_000), {}),
    Case("fortunes", fortunes, {}),
    Case("fortunes, two classes", lambda: two_classes(*fortunes(40)), {}, True),
    Case("fortunes, hashed", lambda: two_classes(*fortunes(40, None, 2, HASHED)), {}),
]
STREAMS = [
    Case("spam", lambda: tuple(part[::-7] for part in scaled("spam")), {}, True),
    Case("text", lambda: text(2000), {}),
    Case("fortunes, hashed", lambda: fortunes(2, hashed=HASHED), {}, True),
    Case("fortunes, hashed", lambda: fortunes(20, 100, hashed=HASHED), {}),
]
FEW_DOCUMENTS = [
    Case("fortunes", lambda: fortunes(30, 10), {}, True),
    Case("fortunes", lambda: fortunes(30, 50), {}),
    Case("fortunes, word pairs", lambda: fortunes(20, 25, ngrams=2), {}),
    Case("text", lambda: text(1000, 5000, 400, classes=50), {}),
]


def perceptron(quick):
    for table, cases in [
        (_fits, FITS),
        (_streams, STREAMS),
        (_few_documents, FEW_DOCUMENTS),
    ]:
        table([(case.name, *case.data()) for case in cases if case.quick or not quick])


def _fits(problems):
    table = Table("Perceptron fits", counted_from=0)
    kinds = KINDS | {"n_jobs=2": partial(Perceptron, n_jobs=2)}
    for name, *data in problems:
        X, X_test, y, y_test = train_test_split(*data, test_size=0.2, random_state=0)
        PerceptronClassifier(max_iter=1).fit(X, y)  # compiles, off the clock
        calls = {
            label: partial(kind(max_iter=10, tol=None).fit, X, y)
            for label, kind in kinds.items()
        }
        times, models = race(calls, 0.3, 15)
        calls = {label: partial(kind().fit, X, y) for label, kind in KINDS.items()}
        default, fitted = race(calls, 0.2, 10)
        scores = (model.score(X_test, y_test) for model in fitted.values())
        after = {
            "Epochs": models["skmargin"].n_iter_,
            "Default ratio": f"{default['Perceptron'] / default['skmargin']:.1f}×",
            "Default accuracy": " / ".join(f"{score:.3f}" for score in scores),
        }
        table.timed({"Data": name, "Shape, classes": shape(X, y)}, times, after)
    table.conclude()


def _stream(kind, batches, classes):
    model = kind()
    for X, y in batches:
        model.partial_fit(X, y, classes=classes)
    return model


def _streams(problems):
    table = Table("Perceptron streams, 100 calls of partial_fit", counted_from=0)
    for name, X, y in problems:
        for size in (4, 32):
            rows = np.arange(100 * size).reshape(100, size) % len(y)
            batches = [(X[batch], y[batch]) for batch in rows]
            _stream(PerceptronClassifier, batches[:2], np.unique(y))
            calls = {
                label: partial(_stream, kind, batches, np.unique(y))
                for label, kind in KINDS.items()
            }
            times, models = race(calls, 0.3, 5)
            sizes = (len(pickle.dumps(model.sparsify())) for model in models.values())
            table.timed(
                {"Data": name, "Shape, classes": shape(X, y), "Rows": size},
                times,
                {"Sparsified, kB": " / ".join(f"{n / 1000:,.0f}" for n in sizes)},
            )
    table.conclude()


def _few_documents(problems):
    table = Table("Perceptron accuracy on few documents a class, over five folds")
    for name, X, y in problems:
        scores = {
            label: f"{cross_val_score(kind(), X, y).mean():.3f}"
            for label, kind in KINDS.items()
        }
        table.row({"Data": name, "Shape, classes": shape(X, y)} | scores)
