"""The dual of the one-class support vector machine."""

from typing import Any

import numpy as np

from skmargin._solver.kkt import best_response_offset
from skmargin._solver.precision import EPSILON
from skmargin._solver.problem import Limits, Problems, Solutions
from skmargin._solver.solve import solve
from skmargin._svm.formulations.sets import Machines, TrainingSets, filled
from skmargin._utils.typing import Array


def one_class(sets: TrainingSets, nu: Any, limits: Limits) -> Machines:
    """t = 0, with c in [0, w] adding up to νW. At most νW of weight scores below 0."""
    total = nu * sets.totals(sets.weights)
    score_size = nu * sets.totals(sets.weights * sets.gram.reach[sets.ids] ** 2)
    unit = np.where(score_size > 0, np.minimum(score_size, 1), 1)  # for a tiny nu
    by_row, zeros = sets.by_row(unit), np.zeros(len(sets.ids))
    # A bound far beyond the sum would only make the problem look badly conditioned.
    upper = np.minimum(sets.weights, 2 * sets.by_row(total)) / by_row
    problems = Problems(sets.gram, sets.ids, zeros, zeros, upper, sets.edges)._replace(
        start=filled(upper, sets.edges, total / unit),
        guess=None if sets.guess is None else sets.guess / by_row,
    )
    found = solve(problems, limits)
    allowances = _rounding(sets, found.c)
    intercepts = _boundaries(sets, upper, found, limits) + allowances
    machines = Machines.of(found, -found.r, intercepts)._replace(allowances=allowances)
    return machines.times(sets, unit)._replace(violations=found.violations * unit)


def _boundaries(
    sets: TrainingSets, upper: Array, found: Solutions, limits: Limits
) -> Array:
    """Return intercepts that flag only rows on their bounds, which weigh at most νW."""
    rising = np.where(found.c < upper, found.r, -np.inf)
    highest = np.maximum.reduceat(rising, sets.edges[:-1])
    boundaries = np.maximum(found.offsets[:, 0], highest)
    if not limits.exact:  # the residuals may be float32's
        return np.maximum(boundaries, found.offsets[:, 0] + found.violations)
    # Far from the optimum that would flag nothing, so take the ν-quantile instead.
    for p in np.flatnonzero(found.violations > limits.tol):
        own = slice(sets.edges[p], sets.edges[p + 1])
        ids, c, r = sets.ids[own], found.c[own], found.r[own]
        if found.weights[p] is None:
            r = -sets.gram.product(ids, ids[c > 0], c[c > 0], np.float64, limits.team)
        boundaries[p] = best_response_offset(r, c, np.zeros(len(c)), upper[own])
    return boundaries


def _rounding(sets: TrainingSets, c: Array) -> Array:
    """Bound how far a prediction's float64 sums may differ from the solver's."""
    reach, n_terms = sets.gram.reach[sets.ids], sets.by_row(sets.totals(c > 0))
    errors = sets.gram.product_error(sets.ids, n_terms, np.float64)
    errors = (errors + EPSILON * n_terms * reach) * (sets.weights > 0)
    return 4 * np.maximum.reduceat(errors, sets.edges[:-1]) * sets.totals(reach * c)
