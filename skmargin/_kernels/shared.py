"""Gram matrices of one data set under many kernel settings, from shared dot products."""

import numpy as np

from skmargin._kernels.called import count_rows
from skmargin._kernels.formula import Formula
from skmargin._kernels.gram import Filler, Gram
from skmargin._kernels.kernel import Kernel
from skmargin._kernels.points import Points
from skmargin._kernels.stored import StoredGram
from skmargin._kernels.vector import VectorGram
from skmargin._threads import Team
from skmargin._typing import Array, Data, Index


class _GramOfStoredDots(VectorGram):
    """Reads its float32 dot products from memory. Float64 ones are computed afresh."""

    dots: StoredGram

    def dots_against(self, columns: Index, dtype: type) -> Filler:
        if dtype is np.float32:
            return self.dots.against(columns, dtype)
        return super().dots_against(columns, dtype)


class SharedGrams:
    """Makes Gram matrices that differ in gamma and degree alone."""

    def __init__(self, X: Data, rows: Array, memory: float) -> None:
        self._X, self._rows = X, rows
        self._memory = self.memory_left = memory
        self._points: Points | None = None
        self._dots: StoredGram | None = None
        self._last: tuple[Kernel, Gram] | None = None

    def get(self, kernel: Kernel, n_jobs: int | None) -> Gram:
        """Return this kernel's Gram matrix, and update `memory_left`."""
        if self._last is None or self._last[0][1:4] != kernel[1:4]:
            self._last = None  # frees a stored matrix before the next is made
            self._last = kernel, self._make(kernel, n_jobs)
        return self._last[1]

    def _make(self, kernel: Kernel, n_jobs: int | None) -> Gram:
        if kernel.formula and self._points is None:
            self._points = kernel.points(self._X, self._rows)
        # A function's values are stored ahead, and test rows need theirs too.
        rows = self._rows if kernel.formula else np.arange(count_rows(self._X))
        gram = kernel.gram(self._X, rows, self._memory, self._points)
        if type(gram) is not VectorGram:
            self.memory_left = self._memory - gram.nbytes
            return gram
        points = gram.right
        size = 4 * points.count**2
        if gram.screening_dtype is not np.float32 or 2 * size > self._memory:
            return gram
        if self._dots is None:
            everything = np.arange(points.count)
            linear = VectorGram(Formula("linear", 0.0, 0.0, 1), points)
            with Team(n_jobs) as team, np.errstate(over="ignore"):
                self._dots = StoredGram(
                    linear.block(everything, everything, np.float32, team)
                )
            self.memory_left = self._memory - size
        shared = _GramOfStoredDots(gram.formula, points, self._rows)
        shared.dots = self._dots
        return shared
