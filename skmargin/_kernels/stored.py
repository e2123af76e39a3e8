"""Gram matrices whose entries are already in memory."""

import math

import numpy as np

from skmargin._kernels.gram import SHARED_WORK, Filler, Gram, spans
from skmargin._utils.jit import jit, prefetch, read_only
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array, Index

_ENTRIES_AT_ONCE = 1 << 25


class StoredGram(Gram):
    """A matrix of kernel values. Products take it to be symmetric."""

    entry_work = 0.5

    def __init__(self, matrix: Array, nbytes: int = 0) -> None:
        self.matrix, self.nbytes = read_only(matrix), nbytes
        self.typical = float(np.abs(matrix.diagonal()).max(initial=0))

    def rounding(
        self, rows: Array, columns: Array, weights: Array, dtype: type
    ) -> Array:
        size = self.precision * self.typical * math.sqrt(weights @ weights)
        return np.full(len(rows), 10 * size if size else np.inf)

    def against(self, columns: Index, dtype: type) -> Filler:
        n_rows, n_columns = self.matrix.shape
        if isinstance(columns, slice):
            columns = np.arange(n_columns)[columns]
        # A pair's columns are often two unbroken runs, which copy much faster.
        breaks = (columns[1:] - columns[:-1] != 1).nonzero()[0] + 1

        def fill(rows: Index, tile: Array) -> None:
            if isinstance(rows, slice):
                rows = np.arange(n_rows)[rows]
            if len(breaks) < len(columns) // 32:
                _copy_runs(self.matrix, rows, columns, breaks, tile)
            else:
                gather(self.matrix, rows, columns, tile)

        return fill

    def product(
        self, rows: Array, columns: Array, weights: Array, dtype: type, team: Team
    ) -> Array:
        if weights.ndim == 2 or 8 * len(rows) < len(self.matrix):
            return super().product(rows, columns, weights, np.float64, team)
        return sum_rows(self.matrix, columns, weights, team)[rows]


def sum_rows(matrix: Array, rows: Array, weights: Array, team: Team) -> Array:
    """Return weights @ matrix[rows] in float64, without copying the rows."""
    if weights.ndim == 2:
        return np.column_stack(
            [sum_rows(matrix, rows, one.copy(), team) for one in weights.T]
        )
    matrix, total = read_only(matrix), np.zeros(matrix.shape[1])

    def add(panel: slice) -> None:
        for part in spans(
            len(rows), _ENTRIES_AT_ONCE // (panel.stop - panel.start) + 1
        ):
            team.checkpoint()
            add_rows(matrix, rows[part], weights[part], panel.start, total[panel])

    shared = len(rows) * len(total) > 8 * SHARED_WORK and team.has_idle
    team.map(add, spans(len(total), len(total) // (team.size if shared else 1) + 1))
    return total


@jit()
def gather(matrix: Array, rows: Array, columns: Array, out: Array) -> None:
    """Copy matrix[rows][:, columns] to `out`."""
    for i in range(len(rows)):
        source, target = matrix[rows[i]], out[i]
        following = matrix[rows[min(i + 1, len(rows) - 1)]]
        for j in range(len(columns)):
            column = np.uintp(columns[j])
            prefetch(following, column)
            target[j] = source[column]


@jit()
def _copy_runs(
    matrix: Array, rows: Array, columns: Array, breaks: Array, out: Array
) -> None:
    for i in range(len(rows)):
        start = 0
        for run in range(len(breaks) + 1):
            stop = breaks[run] if run < len(breaks) else len(columns)
            source, target = matrix[rows[i], columns[start] :], out[i, start:stop]
            for j in range(len(target)):
                target[j] = source[j]
            start = stop


@jit(fastmath={"contract"})
def add_rows(
    matrix: Array, rows: Array, weights: Array, first: int, total: Array
) -> None:
    """Add weights @ matrix[rows, first:] to `total`, two rows to a pass."""
    waiting = -1
    for i in range(len(rows) + 1):
        last = i == len(rows)
        if waiting >= 0 and (last or weights[i] != 0):
            other = waiting if last else i
            one, two = matrix[rows[waiting], first:], matrix[rows[other], first:]
            a, b = weights[waiting], 0.0 if last else weights[other]
            for j in range(len(total)):
                total[j] += a * one[j] + b * two[j]
            waiting = -1
        elif not last and weights[i] != 0:
            waiting = i
