"""The solver's whole view of a kernel: blocks of its matrix and products with it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from skmargin._kernels.coefficients import Coefficients, weigh
from skmargin._kernels.tiles import Source
from skmargin._utils.jit import jit
from skmargin._utils.rows import spans
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array

type Filler = Callable[[Array, Array], None]

ROUNDOFF: dict[type, float] = {
    dtype: float(np.finfo(dtype).eps) / 2
    for dtype in (np.float32, np.float64, np.longdouble)
}
SHARED_WORK = 5e5  # less than this is not worth waking a thread for
LONGEST_CALL = 1e8  # work; Ctrl-C waits for compiled code to return
PANEL = 1000  # columns; a power of two would make a tile's rows collide in the cache
_TILE_ENTRIES = 1 << 17
_EXTENDED_TERMS = 1 << 20


class Runs(NamedTuple):
    """Row numbers for a batch: run p is ids[edges[p] : edges[p + 1]]."""

    ids: Array
    edges: Array

    @classmethod
    def single(cls, ids: Array) -> Runs:
        """Return a batch of one."""
        return cls(ids, np.array([0, len(ids)]))

    @property
    def sizes(self) -> Array:
        """The length of each run."""
        return self.edges[1:] - self.edges[:-1]

    def slices(self) -> list[slice]:
        """Return each run's place in `ids`."""
        return [slice(*ends) for ends in pairwise(self.edges.tolist())]


def share_out(team: Team, work: float, run: Callable[[int, int], Any]) -> None:
    """Call run(worker, n_workers) for enough workers to suit this much work."""
    n_workers = team.size if work > SHARED_WORK and team.has_idle else 1
    n_workers *= 1 + int(work / (n_workers * LONGEST_CALL))
    if n_workers == 1:
        run(0, 1)
    else:
        team.map(lambda worker: run(worker, n_workers), range(n_workers))


class Gram(ABC):
    """A matrix of kernel values, computed on demand.

    A subclass need only fill tiles and bound their errors. Work is counted, never
    timed, so that fits repeat exactly. Its unit is about a nanosecond of one core.
    """

    reach: Array  # |K[i, j]| <= reach[i] * reach[j]
    reach_is_final = True  # or else it grows to cover the values computed so far
    diagonal: Array
    entry_work = 1.0  # in float32; float64 takes about twice as long
    rank: float = math.inf  # an upper bound
    is_definite = False  # known to be positive semi-definite
    suits_float32 = True  # whether float32 values are close enough to search with
    needs_all_rows = False  # whether a function's values depend on all that it is given
    vectors: Any = None  # points whose dot products are K, as `Vectors`
    nbytes = 0  # of cache_size, for values computed ahead

    @abstractmethod
    def against(self, columns: Array, dtype: type) -> Filler:
        """Return a function that writes K[rows, columns] into a C-ordered tile."""

    @abstractmethod
    def entry_error(self, dtype: type) -> Array:
        """Return e such that a computed K[i, j] is off by at most e[i] * reach[j]."""

    def product_error(self, rows: Array, n_terms: Any, dtype: type) -> Array:
        """Bound the error of a product's rows, per unit of sum(reach * |weights|)."""
        roundoff = min(ROUNDOFF[dtype], ROUNDOFF[np.float64])
        summing = (1.1 * roundoff * self.sum_depth(n_terms)) * self.reach[rows]
        return self.entry_error(dtype)[rows] + summing

    def sum_depth(self, n_terms: Any) -> Any:
        """Return the most roundings that a term of a product passes through."""
        return n_terms + 1

    def source(self, dtype: type) -> Source | None:
        """Return the form that compiled code can compute values from, if any."""
        return None

    def features(self, rows: Array, memory: float) -> Array | None:
        """Return V with K[rows, rows] = VVᵀ, if the data itself is such a V."""
        return None

    def with_heavy_part(self, rows: Array, part: Array) -> Gram:
        """Return the kernel among these rows of `vectors`, with other heavy columns."""
        raise NotImplementedError

    def product_work(self, n_rows: Any, n_columns: Any) -> Any:
        """Return the work of a float32 product of this size."""
        return n_rows * n_columns * self.entry_work

    def block(self, ids: Array, dtype: type, team: Team) -> Array:
        """Return K[ids, ids] as a new array."""
        return self.blocks(Runs.single(ids), dtype, team).reshape(len(ids), len(ids))

    def product(
        self, rows: Array, columns: Array, weights: Array, dtype: type, team: Team
    ) -> Array:
        """Return K[rows, columns] @ weights in float64, from values of type `dtype`."""
        return self.products(
            Runs.single(rows), Runs.single(columns), weights, dtype, team
        )

    def blocks(self, runs: Runs, dtype: type, team: Team) -> Array:
        """Return each run's square block, flat and one after another."""
        ends = (runs.sizes**2).cumsum()
        out: Array = np.empty(ends[-1], dtype)
        for run, end in zip(runs.slices(), ends.tolist(), strict=True):
            if size := run.stop - run.start:
                block = out[end - size**2 : end].reshape(size, size)
                self._fill_block(runs.ids[run], block, team)
        return out

    def products(
        self, rows: Runs, columns: Runs, weights: Array, dtype: type, team: Team
    ) -> Array:
        """Return the `product` of each run of rows with its run of columns."""
        total = np.zeros(len(rows.ids))
        for own, others in zip(rows.slices(), columns.slices(), strict=True):
            if own.start < own.stop and others.start < others.stop:
                W = Coefficients.of_vector(weights[others])
                total[own] = self.sums(
                    rows.ids[own], columns.ids[others], W, dtype, team
                )[:, 0]
        return total

    def sums(
        self, rows: Array, columns: Array, W: Coefficients, dtype: type, team: Team
    ) -> Array:
        """Return K[rows, columns] @ W in float64."""
        total, fill = np.empty((len(rows), W.n_outputs)), self.against(columns, dtype)

        def add_strip(part: slice) -> None:
            tile: Array = np.empty((part.stop - part.start, len(columns)), dtype)
            fill(rows[part], tile)
            weigh(tile, W.by_output, total[part])

        height = max(_TILE_ENTRIES // len(columns), 8)
        if len(rows) * len(columns) * self.entry_work > SHARED_WORK:
            height = min(height, len(rows) // team.size + 1)
        team.map(add_strip, spans(len(rows), height))
        return total

    def extended_product(
        self, rows: Array, columns: Array, weights: Array
    ) -> Array | None:
        """Return a `product` in NumPy's longdouble, or None where that is no better."""
        return None

    def each_panel(
        self, work: Callable[[slice], None], n_points: int, n_others: int, team: Team
    ) -> None:
        """Cut the points into panels, and hand them to threads if that pays."""
        if n_points * n_others * self.entry_work > SHARED_WORK:
            team.map(work, spans(n_points, min(PANEL, n_points // team.size + 1)))
        else:
            for part in spans(n_points, PANEL):
                work(part)

    def _fill_block(self, ids: Array, out: Array, team: Team) -> None:
        """Compute the tiles on and below the diagonal, and mirror them."""

        def fill_below(panel: slice) -> None:
            fill, first = self.against(ids[panel], out.dtype.type), panel.start
            for part in spans(len(ids) - first, PANEL):
                team.checkpoint()
                tile = np.empty((part.stop - part.start, panel.stop - first), out.dtype)
                fill(ids[first:][part], tile)
                _place_twice(tile, first + part.start, first, out)

        team.map(fill_below, spans(len(ids), max(250, len(ids) // 8)))


def sum_in_extended(
    values: Callable[[Array], Array], rows: Array, weights: Array, terms: int
) -> Array:
    """Return values(rows) @ weights in longdouble; a row takes `terms` numbers."""
    parts = spans(len(rows), _EXTENDED_TERMS // (terms + 1) + 1)
    # NumPy adds along the last axis pairwise, which stays within `Gram.sum_depth`.
    return np.concatenate(
        [(values(rows[part]) * weights).sum(axis=1) for part in parts]
    )


@jit()
def _place_twice(tile: Array, top: int, left: int, out: Array) -> None:
    height, width = tile.shape
    for first in range(0, height, 64):  # a band at a time stays in the L1 cache
        for j in range(width):
            for i in range(first, min(first + 64, height)):
                out[top + i, left + j] = out[left + j, top + i] = tile[i, j]
