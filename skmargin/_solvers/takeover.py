"""Decide when SMO is crawling, and what CVXOPT gets in its place."""

import math
import sys

import numpy as np

from skmargin._solvers import kkt
from skmargin._solvers.dual import Dual
from skmargin._solvers.interior import interior_point, interior_work
from skmargin._solvers.low_rank import pivoted_factor
from skmargin._solvers.polish import polish
from skmargin._solvers.smo import step_work
from skmargin._solvers.solution import Solution, dual_solution, primal_solution
from skmargin._typing import Array

_HEALTHY_STEPS_PER_ROW = 8
_LARGEST_BLOCK = 4000  # a larger factorisation would hold up Ctrl-C


def block_limit(memory: float) -> int:
    """Return the most rows whose float64 block fits in memory beside its factor."""
    return int(min(max(math.sqrt(memory / 16), 600), _LARGEST_BLOCK))


def _patience(n_rows: int, rank: float) -> float:
    """Return the work that SMO may do, given what an interior-point solve costs.

    SMO crawls for longest where the rank is low, and there it gets less.
    """
    return interior_work(n_rows, rank) * (0.25 if rank < n_rows else 1)


def patient_steps(n_undecided: int, n_rows: int, rank: float) -> int:
    """Return how many SMO steps on a block in memory are worth their work."""
    work = _patience(min(n_undecided * 3 // 2 + 50, n_rows), rank)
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

    def is_due(self, n_undecided: int) -> bool:
        """Say whether SMO has used up its share of work since the last solve."""
        dual = self.dual
        size = self._size(n_undecided)
        if not dual.gram.is_linear:
            if dual.steps - self._steps < _HEALTHY_STEPS_PER_ROW * len(dual.c):
                return False
            size = min(size, block_limit(dual.limits.memory))
        return dual.work - self._work > _patience(size, dual.gram.rank) * 2**self.runs

    def run(self, n_undecided: int, alone: bool = False) -> Solution:
        """Solve for the undecided rows and their neighbours, and polish the result.

        `alone` keeps SMO out of it, and counts interior-point steps against the limit.
        """
        dual = self.dual
        size, limit = self._size(n_undecided), block_limit(dual.limits.memory)
        if dual.verify() > 1e3:  # rounding may have led SMO astray
            dual.dtype = np.float64
            dual.start_from(dual.c)
        factor = self._low_rank_factor(size)
        rows = self._nearest(size if factor is not None else min(size, limit))
        self._rows, self.runs = size, self.runs + 1
        primal = None
        precision = 1e-15 if self.runs > 1 else 1e-12 * min(dual.violation, 1)
        max_steps = dual.steps_left if alone else sys.maxsize
        if found := interior_point(dual, rows, factor, max_steps, precision):
            c, weights, steps = found
            dual.steps += steps * alone
            if factor is not None or self._improves(rows, c):
                dual.move(rows, c)
                dual.solver = "cvxopt"
                self.exhausted += len(rows) == len(dual.c)
            if weights is not None and factor is not None and factor is dual.features:
                primal = primal_solution(dual, factor, weights)
        dual.verify()
        if self.exhausted or dual.violation < 0.1:
            polish(dual, limit, sharpen=not alone)
        solution = dual_solution(dual)
        self._work, self._steps = dual.work, dual.steps
        if primal and solution.violation > max(primal.violation, dual.limits.tol / 100):
            return primal
        return solution

    def _size(self, n_undecided: int) -> int:
        """Take spare rows, since a second solve costs more than they do."""
        n_rows, rank = len(self.dual.c), self.dual.gram.rank
        size = min(max(n_undecided * 3 // 2 + 50, 2 * self._rows), n_rows)
        cheap = interior_work(n_rows, rank) < 1.5 * interior_work(size, rank)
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

    def _low_rank_factor(self, size: int) -> Array | None:
        dual = self.dual
        if dual.features is not None:
            wide = dual.gram.rank > max(size, 256)
            return None if wide and not self.runs else dual.features
        n_rows = len(dual.c)
        affordable = math.sqrt(2 * interior_work(size, math.inf) / n_rows)
        columns = int(
            min(size / 2, affordable, dual.limits.memory / (16 * n_rows), 2000)
        )
        # Under strain the factor is the more stable form, as well as a likely one.
        worthwhile = dual.gram.rank < columns or dual.strain > 1e5 or size > 1500
        if self._factor is None and worthwhile and columns > 2 * self._columns_tried:
            self._factor, self._columns_tried = pivoted_factor(dual, columns), columns
        return self._factor

    def _improves(self, rows: Array, c: Array) -> bool:
        """Catch a solve that went astray, as it may on an indefinite kernel."""
        dual = self.dual
        change = c - dual.c[rows]
        gain = change @ (
            dual.r[rows] - dual.product(rows, rows, change, np.float64) / 2
        )
        return bool(gain > -1e-8 * np.abs(dual.c).sum())
