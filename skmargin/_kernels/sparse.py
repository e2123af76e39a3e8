"""Gram matrices of the built-in kernels on rows with a sparse part."""

from typing import Any

import numpy as np

from skmargin._kernels.computed import ComputedGram
from skmargin._kernels.dense import packed_filler, panel_of, point_source
from skmargin._kernels.formula import DISTANCE, LINEAR, RBF, Formula, apply_formula
from skmargin._kernels.gram import ROUNDOFF, Filler
from skmargin._kernels.points import Points
from skmargin._utils.jit import jit, pointer
from skmargin._utils.typing import Array

# N - 2 x·z, with N = |x|² + |z|², is off by a share of N. That is harmless if γN is at
# most _MILD, or if the result is at least N / _KEPT. Other distances are subtracted.
_MILD, _KEPT = 16.0, 8.0


class SparseGram(ComputedGram):
    """The dense part is measured as ever, and the sparse part added in float64."""

    def __init__(
        self, formula: Formula, points: Points, used: Array, centred: bool
    ) -> None:
        super().__init__(formula, points, used, centred)
        fill = np.bincount(points.sparse_matrix.indices) / points.count
        self.entry_work += 1.5 + 1.5 * float(fill @ fill)

    def _depth(self, dtype: type) -> float:
        length = max(self.right.longest_row, self.left.longest_row)
        roundings = 2 * length + 4.0
        if self.formula.kind == RBF:  # `Formula.roundings` divides the depth by e
            roundings *= np.e * _MILD + _KEPT
        return (
            super()._depth(dtype)
            + 2
            + roundings * ROUNDOFF[np.float64] / ROUNDOFF[dtype]
        )

    def against(self, columns: Array, dtype: type) -> Filler:
        left, right = (
            point_source(side.dense, self.formula, self.centre, dtype)
            for side in (self.left, self.right)
        )
        formula, bare = right.formula, right.formula._replace(kind=LINEAR)

        def prepare() -> Any:
            by_column = _inverted_index(self.right.sparse_matrix[columns])
            return panel_of(right, columns, dtype), by_column

        panel, by_column = self.prepared(columns, dtype, prepare)
        measure_dense = packed_filler(left._replace(formula=bare), columns, panel)
        mine = *self.left.sparse, self.left.sparse_norms, self.left.unseen
        theirs = *self.right.sparse, self.right.sparse_norms[columns], columns
        scale, mild = right.scale**2, _MILD / (self.formula.gamma or 1e-300)

        def fill(rows: Array, tile: Array) -> None:
            measure_dense(rows, tile)
            dots = np.zeros(len(columns))
            _add_sparse_part(
                formula, rows, mine, theirs, by_column, scale, mild, dots, tile
            )

        return fill


def _inverted_index(points: Any) -> tuple[Any, ...]:
    """Return the entries by column, in memory that follows them and not the width.

    Where most columns are empty, only those that are `held` get edges. Bucket b then
    lists the ones whose number, shifted right, is b.
    """
    index, width = points.tocsc(), points.shape[1]
    edges, shift = index.indptr, (width // (2 * index.nnz + 1)).bit_length()
    held = buckets = np.empty(0, np.int32)
    if shift:
        held = np.flatnonzero(edges[1:] != edges[:-1]).astype(np.int32)
        edges = np.append(edges[held], index.nnz)
        counts = np.bincount((held >> shift) + 1, minlength=(width >> shift) + 2)
        buckets = counts.cumsum(dtype=np.int32)
    positions = index.indices.astype(np.int32, copy=False)
    return index.data, positions, edges.astype(np.intp), held, buckets, shift


@jit(fastmath={"contract"})
def _add_sparse_part(
    formula: Formula,
    rows: Array,
    mine: Any,
    theirs: Any,
    by_column: Any,
    scale: float,
    mild: float,
    dots: Array,
    tile: Array,
) -> None:
    values, places, edges, own_norms, unseen = mine
    others, positions, column_edges, held, buckets, shift = by_column
    norms, columns = theirs[3], theirs[4]
    largest = 0.0
    for j in range(len(norms)):
        largest = max(largest, norms[j])
    for i in range(len(rows)):
        row, out = rows[i], tile[i]
        for at in range(edges[row], edges[row + 1]):
            # Unsigned indices spare numba its test for negative ones.
            value, place = values[at], np.uintp(places[at])
            if shift:
                bucket = places[at] >> shift
                k, stop = buckets[bucket], buckets[bucket + 1]
                while k < stop and held[k] != places[at]:
                    k += 1
                if k == stop:
                    continue
                place = np.uintp(k)
            first, last = column_edges[place], column_edges[place + np.uintp(1)]
            for other in range(np.uintp(first), np.uintp(last)):
                dots[np.uintp(positions[other])] += value * others[other]
        if formula.kind == RBF or formula.kind == DISTANCE:
            own, extra = own_norms[row], unseen[row]
            for j in range(len(dots)):
                dots[j] = own + norms[j] - 2 * dots[j]
            for j in range(len(dots) if own + largest > mild else 0):
                if own + norms[j] > max(mild, _KEPT * dots[j]):
                    dots[j] = _squared_distance(mine, row, theirs, columns[j])
            for j in range(len(dots)):
                dots[j] = scale * (max(dots[j], 0.0) + extra)
        for j in range(len(dots)):
            out[j] += dots[j]
            dots[j] = 0.0
        apply_formula(formula, pointer(out, 0), len(out))


@jit(no_cpython_wrapper=True)
def _squared_distance(left: Any, i: int, right: Any, j: int) -> float:
    a, a_stop, b, b_stop = left[2][i], left[2][i + 1], right[2][j], right[2][j + 1]
    total = 0.0
    while a < a_stop or b < b_stop:
        takes_a = b == b_stop or (a < a_stop and left[1][a] <= right[1][b])
        takes_b = a == a_stop or (b < b_stop and right[1][b] <= left[1][a])
        difference = (left[0][a] if takes_a else 0.0) - (
            right[0][b] if takes_b else 0.0
        )
        total += difference * difference
        a, b = a + takes_a, b + takes_b
    return total
