"""A kernel as the user names it, and the Gram matrix that serves it."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import kernel_metrics, pairwise_kernels

from skmargin._kernels.called import CalledGram, Function, call, depends_on_context
from skmargin._kernels.computed import ComputedGram
from skmargin._kernels.dense import DenseGram
from skmargin._kernels.formula import BUILT_IN, Formula
from skmargin._kernels.gamma import scale_gamma
from skmargin._kernels.gram import LONGEST_CALL, Gram
from skmargin._kernels.linear import DenseLinearGram, SparseLinearGram
from skmargin._kernels.points import Layout, Points
from skmargin._kernels.sparse import SparseGram
from skmargin._kernels.stored import MemoisedGram, given_gram
from skmargin._utils.distinct import (
    Distinct,
    distinct_in_order,
    distinct_rows,
    object_identities,
    wide_row_identities,
)
from skmargin._utils.rows import count_rows, spans
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array, Data

NAMES = tuple(sorted({*kernel_metrics(), "precomputed"}))
WITH_GAMMA = ("chi2", "laplacian", "poly", "polynomial", "rbf", "sigmoid")
WITH_DEGREE = ("poly", "polynomial")
_LARGEST_TILE = 1000  # rows and columns
_SMALL_SET, _SMALL_TEXT_SET, _SMALL_TABLE_SET = 30, 70, 750  # rows


def merge_equal_rows(kind: Any, X: Data, labels: Array, weights: Array) -> Distinct:
    """Return the distinct weighted rows of whatever X this kind of kernel takes."""
    if kind == "precomputed":  # repeating a row lengthens every row
        identities = wide_row_identities(X, weights)
    elif sparse.issparse(X) or (
        isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "fi"
    ):
        return distinct_rows(X, labels, weights)
    else:
        rows = X if isinstance(X, list) else np.asarray(X, dtype=object).tolist()
        identities = object_identities(rows)
    return distinct_in_order(identities, labels, weights)


def settle_gamma(kind: Any, gamma: Any, X: Data, rows: Array, weights: Array) -> float:
    """Return gamma as a number. It is 0 where the data has no features to go by."""
    if not isinstance(gamma, str):
        return float(gamma)
    if callable(kind) or kind == "precomputed":
        return 0.0
    return 1 / X.shape[1] if gamma == "auto" else scale_gamma(X, rows, weights)


class Kernel(NamedTuple):
    """A kernel's name or function, with its parameters settled."""

    kind: Any
    gamma: float
    coef0: float
    degree: int
    params: Mapping[str, Any] | None
    needs_all_rows: bool = False  # as `Gram.needs_all_rows` found

    @property
    def formula(self) -> Formula | None:
        """The compiled form, for a built-in kernel."""
        name = "poly" if self.kind == "polynomial" else self.kind
        if name not in BUILT_IN:
            return None
        return Formula(
            BUILT_IN.index(name), self.gamma, float(self.coef0), int(self.degree)
        )

    @property
    def function(self) -> Function:
        """The function of two sets of rows, for a kernel that is not built in."""
        if callable(self.kind):
            return partial(self.kind, **(self.params or {}))
        return partial(_library_kernel, self.kind, self.gamma)

    def calls_back(self, n_rows: int, memory: float) -> bool:
        """Say whether the solver will call a Python function as it goes."""
        return (
            self.kind != "precomputed" and not self.formula and 8 * n_rows**2 > memory
        )

    def computed_gram(self, points: Points, used: Array, centred: bool) -> ComputedGram:
        """Return the Gram matrix of a built-in kernel."""
        formula, is_sparse = self.formula, points.sparse is not None
        assert formula is not None
        if self.kind == "linear":
            form: Any = SparseLinearGram if is_sparse else DenseLinearGram
        else:
            form = SparseGram if is_sparse else DenseGram
        return form(formula, points, used, centred)

    def gram(
        self, X: Data, used: Array, memory: float, team: Team, centred: bool = True
    ) -> Gram:
        """Return the Gram matrix of X, of which only the `used` rows will be columns.

        `centred` says that the coefficients will add up to zero.
        """
        if self.kind == "precomputed":
            return given_gram(X, used, team)
        if self.calls_back(count_rows(X), memory):
            return CalledGram(self.function, X, used)
        if not self.formula:
            with team.lent_to_blas():
                matrix = call(self.function, X, X)
            stored = given_gram(matrix, used, team)
            stored.nbytes = matrix.nbytes
            stored.needs_all_rows = callable(self.kind) and depends_on_context(
                self.function, X, np.arange(len(matrix)), matrix
            )
            return stored
        points = Points(X, Layout.choose(X, for_weights=self.kind == "linear"))
        gram = self.computed_gram(points, used, centred)
        if gram.overflows:
            raise ValueError(
                "The dual coefficients or intercepts are not finite: the kernel "
                "overflows float64 on this data. Scale the features, or lower gamma "
                "or degree."
            )
        return gram


def memoised_if_cheaper(gram: Gram, n_sets: int, memory: float, team: Team) -> Gram:
    """Compute all values ahead, if that suits problems on pairs of `n_sets` row sets.

    It does for sets so small that nearly every value is needed, and for sparse rows,
    whose values come only in blocks.
    """
    size = len(gram.reach)
    small_sets = n_sets > 3 and size < _SMALL_SET * n_sets
    wanted = small_sets if isinstance(gram, DenseGram) else isinstance(gram, SparseGram)
    if (x := gram.vectors) is not None:  # coordinate descent needs no kernel values
        small = _SMALL_TEXT_SET if x.is_text else _SMALL_TABLE_SET
        wanted &= not len(x.heavy) and size < small * n_sets
    return MemoisedGram(gram, team) if wanted and 8 * size**2 <= 0.7 * memory else gram


def _library_kernel(name: str, gamma: float, left: Data, right: Data) -> Array:
    def adapt(X: Data) -> Data:
        if not sparse.issparse(X):
            return X.astype(np.float64)  # chi2 takes only writeable, dense arrays
        if "chi2" in name:
            return adapt(X.toarray())
        # Rebuilding narrows 64-bit indices, which laplacian refuses.
        return sparse.csr_matrix(
            (X.data, X.indices, X.indptr), X.shape, float, copy=True
        )

    # Ctrl-C waits for each call, so they take a tile at a time.
    is_sparse = sparse.issparse(right) and "chi2" not in name
    terms = right.nnz / right.shape[0] if is_sparse else right.shape[1]
    side = min(int((LONGEST_CALL / (terms + 1)) ** 0.5) + 1, _LARGEST_TILE)
    out = np.empty((left.shape[0], right.shape[0]))
    for rows in spans(len(out), side):
        own = adapt(left[rows])
        for columns in spans(out.shape[1], side**2 // own.shape[0]):
            out[rows, columns] = pairwise_kernels(
                own, adapt(right[columns]), name, filter_params=True, gamma=gamma
            )
    return out
