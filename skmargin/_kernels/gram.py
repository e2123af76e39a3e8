"""The solvers' whole view of a kernel: blocks of its matrix and products with it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from skmargin._utils.jit import jit
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array, Index

Filler: TypeAlias = Callable[[Index, Array], None]

PANEL = 1000  # columns; a power of two would make a tile's rows collide in the cache
_TILE_BYTES = 1 << 20  # about a core's L2 cache
SHARED_WORK = 200_000  # less than this is not worth waking a thread for
_WORTH_MIRRORING = 0.8  # an entry's work
_SQUARE = 100


def spans(count: int, most: int) -> list[slice]:
    """Cut range(count) into equal slices of at most `most` items."""
    if 0 < count <= most:
        return [slice(0, count)]
    pieces = -(-count // most)
    return [
        slice(count * k // pieces, count * (k + 1) // pieces) for k in range(pieces)
    ]


class Gram(ABC):
    """A matrix of kernel values K(left row, right row), computed on demand.

    Work is counted, never timed, so that fits repeat exactly. Its unit is about a
    nanosecond of one core.
    """

    entry_work: float = 1.0
    rank: float = math.inf  # an upper bound
    typical = 1.0  # size of an entry
    size: float = math.inf  # how many rows it covers
    precision = 1e-15  # of a float64 entry, at worst
    is_linear = False
    nbytes = 0  # of cache_size, for values computed ahead
    screening_dtype: type = np.float64  # the narrowest type that is of any use

    @abstractmethod
    def against(self, columns: Index, dtype: type) -> Filler:
        """Return a function that writes K[rows, columns] into a C-ordered tile."""

    def rounding(
        self, rows: Array, columns: Array, weights: Array, dtype: type
    ) -> Array:
        """Bound the rounding error of each entry of `product`."""
        return np.full(len(rows), np.inf)

    def effect(self, rows: Array, energy: float) -> Array:
        """Bound the size of these entries of Kd, for any d with dᵀKd = `energy`."""
        return np.full(len(rows), np.inf)

    def features(self, rows: Array, memory: float) -> Array | None:
        """Return V with K[rows, rows] = VVᵀ, if the data itself is such a V."""
        return None

    def focus(self, ids: Array, n_in_use: int) -> None:  # noqa: B027
        """Learn that only these rows matter for a while. That may lower `size`."""

    def product_work(self, n_rows: int, n_columns: int) -> float:
        """Return the work of a `product` of this size."""
        return n_rows * n_columns * self.entry_work

    def block(self, rows: Array, dtype: type, team: Team) -> Array:
        """Return K[rows, rows] as a new array."""
        out: Array = np.empty((len(rows), len(rows)), dtype)
        if self.entry_work > _WORTH_MIRRORING and len(rows) > 2 * _SQUARE:
            self._fill_by_halves(rows, out, team)
            return out
        fill = self.against(rows, dtype)
        if out.nbytes <= _TILE_BYTES:
            fill(rows, out)
        else:
            self._each_strip(
                lambda part: fill(rows[part], out[part]),
                len(rows),
                len(rows),
                dtype,
                team,
            )
        return out

    def _fill_by_halves(self, rows: Array, out: Array, team: Team) -> None:
        """Compute the tiles on and below the diagonal, and mirror them."""

        def fill_below(panel: slice) -> None:
            fill, first = self.against(rows[panel], out.dtype.type), panel.start
            for part in spans(len(rows) - first, 1000):
                team.checkpoint()
                tile = np.empty((part.stop - part.start, panel.stop - first), out.dtype)
                fill(rows[first:][part], tile)
                _place_twice(tile, first + part.start, first, out)

        team.map(fill_below, spans(len(rows), min(max(_SQUARE, len(rows) // 8), 250)))

    def product(
        self, rows: Array, columns: Array, weights: Array, dtype: type, team: Team
    ) -> Array:
        """Return K[rows, columns] @ weights in float64, from tiles of type `dtype`."""
        total = np.zeros((len(rows), *weights.shape[1:]))

        def add_panel(columns: Array, weights: Array) -> None:
            fill = self.against(columns, dtype)

            def add_strip(part: slice) -> None:
                tile = np.empty((part.stop - part.start, len(columns)), dtype)
                fill(rows[part], tile)
                total[part] += tile @ weights

            self._each_strip(add_strip, len(rows), len(columns), dtype, team)

        for panel in spans(len(columns), PANEL):
            add_panel(columns[panel], weights[panel].astype(dtype))
        return total

    def strip_height(self, n_columns: int, dtype: type) -> int:
        """Return how many rows to put in one tile."""
        fitting = _TILE_BYTES // (n_columns * (4 if dtype is np.float32 else 8) + 1)
        # Costly entries need taller tiles, to repay GEMM for packing the columns.
        return max(fitting, min(512, int(128 * self.entry_work)))

    def _each_strip(
        self,
        work: Callable[[slice], None],
        n_rows: int,
        n_columns: int,
        dtype: type,
        team: Team,
    ) -> None:
        height = self.strip_height(n_columns, dtype)
        if n_rows * n_columns * self.entry_work > SHARED_WORK:
            if n_rows > 128:  # even shares for an even number of threads
                height = -(-n_rows // (2 * -(-n_rows // (2 * height))))
            team.map(work, spans(n_rows, height))
        else:
            team.checkpoint()
            for part in spans(n_rows, height):
                work(part)


@jit()
def _place_twice(tile: Array, top: int, left: int, out: Array) -> None:
    height, width = tile.shape
    for i in range(height):
        source, target = tile[i], out[top + i, left:]
        for j in range(width):
            target[j] = source[j]
    for first in range(0, height, 64):  # a band at a time stays in the L1 cache
        band = tile[first : first + 64]
        for j in range(width):
            target = out[left + j, top + first :]
            for i in range(len(band)):
                target[i] = band[i, j]
