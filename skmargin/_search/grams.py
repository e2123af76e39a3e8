"""Gram matrices that let several values of gamma share work."""

import math
from typing import Any

import numpy as np

from skmargin._kernels.computed import ComputedGram
from skmargin._kernels.dense import DenseGram, packed_filler
from skmargin._kernels.formula import DISTANCE, LINEAR, RBF, Formula
from skmargin._kernels.gram import ROUNDOFF, Filler
from skmargin._kernels.kernel import Kernel
from skmargin._kernels.points import Points
from skmargin._kernels.tiles import Source
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array

_STORING_WORK, _FETCHING_WORK = 4.0, 1.5  # for an entry
_STORED_SHARE = 0.7  # of cache_size


class StackedGram(DenseGram):
    """The kernels of several gammas as one, so that one batch can cover them all.

    Both the RBF and the polynomial kernel depend on gamma only through √γ x. So this is
    the kernel with γ = 1 on scaled copies of the rows, one for each gamma.
    """

    def __init__(self, formula: Formula, X: Array, used: Array, gammas: list[float]):
        rows = X.astype(np.float64)
        if formula.kind == RBF:
            rows -= np.median(rows[used[:: len(used) // 9 + 1]], axis=0)
        with np.errstate(over="ignore"):
            copies = np.concatenate([rows * math.sqrt(gamma) for gamma in gammas])
        all_used = (used + len(X) * np.arange(len(gammas))[:, None]).ravel()
        super().__init__(formula._replace(gamma=1.0), Points(copies), all_used, True)
        # Centring, the root and the product each round a row as a cast would.
        norms = self.left.norms(np.zeros(X.shape[1]))
        with np.errstate(over="ignore", invalid="ignore"):
            roundings = self.formula.roundings(norms, self.reach, 0.0, 0, True)
        self._copying_error = 3 * ROUNDOFF[np.float64] * roundings

    def entry_error(self, dtype: type) -> Array:
        return super().entry_error(dtype) + self._copying_error


class Measures:
    """All distances or dot products of some rows, for every gamma and degree.

    They are computed as `gram` would, so its gamma must be the largest.
    """

    def __init__(self, gram: ComputedGram, team: Team) -> None:
        self.points, self.used = gram.right, gram.used
        bare = gram.formula._replace(
            kind=DISTANCE if gram.formula.kind == RBF else LINEAR
        )
        origin = type(gram)(bare, self.points, self.used, False)
        self.matrix = origin.block(np.arange(self.points.count), np.float64, team)

    @staticmethod
    def are_worth_storing(gram: ComputedGram, n_kernels: int, memory: float) -> bool:
        """Few features are quicker to measure again than to fetch from memory."""
        saved = (n_kernels - 1) * (gram.entry_work - _FETCHING_WORK)
        fits = 8 * gram.right.count**2 <= _STORED_SHARE * memory
        return fits and (saved > _STORING_WORK or gram.right.sparse is not None)


class MeasuredGram(DenseGram):
    """A kernel whose values are finished on demand from stored measures."""

    def __init__(self, kernel: Kernel, measures: Measures) -> None:
        origin = kernel.computed_gram(measures.points, measures.used, True)
        super().__init__(origin.formula, measures.points, measures.used, True)
        self._origin, self.entry_work = origin, _FETCHING_WORK / 2
        self._source = Source.of_points(measures.matrix, origin.formula, np.empty(0))
        self.suits_float32 &= 1e-20 < kernel.gamma < 1e20  # as a measure is then cast

    def source(self, dtype: type) -> Source:
        return self._source

    def against(self, columns: Array, dtype: type) -> Filler:
        return packed_filler(self._source, columns, np.empty(0, dtype))

    def entry_error(self, dtype: type) -> Array:
        return self._origin.entry_error(dtype)

    def extended_product(self, rows: Array, columns: Array, weights: Array) -> Any:
        return self._origin.extended_product(rows, columns, weights)
