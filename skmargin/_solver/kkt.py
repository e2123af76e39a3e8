"""The optimality conditions, as compiled scans over a batch."""

from typing import NamedTuple

import numpy as np

from skmargin._solver.precision import ON_BOUND
from skmargin._utils.jit import jit
from skmargin._utils.typing import Array


class Survey(NamedTuple):
    """Where each problem stands."""

    violation: Array  # taking the residuals as exact
    at_most: Array  # allowing for their errors
    at_least: Array
    n_free: Array
    signal: Array  # the range of Kc
    offsets: Array


@jit(nogil=False)
def survey(
    edges: Array,
    t: Array,
    r: Array,
    error: Array,
    c: Array,
    lower: Array,
    upper: Array,
    out: Array,
    offsets: Array,
) -> None:
    """Fill in the fields of a `Survey`: `offsets`, and the others as rows of zeros."""
    n_groups = offsets.shape[1]
    for group in range(len(edges) - 1):
        top = high_top = low_top = most = -np.inf
        bottom = low_bottom = high_bottom = least = np.inf
        n_free, total, broken = 0, 0.0, False
        for k in range(np.uintp(edges[group]), np.uintp(edges[group + 1])):
            rises, falls = c[k] < upper[k], c[k] > lower[k]
            rising, falling = r[k] if rises else -np.inf, r[k] if falls else np.inf
            doubt = min(error[k], 1e300)
            top, bottom = max(top, rising), min(bottom, falling)
            high_top, low_bottom = (
                max(high_top, rising + doubt),
                min(low_bottom, falling - doubt),
            )
            low_top, high_bottom = (
                max(low_top, rising - doubt),
                min(high_bottom, falling + doubt),
            )
            most, least = max(most, t[k] - r[k]), min(least, t[k] - r[k])
            n_free += rises & falls
            total += r[k] if rises & falls else 0.0
            broken |= r[k] != r[k]
        p = group // n_groups
        out[0, p] = max(out[0, p], np.inf if broken else top - bottom)
        out[1, p] = max(out[1, p], np.inf if broken else high_top - low_bottom)
        out[2, p] = max(out[2, p], low_top - high_bottom)
        out[3, p] += n_free
        out[4, p] = max(out[4, p], most - least)
        if n_free:
            offset = total / n_free
        elif top == -np.inf or bottom == np.inf:
            offset = top if top > -np.inf else bottom if bottom < np.inf else 0.0
        else:  # the middle of the range that the conditions allow
            offset = (top + bottom) / 2
        offsets[p, group % n_groups] = offset


@jit(nogil=False)
def list_undecided(
    edges: Array,
    slacks: Array,
    r: Array,
    error: Array,
    trust: float,
    c: Array,
    lower: Array,
    upper: Array,
    out: Array,
) -> int:
    """List the variables that may be free, extreme or in violation; return their count.

    A residual may be off by `trust` times its error, and by its problem's slack more. A
    negative slack leaves the problem out.
    """
    n_groups, count = (len(edges) - 1) // len(slacks), 0
    for group in range(len(edges) - 1):
        slack = slacks[group // n_groups]
        if slack < 0:
            continue
        first, last = np.uintp(edges[group]), np.uintp(edges[group + 1])
        top, bottom = -np.inf, np.inf
        for k in range(first, last):
            doubt = trust * min(error[k], 1e300)
            top = max(top, r[k] - doubt if c[k] < upper[k] else -np.inf)
            bottom = min(bottom, r[k] + doubt if c[k] > lower[k] else np.inf)
        low = min(top if top > -np.inf else bottom, bottom) - slack
        high = max(bottom if bottom < np.inf else top, top) + slack
        for k in range(first, last):
            doubt = trust * min(error[k], 1e300)
            out[count] = k
            count += ((c[k] < upper[k]) & (not r[k] + doubt < low)) | (
                (c[k] > lower[k]) & (not r[k] - doubt > high)
            )
    return count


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
