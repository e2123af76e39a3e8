"""The exact finish without a block: conjugate gradients through the weight vector."""

from functools import partial

import numpy as np

from skmargin._kernels.gram import LONGEST_CALL
from skmargin._kernels.vectors import Vectors, add, clear, dot
from skmargin._solver import cost, precision
from skmargin._solver.iterate import Iterate
from skmargin._solver.qp import solve_for_change
from skmargin._utils.jit import jit
from skmargin._utils.typing import Array


def finish_by_gradients(iterate: Iterate, x: Vectors, chosen: Array) -> Array:
    """Have CVXOPT solve for the free multipliers, and say where they stayed free.

    The residuals are left for the caller to refresh.
    """
    rows = (iterate.free & chosen[iterate.owner]).nonzero()[0]
    solved = np.zeros(len(iterate), bool)
    if not len(rows):
        return solved
    iterate.refresh(rows)
    ids, edges, owners = (
        iterate.ids[rows],
        rows.searchsorted(iterate.edges),
        iterate.owner[rows],
    )
    ease = 1 / (iterate.gram.diagonal[ids] + cost.PENALTY * x.spread)
    work = iterate.spare_work / 3

    def newton(gradient: Array) -> None:
        space, first = np.zeros((3, len(rows))), 0
        weights = np.zeros(int(iterate.gram.rank)), np.ones(len(x.centre))
        while first < len(iterate):
            iterate.team.checkpoint()
            first = _solve_some(
                x, ids, edges, ease, gradient, space, *weights, work, solved, first
            )
        gradient[:] = space[0]

    groups = owners * iterate.n_groups + iterate.group_of(rows)
    push = partial(iterate.product, rows, rows)
    moved = iterate.c[rows] + solve_for_change(push, newton, groups, iterate.r[rows])
    inside = (moved >= iterate.lower[rows]) & (moved <= iterate.upper[rows])
    solved &= iterate.totals(~inside, rows) == 0
    iterate.c[rows] = np.where(solved[owners], moved, iterate.c[rows])
    iterate.work += work
    return solved


@jit(fastmath={"reassoc", "contract"})
def _solve_some(
    x: Vectors,
    ids: Array,
    edges: Array,
    ease: Array,
    r: Array,
    space: Array,
    w: Array,
    ones: Array,
    work: Array,
    solved: Array,
    first: int,
) -> int:
    """Find the steps that level r within each group and keep its sum, in space[0].

    `ease` preconditions. Past what is promised, a problem goes on only while its `work`
    lasts, and that is left with what it spent. Return the next problem's number.
    """
    step, direction, pushed = space[0], space[1], space[2]
    n_groups, spent = (len(edges) - 1) // len(work), 0.0
    for p in range(first, len(work)):
        if spent > LONGEST_CALL:
            return p
        start, stop = edges[p * n_groups], edges[(p + 1) * n_groups]
        spare, work[p], last = work[p], 0.0, np.inf
        for _ in range(cost.MOST_GRADIENT_STEPS if start < stop else 0):
            size = largest = 0.0
            for g in range(p * n_groups, (p + 1) * n_groups):
                total = mass = 0.0
                for i in range(np.uintp(edges[g]), np.uintp(edges[g + 1])):
                    total, mass = total + ease[i] * r[i], mass + ease[i]
                for i in range(np.uintp(edges[g]), np.uintp(edges[g + 1])):
                    r[i] -= total / mass
                    size, largest = size + ease[i] * r[i] ** 2, max(largest, abs(r[i]))
            solved[p] = largest <= precision.LEVELLED
            if largest <= precision.EXACT or (solved[p] and work[p] > spare):
                break
            clear(x, ids[start:stop], w)
            for i in range(start, stop):
                direction[i] = ease[i] * r[i] + size / last * direction[i]
                add(x, ids[i], direction[i], x.centre, ones, w)
            curvature, last = 0.0, size
            for i in range(start, stop):
                pushed[i] = dot(x, ids[i], x.centre, w)
                curvature += pushed[i] * direction[i]
            if not curvature > 0:
                break
            for i in range(np.uintp(start), np.uintp(stop)):
                step[i] += size / curvature * direction[i]
                r[i] -= size / curvature * pushed[i]
            work[p] += (stop - start) * x.row_work
        spent += work[p]
    return len(work)
