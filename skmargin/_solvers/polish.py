"""Solve for the undecided multipliers exactly, with CVXOPT.

Once it is known which multipliers sit on a bound, the others solve a QP with no
inequalities. A wrong guess shows as a multiplier leaving its box or a row violating the
conditions; it is corrected and the QP solved again.
"""

import numpy as np

from skmargin._jit import read_only
from skmargin._kernels.stored import gather
from skmargin._solvers import kkt
from skmargin._solvers.dual import EXACT, Dual
from skmargin._solvers.qp import solve_unbounded
from skmargin._solvers.smo import smo, step_work
from skmargin._typing import Array

_SLACK = 0.02  # rows this close to the margin may yet reach it
_ROUNDS = 8
_SHARPENED = 1e-6


def polish_work(n_free: int) -> float:
    """Return the work of polishing this many multipliers."""
    return n_free**3 / 100 + 10 * n_free**2


def polish(dual: Dual, most_rows: int, sharpen: bool) -> bool:
    """Improve the solution, and say whether the guess of the bounds settled.

    `sharpen` lets SMO improve the guess first, which is cheaper than a round.
    """
    rows = dual.contenders(_SLACK)
    if len(rows) > 300 and len(rows) > 1.3 * np.count_nonzero(dual.free):
        dual.verify()
        rows = dual.contenders(dual.violation)
    if len(rows) > most_rows:
        return False
    K = dual.block(rows, np.float64)
    c, lower, upper = dual.c[rows], dual.lower[rows], dual.upper[rows]
    others = dual.c.copy()
    others[rows] = 0
    fixed = dual.product(rows, np.arange(len(others)), others, np.float64)
    dual.accept(rows, K @ c + fixed)
    t = dual.t[rows] - fixed

    if sharpen:
        budget = min(
            dual.steps_left, int(polish_work(len(c)) / step_work(len(c))) + 200
        )
        block = K.astype(dual.dtype, copy=False)
        dual.steps += smo(block, dual.r[rows], c, lower, upper, _SHARPENED, budget)
    best, settled = _rounds(K, t, c, lower, upper, -others.sum(), dual)
    dual.move(rows, best)
    dual.r[rows], dual.error[rows] = t - K @ best, 0.0
    return settled


def _rounds(
    K: Array, t: Array, c: Array, lower: Array, upper: Array, total: float, dual: Dual
) -> tuple[Array, bool]:
    r = t - K @ c
    best, least = c.copy(), kkt.violation(r, c, lower, upper)
    free = (c > lower) & (c < upper)
    closeness = 1e-14 * np.minimum(upper - lower, np.abs(c).max())
    repeated = False
    for _ in range(_ROUNDS):
        dual.team.checkpoint()
        rows = free.nonzero()[0]
        if len(rows):
            block = np.empty((len(rows), len(rows)))
            gather(read_only(K), rows, rows, block)
            change = solve_unbounded(block, r[rows], float(total - c.sum()))
            if change is None:
                return best, True
            c[rows] += change
            wanted = c
            c = np.where(c <= lower + closeness, lower, c)
            c = np.where(c >= upper - closeness, upper, c)
            r = t - K @ c
            free = (c > lower) & (c < upper)
            if (np.abs(c - wanted) > closeness).any():
                if not free.any():
                    break
                continue
        violation = kkt.violation(r, c, lower, upper)
        if len(rows) and violation <= max(least, EXACT):
            best, least, dual.solver = c.copy(), violation, "cvxopt"
        if violation <= min(EXACT, dual.limits.tol):
            return best, True
        excess = r - kkt.intercept(r, c, lower, upper)
        noise = np.abs(excess[free]).max(initial=0)
        admitted = np.where(c == lower, excess, -excess) > noise
        admitted &= lower < upper
        if not admitted.any():
            if repeated:  # what is left is rounding
                return best, True
            repeated = True
        free |= admitted
    return best, False
