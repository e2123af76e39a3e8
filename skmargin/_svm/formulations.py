"""Each model's dual, posed for the one solver, and its solution in the model's terms.

A formulation takes a batch of training sets. Its parameters are numbers, or arrays with
a value for each set. A row of weight 0 takes no part, but still gets its `sums`.
"""

from typing import Any, NamedTuple

import numpy as np

from skmargin._kernels.gram import Gram
from skmargin._solver.precision import EPSILON, ON_BOUND, RESOLUTION
from skmargin._solver.problem import Limits, Problems, Solutions
from skmargin._solver.solve import solve
from skmargin._utils.rows import ranges
from skmargin._utils.typing import Array

_RESCALINGS = 8
_FINEST_MARGIN = 400 / RESOLUTION  # against the kernel's values; finer is rounding


class TrainingSets(NamedTuple):
    """Weighted rows of a Gram matrix, one set after another."""

    gram: Gram
    ids: Array
    y: Array  # targets, or +1 for a set's first class and then -1 for its second
    weights: Array
    edges: Array
    guess: Array | None = None  # coefficients to start near

    @property
    def sizes(self) -> Array:
        """How many rows each set has."""
        return self.edges[1:] - self.edges[:-1]

    def by_row(self, values: Any) -> Any:
        """Repeat each set's value for its rows."""
        return values.repeat(self.sizes) if isinstance(values, np.ndarray) else values

    def totals(self, values: Array) -> Array:
        """Add up the rows' values for each set."""
        count = len(self.edges) - 1
        return np.bincount(np.arange(count).repeat(self.sizes), values, count)


class Machines(NamedTuple):
    """The models of a batch: f(x) = Σ coefficients K(row, x) + intercept."""

    coefficients: Array  # for each row
    sums: Array  # each row's f(x) less the intercept, at least as good as float32
    intercepts: Array
    violations: Array
    steps: Array
    by_cvxopt: Array
    impossible: Array  # a hard margin, or nu's, that the data does not have
    squared_norms: Array
    weights: Array  # as in `Solutions`
    epsilons: Array  # half the width of a regression's tube


def _machines(
    found: Solutions, sums: Array, intercepts: Array, **changes: Any
) -> Machines:
    shared = (
        found.violations,
        found.steps,
        found.by_cvxopt,
        found.unbounded,
        found.squared_norms,
    )
    return Machines(
        found.c, sums, intercepts, *shared, found.weights, 0 * intercepts
    )._replace(**changes)


def _rescaled(machines: Machines, sets: TrainingSets, unit: Array) -> Machines:
    """Multiply each model by its unit."""
    weights, by_row = machines.weights.copy(), sets.by_row(unit)
    for p in np.flatnonzero(np.not_equal([w is None for w in weights], True)):
        weights[p] = weights[p] * unit[p]
    return machines._replace(
        coefficients=machines.coefficients * by_row,
        sums=machines.sums * by_row,
        intercepts=machines.intercepts * unit,
        squared_norms=machines.squared_norms * unit**2,
        weights=weights,
        epsilons=machines.epsilons * unit,
    )


def _filled(room: Array, edges: Array, totals: Array) -> Array:
    """Fill each group's variables in turn, until they add up to its total."""
    sizes, before = edges[1:] - edges[:-1], np.append(0, room.cumsum())
    left = (totals + before[edges[:-1]]).repeat(sizes) - before[:-1]
    rounding = np.minimum(ON_BOUND * before[1:], 1e-6 * totals.repeat(sizes))
    return np.where(left + rounding >= room, room, np.where(left > rounding, left, 0))


def c_classification(sets: TrainingSets, C: Any, limits: Limits) -> Machines:
    """t = y, with c in [0, Cw] or [-Cw, 0] by class, adding up to 0."""
    # No weight means no multiplier, even at C = inf.
    bounds = sets.y * np.where(sets.weights > 0, sets.by_row(C), 0.0) * sets.weights
    box = np.minimum(bounds, 0), np.maximum(bounds, 0)
    found = solve(
        Problems(sets.gram, sets.ids, sets.y, *box, sets.edges, guess=sets.guess),
        limits,
    )
    return _machines(found, sets.y - found.r, found.offsets[:, 0])


def nu_classification(sets: TrainingSets, nu: Any, limits: Limits) -> Machines:
    """t = 0, with c in [0, w] or [-w, 0] by class, and each class's adding up to ±νW/2.

    The offsets are b ∓ ρ, and dividing by the margin ρ gives the model. `tol` applies
    to that, so the problem is scaled up until ρ is about 1. An infeasible ν is lowered.
    """
    gram, first = sets.gram, sets.y > 0
    edges = np.append(
        np.c_[sets.edges[:-1], sets.edges[:-1] + sets.totals(first)], len(first)
    ).astype(np.intp)
    whole, own = sets.totals(sets.weights), sets.totals(sets.weights * first)
    half = np.minimum(nu * whole / 2, np.minimum(own, whole - own))
    contested = half > 0
    terms = sets.totals(sets.weights * gram.reach[sets.ids] ** 2) / np.maximum(
        sets.totals(sets.weights > 0), 1
    )
    scale = np.divide(1, terms, out=np.ones(len(half)), where=terms > 0)
    most_scale = scale / _FINEST_MARGIN
    start = sets.y * _filled(sets.weights, edges, half.repeat(2)) * sets.by_row(scale)
    guess, steps = sets.guess, np.zeros(len(half))
    if guess is not None:
        guess = guess * sets.by_row(
            2 * half * scale / (sets.totals(np.abs(guess)) + 1e-300)
        )

    for _ in range(_RESCALINGS):
        bounds = sets.y * sets.weights * sets.by_row(scale)
        box = np.minimum(bounds, 0), np.maximum(bounds, 0)
        left = (
            limits.max_steps
            if limits.max_steps < 0
            else int(limits.max_steps - steps.max())
        )
        problems = Problems(
            gram, sets.ids, 0 * sets.y, *box, edges, 2, np.clip(start, *box), guess
        )
        found = solve(problems, limits._replace(max_steps=left))
        steps += found.steps
        margin = (found.offsets[:, 1] - found.offsets[:, 0]) / 2
        none = (found.squared_norms == 0) | ((scale >= most_scale) & (margin < 0.5))
        coarse = (
            contested & ~none & (found.violations > limits.tol * margin) & (margin < 1)
        )
        if not coarse.any() or 0 <= limits.max_steps <= steps.max():
            break
        growth = np.where(coarse, 1.5 / np.maximum(margin, found.violations + 1e-12), 1)
        growth = np.maximum(np.minimum(growth, 1.01 * most_scale / scale), 1)
        # A multiplier on its bound must stay on it, to the last digit.
        scale, guess = scale * growth, None
        bounds, on_bound = sets.y * sets.weights * sets.by_row(scale), found.c == bounds
        start = np.where(on_bound, bounds, found.c * sets.by_row(growth))

    cut_short = (steps >= limits.max_steps) & (limits.max_steps >= 0)
    impossible = contested & ~cut_short & (none | (margin <= found.violations))
    unit = 1 / np.where(margin > 0, margin, np.maximum(found.violations, 1))
    intercepts = np.where(
        contested, found.offsets.mean(axis=1), np.sign(2 * own - whole) / unit
    )
    machines = _machines(
        found,
        -found.r,
        intercepts,
        violations=found.violations * unit,
        steps=steps,
        impossible=impossible,
    )
    return _rescaled(machines, sets, unit)


def location_and_scale(sets: TrainingSets) -> tuple[Array, Array]:
    """Return each set's weighted mean and deviation; for constant targets, 1."""
    shares = sets.weights / sets.by_row(sets.totals(sets.weights))
    # Measuring from one target keeps equal targets' deviation at exactly 0.
    used = sets.weights.nonzero()[0]
    origin = sets.y[used[used.searchsorted(sets.edges[:-1])]]
    offsets = (sets.y - sets.by_row(origin)) * (shares > 0)
    size = np.abs(offsets).max() or 1.0  # or the squares might overflow
    mean = sets.totals(shares * offsets)
    deviation = size * np.sqrt(
        sets.totals(shares * ((offsets - sets.by_row(mean)) / size) ** 2)
    )
    return origin + mean, np.where(deviation > 0, deviation, 1.0)


def _regression(
    sets: TrainingSets, C: Any, epsilon: Any, nu: Any, limits: Limits
) -> Machines:
    """Each row has a variable in [0, Cw] and one in [-Cw, 0]; their sum is its coefficient."""
    mean, unit = location_and_scale(sets)
    sizes = sets.sizes.repeat(2)
    rows, signs = (
        ranges(sets.edges[:-1].repeat(2), sizes),
        np.tile([1.0, -1.0], len(mean)).repeat(sizes),
    )
    edges = np.append(0, sizes.cumsum())
    room = (np.where(sets.weights > 0, sets.by_row(C / unit), 0.0) * sets.weights)[rows]
    t = ((sets.y - sets.by_row(mean)) / sets.by_row(unit))[rows] - signs * sets.by_row(
        epsilon / unit
    )[rows]
    guess = None if sets.guess is None else (sets.guess / sets.by_row(unit))[rows]
    box = np.minimum(signs * room, 0), np.maximum(signs * room, 0)
    problems = Problems(
        sets.gram, sets.ids[rows], t, *box, edges[::2].copy(), guess=guess
    )
    if nu is not None:
        halves = (nu * C / unit * sets.totals(sets.weights) / 2).repeat(2)
        problems = problems._replace(
            edges=edges, n_groups=2, start=signs * _filled(room, edges, halves)
        )
    found = solve(problems, limits)
    machines = _machines(
        found,
        (t - found.r)[signs > 0],
        found.offsets.mean(axis=1),
        coefficients=np.bincount(rows, found.c),
        epsilons=epsilon / unit
        if nu is None
        else np.maximum(found.offsets @ [0.5, -0.5], 0),
    )
    machines = _rescaled(machines, sets, unit)
    return machines._replace(intercepts=machines.intercepts + mean)


def epsilon_regression(
    sets: TrainingSets, C: Any, epsilon: Any, limits: Limits
) -> Machines:
    """t = y ∓ ε for a row's two variables, all adding up to 0. `tol` is in deviations."""
    return _regression(sets, C, epsilon, None, limits)


def nu_regression(sets: TrainingSets, C: Any, nu: Any, limits: Limits) -> Machines:
    """t = y, with the two halves adding up to ±CνW/2. Their offsets are b ± ε."""
    return _regression(sets, C, 0.0, nu, limits)


def one_class(sets: TrainingSets, nu: Any, limits: Limits) -> Machines:
    """t = 0, with c in [0, w] adding up to νW.

    Only rows on their upper bound, which weigh at most νW, may score below zero. So the
    intercept is raised by all that the violation and rounding could take from the rest.
    """
    gram, total = sets.gram, nu * sets.totals(sets.weights)
    reach = gram.reach[sets.ids]
    typical = sets.totals(sets.weights * reach**2) * nu
    unit = np.where(typical > 0, np.minimum(typical, 1), 1)  # keeps a tiny nu exact
    upper = np.minimum(sets.weights, 2 * sets.by_row(total)) / sets.by_row(unit)
    guess = None if sets.guess is None else sets.guess / sets.by_row(unit)
    start = _filled(upper, sets.edges, total / unit)
    found = solve(
        Problems(
            gram, sets.ids, 0 * upper, 0 * upper, upper, sets.edges, 1, start, guess
        ),
        limits,
    )
    mass, n_terms = sets.totals(reach * found.c), sets.by_row(sets.totals(found.c > 0))
    rounding = (
        gram.product_error(sets.ids, n_terms, np.float64) + EPSILON * n_terms * reach
    )
    allowance = (
        np.maximum.reduceat(rounding * (sets.weights > 0), sets.edges[:-1]) * mass
    )
    intercepts = found.offsets[:, 0] + found.violations + 4 * allowance
    return _rescaled(
        _machines(found, -found.r, intercepts, violations=found.violations * unit),
        sets,
        unit,
    )
