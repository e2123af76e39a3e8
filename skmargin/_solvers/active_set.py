"""Solve for the undecided multipliers exactly, with CVXOPT.

Once it is known which multipliers sit on a bound, the others solve a QP with no
inequalities. A wrong guess shows as a multiplier leaving its box or a row violating the
conditions; it is corrected and the QP solved again.
"""

import numpy as np

from skmargin._kernels.stored import add_rows, gather
from skmargin._solvers import kkt
from skmargin._solvers.dual import EXACT, Limits
from skmargin._solvers.qp import Unbounded, solve_unbounded
from skmargin._utils.jit import jit
from skmargin._utils.typing import Array

SHARP = 1e-6  # the violation from which SMO's guess is nearly always right
_ROUNDS = 8


class Guess:
    """A float64 Gram block (read-only), and a guess of which multipliers are free.

    `best` holds the best residuals and multipliers so far, `by_cvxopt` whether they are
    CVXOPT's, and `settled` whether further rounds are of no use.
    """

    def __init__(
        self, K: Array, r: Array, c: Array, lower: Array, upper: Array
    ) -> None:
        self._K, self._r, self._c, self._box = K, r, c, (lower, upper)
        self._free = (c > lower) & (c < upper)
        self._missing = 0.0  # from sum(c), after clipping
        self._repeated = False
        self.best, self.violation = (r, c), kkt.violation(r, c, lower, upper)
        self.by_cvxopt = self.settled = False

    def question(self) -> Unbounded:
        """Return the QP of the multipliers now thought to be free."""
        self._rows = rows = self._free.nonzero()[0]
        block = np.empty((len(rows), len(rows)))
        gather(self._K, rows, rows, block)
        return Unbounded(block, self._r.take(rows), self._missing)

    def learn(self, change: Array | None, goal: float) -> bool:
        """Take that QP's answer, and say whether another round is called for."""
        if change is None:
            self.settled = True
            return False
        r, c = self._r, self._c = self._r.copy(), self._c.copy()
        (lower, upper), free = self._box, self._free
        self._missing, clipped = _take_step(
            self._K, self._rows, change, self._missing, r, c, lower, upper, free
        )
        if clipped:
            return bool(free.any())
        violation = kkt.violation(r, c, lower, upper)
        if len(change) and violation <= max(self.violation, EXACT):
            self.best, self.violation, self.by_cvxopt = (r, c), violation, True
        if violation <= goal:
            self.settled = True
            return False
        excess = r - kkt.intercept(r, c, lower, upper)
        noise = np.abs(excess[free]).max(initial=0)
        admitted = (np.where(c == lower, excess, -excess) > noise) & (lower < upper)
        free |= admitted
        # Twice in a row with nothing to admit, what is left is rounding.
        self.settled = self._repeated and not admitted.any()
        self._repeated = not admitted.any()
        return not self.settled


def settle(guesses: list[Guess], limits: Limits) -> None:
    """Improve the guesses side by side, with one call of CVXOPT a round."""
    goal = min(EXACT, limits.tol)
    for _ in range(_ROUNDS):
        if not guesses:
            break
        limits.team.checkpoint()
        answers = solve_unbounded([guess.question() for guess in guesses])
        guesses = [
            guess
            for guess, answer in zip(guesses, answers, strict=True)
            if guess.learn(answer, goal)
        ]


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
    """Move as far as the box allows. Return what sum(c) lacks, and if it clipped."""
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
    clipped |= abs(missing) > 10 * kkt.ROUNDING * largest  # a singular block's doing
    add_rows(K, rows, change, np.intp(0), r)
    return missing, clipped
