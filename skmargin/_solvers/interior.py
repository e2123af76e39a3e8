"""Hand a block of the dual, with its bounds, to CVXOPT's interior-point method."""

import numpy as np

from skmargin._solvers.dense import DenseCurvature
from skmargin._solvers.dual import Dual
from skmargin._solvers.kkt import rebalance
from skmargin._solvers.low_rank import FactorCurvature
from skmargin._solvers.qp import Interior, solve_bounded
from skmargin._utils.typing import Array


def interior_work(n_rows: int, rank: float) -> float:
    """Return the work of a solve, in the cheaper of its two forms."""
    dense = n_rows**3 / 200 + 3 * n_rows**2
    low_rank = n_rows * (rank**2 / 50 + 3 * rank) if rank < n_rows else dense
    return 20 * (1e5 + 100 * n_rows + min(dense, low_rank))


def interior_point(
    dual: Dual, rows: Array, factor: Array | None, max_steps: int, precision: float = 0
) -> tuple[Array, Array | None, int] | None:
    """Optimise over `rows`, from their Gram block or from V with K = VVᵀ.

    Returns their multipliers, the weights in V's terms, and the steps taken.
    """
    c, lower, upper = dual.c[rows], dual.lower[rows], dual.upper[rows]
    unit = float((upper - lower).mean())  # CVXOPT works best on a box of size 1
    curvature: DenseCurvature | FactorCurvature
    if factor is None:
        dual.refresh(rows)
        r, weights = dual.r[rows], None
        curvature = DenseCurvature(dual.block(rows, np.float64), unit)
    else:
        part = factor if len(rows) == len(factor) else factor[rows]
        weights = dual.c @ factor
        r = dual.t[rows] - part @ weights
        curvature = FactorCurvature(part, unit)
    gap = precision * np.abs(c).sum() / unit

    def on_step(step: int) -> None:
        dual.team.checkpoint()
        dual.limits.report(step / (step + 10))

    end = solve_bounded(
        curvature, r, (lower - c) / unit, (upper - c) / unit, gap, max_steps, on_step
    )
    if end is None:
        return None
    found = np.clip(c + unit * end.d, lower, upper)
    # Far from the optimum, slacks and pressures do not yet tell the bounds.
    gap = unit * np.vdot(end.slacks, end.pressures)
    if end.steps < max_steps and gap < 1e-6 * (np.abs(found).sum() + np.abs(c).sum()):
        found = _onto_bounds(found, lower, upper, end, unit)
    if weights is not None:
        weights += end.duals[:-1]
    return (
        rebalance(found, lower, upper, c.sum(), end.pressures.max(axis=0)),
        weights,
        end.steps,
    )


def _onto_bounds(
    c: Array, lower: Array, upper: Array, end: Interior, unit: float
) -> Array:
    """Put each multiplier on the bound that presses on it harder than it is far.

    At the optimum one of slack and pressure is zero, so no fixed cut-off is needed.
    """
    size = np.minimum(upper - lower, np.abs(c).max()) / unit
    pressed = end.slacks < end.pressures * size
    nearer_lower = end.slacks[0] < end.slacks[1]
    return np.select(
        [pressed[0] & nearer_lower, pressed[1] & ~nearer_lower], [lower, upper], c
    )
