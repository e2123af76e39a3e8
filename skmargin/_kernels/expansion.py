"""Evaluate sums of kernel values over a model's support vectors."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from skmargin._kernels.called import CalledGram, count_rows, take_rows
from skmargin._kernels.gram import Gram, spans
from skmargin._kernels.kernel import Kernel
from skmargin._kernels.stored import StoredGram
from skmargin._kernels.vector import VectorGram
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array, Data

_PANEL_ENTRIES = 1 << 17
_CHUNK_ROWS = 256
_CHUNK_WORK = 1.5e6
_LONGEST_WORK = 1e8  # Ctrl-C waits for the other threads' chunks
_CHUNK_ENTRIES = 1 << 21  # of the query rows, and of their sums
_LONE_WORK = 1e5  # less than this needs neither threads nor a BLAS limit


class Expansion:
    """The sums of coefficients[j] * K(x, vector j) over each segment of the vectors.

    `coefficients` has a row for each vector, and `starts` are the segments' edges. With
    a precomputed kernel, `vectors` holds column numbers.
    """

    def __init__(
        self, kernel: Kernel, vectors: Data, coefficients: Array, starts: Array
    ) -> None:
        self._kernel, self._vectors = kernel, vectors
        self._count = len(coefficients)
        self._segments = list(pairwise(starts.tolist()))
        self._coefficients: dict[type, Array] = {
            np.float64: np.ascontiguousarray(coefficients)
        }
        self._sizes = np.abs(coefficients).max(axis=1, initial=0)
        self._everything = np.arange(self._count)
        self._gram: VectorGram | None = None
        self._in_one_panel = False  # sparse vectors are indexed once, as a whole
        if (formula := kernel.formula) and self._count:
            self._gram = VectorGram(formula, kernel.points(vectors, self._everything))
            self._in_one_panel = self._gram.right.sparse is not None
            if self._gram.screening_dtype is np.float32 and self._sizes.max() < 1e12:
                self._coefficients[np.float32] = coefficients.astype(
                    np.float32, order="C"
                )

    def map(
        self, X: Data, finish: Callable[[Data], Array], n_jobs: int | None
    ) -> Array:
        """Apply `finish` to X a chunk of rows at a time, on threads."""
        n_rows = count_rows(X)
        entry_work = self._gram.entry_work if self._gram else 1.0
        row_work = self._count * entry_work + 1
        if n_rows * row_work < _LONE_WORK or n_rows == 1:
            return finish(X)
        height = self._chunk_height(entry_work, row_work)
        compiled = self._kernel.formula or self._kernel.kind == "precomputed"
        with Team(n_jobs) if compiled else Team(1, limit_blas=False) as team:
            if n_rows * row_work > _CHUNK_WORK:  # enough for every thread
                height = min(height, max(-(-n_rows // team.size), 16))
            parts = spans(n_rows, height)
            return np.concatenate(
                team.map(lambda part: finish(take_rows(X, part)), parts)
            )

    def _chunk_height(self, entry_work: float, row_work: float) -> int:
        """Return enough rows to keep GEMM efficient, and few enough to bound memory."""
        width = len(self._segments) * self._coefficients[np.float64].shape[1]
        if self._gram:
            panel = self._in_one_panel * self._count
            width = max(width, self._gram.right.dense_width, panel)
        efficient = _CHUNK_ROWS * (1 + min(int(entry_work / 2), 3))
        height = max(efficient, int(_CHUNK_WORK / row_work))
        interruptible = int(_LONGEST_WORK / row_work) + 32
        return min(height, _CHUNK_ENTRIES // width + 1, interruptible)

    def sums(self, X: Data) -> Array:
        """Return the float64 sums, shaped (rows, segments, coefficients' columns)."""
        return self._sums(self._facing(X), count_rows(X), np.float64)

    def quick_sums(self, X: Data) -> tuple[Array, Array]:
        """Return sums that may be float32, and a bound on each row's error."""
        n_rows = count_rows(X)
        gram = self._facing(X)
        if np.float32 not in self._coefficients:
            return self._sums(gram, n_rows, np.float64), np.zeros(n_rows)
        with np.errstate(over="ignore", invalid="ignore"):  # NaN counts as doubt
            doubt = gram.rounding(
                np.arange(n_rows), self._everything, self._sizes, np.float32
            )
            return self._sums(gram, n_rows, np.float32), 4 * doubt

    def _facing(self, X: Data) -> Gram:
        if self._gram:
            return self._gram.facing(X)
        if self._kernel.kind == "precomputed":
            return StoredGram(X.take(self._vectors, axis=1))
        return CalledGram(self._kernel.function, X, self._vectors)

    def _sums(self, gram: Gram, n_rows: int, dtype: type) -> Array:
        coefficients = self._coefficients[dtype]
        sums = np.zeros((n_rows, len(self._segments), coefficients.shape[1]))
        most = max(_PANEL_ENTRIES // n_rows, int(128 * min(gram.entry_work, 8)), 128)
        for panel in spans(self._count, max(most, self._in_one_panel * self._count)):
            first, last = panel.start, panel.stop
            tile = np.empty((n_rows, last - first), dtype)
            gram.against(panel, dtype)(slice(None), tile)
            for segment, (start, stop) in enumerate(self._segments):
                start, stop = max(start, first), min(stop, last)
                if start < stop:
                    values = tile[:, start - first : stop - first]
                    sums[:, segment] += values @ coefficients[start:stop]
        return sums
