"""Text beside heavy columns, whose weights are small differences of huge terms.

Kernel values would lose the text to rounding, so those weights are kept apart.
"""

from collections.abc import Callable

import numpy as np

from skmargin._kernels.vectors import Vectors, principal_axes
from skmargin._solver import cost, precision
from skmargin._solver.certify import certify
from skmargin._solver.iterate import Iterate
from skmargin._solver.low_rank import gives_weights, match_weights
from skmargin._solver.problem import Limits, Problems, Solutions
from skmargin._utils.typing import Array

type Solver = Callable[[Problems, Limits], Solutions]


def penalty_units(iterate: Iterate, x: Vectors) -> Array:
    """Return the penalty at which a multiplier's range moves a residual by about 1."""
    ranges = iterate.upper - iterate.lower
    mean_range = iterate.totals(ranges) / iterate.totals(ranges > 0).clip(min=1)
    return np.maximum(x.spread, 1 / mean_range.clip(min=1e-100))


def method_of_multipliers(
    problem: Iterate, x: Vectors, start: Array, solve: Solver
) -> bool:
    """Solve one problem as a series of well-scaled ones; say if that met `tol`.

    Each has the heavy columns U damped by d, and stands on the last one's weights λ.
    Its own are (1 - d) λ + d Uᵀc, which at the fixed point is Uᵀc.
    """
    if abs(problem.c.sum()) > precision.CONSISTENT * np.abs(problem.c).sum():
        return False  # the columns' means are then part of the problem
    rows, ids = np.unique(problem.ids, return_inverse=True)
    U = x.heavy_part(rows)
    U -= U.mean(axis=0)
    rotation = principal_axes(U)
    U = U @ rotation
    variances, weights = U.var(axis=0) + 1e-300, np.zeros(len(x.heavy))
    tol, unit = problem.tol[0], penalty_units(problem, x)[0]
    limits = problem.limits._replace(tol=tol / 4, exact=True)
    for penalty in cost.HEAVY_PENALTIES:
        if problem.steps_left[0] <= 0:
            break
        damping = np.minimum(penalty * unit / variances, 1)
        weights *= 1 - damping
        damped = Problems(
            problem.gram.with_heavy_part(rows, U * np.sqrt(damping)),
            ids,
            problem.t - (U @ weights)[ids],
            problem.lower,
            problem.upper,
            problem.edges,
            problem.n_groups,
            start=problem.c.copy(),
        )
        found = solve(damped, limits._replace(max_steps=int(problem.steps_left[0])))
        problem.c[:] = found.c
        problem.steps += found.steps
        weights += damping * (found.c @ U[ids])
        settle_heavy(problem, x, rotation @ weights)
        if not problem.holds_weights[0]:
            problem.refresh(np.arange(len(ids)))
        if certify(problem, np.ones(1, bool)).at_most[0] <= tol:
            return True
    if problem.steps_left[0] > 0 and not problem.holds_weights[0]:
        # If a heavy column alone parts the classes, rounding has by now swamped c.
        problem.jump(np.arange(len(ids)), start)
    return False


def settle_heavy(problem: Iterate, x: Vectors, weights: Array) -> None:
    """Make c give the heavy columns' weights, and hold them if rounding blurs them."""
    U = x.heavy_part(problem.ids)
    sizes = np.abs(U).max(axis=0) + 1e-300
    for _ in range(3):  # some multipliers may have met their bounds
        problem.c[:] = match_weights(problem, problem.c, U / sizes, weights / sizes)
        if gives_weights(problem.c, U, weights, precision.ON_BOUND):
            break
    problem.weights[0], problem.holds_weights[0] = None, False
    reach = problem.gram.reach[problem.ids]
    blur = precision.EPSILON * (reach @ np.abs(problem.c)) * reach.max()
    if blur > precision.TOLERATED_BLUR * problem.tol[0] and gives_weights(
        problem.c, U, weights, precision.CONSISTENT
    ):
        V = x.matrix(problem.ids, int(problem.gram.rank))
        w = problem.c @ V
        w[x.heavy] = weights
        problem.hold_weights(V, w)
