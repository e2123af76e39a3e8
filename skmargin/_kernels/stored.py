"""Gram matrices whose entries are in memory."""

from typing import Any

import numpy as np

from skmargin._kernels.gram import (
    ROUNDOFF,
    Filler,
    Gram,
    Runs,
    share_out,
    sum_in_extended,
)
from skmargin._kernels.tiles import SUM_RUN, Source, run_depth
from skmargin._utils.jit import jit, pointer, prefetch, read_only
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array, Pointer

_TOLERATED_ASYMMETRY = 1e-3  # of a row's largest entry
_SQUARE, _ROWS_AHEAD = 128, 4


class StoredGram(Gram):
    """A matrix of kernel values. Its blocks and products read it as given, by rows."""

    entry_work = 0.5

    def __init__(self, matrix: Array, reach: Array, asymmetry: Any = 0.0) -> None:
        """`asymmetry` bounds |K[i, j] - K[j, i]| / reach[j] for each row i."""
        self.matrix, self.reach, self._asymmetry = read_only(matrix), reach, asymmetry
        self.diagonal = matrix.diagonal().astype(np.float64)

    def source(self, dtype: type) -> Source:
        return Source.of_matrix(self.matrix)

    def entry_error(self, dtype: type) -> Array:
        # SMO takes rows for columns, in either precision.
        cast = dtype is np.float32
        return cast * (ROUNDOFF[dtype] * self.reach + 1e-25) + self._asymmetry

    def product_error(self, rows: Array, n_terms: Any, dtype: type) -> Array:
        roundoff = min(ROUNDOFF[dtype], ROUNDOFF[np.float64])
        return (1.1 * roundoff * run_depth(n_terms)) * self.reach[rows]

    def against(self, columns: Array, dtype: type) -> Filler:
        return lambda rows, tile: gather(self.matrix, rows, columns, tile)

    def blocks(self, runs: Runs, dtype: type, team: Team) -> Array:
        out: Array = np.empty(runs.sizes @ runs.sizes, dtype)
        share_out(
            team,
            out.size,
            lambda *share: _gather_blocks(self.matrix, *runs, out, *share),
        )
        return out

    def products(
        self, rows: Runs, columns: Runs, weights: Array, dtype: type, team: Team
    ) -> Array:
        total = np.zeros(len(rows.ids))
        share_out(
            team,
            float(rows.sizes @ columns.sizes),
            lambda *share: _gather_products(
                self.matrix, *rows, *columns, weights, total, *share
            ),
        )
        return total

    def extended_product(
        self, rows: Array, columns: Array, weights: Array
    ) -> Array | None:
        def values(some: Array) -> Array:
            return self.matrix[np.ix_(some, columns)].astype(np.longdouble)

        return sum_in_extended(values, rows, weights, len(columns))


class MemoisedGram(StoredGram):
    """All of another Gram matrix, computed once in float64."""

    def __init__(self, origin: Gram, team: Team) -> None:
        everything = np.arange(len(origin.reach))
        super().__init__(origin.block(everything, np.float64, team), origin.reach)
        self.origin, self.nbytes = origin, self.matrix.nbytes
        self.rank, self.is_definite = origin.rank, origin.is_definite
        self.suits_float32 = origin.suits_float32

    def entry_error(self, dtype: type) -> Array:
        computed = self.origin.entry_error(np.float64 if dtype is np.float32 else dtype)
        return super().entry_error(dtype) + computed

    def product_error(self, rows: Array, n_terms: Any, dtype: type) -> Array:
        if dtype is np.longdouble:
            return self.origin.product_error(rows, n_terms, dtype)
        computed = self.origin.entry_error(np.float64)[rows]
        return super().product_error(rows, n_terms, dtype) + computed

    def features(self, rows: Array, memory: float) -> Array | None:
        return self.origin.features(rows, memory)

    def extended_product(
        self, rows: Array, columns: Array, weights: Array
    ) -> Array | None:
        return self.origin.extended_product(rows, columns, weights)


def given_gram(matrix: Array, used: Array, team: Team) -> StoredGram:
    """Measure the caller's matrix among the rows in use, and refuse asymmetry."""
    matrix, in_use = read_only(matrix), np.zeros(len(matrix))
    in_use[used] = 1
    surveys = []

    def survey(worker: int, n_workers: int) -> None:
        surveys.append(found := np.zeros((2, len(matrix))))
        mirror = np.empty((_SQUARE, _SQUARE + 8))  # padded, to spread over the cache
        _survey(matrix, in_use, mirror, *found, worker, n_workers)

    share_out(team, matrix.size, survey)
    sizes, gaps = np.max(surveys, axis=0)
    if asymmetry := gaps.max():
        refuse_asymmetry(gaps[used], sizes[used])
    # |K[i, j]| is at most the smaller of two rows' sizes, and so their geometric mean.
    reach = np.sqrt(np.maximum(sizes + asymmetry, 1e-300))
    gram = StoredGram(matrix, reach, np.sqrt(gaps) * np.sqrt((gaps / reach**2).max()))
    gram.suits_float32 = 1e-16 < sizes.max() < 1e24
    return gram


def refuse_asymmetry(gaps: Array, sizes: Array) -> None:
    """Refuse more than noise, given each row's largest asymmetry and largest entry."""
    sizes = np.maximum(sizes, np.median(sizes))  # a row of zeros may be noisy too
    if (excess := gaps - _TOLERATED_ASYMMETRY * sizes).max() > 0:
        row = excess.argmax()
        raise ValueError(
            "The kernel matrix is not symmetric: K[i, j] and K[j, i] differ by "
            f"{gaps[row]:.3g}, beside entries of up to {sizes[row]:.3g}. A Gram matrix "
            "must be symmetric; (K + K.T) / 2 is."
        )


@jit(fastmath={"nnan", "nsz"})
def _survey(
    matrix: Array,
    in_use: Array,
    mirror: Array,
    sizes: Array,
    gaps: Array,
    worker: int,
    n_workers: int,
) -> None:
    """Find each row's largest entry, and its largest difference from its column.

    Each square below the diagonal meets a copy of its mirror image.
    """
    n = len(matrix)
    for top in range(worker * _SQUARE, n, n_workers * _SQUARE):
        height = min(_SQUARE, n - top)
        for left in range(0, top + 1, _SQUARE):
            width = min(_SQUARE, n - left)
            for j in range(width):
                row = _read_ahead(matrix, left + j, top)
                for i in range(height):
                    mirror[j, i] = row[i]
            used = pointer(in_use, left)
            their_sizes, their_gaps = pointer(sizes, left), pointer(gaps, left)
            for i in range(height):
                row, size, gap = _read_ahead(matrix, top + i, left), 0.0, 0.0
                for j in range(width * (in_use[top + i] > 0)):
                    value = used[j] * abs(row[j])
                    difference = abs(used[j] * row[j] - used[j] * mirror[j, i])
                    size, gap = max(size, value), max(gap, difference)
                    their_sizes[j] = max(their_sizes[j], value)
                    their_gaps[j] = max(their_gaps[j], difference)
                sizes[top + i] = max(sizes[top + i], size)
                gaps[top + i] = max(gaps[top + i], gap)


@jit(inline="always")
def _read_ahead(matrix: Array, row: int, first: int) -> Pointer:
    """Return a row from this column on, and start loading a later one's square."""
    start = row * len(matrix) + first
    for offset in range(0, _SQUARE, 8):
        prefetch(matrix, start + _ROWS_AHEAD * len(matrix) + offset)
    return pointer(matrix, start)


@jit()
def gather(matrix: Array, rows: Array, columns: Array, out: Array) -> None:
    """Copy matrix[rows][:, columns] to `out`."""
    for i in range(len(rows)):
        source, target = matrix[rows[i]], out[i]
        for j in range(len(columns)):
            target[j] = source[np.uintp(columns[j])]


@jit()
def _gather_blocks(
    matrix: Array, ids: Array, edges: Array, out: Array, worker: int, n_workers: int
) -> None:
    corner = 0
    for run in range(len(edges) - 1):
        own = ids[edges[run] : edges[run + 1]]
        for i in range(worker, len(own), n_workers):
            source, target = matrix[own[i]], out[corner + i * len(own) :]
            for j in range(len(own)):
                target[j] = source[np.uintp(own[j])]
        corner += len(own) * len(own)


@jit(fastmath={"reassoc", "contract"})
def _gather_products(
    matrix: Array,
    rows: Array,
    row_edges: Array,
    columns: Array,
    column_edges: Array,
    weights: Array,
    total: Array,
    worker: int,
    n_workers: int,
) -> None:
    first, last = len(rows) * worker // n_workers, len(rows) * (worker + 1) // n_workers
    for run in range(len(row_edges) - 1):
        stop = column_edges[run + 1]
        for i in range(max(row_edges[run], first), min(row_edges[run + 1], last)):
            source = matrix[rows[i]]
            for start in range(column_edges[run], stop, SUM_RUN):
                partial = 0.0
                for j in range(np.uintp(start), np.uintp(min(start + SUM_RUN, stop))):
                    partial += weights[j] * source[np.uintp(columns[j])]
                total[i] += partial
