"""Kernel values for compiled code, a few rows at a time against a packed panel."""

from typing import Any, NamedTuple

import numpy as np

from skmargin._kernels.formula import RBF, Formula, apply_formula
from skmargin._kernels.simd import LANES, ROWS, measure
from skmargin._utils.jit import jit, read_only
from skmargin._utils.typing import Array

STORED = -1  # in place of a formula's kind
SUM_RUN = 128  # a product's terms are summed in runs, for a smaller rounding bound

_NO_DOUBLE, _NO_SINGLE = (
    read_only(np.empty((0, 0), dtype)) for dtype in (np.float64, np.float32)
)


def run_depth(n_terms: Any) -> Any:
    """Return the most roundings of a term, in a sum that is taken in runs."""
    return np.minimum(n_terms, SUM_RUN) + n_terms / SUM_RUN + 3


class Source(NamedTuple):
    """Points with a formula, or a stored Gram matrix.

    The matrix is in `double` or in `single`, so that both share one compilation. A
    point is loaded as (x - centre) * scale, and measured as `subtract` says.
    """

    double: Array
    single: Array
    centre: Array
    scale: float
    subtract: bool
    formula: Formula

    @classmethod
    def of_points(
        cls, X: Array, formula: Formula, centre: Array, scale: float = 1.0
    ) -> "Source":
        """Describe the rows of a C-ordered float64 or float32 array."""
        X = read_only(X)
        both = (X, _NO_SINGLE) if X.itemsize == 8 else (_NO_DOUBLE, X)
        return cls(*both, centre, scale, formula.kind == RBF, formula)

    @classmethod
    def of_matrix(cls, matrix: Array) -> "Source":
        """Describe kernel values in memory."""
        return cls.of_points(matrix, Formula(STORED, 0.0, 0.0, 0), np.empty(0))

    def room(self, n_points: int, dtype: type) -> tuple[Array, Array]:
        """Return space for a panel of this many points, and for a tile's rows."""
        width = len(self.centre)
        return np.empty((n_points + LANES) * width, dtype), np.zeros(
            ROWS * width, dtype
        )


@jit(no_cpython_wrapper=True)
def _load(source: Source, row: int, out: Array, first: int, step: int) -> None:
    at, stride = np.uintp(first), np.uintp(step)
    if len(source.double):
        for k in range(np.uintp(len(source.centre))):
            value = source.double[row, k] - source.centre[k]
            out[at + k * stride] = value * source.scale
    else:
        for k in range(np.uintp(len(source.centre))):
            value = source.single[row, k] - source.centre[k]
            out[at + k * stride] = value * source.scale


@jit()
def pack(source: Source, points: Array, panel: Array) -> int:
    """Lay these points out for `fill`, and return their count in whole groups."""
    width = len(source.centre)
    padded = (len(points) + LANES - 1) // LANES * LANES
    for at in range(padded if width else 0):
        lane = at % LANES
        point = points[at if at < len(points) else 0]
        _load(source, point, panel, (at - lane) * width + lane, np.intp(LANES))
    return padded


@jit(no_cpython_wrapper=True)
def fill(
    source: Source,
    rows: Array,
    columns: Array,
    panel: Array,
    loaded: Array,
    out: Array,
    stride: int,
) -> None:
    """Write K[rows[i], columns[j]] to out[i * stride + j], for at most ROWS rows.

    `out` needs room for ROWS rows of whole groups.
    """
    width = len(source.centre)
    if source.formula.kind == STORED:
        for i in range(len(rows)):
            at = np.uintp(i * stride)
            if len(source.double):
                for j in range(np.uintp(len(columns))):
                    out[at + j] = source.double[rows[i], np.uintp(columns[j])]
            else:
                for j in range(np.uintp(len(columns))):
                    out[at + j] = source.single[rows[i], np.uintp(columns[j])]
        return
    for i in range(len(rows)):
        _load(source, rows[i], loaded, i * width, np.intp(1))
    groups = (len(columns) + LANES - 1) // LANES
    measure(loaded, panel, out, stride, width, groups, source.subtract)
    for i in range(len(rows)):
        apply_formula(source.formula, out[i * stride : i * stride + groups * LANES])


@jit()
def fill_rows(
    source: Source,
    rows: Array,
    columns: Array,
    panel: Array,
    loaded: Array,
    tile: Array,
    out: Array,
) -> None:
    """Write K[rows, columns] to a matrix, given the columns' panel."""
    stride = len(tile) // ROWS
    for first in range(0, len(rows), ROWS):
        some = rows[first : first + ROWS]
        fill(source, some, columns, panel, loaded, tile, stride)
        for i in range(len(some)):
            values = tile[i * stride :]
            for j in range(len(columns)):
                out[first + i, j] = values[j]


# The loops below share a batch's panels out: worker w of n takes every nth one.


@jit()
def fill_blocks(
    source: Source,
    ids: Array,
    edges: Array,
    out: Array,
    panel: Array,
    loaded: Array,
    tile: Array,
    worker: int,
    n_workers: int,
) -> None:
    """Write K[ids, ids] for each run of `ids`, one block after another."""
    stride = len(tile) // ROWS
    turn = corner = 0
    for run in range(len(edges) - 1):
        own = ids[edges[run] : edges[run + 1]]
        size = len(own)
        for left in range(0, size, stride):
            turn += 1
            if turn % n_workers != worker:
                continue
            columns = own[left : left + stride]
            pack(source, columns, panel)
            for top in range(left, size, ROWS):  # the lower triangle, mirrored
                rows, some = own[top : top + ROWS], columns[: top + ROWS - left]
                fill(source, rows, some, panel, loaded, tile, stride)
                for j in range(len(some)):
                    for i in range(len(rows)):
                        value = tile[np.uintp(i * stride + j)]
                        out[np.uintp(corner + (top + i) * size + left + j)] = value
                        out[np.uintp(corner + (left + j) * size + top + i)] = value
        corner += size * size


@jit(fastmath={"contract"})
def add_products(
    left: Source,
    right: Source,
    rows: Array,
    row_edges: Array,
    columns: Array,
    column_edges: Array,
    weights: Array,
    total: Array,
    panel: Array,
    loaded: Array,
    tile: Array,
    partial: Array,
    worker: int,
    n_workers: int,
) -> None:
    """Add K[rows, columns] @ weights to `total` in float64, for each pair of runs."""
    stride, turn = len(partial), 0
    for run in range(len(row_edges) - 1):
        start, stop = column_edges[run], column_edges[run + 1]
        for first in range(row_edges[run], row_edges[run + 1], stride):
            turn += 1
            if turn % n_workers != worker or start == stop:
                continue
            points = rows[first : min(first + stride, row_edges[run + 1])]
            pack(left, points, panel)
            sums, count = total[first:], np.uintp(len(points))
            one, two, three = (
                np.uintp(stride),
                np.uintp(2 * stride),
                np.uintp(3 * stride),
            )
            for at in range(start, stop, ROWS):
                some = columns[at : min(at + ROWS, stop)]
                fill(right, some, points, panel, loaded, tile, stride)
                if len(some) == ROWS:
                    a, b, c, d = (
                        weights[at],
                        weights[at + 1],
                        weights[at + 2],
                        weights[at + 3],
                    )
                    for j in range(count):
                        front = a * tile[j] + b * tile[one + j]
                        partial[j] += front + c * tile[two + j] + d * tile[three + j]
                else:
                    for i in range(len(some)):
                        for j in range(count):
                            partial[j] += weights[at + i] * tile[np.uintp(i) * one + j]
                if (at + ROWS - start) % SUM_RUN == 0 or at + ROWS >= stop:
                    for j in range(count):
                        sums[j] += partial[j]
                        partial[j] = 0.0


@jit(fastmath={"contract"})
def add_sums(
    source: Source,
    points: Array,
    columns: Array,
    weights: tuple[Array, Array, Array],
    total: Array,
    panel: Array,
    loaded: Array,
    tile: Array,
) -> None:
    """Add Wᵀ K[columns, points] to `total`, given the points' panel and W as CSR."""
    values, outputs, starts = weights
    stride = len(tile) // ROWS
    for first in range(0, len(columns), ROWS):
        some = columns[first : first + ROWS]
        fill(source, some, points, panel, loaded, tile, stride)
        for i in range(len(some)):
            row = tile[i * stride :]
            for at in range(starts[first + i], starts[first + i + 1]):
                weight, output = values[at], np.uintp(outputs[at])
                for j in range(len(points)):
                    total[output, j] += weight * row[j]
