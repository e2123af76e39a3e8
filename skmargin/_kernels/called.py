"""Gram matrices of kernels that are Python functions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from skmargin._kernels.gram import Filler, Gram
from skmargin._kernels.stored import refuse_asymmetry
from skmargin._utils.rows import count_rows, spans, take_rows
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import as_dense

type Function = Callable[[Data, Data], Any]

PROBED_ROWS = 8
_DIAGONAL_BLOCK = 200
_NOISE = 1e-4  # of the largest value; a function may well compute in float32


def call(function: Function, left: Data, right: Data) -> Array:
    """Return the function's matrix, checked and in float64."""
    values = as_dense(function(left, right))
    shape = count_rows(left), count_rows(right)
    if values.shape != shape:
        raise ValueError(
            f"The kernel must return an array of shape {shape}, one value for each "
            f"pair of rows; it returned shape {values.shape}."
        )
    values = np.ascontiguousarray(values, np.float64)
    if not np.isfinite([values.min(), values.max()]).all():
        raise ValueError("The kernel returned NaN or infinity.")
    return values


def changes_alone(function: Function, left: Data, right: Data, expected: Array) -> bool:
    """Say whether these rows get other values than they did among more rows."""
    with np.errstate(all="ignore"):
        try:
            values = call(function, left, right)
        except ValueError, IndexError, ArithmeticError:  # so few rows do not suit it
            return True
    return bool(np.abs(values - expected).max() > _NOISE * np.abs(expected).max())


def depends_on_context(function: Function, X: Data, rows: Array, block: Array) -> bool:
    """Say whether a few values change when their rows come without the others.

    `block` is the function's answer for all of `rows` against themselves. The probes
    hold neighbours, as the ends of sorted data may get 0 in any context. They share no
    row, so they cannot both hold the largest one.
    """
    count = min(PROBED_ROWS, len(rows) // 2)
    for few in np.arange(count), np.arange(len(rows) - count, len(rows)):
        others = few[: count * 3 // 4 + 1]
        probe = take_rows(X, rows[few]), take_rows(X, rows[others])
        if count and changes_alone(function, *probe, block[np.ix_(few, others)]):
            return True
    return False


class CalledGram(Gram):
    """A function's values, for more rows than one call's answer could be stored for."""

    entry_work = 10.0
    suits_float32 = reach_is_final = False

    def __init__(self, function: Function, X: Data, used: Array) -> None:
        self._function, self._X = function, X
        self.diagonal, self.reach = np.zeros((2, count_rows(X)))
        for number, part in enumerate(spans(len(used), _DIAGONAL_BLOCK)):
            block = self._values(rows := take_rows(X, used[part]), rows)
            self.diagonal[used[part]] = block.diagonal()
            if number == 0:
                self._check(used[part], block)

    def _check(self, rows: Array, block: Array) -> None:
        if depends_on_context(self._function, self._X, rows, block):
            raise ValueError(
                "The kernel function's value for two rows depends on the other rows "
                "that it is given, so it cannot be called a block at a time. Raise "
                f"cache_size above {8 * count_rows(self._X) ** 2 / 2**20:.0f} to have "
                "it called once on all rows, or settle its parameters beforehand."
            )
        refuse_asymmetry(np.abs(block - block.T).max(axis=1), np.abs(block).max(axis=1))

    def _values(self, rows: Data, others: Data) -> Array:
        values = call(self._function, rows, others)
        # Every value that enters a result passes here first, so this is a true bound.
        if (size := np.sqrt(max(values.max(), -values.min()))) > self.reach[0]:
            self.reach[:] = size
        return values

    def entry_error(self, dtype: type) -> Array:
        return np.zeros(len(self.reach))

    def against(self, columns: Array, dtype: type) -> Filler:
        others = take_rows(self._X, columns)

        def fill(rows: Array, tile: Array) -> None:
            tile[:] = self._values(take_rows(self._X, rows), others)

        return fill
