"""Gram matrices of the built-in kernels on dense rows, all in compiled loops."""

import math

import numpy as np

from skmargin._kernels import tiles
from skmargin._kernels.coefficients import Coefficients
from skmargin._kernels.computed import ComputedGram
from skmargin._kernels.formula import RBF, Formula
from skmargin._kernels.gram import (
    LONGEST_CALL,
    Filler,
    Runs,
    share_out,
    sum_in_extended,
)
from skmargin._kernels.simd import LANES, ROWS
from skmargin._kernels.tiles import Source
from skmargin._utils.rows import spans
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array

_PANEL_BYTES = 1 << 18  # to stay in the L2 cache
_FEWEST_POINTS, _MOST_POINTS = 128, 512  # to repay loading a row; to keep a tile in L1
_MIRRORED_POINTS = 64
_TILE_ROWS = np.arange(ROWS)


def point_source(X: Array, formula: Formula, centre: Array, dtype: type) -> Source:
    """Return the source whose values of this type `Formula.roundings` bounds."""
    if formula.kind != RBF:
        return Source.of_points(X, formula, centre)
    if dtype is np.float32:  # near the origin and of size 1, they round least
        return Source.of_points(
            X, formula._replace(gamma=1.0), centre, math.sqrt(formula.gamma)
        )
    return Source.of_points(X, formula, np.zeros(len(centre)))


def panel_of(source: Source, columns: Array, dtype: type) -> Array:
    """Return these points, packed."""
    panel = source.panel(len(columns), dtype)
    tiles.pack_points(source, columns, panel)
    return panel


def packed_filler(source: Source, columns: Array, panel: Array) -> Filler:
    """Return a function that fills tiles of the source's rows against a panel."""

    def fill(rows: Array, out: Array) -> None:
        tile = source.tile(len(columns) + LANES, panel.dtype.type)
        tiles.fill_rows(source, rows, columns, panel, tile, out)

    return fill


class DenseGram(ComputedGram):
    """A built-in kernel among dense points."""

    sum_depth = staticmethod(tiles.run_depth)  # type: ignore[assignment]

    def source(self, dtype: type) -> Source:
        return point_source(self.right.dense, self.formula, self.centre, dtype)

    def _sources(self, dtype: type) -> tuple[Source, Source]:
        right = self.source(dtype)
        if self.left is self.right:
            return right, right
        return point_source(self.left.dense, self.formula, self.centre, dtype), right

    def against(self, columns: Array, dtype: type) -> Filler:
        panel = self.prepared(
            columns, dtype, lambda: panel_of(self.source(dtype), columns, dtype)
        )
        return packed_filler(
            point_source(self.left.dense, self.formula, self.centre, dtype),
            columns,
            panel,
        )

    def blocks(self, runs: Runs, dtype: type, team: Team) -> Array:
        source, sizes = self.source(dtype), runs.sizes
        out: Array = np.empty(sizes @ sizes, dtype)

        def fill(worker: int, n_workers: int) -> None:
            space = (
                source.panel(_MIRRORED_POINTS, dtype),
                source.tile(_MIRRORED_POINTS, dtype),
            )
            tiles.fill_blocks(source, *runs, out, *space, worker, n_workers)

        share_out(team, len(out) * self.entry_work, fill)
        return out

    def products(
        self, rows: Runs, columns: Runs, weights: Array, dtype: type, team: Team
    ) -> Array:
        (left, right), total = self._sources(dtype), np.zeros(len(rows.ids))

        def add(worker: int, n_workers: int) -> None:
            count = self._panel_points(len(total) // n_workers, dtype)
            space = (
                left.panel(count, dtype),
                left.tile(count, dtype),
                np.zeros(count),
                _TILE_ROWS,
            )
            tiles.add_products(
                left, right, *rows, *columns, weights, total, *space, worker, n_workers
            )

        share_out(team, rows.sizes @ columns.sizes * self.entry_work, add)
        return total

    def sums(
        self, rows: Array, columns: Array, W: Coefficients, dtype: type, team: Team
    ) -> Array:
        if len(rows) < LANES:  # too few to make a panel of
            return super().sums(rows, columns, W, dtype, team)
        if W.n_outputs == 1:
            return self.product(rows, columns[W.rows], W.values, dtype, team)[:, None]
        (left, right), total = self._sources(dtype), np.empty((len(rows), W.n_outputs))
        count = self._panel_points(len(rows) // team.size, dtype)
        count, entries = (
            min(count, max(_PANEL_BYTES // (8 * W.n_outputs), LANES)),
            W.by_row,
        )

        def add_panel(part: slice) -> None:
            space = left.panel(count, dtype), left.tile(count + LANES, dtype)
            sums = np.zeros((W.n_outputs, part.stop - part.start))
            for run in spans(
                len(columns), int(LONGEST_CALL / (count * self.entry_work)) + 1
            ):
                team.checkpoint()
                some = *entries[:2], entries[2][run.start :]
                tiles.add_sums(
                    left, right, rows[part], columns[run], some, sums, *space
                )
            total[part] = sums.T

        team.map(add_panel, spans(len(rows), count))
        return total

    def extended_product(self, rows: Array, columns: Array, weights: Array) -> Array:
        subtract = self.formula.kind == RBF
        centre = self.centre.astype(np.longdouble) * (not subtract)
        runs = spans(len(columns), tiles.SUM_RUN)

        def values(some: Array) -> Array:
            own, out = (
                (self.left.dense[some] - centre)[:, None],
                np.empty((len(some), len(columns)), np.longdouble),
            )
            for run in runs:
                others = self.right.dense[columns[run]] - centre
                out[:, run] = ((own - others) ** 2 if subtract else own * others).sum(
                    axis=2
                )
            return self.formula.values(out)

        return sum_in_extended(
            values, rows, weights, tiles.SUM_RUN * len(centre) + len(columns)
        )

    def _panel_points(self, n_points: int, dtype: type) -> int:
        fitting = _PANEL_BYTES // (
            len(self.centre) * (4 if dtype is np.float32 else 8) + 1
        )
        count = min(max(fitting, _FEWEST_POINTS), _MOST_POINTS, n_points + LANES)
        return count // LANES * LANES
