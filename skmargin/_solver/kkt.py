"""The optimality conditions, as compiled scans over a batch."""

from typing import NamedTuple

import numpy as np

from skmargin._solver.precision import ON_BOUND
from skmargin._utils.jit import jit, pointer
from skmargin._utils.typing import Array, Pointer

_BARRED = 1e305  # keeps a variable out of a scan, without a branch


class Survey(NamedTuple):
    """Where each problem stands."""

    at_most: Array  # the violation, allowing for the residuals' errors
    at_least: Array
    violation: Array  # taking the residuals as exact
    n_free: Array
    signal: Array  # the range of Kc
    offsets: Array


@jit(no_cpython_wrapper=True, fastmath={"nnan", "nsz"})  # so that it vectorises
def extremes(
    r: Pointer,
    error: Pointer,
    trust: float,
    c: Pointer,
    lower: Pointer,
    upper: Pointer,
    first: int,
    last: int,
) -> tuple[float, float]:
    """Return the largest residual that can rise and the smallest that can fall.

    `trust` times each error is added to the first, and taken from the second.
    """
    top, bottom = -np.inf, np.inf
    for k in range(first, last):
        value, doubt = r[k], trust * min(error[k], 1e300)
        top = max(top, value + doubt - _BARRED * (c[k] >= upper[k]))
        bottom = min(bottom, value - doubt + _BARRED * (c[k] <= lower[k]))
    return (
        top if top > -_BARRED / 2 else -np.inf,
        bottom if bottom < _BARRED / 2 else np.inf,
    )


@jit()
def survey(edges: Array, state: tuple[Array, ...], out: Array, offsets: Array) -> None:
    """Fill in the fields of a `Survey`: `offsets`, and the others as rows of zeros."""
    t, r, error = pointer(state[0], 0), pointer(state[1], 0), pointer(state[2], 0)
    c, lower, upper = pointer(state[3], 0), pointer(state[4], 0), pointer(state[5], 0)
    count, n_groups = offsets.shape
    for group in range(len(edges) - 1):
        first, last, own = (
            edges[group],
            edges[group + 1],
            pointer(out, group // n_groups),
        )
        n_free, total, most, least, broken = 0, 0.0, -np.inf, np.inf, False
        for k in range(first, last):
            free = (c[k] < upper[k]) & (c[k] > lower[k])
            n_free, total = n_free + free, total + (r[k] if free else 0.0)
            most, least = max(most, t[k] - r[k]), min(least, t[k] - r[k])
            broken |= r[k] != r[k]
        top = bottom = 0.0
        for row in range(3):  # at most, at least, and as measured
            top, bottom = extremes(
                r, error, (1.0, -1.0, 0.0)[row], c, lower, upper, first, last
            )
            own[row * count] = max(own[row * count], np.inf if broken else top - bottom)
        own[3 * count] += n_free
        own[4 * count] = max(own[4 * count], most - least)
        if n_free:
            offset = total / n_free
        elif top == -np.inf or bottom == np.inf:
            offset = top if top > -np.inf else bottom if bottom < np.inf else 0.0
        else:  # the middle of the range that the conditions allow
            offset = (top + bottom) / 2
        pointer(offsets, 0)[group] = offset


@jit()
def list_undecided(
    edges: Array, slacks: Array, state: tuple[Array, ...], trust: float, out: Array
) -> int:
    """List the variables that may be free, extreme or in violation; return their count.

    A residual may be off by `trust` times its error, and by its problem's slack more. A
    negative slack leaves the problem out.
    """
    r, error, listed = pointer(state[1], 0), pointer(state[2], 0), pointer(out, 0)
    c, lower, upper = pointer(state[3], 0), pointer(state[4], 0), pointer(state[5], 0)
    n_groups, count = (len(edges) - 1) // len(slacks), 0
    for group in range(len(edges) - 1):
        slack, first, last = slacks[group // n_groups], edges[group], edges[group + 1]
        if slack < 0:
            continue
        top, bottom = extremes(r, error, -trust, c, lower, upper, first, last)
        low = min(top if top > -np.inf else bottom, bottom) - slack
        high = max(bottom if bottom < np.inf else top, top) + slack
        for k in range(first, last):
            doubt, listed[count] = trust * min(error[k], 1e300), k
            rises = (c[k] < upper[k]) & (not r[k] + doubt < low)
            count += rises | ((c[k] > lower[k]) & (not r[k] - doubt > high))
    return count


@jit(no_cpython_wrapper=True, fastmath=False)
def onto_bounds(value: float, change: float, lower: float, upper: float) -> float:
    """Return value + change, or the bound that it is within rounding of or beyond."""
    rounding = ON_BOUND * (abs(value) + abs(change))
    if value + change + rounding >= upper:
        return upper
    return lower if value + change - rounding <= lower else value + change


def rebalance(
    c: Array, lower: Array, upper: Array, total: float, reluctance: Array | None = None
) -> Array:
    """Restore sum(c) = total inside the box, taking as few off a bound as it can."""
    missing = total - c.sum()
    if abs(missing) <= ON_BOUND * (np.abs(c).max(initial=0) + np.abs(c).sum() / 100):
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


def best_response_offset(r: Array, c: Array, lower: Array, upper: Array) -> float:
    """Return the offset that minimises the primal objective for this c.

    The variables with r above it would take their upper bounds and the others their
    lower ones, and that has to leave the sum as it is.
    """
    order = np.argsort(-r)
    raised = (upper - lower)[order].cumsum()
    return float(r[order[min(raised.searchsorted((c - lower).sum()), len(r) - 1)]])
