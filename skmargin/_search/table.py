"""The clean rows that some folds draw on, and their Gram matrices."""

import copy
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor

from skmargin._kernels.called import call
from skmargin._kernels.formula import POLY, RBF
from skmargin._kernels.gram import Gram
from skmargin._kernels.kernel import (
    Kernel,
    memoised_if_cheaper,
    merge_equal_rows,
    settle_gamma,
)
from skmargin._kernels.points import Points
from skmargin._kernels.stored import StoredGram
from skmargin._search.grams import MeasuredGram, Measures, StackedGram
from skmargin._search.pipelines import Arguments
from skmargin._svm.one_vs_one import class_edges_of, pair_sizes
from skmargin._utils.rows import count_rows
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import (
    check_labels,
    check_targets,
    check_weights,
    encode_labels,
)


class Split(NamedTuple):
    """A fold of a table."""

    weights: Array  # of the distinct rows; 0 for one that is held out
    queries: list[Array]  # the row numbers of each side that is scored


class Table:
    """The arguments of `model.fit`, checked as it would check them."""

    def __init__(self, model: Any, training: Arguments) -> None:
        self._checker = copy.copy(model)  # learns the columns, as a fit does
        self.kind, self.is_centred = model.kernel, model._is_centred
        self.X = self.rows = self._checker._check_training_rows(training.X)
        n_rows, self.classes = count_rows(self.X), None
        self.weights = check_weights(training.params.get("sample_weight"), n_rows)
        self.y = np.zeros(n_rows)
        if is_classifier(model):
            self.classes, labels = encode_labels(
                check_labels(model, training.y, n_rows)
            )
        else:
            if is_regressor(model):
                self.y = check_targets(model, training.y, n_rows)
            labels = np.unique(self.y, return_inverse=True)[1]
        if not self.weights.any():
            raise ValueError("No row has weight.")
        self.distinct = merge_equal_rows(self.kind, self.X, labels, self.weights)
        self.class_edges = np.array([0, len(self.distinct.rows)])
        self.sizes = self.class_edges[1:]  # of each output's problem
        if self.classes is not None:
            self.class_edges = class_edges_of(self.distinct, len(self.classes))
            self.sizes = pair_sizes(self.class_edges)
        self.splits: dict[int, Split] = {}
        self.measures: Measures | None = None
        self._outside: Data = None  # queries that cannot join the rows

    def add_split(self, fold: int, train: Array, queries: list[Array]) -> None:
        """Add a fold that takes all its rows from the table."""
        distinct = self.distinct
        places = distinct.group[train] + 1  # group -1 has no weight
        weights = np.bincount(places, self.weights[train], len(distinct.rows) + 1)
        self.splits[fold] = Split(weights[1:], queries)

    def add_queries(self, fold: int, queries: list[Data]) -> None:
        """Make the table one fold's training rows, with these other rows to score."""
        parts = [self._checker._check_rows(X, self.kind, reset=False) for X in queries]
        if callable(self.kind) or self.kind == "precomputed":
            self._outside = parts
            numbers = [np.arange(count_rows(part)) for part in parts]
        else:
            ends = np.cumsum([part.shape[0] for part in (self.X, *parts)])
            numbers = list(map(np.arange, ends[:-1], ends[1:], strict=True))
            self.rows = _stack([self.X, *parts])
        self.splits[fold] = Split(self.distinct.weights, numbers)

    def kernel(self, model: Any, weights: Array) -> Kernel:
        """Return the model's kernel, given the distinct rows' weights."""
        gamma = model.gamma
        if isinstance(gamma, str):
            used = weights > 0
            rows = self.distinct.rows[used]
            gamma = settle_gamma(self.kind, gamma, self.X, rows, weights[used])
        settings = model.coef0, model.degree, model.kernel_params
        return Kernel(model.kernel, float(gamma), *settings)

    def store_measures(self, kernels: list[Kernel], memory: float, team: Team) -> int:
        """Store what these kernels have in common, if that pays. Return its bytes."""
        widest = max(kernels, key=lambda kernel: kernel.gamma)
        if len(kernels) < 2 or not _is_scalable(widest):
            return 0
        gram = widest.computed_gram(Points(self.rows), self.distinct.rows, True)
        if gram.overflows or not Measures.are_worth_storing(gram, len(kernels), memory):
            return 0
        self.measures = Measures(gram, team)
        return self.measures.matrix.nbytes

    def bytes_wanted(self, kernel: Kernel) -> float:
        """Return the memory with which a batch would keep all its kernel values."""
        is_computed = kernel.formula and not sparse.issparse(self.rows)
        at_hand = is_computed or self.measures or self.kind == "precomputed"
        whole = 0 if at_hand else count_rows(self.rows)
        variables = int(self.sizes.max()) * (2 if is_regressor(self._checker) else 1)
        return 12.0 * whole**2 + 6.0 * variables**2

    def can_stack(self, kernel: Kernel) -> bool:
        """Say whether `gram` can take this kernel with several gammas."""
        return _is_scalable(kernel) and not (
            self.measures or sparse.issparse(self.rows)
        )

    def gram(
        self, kernels: list[Kernel], memory: float, team: Team
    ) -> tuple[Gram, Array]:
        """Return a matrix that holds these kernels, and where each one's rows start."""
        kernel, used = kernels[0], self.distinct.rows
        gammas = list(dict.fromkeys(one.gamma for one in kernels))
        copies = np.array([gammas.index(one.gamma) for one in kernels])
        gram: Gram
        if self.measures:
            gram = MeasuredGram(kernel, self.measures)
        elif kernel.formula and len(gammas) > 1:
            gram = StackedGram(kernel.formula, self.rows, used, gammas)
        else:
            gram = kernel.gram(self.rows, used, memory, team, self.is_centred)
            gram = memoised_if_cheaper(gram, len(self.class_edges) - 1, memory, team)
        if getattr(gram, "overflows", False):
            raise ValueError("The kernel overflows.")
        return gram, copies * count_rows(self.rows)

    def query_gram(self, kernel: Kernel, gram: Gram, side: int) -> Gram:
        """Return the matrix that holds one side's rows against the training rows."""
        if self._outside is None:
            return gram
        values = self._outside[side]
        if callable(self.kind):
            values = call(kernel.function, values, self.X)
        return StoredGram(values, gram.reach)


def _is_scalable(kernel: Kernel) -> bool:
    return kernel.formula is not None and kernel.formula.kind in (RBF, POLY)


def _stack(parts: list[Data]) -> Data:
    if any(sparse.issparse(part) for part in parts):
        return sparse.vstack([sparse.csr_array(part) for part in parts], format="csr")
    return np.concatenate(parts)
