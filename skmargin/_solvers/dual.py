"""One dual problem, and the state of its solution."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from skmargin._kernels.gram import Gram
from skmargin._solvers import kkt
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array

EXACT = 1e-9  # the violation that CVXOPT's step aims for
PROMISED = 5e-8  # and the one that it must reach on well-scaled data
_SAMPLE = 96  # rows recomputed to measure the rounding error
_SAFETY = 8  # times the worst of them
_NEGLIGIBLE_ERROR = 1e-10
# Multipliers times kernel values beyond this leave float64 no digits for a residual.
_RESOLUTION = 4e12
_SINGLE_RESOLUTION = 3e5  # likewise for float32


class Problem(NamedTuple):
    """A dual on the rows `ids` of a Gram matrix."""

    gram: Gram
    ids: Array
    t: Array
    lower: Array
    upper: Array

    @property
    def strain(self) -> float:
        """How large the terms of a residual may get, whose sum is about 1."""
        return float((self.upper - self.lower).max()) * (self.gram.typical or 1)


def screening_dtype(gram: Gram, strain: float) -> type:
    """Under strain, float32's rounding would make K look indefinite."""
    return gram.screening_dtype if strain < _SINGLE_RESOLUTION else np.float64


class Limits(NamedTuple):
    """What a solver has to reach, and what it may use."""

    tol: float
    max_steps: int  # negative for no limit
    memory: float  # bytes
    shrinking: bool
    team: Team
    polish: bool = True  # whether to go on past `tol`, to the exact solution
    report: Callable[[float], None] = lambda fraction: None


class Dual:
    """Multipliers c and residuals r, with a bound on each residual's error."""

    def __init__(self, problem: Problem, limits: Limits, start: Array | None) -> None:
        self.gram, self.ids, self.t, self.lower, self.upper = problem
        self.limits = limits
        self.team = limits.team
        self.strain = problem.strain
        self.dtype = screening_dtype(self.gram, self.strain)
        self.c = np.zeros(len(self.t))
        self.r = self.t.copy()
        self.error = np.zeros(len(self.t))
        self._may_calibrate = False
        self.steps = 0
        self.work = 0.0
        self.solver = "smo"
        # The low-rank form of a linear kernel never adds those terms up.
        if self.strain > _RESOLUTION / 100 and (
            self.strain > 1e40 or self.features is None
        ):
            self.lower = np.maximum(self.lower, -self.ceiling)
            self.upper = np.minimum(self.upper, self.ceiling)
        if start is not None:
            self.start_from(start)

    def start_from(self, start: Array) -> None:
        """Fit any guess into the box, and keep as much of it as helps."""
        c = np.clip(start, self.lower, self.upper)
        c = kkt.rebalance(c, self.lower, self.upper, 0.0)
        everything = np.arange(len(c))
        pushed = self.product(everything, everything, c, self.dtype)
        gain, cost = float(self.t @ c), float(c @ pushed)
        scale = gain / cost if cost > 2 * gain else 1.0
        self.c, self.r = scale * c, self.t - scale * pushed
        self.error = self.gram.rounding(self.ids, self.ids, self.c, self.dtype)

    @property
    def violation(self) -> float:
        """The KKT violation; exact after `verify`."""
        return kkt.violation(self.r, self.c, self.lower, self.upper)

    @property
    def noise(self) -> float:
        """The least violation that float64 can vouch for."""
        return self.gram.precision * self.gram.typical * math.sqrt(self.c @ self.c)

    @property
    def free(self) -> Array:
        """Which multipliers lie strictly between their bounds."""
        return (self.c > self.lower) & (self.c < self.upper)

    @property
    def n_free(self) -> int:
        """How many multipliers are free."""
        return kkt.free_residuals(self.r, self.c, self.lower, self.upper)[0]

    @property
    def steps_left(self) -> int:
        """How many more steps `max_iter` allows."""
        most = self.limits.max_steps
        return most - self.steps if most >= 0 else 1 << 62

    @cached_property
    def spread(self) -> float:
        """The typical squared distance between two rows in the kernel's space."""
        sample = self.ids[:: len(self.ids) // 64 + 1]
        K = self.gram.block(sample, np.float64, self.team)
        squared = np.abs(K.diagonal() + K.diagonal()[:, None] - 2 * K)
        return float(squared.mean()) or float(np.abs(K).max()) or 1.0

    @cached_property
    def ceiling(self) -> float:
        """The largest multiplier whose effect float64 can resolve."""
        if self.features is not None:  # solved column by column, so small ones count
            variances = np.sort([column.var() for column in self.features.T])
            if len(variances := variances[variances > 0]):
                return _RESOLUTION / variances[len(variances) // 4]
        return _RESOLUTION / self.spread

    @cached_property
    def features(self) -> Array | None:
        """The rows as vectors whose dot products are the kernel, where they are."""
        return self.gram.features(self.ids, self.limits.memory)

    def contenders(self, slack: float = 0.0) -> Array:
        """Return the rows that may matter to the violation."""
        return kkt.contenders(self.r, self.error, self.c, self.lower, self.upper, slack)

    def doubts(self, rows: Array) -> bool:
        """Say whether any of these residuals may be inexact."""
        return bool(np.count_nonzero(self.error.take(rows) > _NEGLIGIBLE_ERROR))

    def product(
        self, rows: Array, columns: Array, weights: Array, dtype: type
    ) -> Array:
        """Return K[rows, columns] @ weights, skipping the zero weights."""
        used = weights.nonzero()[0]
        self.work += self.gram.product_work(len(rows), len(used))
        return self.gram.product(
            self.ids[rows], self.ids[columns[used]], weights[used], dtype, self.team
        )

    def block(self, rows: Array, dtype: type) -> Array:
        """Return K[rows, rows]."""
        self.work += len(rows) ** 2 * self.gram.entry_work
        return self.gram.block(self.ids[rows], dtype, self.team)

    def refresh(self, rows: Array) -> None:
        """Recompute these residuals in float64."""
        support = self.c.nonzero()[0]
        self.accept(rows, self.product(rows, support, self.c[support], np.float64))

    def accept(self, rows: Array, products: Array) -> None:
        """Set these residuals from their exact values of Kc."""
        exact = self.t[rows] - products
        # The error bounds are statistical, so each recomputed row is a test of them.
        if (np.abs(exact - self.r[rows]) > self.error[rows] + EXACT).any():
            self.error[:] = math.inf
        self.r[rows], self.error[rows] = exact, 0.0

    def move(self, rows: Array, c: Array, r: Array | None = None) -> None:
        """Set these multipliers and, if known, their exact residuals.

        The other rows' errors widen by what the change may do to them.
        """
        if r is None:
            self.error[:] = math.inf
        else:
            change = c - self.c[rows]
            rounding = 1e-14 * math.sqrt(change @ change)
            energy = abs(change @ (self.r[rows] - r)) + rounding
            self.error += self.gram.effect(self.ids, energy)
            self.r[rows], self.error[rows] = r, 0.0
        self.c[rows], self._may_calibrate = c, False

    def verify(self) -> float:
        """Return the float64 violation over all rows, recomputing those in doubt."""
        while self.doubts(rows := self._deciding_rows()):
            rows = rows[self.error[rows] > _NEGLIGIBLE_ERROR]
            if len(rows) > 3 * _SAMPLE and self._may_calibrate:
                self._calibrate(rows[:: len(rows) // _SAMPLE])
            else:
                self.refresh(rows)
        return self.violation

    def _deciding_rows(self) -> Array:
        """Return the contenders, or among very many those that may be an extreme."""
        rows = self.contenders()
        if len(rows) <= 3 * _SAMPLE:
            return rows
        r, error, c = self.r[rows], self.error[rows], self.c[rows]
        rises, falls = c < self.upper[rows], c > self.lower[rows]
        top = (r - error)[rises].max(initial=-np.inf)
        bottom = (r + error)[falls].min(initial=np.inf)
        return rows[rises & (r + error >= top) | falls & (r - error <= bottom)]

    def _calibrate(self, sample: Array) -> None:
        """Narrow the rounding bounds, which are very wide, to what a sample shows."""
        screened, bounds = self.r[sample], self.error[sample]
        self._may_calibrate = False
        self.refresh(sample)
        if np.isfinite(bounds).all():
            worst = (np.abs(self.r[sample] - screened) / bounds).max()
            self.error *= min(1, max(_SAFETY * worst, 1e-4))

    def blur(self, change: Array) -> None:
        """Allow for the rounding in residuals that followed this change in c."""
        # A sample says nothing of errors that were there before.
        self._may_calibrate = not np.count_nonzero(self.error)
        self.error += self.gram.rounding(self.ids, self.ids, change, self.dtype)
