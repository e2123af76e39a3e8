"""The duals of support vector regression.

A row has a variable in [0, Cw] and one in [-Cw, 0], and their sum is its coefficient.
The solver sees standardised targets, so `tol` and the violations are in deviations.
"""

from typing import Any

import numpy as np

from skmargin._solver.problem import Limits, Problems
from skmargin._solver.solve import solve
from skmargin._svm.formulations.sets import Machines, TrainingSets, box, filled
from skmargin._utils.rows import ranges
from skmargin._utils.typing import Array


def epsilon_regression(
    sets: TrainingSets, C: Any, epsilon: Any, limits: Limits
) -> Machines:
    """t = y ∓ ε for a row's two variables, all adding up to 0."""
    return _regression(sets, C, epsilon, None, limits)


def nu_regression(sets: TrainingSets, C: Any, nu: Any, limits: Limits) -> Machines:
    """t = y, with the two halves adding up to ±CνW/2. Their offsets are b ± ε."""
    return _regression(sets, C, 0.0, nu, limits)


def location_and_scale(sets: TrainingSets) -> tuple[Array, Array]:
    """Return each set's weighted mean and deviation; for constant targets, 1."""
    shares = sets.weights / sets.by_row(sets.totals(sets.weights))
    # Measuring from one target keeps equal targets' deviation at exactly 0.
    used = sets.weights.nonzero()[0]
    origin = sets.y[used[used.searchsorted(sets.edges[:-1])]]
    offsets = (sets.y - sets.by_row(origin)) * (shares > 0)
    size = np.abs(offsets).max() or 1.0  # or the squares might overflow
    mean = sets.totals(shares * offsets)
    squares = ((offsets - sets.by_row(mean)) / size) ** 2
    deviation = size * np.sqrt(sets.totals(shares * squares))
    return origin + mean, np.where(deviation > 0, deviation, 1.0)


def _regression(
    sets: TrainingSets, C: Any, epsilon: Any, nu: Any, limits: Limits
) -> Machines:
    mean, unit = location_and_scale(sets)
    C, epsilon = C / unit, epsilon / unit
    targets = (sets.y - sets.by_row(mean)) / sets.by_row(unit)

    sizes = sets.sizes.repeat(2)  # of the halves
    rows, edges = ranges(sets.edges[:-1].repeat(2), sizes), np.append(0, sizes.cumsum())
    signs, room = np.tile([1.0, -1.0], len(mean)).repeat(sizes), sets.costs(C)[rows]
    t = targets[rows] - signs * sets.by_row(epsilon)[rows]
    problems = Problems(sets.gram, sets.ids[rows], t, *box(signs * room), edges)
    if sets.guess is not None:
        problems = problems._replace(guess=(sets.guess / sets.by_row(unit))[rows])

    if nu is None:
        # Without a tube, both variables could grow at no cost, so the first does all.
        tubeless = sets.by_row(epsilon == 0)[rows]
        whole = np.where(signs > 0, room, 0)[tubeless]
        problems.lower[tubeless], problems.upper[tubeless] = -whole, whole
        found = solve(problems._replace(edges=edges[::2].copy()), limits)
    else:
        totals = nu * C * sets.totals(sets.weights) / 2
        start = signs * filled(room, edges, totals.repeat(2))
        found = solve(problems._replace(n_groups=2, start=start), limits)
        epsilon = np.maximum(found.offsets[:, 0] - found.offsets[:, 1], 0) / 2

    machines = Machines.of(found, (t - found.r)[signs > 0], found.offsets.mean(axis=1))
    coefficients = np.bincount(rows, found.c)
    machines = machines._replace(coefficients=coefficients, epsilons=epsilon)
    machines = machines.times(sets, unit)
    return machines._replace(intercepts=machines.intercepts + mean)
