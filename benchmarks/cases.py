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
    Case("text", lambda: text(20_000), {}),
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
