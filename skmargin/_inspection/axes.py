"""Lay a parameter's values, which may be numbers or anything else, along an axis."""

import math
from numbers import Real
from typing import Any

import numpy as np

from skmargin._utils.typing import Array

MOST_LABELS = 10  # along an axis; more would overlap


def as_text(value: Any) -> str:
    """Return a short label for a value."""
    if isinstance(value, (float, np.floating)):
        return f"{float(f'{value:.3g}'):g}"  # three digits, yet 1000 and not 1e+03
    return getattr(value, "__name__", str(value))


def ranked(column: list[Any]) -> tuple[list[Any], list[int]]:
    """Return the distinct values, numbers first and sorted, and each entry's rank."""
    # Values may be dictionaries or arrays, which can be neither hashed nor compared.
    keys = [value if isinstance(value, Real) else repr(value) for value in column]
    distinct: dict[Any, Any] = dict(zip(keys, column, strict=True))
    order = sorted(distinct, key=lambda key: np.inf if isinstance(key, str) else key)
    ranks = {key: rank for rank, key in enumerate(order)}
    return [distinct[key] for key in order], [ranks[key] for key in keys]


def label_ranks(axis: Any, values: list[Any]) -> None:
    """Label the positions 0, 1, 2, ... with these values, or every few of them."""
    ticks = range(0, len(values), math.ceil(len(values) / MOST_LABELS))
    axis.set_ticks(ticks, [as_text(values[at]) for at in ticks])


def place(ax: Any, side: str, column: list[Any]) -> Array:
    """Set up the "x" or "y" axis for these values, and return their coordinates.

    Numbers stand at their own value, and anything else beyond the largest.
    """
    axis = getattr(ax, f"{side}axis")
    values, ranks = ranked(column)
    numeric = np.array([_is_number(value) for value in values])
    if numeric.sum() < 2:
        label_ranks(axis, values)
        ax.set(**{f"{side}lim": (-0.5, len(values) - 0.5)})
        return np.array(ranks, dtype=float)
    numbers = np.array([value for value in values if _is_number(value)], dtype=float)
    coordinates = np.empty(len(values))
    coordinates[numeric] = numbers
    low, high = numbers[0], numbers[-1]
    beyond = np.arange(1, (~numeric).sum() + 1) / 5
    # Logarithmic where the median is nearer the ends' geometric mean than their mean.
    middle = np.median(numbers)
    if 0 < 10 * low <= high and middle < (np.sqrt(low * high) + (low + high) / 2) / 2:
        ax.set(**{f"{side}scale": "log"})
        coordinates[~numeric] = high * (high / low) ** beyond
    else:
        coordinates[~numeric] = high + (high - low) * beyond
    ticks = axis.get_major_locator().tick_values(low, high)
    ticks = ticks[(low <= ticks) & (ticks <= high)]
    labels = [f"{tick:g}" for tick in ticks]
    if len(numbers) <= max(len(ticks), 3):  # a few values, such as degrees
        ticks, labels = numbers, [as_text(number) for number in numbers]
    labels += [as_text(value) for value in values if not _is_number(value)]
    axis.set_ticks([*ticks, *coordinates[~numeric]], labels)
    return coordinates[ranks]


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and type(value) is not bool and math.isfinite(value)
