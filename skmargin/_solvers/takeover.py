"""Decide when SMO is crawling, and what CVXOPT gets in its place."""

import math
import sys

import numpy as np

from skmargin._solvers import kkt
from skmargin._solvers.dual import Dual
from skmargin._solvers.interior import interior_point, interior_work
from skmargin._solvers.low_rank import match_weights, pivoted_factor
from skmargin._solvers.polish import polish
from skmargin._solvers.smo import step_work
from skmargin._solvers.solution import Solution, better, dual_solution, primal_solution
from skmargin._utils.typing import Array

_HEALTHY_STEPS_PER_ROW = 8
_QUICK_BLOCK = 1500
_LARGEST_BLOCK = 4000  # a larger factorisation would hold up Ctrl-C


def block_limit(memory: float) -> int:
    """Return the most rows whose float64 block fits in memory beside its factor."""
    return int(min(max(math.sqrt(memory / 16), 600), _LARGEST_BLOCK))


def _with_spares(n_undecided: int) -> int:
    """Add spare rows, since a second solve costs more than they do."""
    return n_undecided * 3 // 2 + 50


def _patience(n_rows: int, rank: float) -> float:
    """Return the work that SMO may do, given what an interior-point solve costs.

    SMO crawls for longest where the rank is low, and there it gets less.
    """
    return interior_work(n_rows, rank) * (0.25 if rank < n_rows else 1)


def patient_steps(n_undecided: int, n_rows: int, rank: float) -> int:
    """Return how many SMO steps on a block in memory are worth their work."""
    work = _patience(min(_with_spares(n_undecided), n_rows), rank)
    return max(_HEALTHY_STEPS_PER_ROW * n_rows, int(work / step_work(n_undecided)))


class Takeover:
    """The interior-point solves of one dual. Each takes more rows than the last."""

    def __init__(self, dual: Dual) -> None:
        self.dual = dual
        self.runs = 0
        self.exhausted = 0  # solves that had every row
        self._rows = 0
        self._work, self._steps = dual.work, dual.steps
        self._factor: Array | None = None
        self._columns_tried = 0

    @property
    def _rank(self) -> float:
        return self.dual.gram.rank if self._factor is None else self._factor.shape[1]

    def is_due(self, n_undecided: int) -> bool:
        """Say whether SMO has used up its share of work since the last solve."""
        dual = self.dual
        size, spent = self._size(n_undecided), dual.work - self._work
        if not dual.gram.is_linear:
            if dual.steps - self._steps < _HEALTHY_STEPS_PER_ROW * len(dual.c):
                return False
            if size > _QUICK_BLOCK:  # a low rank would make the solve far cheaper
                self._seek_factor(size, spent / 4)
            if self._factor is None:
                size = min(size, block_limit(dual.limits.memory))
        return spent > _patience(size, self._rank) * 2**self.runs

    def run(self, n_undecided: int, alone: bool = False) -> Solution:
        """Solve for the undecided rows and their neighbours, and polish the result.

        `alone` keeps SMO out of it, and counts interior-point steps against the limit.
        """
        dual = self.dual
        if dual.verify() > 1e3:  # rounding may have led SMO astray
            dual.dtype = np.float64
            dual.start_from(dual.c)
        before = dual_solution(dual) if dual.violation < 1 else None
        size, limit = self._size(n_undecided), block_limit(dual.limits.memory)
        factor = self._choose_factor(size)
        rows = self._nearest(size if factor is not None else min(size, limit))
        self._rows, self.runs = size, self.runs + 1
        primal = self._solve(rows, factor, alone)
        if dual.verify() < 0.1 or self.exhausted:
            polish(dual, limit, sharpen=not alone)
        solution = better(before, dual_solution(dual))
        self._work, self._steps = dual.work, dual.steps
        good = dual.limits.tol / 10
        if not primal or solution.violation <= max(primal.violation, good):
            return solution
        assert factor is not None and primal.weights is not None
        polished = primal_solution(dual, factor, primal.weights)
        return polished if polished and polished.violation <= good else primal

    def _solve(self, rows: Array, factor: Array | None, alone: bool) -> Solution | None:
        """Move to CVXOPT's answer. For a linear kernel, describe it by its weights."""
        dual = self.dual
        precision = 1e-15 if self.runs > 1 else 1e-12 * min(dual.violation, 1)
        max_steps = dual.steps_left if alone else sys.maxsize
        if not (found := interior_point(dual, rows, factor, max_steps, precision)):
            return None
        c, weights, steps = found
        dual.steps += steps * alone
        if factor is None and not self._improves(rows, c):
            return None
        dual.move(rows, c)
        dual.solver = "cvxopt"
        self.exhausted += len(rows) == len(dual.c)
        if factor is None or weights is None:
            return None
        match_weights(dual, factor, weights)
        return (
            primal_solution(dual, factor, weights) if factor is dual.features else None
        )

    def _size(self, n_undecided: int) -> int:
        """Return how many rows the next solve takes; all, if that costs little more."""
        n_rows = len(self.dual.c)
        size = min(max(_with_spares(n_undecided), 2 * self._rows), n_rows)
        cheap = interior_work(n_rows, self._rank) < 1.5 * interior_work(
            size, self._rank
        )
        return n_rows if cheap else size

    def _nearest(self, count: int) -> Array:
        """Return the free rows, then the violators, then those nearest the margin."""
        dual = self.dual
        if count == len(dual.c):
            return np.arange(count)
        excess = dual.r - kkt.intercept(dual.r, dual.c, dual.lower, dual.upper)
        safety = np.where(dual.c == dual.lower, -excess, excess)
        safety[dual.free] = -np.inf
        safety[dual.lower == dual.upper] = np.inf
        return np.sort(np.argpartition(safety, count)[:count])

    def _choose_factor(self, size: int) -> Array | None:
        dual = self.dual
        if dual.features is not None:
            wide = dual.gram.rank > max(size, 256)
            return None if wide and not self.runs else dual.features
        # Under strain the factor is the more stable form, as well as a likely one.
        if dual.gram.rank < size / 2 or dual.strain > 1e4 or size > _QUICK_BLOCK:
            self._seek_factor(size, interior_work(size, math.inf) / 3)
        return self._factor

    def _seek_factor(self, size: int, work: float) -> None:
        """Look for a factor that this much work affords, unless that just failed."""
        dual, n_rows = self.dual, len(self.dual.c)
        affordable = math.sqrt(6 * work / n_rows)
        columns = int(min(size / 2, affordable, dual.limits.memory / (12 * n_rows)))
        if self._factor is None and columns > 2 * self._columns_tried:
            self._factor, self._columns_tried = pivoted_factor(dual, columns), columns

    def _improves(self, rows: Array, c: Array) -> bool:
        """Catch a solve that went astray, as it may on an indefinite kernel."""
        dual = self.dual
        change = c - dual.c[rows]
        gain = change @ (
            dual.r[rows] - dual.product(rows, rows, change, np.float64) / 2
        )
        return bool(gain > -1e-8 * np.abs(dual.c).sum())
