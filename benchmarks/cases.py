"""The problems that the benchmark times."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from datasets import load, synthetic, text
from scipy import sparse


class Case(NamedTuple):
    name: str
    data: Callable[[], tuple]
    options: dict
    quick: bool = False  # whether the quick mode includes it
    without: tuple = ()  # peers that would take many minutes


def plain(name, rows=None):
    X, y = load(name)
    return X[:rows], y[:rows]


def scaled(name, rows=None):
    X, y = plain(name, rows)
    return (X - X.mean(axis=0)) / X.std(axis=0), y


def digits():
    X, y = load("digits")
    return X / 16, y


def letter_halves(rows=None):
    X, y = scaled("letter", rows)
    return X, (y >= 13).astype(int)


def fashion_shirts():
    X, y = load("fashion")
    chosen = np.isin(y, (0, 6))
    return X[chosen], y[chosen]


def as_sparse(X, y):
    return sparse.csr_matrix(X), y


POLY = {"kernel": "poly", "coef0": 1}
DNA = {"C": 8, "gamma": 2**-6}

FITS = [
    Case("cancer", lambda: scaled("cancer"), {}, True),
    Case("vehicle", lambda: scaled("vehicle"), {"C": 10}, True),
    Case("digits", digits, {"C": 10}, True),
    Case("spam", lambda: scaled("spam"), {"C": 10}, True),
    Case("spam, poly", lambda: scaled("spam"), POLY, True),
    Case("dna", lambda: plain("dna"), DNA, True),
    Case("dna, sparse", lambda: as_sparse(*plain("dna")), DNA),
    Case("satellite", lambda: scaled("satellite"), {"C": 10}),
    Case("satellite, poly", lambda: scaled("satellite"), POLY),
    Case("letter", lambda: scaled("letter", 15_000), {"C": 16, "gamma": 0.2}),
    Case("letter A-M", letter_halves, {"C": 10, "gamma": 0.2}),
    Case("shuttle", lambda: scaled("shuttle", 43_500), {"C": 100}),
    Case("fashion", lambda: plain("fashion", 10_000), {"C": 10}),
    Case("fashion, poly", lambda: plain("fashion", 10_000), POLY),
    Case("fashion 0 v 6", fashion_shirts, {"C": 10}),
    Case("synthetic, small", lambda: synthetic(1500, 20), {}, True),
    Case("synthetic, 5 classes", lambda: synthetic(8000, 30, classes=5), POLY),
    Case("synthetic, large", lambda: synthetic(50_000, 10), {}),
    Case("synthetic, wide", lambda: synthetic(30_000, 40), {}),
    Case("text", lambda: text(20_000), {}, without=("SVC",)),
]
THREADED = (
    "letter",
    "letter A-M",
    "fashion",
    "synthetic, 5 classes",
    "synthetic, large",
    "synthetic, wide",
)


def small_classes(n_classes, rows, features):
    """Return Gaussian classes of a few rows each, as faces or intents give."""
    rng = np.random.default_rng(0)
    y = np.arange(n_classes).repeat(rows)
    return rng.normal(size=(n_classes, features))[y] + rng.normal(
        size=(len(y), features)
    ), y


def sample(name, rows):
    X, y = scaled(name)
    chosen = np.random.default_rng(0).permutation(len(y))[:rows]
    return X[chosen], y[chosen]


SMALL = [
    Case("iris", lambda: scaled("iris"), {}, True),
    Case("cancer", lambda: scaled("cancer"), {}, True),
    Case("pima", lambda: scaled("pima"), {}),
    Case("vehicle", lambda: scaled("vehicle"), {}),
    Case("digits", digits, {}, True),
    Case("satellite", lambda: sample("satellite", 1000), {}),
    Case("letter", lambda: sample("letter", 2000), {}),
    Case("spam", lambda: sample("spam", 3000), {}),
    Case("dna", lambda: sample("dna", 3000), {}),
    Case("generated", lambda: small_classes(40, 10, 50), {}, True),
    Case("generated", lambda: small_classes(100, 20, 30), {}),
    Case("generated", lambda: small_classes(300, 8, 20), {}),
    Case("generated", lambda: small_classes(1000, 3, 20), {}),
]

LINEAR = {"kernel": "linear"}
BADLY_CONDITIONED = [
    Case("cancer, unscaled", lambda: plain("cancer"), LINEAR, True),
    Case("pima, unscaled", lambda: plain("pima"), LINEAR, True),
    Case("spam, C=10", lambda: scaled("spam"), LINEAR | {"C": 10}),
    Case("pima, poly, C=1000", lambda: scaled("pima"), POLY | {"C": 1000}),
]

PREDICTIONS = [
    Case("spam", lambda: scaled("spam"), {"C": 10}, True),
    Case("satellite, poly", lambda: scaled("satellite"), POLY),
    Case("letter", lambda: scaled("letter", 5000), {"C": 16, "gamma": 0.2}),
    Case("fashion", lambda: plain("fashion", 3000), {"C": 10}),
    Case("text", lambda: text(2000), {}),
]
