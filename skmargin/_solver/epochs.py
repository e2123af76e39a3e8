"""The compiled epochs of dual coordinate descent (Hsieh and others, 2008).

A step moves one multiplier, so an augmented Lagrangian holds the sums. That is a weight
on a column of ones, which a step moves by only a share of its due, and which goes on by
the rest of its last epoch's move when the next begins. Heavy columns are damped in the
same way, so that they do not shorten the steps. Seeing each group's rows from their own
mean changes nothing while the sums are right, and lets the offsets settle at once.
"""

from typing import NamedTuple

import numpy as np

from skmargin._kernels.gram import LONGEST_CALL
from skmargin._kernels.vectors import Vectors, add, clear, dot
from skmargin._solver import cost
from skmargin._utils.jit import jit, prefetch
from skmargin._utils.typing import Array

_inner = jit(no_cpython_wrapper=True, fastmath={"reassoc", "contract"})
_SAMPLE = 64  # rows that give a group's mean, and its first offset
_AHEAD = 3  # rows that are loaded before their turn

# The columns of `goals`. Descent goes to TARGET, and on to SHARP if few enough
# multipliers are free to be finished. PENALTY is the augmented Lagrangian's, and STEPS
# counts epochs.
TARGET, SHARP, MAX_STEPS, PATIENCE, PENALTY, STEPS, WORK, REACHED = range(8)
_OFFSET, _EXCESS, _TOP, _BOTTOM = range(4)  # the rows of `levels`
_LIVE, _ACTIVE, _UNSEEN, _SEED = range(4)  # the entries of `counts`


class Batch(NamedTuple):
    """The problems, as in `Iterate`."""

    ids: Array
    t: Array
    lower: Array
    upper: Array
    c: Array
    edges: Array
    heavy_weights: Array  # a row for each problem


class Workspace(NamedTuple):
    """The state of the problem in hand, which outlasts a call."""

    w: Array
    origins: Array  # of each group
    damping: Array  # of each dense column; 1 for an ordinary one
    levels: Array
    counts: Array
    order: Array  # the variables that can move, with the active ones first
    curvatures: Array

    @classmethod
    def make(cls, x: Vectors, width: int, size: int, n_groups: int) -> Workspace:
        """Return room for problems of up to this size."""
        return cls(
            np.zeros(width),
            np.empty((n_groups, len(x.centre))),
            np.empty(len(x.centre)),
            np.empty((4, n_groups)),
            np.empty(4, np.intp),
            np.empty(size, np.intp),
            np.empty(size),
        )


@jit()
def run_epochs(
    x: Vectors, v: Batch, goals: Array, shrinking: bool, space: Workspace, first: int
) -> int:
    """Go on from this problem for a bounded time, and return the next one's number."""
    n_groups, counts, spent = len(space.origins), space.counts, 0.0
    for p in range(first, len(goals)):
        goal, edges = goals[p], v.edges[p * n_groups : (p + 1) * n_groups + 1]
        penalty = goal[PENALTY]
        while goal[STEPS] < goal[MAX_STEPS]:
            if spent > LONGEST_CALL:
                return p
            if goal[STEPS] == 0:
                _begin(x, v, edges, v.heavy_weights[p], penalty, space)
            visited, live = counts[_ACTIVE], counts[_LIVE]
            slack = cost.DESCENT_SLACK * goal[REACHED] if shrinking else np.inf
            overshoot = cost.overshoot(goal[STEPS]) if x.is_text else 1.0
            goal[REACHED], n_free = _epoch(
                x, v, edges, space, penalty, slack, overshoot
            )
            for k in range(len(x.heavy)):
                column, last = x.heavy[k], v.heavy_weights[p, k]
                v.heavy_weights[p, k] = now = space.w[column]
                space.w[column] += (1 - space.damping[column]) * (now - last)
                # While the weight drifts, the multipliers do not give it.
                deviation = (penalty / space.damping[column]) ** 0.5
                goal[REACHED] = max(goal[REACHED], abs(now - last) * deviation)
            goal[STEPS] += 1
            work = 100 + visited * x.row_work
            goal[WORK] += work
            spent += work
            sharpens = n_free <= cost.ALWAYS_FINISHED
            met = goal[REACHED] <= goal[SHARP if sharpens else TARGET]
            if (met and visited == live) or not goal[REACHED] < np.inf:
                break
            allowed = cost.descent_work(live, counts[_ACTIVE], x.row_work, len(space.w))
            if goal[WORK] > goal[PATIENCE] * allowed:
                break
            counts[_UNSEEN] += visited + live // 16
            # With nothing free, only those set aside can stop an offset's drift.
            if met or not n_free or counts[_UNSEEN] > cost.EPOCHS_UNSEEN * live:
                counts[_ACTIVE], counts[_UNSEEN] = live, 0
    return len(goals)


@_inner
def _begin(
    x: Vectors,
    v: Batch,
    edges: Array,
    heavy_weights: Array,
    penalty: float,
    space: Workspace,
) -> None:
    """Set up the origins, the damping, the weights, and the offsets that suit them."""
    start, stop, w, damping = edges[0], edges[len(edges) - 1], space.w, space.damping
    for k in range(len(damping)):
        damping[k] = 1.0
    for g in range(len(edges) - 1):
        every = 1 if len(x.heavy) else (edges[g + 1] - edges[g]) // _SAMPLE + 1
        origin, count = space.origins[g], 0
        for k in range(len(origin)):
            origin[k] = 0.0
        for i in range(edges[g], edges[g + 1], every):
            if v.lower[i] < v.upper[i]:
                count += 1
                for k in range(len(origin)):
                    origin[k] += (x.dense[v.ids[i], k] - origin[k]) * (1 / count)
        for k in x.heavy:
            variance = 0.0
            for i in range(edges[g], edges[g + 1]):
                if v.lower[i] < v.upper[i]:
                    variance += (x.dense[v.ids[i], k] - origin[k]) ** 2 / count
            damping[k] = min(damping[k], penalty / variance)

    clear(x, v.ids[start:stop], w)
    live = 0
    for i in range(start, stop):
        if v.c[i]:
            add(x, v.ids[i], v.c[i], x.centre, damping, w)
        space.order[live], space.curvatures[i - start] = i, 0.0
        live += v.lower[i] < v.upper[i]
    for k in range(len(x.heavy)):
        w[x.heavy[k]] += (1 - damping[x.heavy[k]]) * heavy_weights[k]
    space.counts[_LIVE] = space.counts[_ACTIVE] = live
    space.counts[_UNSEEN], space.counts[_SEED] = 0, 1

    for g in range(len(edges) - 1):
        total, count = 0.0, 0
        for i in range(edges[g], edges[g + 1]):
            if v.lower[i] < v.c[i] < v.upper[i] and count < _SAMPLE:
                total += v.t[i] - dot(x, v.ids[i], space.origins[g], w)
                count += 1
        if count < 2:  # a cold start
            for i in range(edges[g], edges[g + 1], (stop - start) // _SAMPLE + 1):
                total += v.t[i] - dot(x, v.ids[i], space.origins[g], w)
                count += 1
        space.levels[_OFFSET, g], space.levels[_EXCESS, g] = total / max(count, 1), 0.0


@_inner
def _epoch(
    x: Vectors,
    v: Batch,
    edges: Array,
    space: Workspace,
    penalty: float,
    slack: float,
    overshoot: float,
) -> tuple[float, int]:
    """Step on each active variable in a new order, and set aside the decided ones.

    Return the violation that the steps met with, and how many multipliers are free.
    """
    order, levels, w, damping = space.order, space.levels, space.w, space.damping
    m, seed = space.counts[_ACTIVE], space.counts[_SEED]
    for k in range(m - 1, 0, -1):
        seed = (seed * 1664525 + 1013904223) & 0xFFFFFFFF
        other = (seed * (k + 1)) >> 32
        order[k], order[other] = order[other], order[k]
    for g in range(len(edges) - 1):
        levels[_TOP, g] = levels[_BOTTOM, g] = 0.0
    kept = n_free = 0
    for k in range(m):
        _load_ahead(
            x, v, order[min(k + _AHEAD, m - 1)], order[min(k + 3 * _AHEAD, m - 1)]
        )
        i = order[k]
        g, row, c, lower, upper = (
            1 if i >= edges[1] else 0,
            v.ids[i],
            v.c[i],
            v.lower[i],
            v.upper[i],
        )
        origin = space.origins[g]
        pull = v.t[i] - dot(x, row, origin, w) - levels[_OFFSET, g] - levels[_EXCESS, g]
        levels[_TOP, g] = max(levels[_TOP, g], pull if c < upper else 0.0)
        levels[_BOTTOM, g] = min(levels[_BOTTOM, g], pull if c > lower else 0.0)
        if c != (upper if pull > 0 else lower):
            curvature = space.curvatures[i - edges[0]]
            if curvature == 0:
                curvature = x.sparse_norms[row] + penalty
                for j in range(len(origin)):
                    curvature += damping[j] * (x.dense[row, j] - origin[j]) ** 2
                space.curvatures[i - edges[0]] = curvature
            moved = min(max(c + overshoot * pull / curvature, lower), upper)
            v.c[i] = moved
            add(x, row, moved - c, origin, damping, w)
            levels[_EXCESS, g] += penalty * (moved - c)
            n_free += (lower < moved) & (moved < upper)
        elif abs(pull) > slack:
            continue
        order[k], order[kept] = order[kept], i
        kept += 1
    violation = 0.0
    for g in range(len(edges) - 1):
        levels[_OFFSET, g] += levels[_EXCESS, g]
        gap = levels[_TOP, g] - levels[_BOTTOM, g]
        violation = max(violation, gap, abs(levels[_EXCESS, g]))
    space.counts[_ACTIVE], space.counts[_SEED] = kept, seed
    return violation, n_free


@jit(no_cpython_wrapper=True, forceinline=True)
def _load_ahead(x: Vectors, v: Batch, soon: int, later: int) -> None:
    """Rows in a random order would otherwise wait on memory."""
    row = v.ids[soon]
    prefetch(x.edges, v.ids[later])
    prefetch(v.t, later)
    prefetch(v.c, later)
    prefetch(v.lower, later)
    prefetch(v.upper, later)
    for at in range(0, min(len(x.centre), 96), 8):
        prefetch(x.dense, row * len(x.centre) + at)
    for at in range(x.edges[row], min(x.edges[row + 1], x.edges[row] + 96), 16):
        prefetch(x.values, at)
        prefetch(x.values, at + 8)
        prefetch(x.columns, at)
