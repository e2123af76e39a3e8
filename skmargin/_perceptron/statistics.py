"""What scaling needs to know of the rows, in a form that adds up over batches."""

import math
from typing import NamedTuple

import numpy as np

from skmargin._perceptron.rows import (
    Rows,
    as_rows,
    dense_block,
    entry,
    look_ahead,
    rows_per_call,
    span,
)
from skmargin._utils.jit import jit
from skmargin._utils.typing import Array, Data

# A column's summary: its extremes, its weighted sum, and the weight of its non-zeros.
LOW, HIGH, TOTAL, PRESENCE = range(4)
RARE = 1 / 8  # a column that is non-zero in no more than this share of the rows
_SAMPLED_ROWS = 128
_OUTLIER_SPREADS = 10
_ODD_VALUE = 4  # medians


class RowSizes(NamedTuple):
    """How full and how long the rows are, as sums by weight."""

    mass: float = 0.0
    entries: float = 0.0
    norm_mass: float = 0.0  # the norm is measured only where rows are mostly zero
    log_norm: float = 0.0

    def plus(self, other: RowSizes) -> RowSizes:
        """Return the sizes of both sets of rows together."""
        return RowSizes(*(a + b for a, b in zip(self, other, strict=True)))

    def mostly_zero(self, width: int) -> bool:
        """Return whether the average column is rare, as in text."""
        return self.entries < RARE * width * self.mass

    def typical_norm(self) -> float:
        """Return the usual length of a row that is mostly zero."""
        return float(np.exp(self.log_norm / self.norm_mass)) if self.norm_mass else 1.0


def _sample(order: Array) -> Array:
    return order[:: -(-len(order) // _SAMPLED_ROWS)]


def measure_rows(X: Data, order: Array, weights: Array) -> RowSizes:
    """Estimate the sizes of the rows in `order` from a sample of them."""
    mass = float(weights.cumsum()[-1])  # in the order in which a presence is summed
    chosen = _sample(order)
    sample = X if len(chosen) == X.shape[0] else X[chosen]
    values = sample if isinstance(sample, np.ndarray) else sample.data
    count = int(np.count_nonzero(values))
    sizes = RowSizes(mass, mass * count / len(chosen))
    if not count or not sizes.mostly_zero(X.shape[1]):
        return sizes
    values = np.sort(np.abs(values[values != 0], dtype=float))
    median = values[count // 2]
    # A column in other units, such as a timestamp, must not set the norm.
    squares = np.square(np.minimum(values / median, _ODD_VALUE)).sum() / len(chosen)
    log_norm = math.log(median) + math.log(squares) / 2
    return sizes._replace(norm_mass=mass, log_norm=mass * log_norm)


def measure_columns(
    X: Data, order: Array, weights: Array, mass: float
) -> tuple[Array, Array]:
    """Return the summary of the rows in `order`, and the columns with outliers."""
    # Dense rows vectorise along the columns; a sparse entry wants one cache line.
    summary = np.zeros((4, X.shape[1]), order="C" if isinstance(X, np.ndarray) else "F")
    summary[LOW], summary[HIGH] = np.inf, -np.inf
    rows, step = as_rows(X), rows_per_call(X)
    for at in range(0, len(order), step):
        _summarise(rows, order[at : at + step], weights[at : at + step], summary)
    common = np.empty(X.shape[1], dtype=np.intp)
    common = common[: _count_in_zeros(summary, mass, common)]
    if len(order) < 5 or not len(common):
        return summary, common[:0]
    sample = dense_block(rows, _sample(order), common)
    sample.sort()
    return summary, common[: _discount_outliers(sample, common, mass, summary)]


def add_summary(summary: Array, other: Array) -> None:
    """Make `summary` describe the other's rows as well."""
    np.minimum(summary[LOW], other[LOW], out=summary[LOW])
    np.maximum(summary[HIGH], other[HIGH], out=summary[HIGH])
    summary[TOTAL:] += other[TOTAL:]


@jit()
def _summarise(rows: Rows, order: Array, weights: Array, summary: Array) -> None:
    low, high = summary[LOW], summary[HIGH]
    total, presence = summary[TOTAL], summary[PRESENCE]
    for position in range(len(order)):
        look_ahead(rows, order, position)
        start, length = span(rows, order[position])
        weight = weights[position]
        for offset in range(length):
            column, value = entry(rows, start, offset)
            low[column] = min(low[column], value)
            high[column] = max(high[column], value)
            total[column] += weight * value
            presence[column] += weight * (value != 0)


@jit()
def _count_in_zeros(summary: Array, mass: float, common: Array) -> int:
    """Widen the extremes to the zeros; list and count the columns that are not rare."""
    count = 0
    for column in range(summary.shape[1]):
        if summary[PRESENCE, column] < mass:
            summary[LOW, column] = min(summary[LOW, column], 0.0)
            summary[HIGH, column] = max(summary[HIGH, column], 0.0)
        if summary[PRESENCE, column] > RARE * mass:
            common[count] = column
            count += 1
    return count


@jit()
def _discount_outliers(
    sample: Array, columns: Array, mass: float, summary: Array
) -> int:
    """Describe each column with outliers by its bulk instead.

    Those columns move to the front of `columns`; the result is their number.
    """
    size = sample.shape[1]
    trim, quarter, count = max(1, size // 20), size // 4, 0
    for at in range(len(columns)):
        column, values = columns[at], sample[at]
        low, high = values[trim], values[size - 1 - trim]
        beyond = max(low - summary[LOW, column], summary[HIGH, column] - high)
        # In a column that mostly holds one value, the rare values are the signal.
        varied = values[quarter] < values[size - 1 - quarter]
        if varied and beyond / _OUTLIER_SPREADS > high - low:
            total = 0.0
            for rank in range(trim, size - trim):
                total += values[rank]
            summary[LOW, column] = low - (high - low) / 2
            summary[HIGH, column] = high + (high - low) / 2
            summary[TOTAL, column] = total / (size - 2 * trim) * mass
            columns[count] = column
            count += 1
    return count
