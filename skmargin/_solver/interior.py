"""Hand a problem's variables, with their bounds, to the interior-point method."""

import numpy as np

from skmargin._solver import precision
from skmargin._solver.dense_hessian import DenseHessian
from skmargin._solver.iterate import Iterate
from skmargin._solver.kkt import rebalance
from skmargin._solver.low_rank import FactorHessian, gives_weights, match_weights
from skmargin._solver.qp import Hessian, InteriorPoint, solve_bounded_qp
from skmargin._utils.typing import Array


def interior_point(
    problem: Iterate,
    rows: Array,
    V: Array | None,
    tolerated_blur: float,
    gap: float,
    max_steps: float,
) -> int:
    """Optimise over these rows, from their Gram block or from V with K = VVᵀ.

    Where merely rounding c would move the residuals by more than `tolerated_blur`, as
    on timestamps, the method's own weights are kept. Return the steps taken.
    """
    rows = _with_an_interior(problem, rows)
    if not len(rows):
        return 0
    c, lower, upper = problem.c[rows], problem.lower[rows], problem.upper[rows]
    groups = np.unique(problem.group_of(rows), return_inverse=True)[1]
    unit = float((upper - lower).mean())  # CVXOPT works best on a box of size 1
    hessian: Hessian
    if V is None:
        problem.refresh(rows)
        r = problem.r[rows]
        hessian = DenseHessian(
            problem.gram.block(problem.ids[rows], np.float64, problem.team),
            unit,
            groups,
        )
    else:
        part, w = V if len(rows) == len(V) else V[rows], problem.c @ V
        r, hessian = problem.t[rows] - part @ w, FactorHessian(part, unit, groups)

    def on_step() -> None:
        problem.team.checkpoint()
        problem.limits.report(1)

    box = (lower - c) / unit, (upper - c) / unit
    end = solve_bounded_qp(
        hessian, r, groups, *box, gap * np.abs(c).sum() / unit, max_steps, on_step
    )
    del hessian
    if end is None:
        return 0
    found = np.clip(c + unit * end.d, lower, upper)
    # Far from the optimum, slacks and multipliers do not yet tell the bounds.
    left = unit * np.vdot(end.slacks, end.bound_multipliers)
    if end.steps < max_steps and left < precision.SHARP / 10 * (
        np.abs(found).sum() + np.abs(c).sum()
    ):
        found = _onto_bounds(found, lower, upper, end, unit)
    for g in range(groups[-1] + 1):
        own = groups == g
        reluctance = end.bound_multipliers.max(axis=0)[own]
        found[own] = rebalance(
            found[own], lower[own], upper[own], c[own].sum(), reluctance
        )

    if V is None:
        # On an indefinite kernel the method may go astray.
        pushed = problem.product(rows, rows, found - c)
        if (found - c) @ (r - pushed / 2) < -precision.CONSISTENT * np.abs(
            problem.c
        ).sum():
            return end.steps
        problem.jump(rows, found)
    else:
        whole, w = problem.c.copy(), w + end.extra_multipliers
        whole[rows] = found
        problem.jump(np.arange(len(whole)), match_weights(problem, whole, V, w))
        if _blur(problem) > tolerated_blur and gives_weights(
            problem.c, V, w, precision.CONSISTENT
        ):
            problem.hold_weights(V, w)
    problem.by_cvxopt[0] = True
    return end.steps


def _with_an_interior(problem: Iterate, rows: Array) -> Array:
    """Drop the variables that their bounds, or their group's sum, hold in place."""
    rows = rows[problem.lower[rows] < problem.upper[rows]]
    groups, c = problem.group_of(rows), problem.c[rows]
    below, above = (
        np.bincount(groups, room)
        for room in (c - problem.lower[rows], problem.upper[rows] - c)
    )
    return rows[
        (np.minimum(below, above) > precision.ON_BOUND / 10 * (below + above))[groups]
    ]


def _blur(problem: Iterate) -> float:
    reach = problem.gram.reach[problem.ids]
    return float(precision.EPSILON * (reach @ np.abs(problem.c)) * reach.max())


def _onto_bounds(
    c: Array, lower: Array, upper: Array, end: InteriorPoint, unit: float
) -> Array:
    """Fix a variable when its bound's multiplier exceeds its slack.

    By complementary slackness, one of the two is zero at the optimum.
    """
    size = np.minimum(upper - lower, np.abs(c).max()) / unit
    active = end.slacks < end.bound_multipliers * size
    nearer_lower = end.slacks[0] < end.slacks[1]
    return np.select(
        [active[0] & nearer_lower, active[1] & ~nearer_lower], [lower, upper], c
    )
