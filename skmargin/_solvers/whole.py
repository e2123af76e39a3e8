"""solver="cvxopt": the whole dual Gram matrix goes to CVXOPT."""

import numpy as np

from skmargin._solvers.dense import is_convex
from skmargin._solvers.dual import PROMISED, Dual
from skmargin._solvers.interior import interior_point
from skmargin._solvers.polish import polish
from skmargin._solvers.solution import Solution, better, dual_solution
from skmargin._solvers.takeover import Takeover

MOST_ROWS = 10_000


def check_size(n_rows: int) -> None:
    """Refuse a Gram matrix past the stated limit."""
    if n_rows > MOST_ROWS:
        raise ValueError(
            f"solver='cvxopt' would need a {n_rows:,} x {n_rows:,} Gram matrix "
            f"({8 * n_rows**2 / 1e9:.1f} GB) for one pair of classes; its limit is "
            f"{MOST_ROWS:,} rows. Use solver='auto', which has no such limit."
        )


def solve_whole(dual: Dual) -> Solution:
    """Solve the dual in one QP, then make the multipliers exact."""
    rows = np.arange(len(dual.c))
    dual.solver = "cvxopt"
    if dual.steps_left and (found := interior_point(dual, rows, None, dual.steps_left)):
        multipliers, _, dual.steps = found
        dual.move(rows, multipliers)
        dual.verify()
    if dual.steps_left:
        polish(dual, len(rows), sharpen=False)
    solution = dual_solution(dual)
    if solution.violation > dual.limits.tol and dual.steps_left:
        _require_convex(dual)
    refinement = Takeover(dual)  # what rounding left is solved for as a correction
    enough = min(dual.limits.tol, max(PROMISED, 100 * dual.noise))
    while solution.violation > enough and dual.steps_left and refinement.runs < 2:
        solution = better(solution, refinement.run(len(rows), alone=True))
    return solution


def _require_convex(dual: Dual) -> None:
    if not is_convex(dual.block(np.arange(len(dual.c)), np.float64)):
        raise ValueError(
            "The kernel is not positive semi-definite on this data, so the dual is not "
            "the convex problem that solver='cvxopt' needs. Use solver='auto', or "
            "another kernel."
        )
