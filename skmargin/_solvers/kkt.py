"""The optimality conditions, as compiled scans."""

import numpy as np

from skmargin._utils.jit import jit
from skmargin._utils.typing import Array

# A multiplier this close to a bound, relatively, is on it. Left free by rounding alone,
# it would decide the intercept.
ROUNDING = 1e-13


@jit(nogil=False)
def extremes(r: Array, c: Array, lower: Array, upper: Array) -> tuple[float, float]:
    """Return the largest residual that can rise and the smallest that can fall."""
    top, bottom = -np.inf, np.inf
    for k in range(len(r)):
        if r[k] != r[k]:
            return np.inf, -np.inf
        top = max(top, r[k] if c[k] < upper[k] else -np.inf)
        bottom = min(bottom, r[k] if c[k] > lower[k] else np.inf)
    return top, bottom


def violation(r: Array, c: Array, lower: Array, upper: Array) -> float:
    """Return the KKT violation."""
    top, bottom = extremes(r, c, lower, upper)
    return max(top - bottom, 0.0)


@jit(nogil=False)
def free_residuals(r: Array, c: Array, lower: Array, upper: Array) -> tuple[int, float]:
    """Return the number of free multipliers, and the sum of their residuals."""
    count, total = 0, 0.0
    for k in range(len(r)):
        if lower[k] < c[k] < upper[k]:
            count += 1
            total += r[k]
    return count, total


def intercept(r: Array, c: Array, lower: Array, upper: Array) -> float:
    """Return b: the free rows' mean residual, else the middle of the allowed range."""
    count, total = free_residuals(r, c, lower, upper)
    return total / count if count else sum(extremes(r, c, lower, upper)) / 2


@jit(nogil=False)
def list_contenders(
    r: Array,
    error: Array,
    c: Array,
    lower: Array,
    upper: Array,
    slack: float,
    out: Array,
) -> int:
    """List the rows that may be free, extreme or in violation, and return their count.

    Each residual may be off by its `error`, and by `slack` more.
    """
    top, bottom = -np.inf, np.inf
    for k in range(len(r)):
        top = max(top, r[k] - error[k] if c[k] < upper[k] else -np.inf)
        bottom = min(bottom, r[k] + error[k] if c[k] > lower[k] else np.inf)
    low, high = min(top, bottom) - slack, max(top, bottom) + slack
    count = 0
    for k in range(len(r)):
        out[count] = k
        count += ((c[k] < upper[k]) & (r[k] + error[k] >= low)) | (
            (c[k] > lower[k]) & (r[k] - error[k] <= high)
        )
    return count


def contenders(
    r: Array, error: Array, c: Array, lower: Array, upper: Array, slack: float
) -> Array:
    """Return the rows that `list_contenders` lists."""
    rows = np.empty(len(r), np.intp)
    return rows[: list_contenders(r, error, c, lower, upper, slack, rows)]


def undecided(
    r: Array, c: Array, lower: Array, upper: Array, slack: float = 0.0
) -> Array:
    """Return the rows that are free or in violation, taking the residuals as exact."""
    return contenders(r, np.zeros(len(r)), c, lower, upper, slack)


def rebalance(
    c: Array, lower: Array, upper: Array, total: float, reluctance: Array | None = None
) -> Array:
    """Restore sum(c) = total inside the box, taking as few off a bound as it can."""
    missing = total - c.sum()
    if abs(missing) <= ROUNDING * np.abs(c).max() + 1e-15 * np.abs(c).sum():
        return c
    room = np.minimum(
        upper - c if missing > 0 else c - lower, np.abs(c).sum() + abs(missing)
    )
    free = (c > lower) & (c < upper)
    if (free_room := room @ free) >= abs(missing):
        return np.clip(c + missing / free_room * room * free, lower, upper)
    order = np.lexsort((c == 0 if reluctance is None else reluctance, ~free))
    taken = np.empty(len(c))
    taken[order] = np.clip(
        abs(missing) - (room[order].cumsum() - room[order]), 0, room[order]
    )
    return np.clip(c + np.sign(missing) * taken, lower, upper)
