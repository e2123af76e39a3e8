"""The dual of the nu-support vector classifier.

The two classes' offsets are b ∓ ρ, and dividing by the margin ρ gives the model. `tol`
applies to that model, but ρ is known only afterwards, and may be tiny or 0. So a dual
whose ρ proves too small is scaled up until ρ is about 1, and solved on from there. Its
scale is then the C of the equivalent C-SVC. That gets ever harder as C grows, so the
search for a first sign of ρ has a budget of steps.
"""

from typing import Any

import numpy as np

from skmargin._solver.cost import searching_steps
from skmargin._solver.precision import PROMISED, RESOLUTION
from skmargin._solver.problem import Limits, Problems, Solutions
from skmargin._solver.solve import solve
from skmargin._svm.formulations.sets import Machines, TrainingSets, box, filled
from skmargin._utils.typing import Array

_MOST_ROUNDS = 9
_FINEST_MARGIN = 400 / RESOLUTION  # against the kernel's values; finer is rounding
_FAINTEST_FEATURE = 1e-4  # of the kernel's values; a fainter one may pass for w = 0


def nu_classification(sets: TrainingSets, nu: Any, limits: Limits) -> Machines:
    """t = 0, with c in [0, w] or [-w, 0] by class, adding up to ±νW/2 in each.

    An infeasible ν is lowered, which a fold of a feasible problem may need.
    """
    whole = sets.totals(sets.weights)
    first = sets.totals(sets.weights * (sets.y > 0))
    second = sets.totals(sets.weights * (sets.y < 0))
    half = np.minimum(nu * whole / 2, np.minimum(first, second))
    dual = _ScaledDual(sets, half, limits)
    for _ in range(_MOST_ROUNDS):
        if not dual.sharpen():
            break

    found, margin = dual.found, dual.margin
    # Without a margin there is no model, except that `max_steps` must leave one.
    unit = 1 / np.where(margin > 0, margin, np.maximum(found.violations, 1))
    intercepts = np.where(
        half > 0, found.offsets.mean(axis=1), np.sign(first - second) / unit
    )
    no_margin = dual.is_hopeless() | (margin <= found.violations)
    machines = Machines.of(found, -found.r, intercepts).times(sets, unit)
    return machines._replace(
        violations=found.violations * unit,
        impossible=dual.can_go_on & no_margin,
        squared_norms=found.squared_norms * unit**2,
        units=np.ones(len(unit)),
    )


class _ScaledDual:
    """A batch's solutions with bounds of scale × w, and sums of ±scale × `half`."""

    def __init__(self, sets: TrainingSets, half: Array, limits: Limits) -> None:
        self.sets, self.half, self.limits = sets, half, limits
        self.tol = np.broadcast_to(limits.tol, len(half))
        terms = sets.totals(sets.weights * sets.gram.reach[sets.ids] ** 2)
        counts = sets.totals(sets.weights > 0)
        self.scale = np.divide(counts, terms, out=np.ones(len(half)), where=terms > 0)
        self._plain_scale = self.scale  # at which the terms of a sum are about 1
        self._faintest: float | None = None  # worked out before any set is given up
        self._patience = searching_steps(counts)  # what is left of it

        bounds = _bounds(sets, self.scale)
        totals = (half * self.scale).repeat(2)
        start = sets.y * filled(np.abs(bounds), _class_edges(sets), totals)
        guess = None if sets.guess is None else self._scaled_guess(sets.guess, bounds)
        self.found = _solve(sets, bounds, start, guess, limits)

    @property
    def margin(self) -> Array:
        """ρ, at the present scale."""
        return (self.found.offsets[:, 1] - self.found.offsets[:, 0]) / 2

    @property
    def can_go_on(self) -> Array:
        """Which sets have both classes, and steps left."""
        most = self.limits.max_steps
        return (self.half > 0) & ((most < 0) | (self.found.steps < most))

    def is_hopeless(self) -> Array:
        """Say which sets have no margin that float64, or the budget, could resolve."""
        flat, narrow = self._looks_flat(), self.margin < 0.5
        widest = np.minimum(2 * np.abs(self.margin) + 20 * self.found.violations, 1)

        def is_beyond(reached: Array) -> Array:
            too_fine = narrow & (widest <= reached * _FINEST_MARGIN)
            return flat & (reached >= _FAINTEST_FEATURE) | too_fine

        reached = self.scale / self._plain_scale
        if self._faintest is None and is_beyond(reached).any():
            self._faintest = _faintest_share(self.sets, self.limits)
        is_spent = (self._patience <= 0) & (self.margin <= self.found.violations)
        return is_spent | is_beyond(reached * (self._faintest or 1))

    def sharpen(self) -> bool:
        """Scale up and solve the sets that need it. Say whether there were any."""
        found, margin, flat = self.found, self.margin, self._looks_flat()
        finished = found.by_cvxopt & self.limits.exact
        goal = np.where(finished, np.minimum(self.tol, PROMISED), self.tol)
        coarse = flat | (found.violations > goal * margin) & (margin < 1)
        chosen = coarse & self.can_go_on & ~self.is_hopeless()
        if not chosen.any():
            return False

        faint_scale = self._plain_scale / (self._faintest or 1)
        wanted = 1.5 * self.scale / np.maximum(margin, found.violations + 1e-12)
        wanted = np.minimum(wanted, 1.01 * faint_scale / _FINEST_MARGIN)
        wanted = np.maximum(np.where(flat, faint_scale, wanted), self.scale)
        unseen, steps = chosen & (margin <= found.violations), found.steps.copy()
        if unseen.any():
            self._solve_at(wanted, unseen, self._patience[unseen].max())
            self._patience -= found.steps - steps
        if (seen := chosen & ~unseen).any():
            self._solve_at(wanted, seen, np.inf)
        return True

    def _looks_flat(self) -> Array:
        """Say where w = 0, or ρ is negative, as an indefinite kernel can make it."""
        found = self.found
        return (found.squared_norms == 0) | (self.margin < -2 * found.violations)

    def _solve_at(self, scale: Array, chosen: Array, most_steps: float) -> None:
        sets, found, rows = self.sets, self.found, self.sets.by_row(chosen)
        scale = np.where(chosen, scale, self.scale)
        bounds = _bounds(sets, scale)
        grown = np.clip(found.c * sets.by_row(scale / self.scale), *box(bounds))
        # A multiplier on its bound must stay on it, to the last digit.
        start = np.where(found.c == _bounds(sets, self.scale), bounds, grown)
        limits, steps = self.limits._replace(tol=self.tol[chosen]), found.steps[chosen]
        if limits.max_steps >= 0:
            most_steps = min(most_steps, limits.max_steps - steps.max())
        if most_steps < np.inf:
            limits = limits._replace(max_steps=int(most_steps))
        better = _solve(sets.only(chosen), bounds[rows], start[rows], None, limits)
        for name, values in better._asdict().items():
            getattr(found, name)[rows if name in ("c", "r") else chosen] = values
        found.steps[chosen] += steps
        self.scale = scale

    def _scaled_guess(self, guess: Array, bounds: Array) -> Array:
        """Scale a model's coefficients to these sums, keeping them on their bounds."""
        sets = self.sets
        shares = np.divide(guess, bounds, out=np.zeros(len(guess)), where=bounds != 0)
        largest = np.maximum.reduceat(np.append(shares, 0), sets.edges[:-1])
        by_sum = sets.totals(np.abs(guess)) / (2 * self.half * self.scale + 1e-300)
        on_bound = shares >= sets.by_row(np.maximum(largest * (1 - 1e-9), by_sum / 2))
        scaled = guess / sets.by_row(np.where(by_sum > 0, by_sum, 1))
        return np.where(on_bound & (shares > 0), bounds, scaled)


def _bounds(sets: TrainingSets, scale: Array) -> Array:
    return sets.y * sets.weights * sets.by_row(scale)


def _class_edges(sets: TrainingSets) -> Array:
    edges = sets.edges.repeat(2)[:-1]
    edges[1::2] += sets.totals(sets.y > 0).astype(np.intp)
    return edges


def _solve(
    sets: TrainingSets, bounds: Array, start: Array, guess: Array | None, limits: Limits
) -> Solutions:
    t, edges = np.zeros(len(start)), _class_edges(sets)
    problems = Problems(sets.gram, sets.ids, t, *box(bounds), edges, 2, start, guess)
    return solve(problems, limits)


def _faintest_share(sets: TrainingSets, limits: Limits) -> float:
    """Return the least share of the kernel's values that any one feature makes up.

    The solver resolves each feature of the linear kernel on its own, so a margin in a
    column of ratios counts even beside a column of timestamps.
    """
    rows, x = np.unique(sets.ids[sets.weights > 0]), sets.gram.vectors
    if x and len(x.heavy):  # the text counts as one feature
        return float(x.spread / np.mean(sets.gram.reach[rows] ** 2))
    V = sets.gram.features(rows, limits.memory)
    if V is None or not (varies := np.ptp(V, axis=0) > 0).any():
        return 1.0
    return float(V.var(axis=0)[varies].min() / (V**2).sum(axis=1).mean())
