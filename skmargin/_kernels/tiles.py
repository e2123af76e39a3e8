"""Kernel values for compiled code, a few rows at a time against a packed panel."""

from typing import Any, NamedTuple

import numpy as np

from skmargin._kernels.formula import DISTANCE, LINEAR, RBF, Formula, apply_formula
from skmargin._kernels.simd import LANES, ROWS, measure
from skmargin._utils.jit import jit, pointer, read_only
from skmargin._utils.typing import Array, Pointer

SUM_RUN = 128  # a product's terms are summed in runs, for a smaller rounding bound

_NO_DOUBLE, _NO_SINGLE = read_only(np.empty(0)), read_only(np.empty(0, np.float32))


def run_depth(n_terms: Any) -> Any:
    """Return the most roundings of a term, in a sum that is taken in runs."""
    least = np.minimum if isinstance(n_terms, np.ndarray) else min
    return least(n_terms, SUM_RUN) + n_terms / SUM_RUN + 3


class Source(NamedTuple):
    """Points with a formula, or without a `centre`, their stored measures.

    The matrix is flat in `double` or in `single`, so that both share one compilation.
    A point is loaded as (x - centre) * scale, and measured as `subtract` says.
    """

    double: Array
    single: Array
    centre: Array
    width: int
    scale: float
    subtract: bool
    formula: Formula

    @classmethod
    def of_points(
        cls, X: Array, formula: Formula, centre: Array, scale: float = 1.0
    ) -> Source:
        """Describe the rows of a C-ordered float64 or float32 array."""
        flat = X.reshape(-1)
        flat.flags.writeable = False
        double, single = (flat, _NO_SINGLE) if X.itemsize == 8 else (_NO_DOUBLE, flat)
        subtract = formula.kind in (RBF, DISTANCE)
        return cls(double, single, centre, X.shape[1], scale, subtract, formula)

    @classmethod
    def of_matrix(cls, matrix: Array) -> Source:
        """Describe kernel values in memory."""
        return cls.of_points(matrix, Formula(LINEAR, 0.0, 0.0, 0), np.empty(0))

    def panel(self, n_points: int, dtype: type) -> Array:
        """Return space for this many packed points."""
        return np.zeros((n_points + LANES) * len(self.centre), dtype)

    def tile(self, stride: int, dtype: type) -> Array:
        """Return space for `fill` to write to, with rows this far apart."""
        return np.zeros(ROWS * (stride + len(self.centre)), dtype)


@jit(no_cpython_wrapper=True)
def _load(
    source: Source, rows: Pointer, count: int, out: Pointer, packed: bool
) -> None:
    """Write these points one after another, or else `packed` into groups of lanes."""
    width, centre, scale = len(source.centre), pointer(source.centre, 0), source.scale
    for at in range(count):
        lane, step = (at % LANES, LANES) if packed else (0, 1)
        own = pointer(out, (at - lane) * width + lane)
        if len(source.double):
            wide = pointer(source.double, rows[at] * width)
            for k in range(width):
                own[k * step] = (wide[k] - centre[k]) * scale
        else:
            narrow = pointer(source.single, rows[at] * width)
            for k in range(width):
                own[k * step] = (narrow[k] - centre[k]) * scale


@jit(inline="always")
def pack(source: Source, points: Pointer, count: int, panel: Pointer) -> None:
    """Lay these points out for `fill`."""
    _load(source, points, count, panel, True)


@jit(no_cpython_wrapper=True, fastmath=False)
def fill(
    source: Source,
    rows: Pointer,
    n_rows: int,
    columns: Pointer,
    n_columns: int,
    panel: Pointer,
    out: Pointer,
    stride: int,
) -> None:
    """Write K[rows[i], columns[j]] to out[i * stride + j], for at most ROWS rows.

    `out` needs room for ROWS rows of whole groups, and then for ROWS points.
    """
    if len(source.centre) < source.width:
        for i in range(n_rows):
            own = pointer(out, i * stride)
            if len(source.double):
                wide = pointer(source.double, rows[i] * source.width)
                for j in range(n_columns):
                    own[j] = wide[columns[j]]
            else:
                narrow = pointer(source.single, rows[i] * source.width)
                for j in range(n_columns):
                    own[j] = narrow[columns[j]]
            apply_formula(source.formula, own, n_columns)
        return
    groups, loaded = (n_columns + LANES - 1) // LANES, pointer(out, ROWS * stride)
    _load(source, rows, n_rows, loaded, False)
    measure(loaded, panel, out, stride, source.width, groups, source.subtract)
    for i in range(n_rows):
        apply_formula(source.formula, pointer(out, i * stride), groups * LANES)


@jit()
def pack_points(source: Source, points: Array, panel: Array) -> None:
    """Call `pack` from Python."""
    pack(source, pointer(points, 0), len(points), pointer(panel, 0))


@jit()
def fill_rows(
    source: Source, rows: Array, columns: Array, panel: Array, tile: Array, out: Array
) -> None:
    """Write K[rows, columns] to a matrix, given the columns' panel."""
    stride, n_columns = len(tile) // ROWS - len(source.centre), len(columns)
    for first in range(0, len(rows), ROWS):
        count = min(ROWS, len(rows) - first)
        fill(
            source,
            pointer(rows, first),
            count,
            pointer(columns, 0),
            n_columns,
            pointer(panel, 0),
            pointer(tile, 0),
            stride,
        )
        for i in range(count):
            values, target = (
                pointer(tile, i * stride),
                pointer(out, (first + i) * n_columns),
            )
            for j in range(n_columns):
                target[j] = values[j]


# The loops below share a batch's panels out: worker w of n takes every nth one.


@jit()
def fill_blocks(
    source: Source,
    ids: Array,
    edges: Array,
    out: Array,
    space: Array,
    tile: Array,
    worker: int,
    n_workers: int,
) -> None:
    """Write K[ids, ids] for each run of `ids`, one block after another."""
    stride, turn = len(tile) // ROWS - len(source.centre), 0
    block, panel, values = pointer(out, 0), pointer(space, 0), pointer(tile, 0)
    for run in range(len(edges) - 1):
        own, size = pointer(ids, edges[run]), edges[run + 1] - edges[run]
        for left in range(0, size, stride):
            turn += 1
            if turn % n_workers != worker:
                continue
            pack(source, pointer(own, left), min(stride, size - left), panel)
            for top in range(left, size, ROWS):  # the lower triangle, mirrored
                height = min(ROWS, size - top)
                width = min(stride, top + height - left)
                fill(
                    source,
                    pointer(own, top),
                    height,
                    pointer(own, left),
                    width,
                    panel,
                    values,
                    stride,
                )
                for i in range(top, top + height):
                    row = pointer(values, (i - top) * stride)
                    for j in range(width):
                        block[i * size + left + j] = block[(left + j) * size + i] = row[
                            j
                        ]
        block = pointer(block, size * size)


@jit(no_cpython_wrapper=True, fastmath={"contract"})
def add_rows(
    matrix: Pointer,
    stride: int,
    rows: Pointer,
    weights: Pointer,
    count: int,
    total: Pointer,
    length: int,
) -> None:
    """Add the weighted rows of a flat matrix to `total` in float64, four to a pass."""
    for i in range(0, count, 4):
        # A last pass that is short repeats its first row, without weight.
        j, k, m = i + (i + 1 < count), i + 2 * (i + 2 < count), i + 3 * (i + 3 < count)
        a, b, c, d = (
            weights[i],
            weights[j] * (j > i),
            weights[k] * (k > i),
            weights[m] * (m > i),
        )
        one, two = pointer(matrix, rows[i] * stride), pointer(matrix, rows[j] * stride)
        three, four = (
            pointer(matrix, rows[k] * stride),
            pointer(matrix, rows[m] * stride),
        )
        for at in range(length):
            total[at] += a * one[at] + b * two[at] + c * three[at] + d * four[at]


@jit()
def add_products(
    left: Source,
    right: Source,
    rows: Array,
    row_edges: Array,
    columns: Array,
    column_edges: Array,
    weights: Array,
    total: Array,
    space: Array,
    tile: Array,
    run_total: Array,
    tile_rows: Array,
    worker: int,
    n_workers: int,
) -> None:
    """Add K[rows, columns] @ weights to `total` in float64, for each pair of runs."""
    stride, turn = len(run_total), 0
    panel, values, partial = pointer(space, 0), pointer(tile, 0), pointer(run_total, 0)
    for run in range(len(row_edges) - 1):
        start, stop, last = column_edges[run], column_edges[run + 1], row_edges[run + 1]
        for first in range(row_edges[run], last, stride):
            turn += 1
            if turn % n_workers != worker or start == stop:
                continue
            points, sums, width = (
                pointer(rows, first),
                pointer(total, first),
                min(stride, last - first),
            )
            pack(left, points, width, panel)
            for at in range(start, stop, ROWS):
                height = min(ROWS, stop - at)
                fill(
                    right,
                    pointer(columns, at),
                    height,
                    points,
                    width,
                    panel,
                    values,
                    stride,
                )
                add_rows(
                    values,
                    stride,
                    pointer(tile_rows, 0),
                    pointer(weights, at),
                    height,
                    partial,
                    width,
                )
                if (at + ROWS - start) % SUM_RUN == 0 or at + ROWS >= stop:
                    for j in range(width):
                        sums[j] += partial[j]
                        partial[j] = 0.0


@jit(fastmath={"contract"})
def add_sums(
    left: Source,
    right: Source,
    points: Array,
    columns: Array,
    weights: tuple[Array, Array, Array],
    total: Array,
    space: Array,
    tile: Array,
) -> None:
    """Add Wᵀ K[columns, points] to `total`, given W by row."""
    values, outputs, starts = (
        pointer(weights[0], 0),
        pointer(weights[1], 0),
        pointer(weights[2], 0),
    )
    stride, width, panel = (
        len(tile) // ROWS - len(left.centre),
        len(points),
        pointer(space, 0),
    )
    pack(left, pointer(points, 0), width, panel)
    for first in range(0, len(columns), ROWS):
        height = min(ROWS, len(columns) - first)
        fill(
            right,
            pointer(columns, first),
            height,
            pointer(points, 0),
            width,
            panel,
            pointer(tile, 0),
            stride,
        )
        for i in range(height):
            row = pointer(tile, i * stride)
            for at in range(starts[first + i], starts[first + i + 1]):
                weight, sums = values[at], pointer(total, outputs[at] * width)
                for j in range(width):
                    sums[j] += weight * row[j]
