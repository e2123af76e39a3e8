"""What a solver returns."""

import math
from typing import NamedTuple

import numpy as np

from skmargin._solvers import kkt
from skmargin._solvers.dual import Dual
from skmargin._utils.jit import jit
from skmargin._utils.typing import Array


class Solution(NamedTuple):
    """A dual's multipliers, and what is known of them."""

    c: Array
    intercept: float
    violation: float
    margin: float
    solver: str
    steps: int
    weights: Array | None = None  # given where they are more exact than Vᵀc


def better(earlier: Solution | None, later: Solution) -> Solution:
    """Choose by violation near the optimum. Far from it, that says little."""
    return earlier if earlier and earlier.violation < min(later.violation, 1) else later


def dual_solution(dual: Dual) -> Solution:
    """Verify and describe the current multipliers."""
    violation = max(dual.verify(), dual.noise)
    intercept = kkt.intercept(dual.r, dual.c, dual.lower, dual.upper)
    return Solution(
        dual.c.copy(), intercept, violation, _margin(dual), dual.solver, dual.steps
    )


def primal_solution(dual: Dual, V: Array, weights: Array) -> Solution | None:
    """Describe the multipliers by way of a weight vector, if it really is theirs.

    On a column such as a timestamp, the rounding of c alone moves Vᵀc by more than any
    tolerance allows. The solver's own weights do not suffer from that.
    """
    c, lower, upper = dual.c.copy(), dual.lower, dual.upper
    support = c.nonzero()[0]
    sizes = np.abs(c[support]) @ np.abs(V[support])
    if not (len(support) and (np.abs(weights - c @ V) <= 1e-8 * sizes + 1e-300).all()):
        return None
    state = (dual.t - V @ weights, c, lower, upper)
    norm = math.sqrt(weights @ weights) if np.ptp(V @ weights) > 1e-9 else 0
    margin = 2 / norm if norm else math.inf
    return Solution(
        c,
        kkt.intercept(*state),
        kkt.violation(*state),
        margin,
        "cvxopt",
        dual.steps,
        weights,
    )


def _margin(dual: Dual) -> float:
    """Return 2 / |w|, from |w|² = cᵀKc."""
    squared_norm, variation, doubt, n_unsure = norm_terms(
        dual.t, dual.r, dual.c, dual.error
    )
    if n_unsure:
        work = dual.gram.product_work(n_unsure, int(np.count_nonzero(dual.c)))
        if work < 5e4 + dual.work / 50 or doubt > 1e-3 * abs(squared_norm):
            dual.refresh(dual.c.nonzero()[0][dual.error[dual.c != 0] > 0])
            squared_norm, variation, _, _ = norm_terms(
                dual.t, dual.r, dual.c, dual.error
            )
    if variation < 1e-9 and variation <= 1e-9 * np.abs(dual.c).sum() * dual.spread:
        return math.inf
    return 2 / math.sqrt(squared_norm) if squared_norm > 0 else math.nan


@jit(nogil=False)
def norm_terms(
    t: Array, r: Array, c: Array, error: Array
) -> tuple[float, float, float, int]:
    """Return cᵀKc, the range of Kc on the support, an error, and its inexact terms."""
    total = doubt = 0.0
    low, high, n_unsure = np.inf, -np.inf, 0
    for k in range(len(c)):
        if c[k] != 0:
            value = t[k] - r[k]
            total += c[k] * value
            doubt += (c[k] * error[k]) ** 2
            low, high = min(low, value), max(high, value)
            n_unsure += error[k] > 0
    return total, high - low, math.sqrt(doubt), n_unsure
