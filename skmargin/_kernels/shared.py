"""Kernel work that several problems share: among pairs, or among kernel settings."""

from typing import TypeGuard

import numpy as np

from skmargin._kernels.called import count_rows
from skmargin._kernels.formula import Formula
from skmargin._kernels.gram import Filler, Gram
from skmargin._kernels.kernel import Kernel
from skmargin._kernels.points import Points
from skmargin._kernels.stored import StoredGram
from skmargin._kernels.vector import VectorGram
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array, Data, Index

_SMALL_PAIR = 400  # rows
_SHARED_BY_PAIRS_BYTES = 30 << 20  # beyond this, reading it back is no quicker


class _GramInMemory(VectorGram):
    """Reads values among some rows from memory, if they are precise enough there.

    The matrix holds kernel values, or else dot products for the formula to finish.
    """

    def __init__(
        self, source: VectorGram, rows: Array, matrix: Array, finished: bool
    ) -> None:
        vars(self).update(vars(source))
        self._stored, self._finished = StoredGram(matrix), finished
        self.screening_dtype = matrix.dtype.type
        self._position = np.empty(source.right.count, np.intp)
        self._position[rows] = np.arange(len(rows))
        self.entry_work, self.nbytes = self._stored.entry_work, matrix.nbytes

    def against(self, columns: Index, dtype: type) -> Filler:
        if dtype not in (np.float32, self.screening_dtype):
            return super().against(columns, dtype)
        read = self._stored.against(self._position[columns], dtype)
        finish = None if self._finished else self.finisher(columns, dtype)

        def fill(rows: Index, tile: Array) -> None:
            read(self._position[rows], tile)
            if finish:
                finish(rows, tile)

        return fill

    def product(
        self, rows: Array, columns: Array, weights: Array, dtype: type, team: Team
    ) -> Array:
        if self._finished and dtype is self.screening_dtype:
            rows, columns = self._position[rows], self._position[columns]
            return self._stored.product(rows, columns, weights, dtype, team)
        return super().product(rows, columns, weights, dtype, team)


def share_among_pairs(
    gram: Gram, rows: Array, n_classes: int, memory: float, team: Team
) -> Gram:
    """Compute the whole matrix ahead if it is small, since pairs overlap so much."""
    # Small pairs spend less on stepping in float64 than on rechecking float32.
    dtype = np.float64 if 2 * len(rows) < _SMALL_PAIR * n_classes else np.float32
    size = len(rows) ** 2 * np.dtype(dtype).itemsize
    if n_classes > 3:
        pays = dtype is np.float64 or gram.entry_work > 0.6
    else:  # less overlap, so only costly entries repay it
        pays = n_classes == 3 and gram.entry_work > 1.2
    if _is_storable(gram) and pays and size <= min(memory / 2, _SHARED_BY_PAIRS_BYTES):
        return _GramInMemory(gram, rows, gram.block(rows, dtype, team), finished=True)
    return gram


def _is_storable(gram: Gram) -> TypeGuard[VectorGram]:
    return type(gram) is VectorGram and gram.screening_dtype is np.float32


class SharedGrams:
    """Makes Gram matrices that differ in gamma and degree alone."""

    def __init__(self, X: Data, rows: Array, memory: float) -> None:
        self._X, self._rows = X, rows
        self._memory = memory
        self._points: Points | None = None
        self._dots: Array | None = None
        self._last: tuple[Kernel, Gram] | None = None

    def get(self, kernel: Kernel, n_jobs: int | None) -> Gram:
        """Return this kernel's Gram matrix."""
        if self._last is None or self._last[0][1:4] != kernel[1:4]:
            self._last = None  # frees a stored matrix before the next is made
            self._last = kernel, self._make(kernel, n_jobs)
        return self._last[1]

    def memory_left(self, gram: Gram) -> float:
        """Return the bytes that are left for solving with this Gram matrix."""
        return self._memory - (gram.nbytes if self._dots is None else self._dots.nbytes)

    def _make(self, kernel: Kernel, n_jobs: int | None) -> Gram:
        if kernel.formula and self._points is None:
            self._points = kernel.points(self._X, self._rows)
        # A function's values are stored ahead, and test rows need theirs too.
        rows = self._rows if kernel.formula else np.arange(count_rows(self._X))
        gram = kernel.gram(self._X, rows, self._memory, self._points)
        if not _is_storable(gram) or 8 * len(rows) ** 2 > self._memory:
            return gram
        if self._dots is None:
            linear = VectorGram(Formula("linear", 0.0, 0.0, 1), gram.right, rows)
            with Team(n_jobs) as team:
                self._dots = linear.block(rows, np.float32, team)
        return _GramInMemory(gram, rows, self._dots, finished=False)
