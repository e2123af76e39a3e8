"""What every formulation takes, and what it returns."""

from typing import Any, NamedTuple

import numpy as np

from skmargin._kernels.gram import Gram
from skmargin._solver.precision import ON_BOUND
from skmargin._solver.problem import Solutions
from skmargin._utils.typing import Array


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

    def costs(self, C: Any) -> Array:
        """Return Cw. No weight means no multiplier, even at C = inf."""
        return np.where(self.weights > 0, self.by_row(C), 0.0) * self.weights

    def only(self, chosen: Array) -> TrainingSets:
        """Return the sets where `chosen` is true, without a guess."""
        rows, edges = self.by_row(chosen), np.append(0, self.sizes[chosen].cumsum())
        own = self.ids[rows], self.y[rows], self.weights[rows]
        return TrainingSets(self.gram, *own, edges)


class Machines(NamedTuple):
    """The models of a batch: f(x) = Σ coefficients K(row, x) + intercept."""

    coefficients: Array  # for each row
    sums: Array  # each row's f(x) less the intercept, at least as good as float32
    intercepts: Array
    violations: Array
    steps: Array
    by_cvxopt: Array
    impossible: Array  # a hard margin, or nu's, that the data does not have
    squared_norms: Array  # of f / unit, and exactly 0 where f is constant
    weights: Array  # as in `Solutions`
    epsilons: Array  # half the width of a regression's tube
    allowances: Array  # how far a one-class intercept was raised against rounding
    units: Array  # the size of f's values, against which they must be accurate

    @classmethod
    def of(cls, found: Solutions, sums: Array, intercepts: Array) -> Machines:
        """Return the models whose coefficients are the solver's multipliers."""
        return cls(
            coefficients=found.c,
            sums=sums,
            intercepts=intercepts,
            violations=found.violations,
            steps=found.steps,
            by_cvxopt=found.by_cvxopt,
            impossible=found.unbounded,
            squared_norms=found.squared_norms,
            weights=found.weights,
            epsilons=np.zeros(len(intercepts)),
            allowances=np.zeros(len(intercepts)),
            units=np.ones(len(intercepts)),
        )

    def times(self, sets: TrainingSets, units: Array) -> Machines:
        """Return models that were solved in these units. The violations stay."""
        weights, by_row = self.weights.copy(), sets.by_row(units)
        held = np.array([w is not None for w in weights])
        weights[held] *= units[held]
        return self._replace(
            coefficients=self.coefficients * by_row,
            sums=self.sums * by_row,
            intercepts=self.intercepts * units,
            weights=weights,
            epsilons=self.epsilons * units,
            allowances=self.allowances * units,
            units=units,
        )


def box(bounds: Array) -> tuple[Array, Array]:
    """Return the lower and upper ends of the ranges from 0 to these bounds."""
    return np.minimum(bounds, 0), np.maximum(bounds, 0)


def filled(room: Array, edges: Array, totals: Array) -> Array:
    """Fill each group's variables in turn, until they add up to its total."""
    sizes = edges[1:] - edges[:-1]
    totals = totals.repeat(sizes)
    # In shares of its own group, no sum is lost beside another group's larger ones.
    groups = np.arange(len(sizes)).repeat(sizes)
    usable = np.where(room > totals * (1 + ON_BOUND), totals, room)
    shares = np.divide(usable, totals, out=np.zeros(len(room)), where=usable > 0)
    before = np.append(0, shares.cumsum())
    left = 1 - (before[:-1] - before[edges[:-1]].repeat(sizes))
    rounding = ON_BOUND * before[1:]
    full = left + rounding >= shares
    partial = ~full & (left > rounding)
    start = np.where(full, usable, 0)
    start[partial] = (totals - np.bincount(groups, start)[groups])[partial]
    return np.clip(start, 0, room)
