"""A kernel as the user names it, and the Gram matrix that serves it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import kernel_metrics, pairwise_kernels

from skmargin._kernels.called import CalledGram, count_rows
from skmargin._kernels.formula import BUILT_IN, Formula
from skmargin._kernels.gamma import scale_gamma
from skmargin._kernels.gram import Gram
from skmargin._kernels.points import Layout, Points
from skmargin._kernels.stored import StoredGram
from skmargin._kernels.vector import LinearGram, VectorGram
from skmargin._utils.distinct import (
    Distinct,
    distinct_in_order,
    distinct_rows,
    object_identities,
)
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array, Data

NAMES = tuple(sorted({*kernel_metrics(), "precomputed"}))
WITH_GAMMA = ("chi2", "laplacian", "poly", "polynomial", "rbf", "sigmoid")
WITH_DEGREE = ("poly", "polynomial")


def merge_equal_rows(kind: Any, X: Data, labels: Array, weights: Array) -> Distinct:
    """Return the distinct weighted rows of whatever X this kind of kernel takes."""
    if kind == "precomputed":  # repeating a row lengthens every row
        identities = distinct_rows(X, np.zeros_like(labels), weights).group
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

    @property
    def formula(self) -> Formula | None:
        """The compiled form, for a built-in kernel."""
        name = "poly" if self.kind == "polynomial" else self.kind
        if name not in BUILT_IN:
            return None
        return Formula(name, self.gamma, float(self.coef0), int(self.degree))

    @property
    def function(self) -> Callable[[Data, Data], Any]:
        """The function of two sets of rows, for a kernel that is not built in."""
        if callable(self.kind):
            return partial(self.kind, **(self.params or {}))
        return partial(_library_kernel, self.kind, self.gamma)

    def points(self, X: Data, rows: Array) -> Points:
        """Lay X out for a built-in kernel; shifting it must not change the model."""
        return Points(X, Layout.choose(X, rows, self.kind in ("linear", "rbf")))

    def gram(
        self, X: Data, rows: Array, memory: float, points: Points | None = None
    ) -> Gram:
        """Return the Gram matrix of X, of which only `rows` will be columns."""
        if self.kind == "precomputed":
            return StoredGram(X)
        if (formula := self.formula) is None:
            called = CalledGram(self.function, X, X)
            size = 8 * count_rows(X) ** 2
            return StoredGram(called.whole(rows), size) if size <= memory else called
        form = LinearGram if self.kind == "linear" else VectorGram
        gram = form(formula, points or self.points(X, rows), rows)
        if gram.overflows:
            raise ValueError(
                "The dual coefficients or intercepts are not finite: the kernel "
                "overflows float64 on this data. Scale the features, or lower gamma "
                "or degree."
            )
        return gram


def team_for(gram: Gram, n_jobs: int | None) -> Team:
    """Keep a user's function on the calling thread, where Ctrl-C can reach it."""
    return Team(1, limit_blas=False) if isinstance(gram, CalledGram) else Team(n_jobs)


def _library_kernel(name: str, gamma: float, left: Data, right: Data) -> Any:
    def adapt(X: Data) -> Data:
        if not sparse.issparse(X):
            return X.astype(np.float64)  # chi2 takes only writeable, dense arrays
        if "chi2" in name:
            return adapt(X.toarray())
        # Rebuilding narrows 64-bit indices, which laplacian refuses.
        return sparse.csr_matrix(
            (X.data, X.indices, X.indptr), X.shape, float, copy=True
        )

    return pairwise_kernels(
        adapt(left), adapt(right), name, filter_params=True, gamma=gamma
    )
