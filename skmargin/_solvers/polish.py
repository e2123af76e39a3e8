"""Make a nearly optimal dual exact, from the Gram block of the rows near its margin."""

import numpy as np

from skmargin._solvers.active_set import SHARP, Guess, settle
from skmargin._solvers.dual import Dual
from skmargin._solvers.smo import smo, step_work
from skmargin._utils.jit import read_only

_SLACK = 0.02  # rows this close to the margin may yet reach it


def polish_work(n_free: int) -> float:
    """Return the work of polishing this many multipliers."""
    return n_free**3 / 100 + 10 * n_free**2


def polish(dual: Dual, most_rows: int, sharpen: bool) -> bool:
    """Improve the solution, and say whether the guess of the bounds settled.

    `sharpen` lets SMO improve the guess first, which is cheaper than a round.
    """
    rows = dual.contenders(_SLACK)
    if len(rows) > 300 and len(rows) > 1.3 * dual.n_free:
        dual.verify()
        rows = dual.contenders(dual.violation)
    if len(rows) > most_rows:
        return False
    K = dual.block(rows, np.float64)
    c, lower, upper = dual.c[rows], dual.lower[rows], dual.upper[rows]
    if dual.doubts(rows):
        others = dual.c.copy()
        others[rows] = 0
        outside = others.nonzero()[0]
        dual.accept(
            rows, K @ c + dual.product(rows, outside, others[outside], np.float64)
        )
    r = dual.r[rows]

    if sharpen:
        budget = min(
            dual.steps_left - 1, int(polish_work(len(c)) / step_work(len(c))) + 200
        )
        sharper = c.copy()
        block = read_only(K.astype(dual.dtype, copy=False))
        dual.steps += smo(block, r.copy(), sharper, lower, upper, SHARP, budget)
        r, c = r - K @ (sharper - c), sharper
    guess = Guess(read_only(K), r, c, lower, upper)
    settle([guess], dual.limits)
    r, c = guess.best
    dual.move(rows, c, r)
    if guess.by_cvxopt:
        dual.solver = "cvxopt"
    return guess.settled
