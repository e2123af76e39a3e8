"""Solve for the undecided multipliers exactly, with CVXOPT.

Once it is known which multipliers sit on a bound, the others solve a QP with no
inequalities. A wrong guess shows as a multiplier leaving its box or a row violating the
conditions; it is corrected and the QP solved again.
"""

import numpy as np

from skmargin._jit import jit, read_only
from skmargin._kernels.stored import add_rows, gather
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
    outside = others.nonzero()[0]
    pushed = K @ c
    if len(outside):
        pushed += dual.product(rows, outside, others[outside], np.float64)
    r = dual.accept(rows, pushed)

    if sharpen:
        budget = min(
            dual.steps_left - 1, int(polish_work(len(c)) / step_work(len(c))) + 200
        )
        sharper = c.copy()
        block = read_only(K.astype(dual.dtype, copy=False))
        dual.steps += smo(block, r.copy(), sharper, lower, upper, _SHARPENED, budget)
        r, c = r - K @ (sharper - c), sharper
    c, r, settled = _rounds(read_only(K), r, c, lower, upper, dual)
    dual.move(rows, c, r)
    return settled


def _rounds(
    K: Array, r: Array, c: Array, lower: Array, upper: Array, dual: Dual
) -> tuple[Array, Array, bool]:
    """Return the best c found, its residuals, and whether the guess settled."""
    best, least = (c, r), kkt.violation(r, c, lower, upper)
    free = (c > lower) & (c < upper)
    missing, repeated = 0.0, False  # from sum(c), after clipping
    for _ in range(_ROUNDS):
        dual.team.checkpoint()
        rows = free.nonzero()[0]
        if len(rows):
            block = np.empty((len(rows), len(rows)))
            gather(K, rows, rows, block)
            change = solve_unbounded(block, r[rows], missing)
            if change is None:
                return *best, True
            c, r = c.copy(), r.copy()
            missing, clipped = _take_step(
                K, rows, change, missing, r, c, lower, upper, free
            )
            if clipped and not free.any():
                break
            if clipped:
                continue
        violation = kkt.violation(r, c, lower, upper)
        if len(rows) and violation <= max(least, EXACT):
            best, least, dual.solver = (c, r), violation, "cvxopt"
        if violation <= min(EXACT, dual.limits.tol):
            return *best, True
        excess = r - kkt.intercept(r, c, lower, upper)
        noise = np.abs(excess[free]).max(initial=0)
        admitted = (np.where(c == lower, excess, -excess) > noise) & (lower < upper)
        if repeated and not admitted.any():  # what is left is rounding
            return *best, True
        repeated = not admitted.any()
        free |= admitted
    return *best, False


@jit()
def _take_step(
    K: Array,
    rows: Array,
    change: Array,
    missing: float,
    r: Array,
    c: Array,
    lower: Array,
    upper: Array,
    free: Array,
) -> tuple[float, bool]:
    """Move as far as the box allows. Return what sum(c) lacks, and if that is a clip."""
    largest, clipped = 0.0, False
    for k in range(len(c)):
        largest = max(largest, abs(c[k]))
    for k in range(len(rows)):
        row = rows[k]
        wanted = value = c[row] + change[k]
        rounding = kkt.ROUNDING * min(upper[row] - lower[row], largest)
        value = lower[row] if wanted <= lower[row] + rounding else value
        value = upper[row] if wanted >= upper[row] - rounding else value
        clipped |= abs(value - wanted) > rounding
        free[row] = lower[row] < value < upper[row]
        change[k], c[row] = c[row] - value, value
        missing += change[k]
    add_rows(K, rows, change, np.intp(0), r)
    return missing, clipped
