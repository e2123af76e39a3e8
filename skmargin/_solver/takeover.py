"""Decide when the interior-point method replaces a crawling SMO, and on which rows."""

import math
from functools import cached_property

import numpy as np

from skmargin._solver import cost, precision
from skmargin._solver.interior import interior_point
from skmargin._solver.iterate import Iterate
from skmargin._solver.low_rank import pivoted_factor
from skmargin._utils.typing import Array


class Takeover:
    """The interior-point solves of one problem. Each takes more rows than the last."""

    def __init__(self, problem: Iterate) -> None:
        self.problem = problem
        self.runs = 0
        self.exhausted = 0  # solves that had every row
        self._size, self._work, self._columns_tried = 0, 0.0, 0
        self._factor: Array | None = None

    @cached_property
    def _features(self) -> Array | None:
        return self.problem.features()

    @property
    def _rank(self) -> float:
        if self._features is not None:
            return self._features.shape[1]
        return math.inf if self._factor is None else self._factor.shape[1]

    def run_if_due(self, stuck: bool) -> None:
        """Take over once SMO has spent a share of what that costs, or is `stuck`."""
        problem = self.problem
        n_undecided, spent = (
            len(problem.undecided()),
            float(problem.work[0]) - self._work,
        )
        if self._features is None:
            self._seek_factor(self._next_size(n_undecided), spent, stuck)
        size = self._next_size(n_undecided)
        V = self._factor if self._features is None else self._features
        if V is None or (
            V.shape[1] > max(size, 256)
            and problem.strain[0] < precision.RESOLUTION / 100
        ):
            V, size = None, min(size, cost.block_size(problem.limits.memory))
        work = float(cost.interior_work(size, self._rank))
        if stuck or spent >= 0.99 * cost.PATIENCE * work:
            self._run(size, V, math.inf)
            problem.work += work
            self._work = float(problem.work[0])

    def run_whole(self) -> None:
        """Solve on all rows, counting the steps. The first solve gets the Gram matrix."""
        problem = self.problem
        V = self._features if self.runs else None
        if self.runs and V is None:  # the factor is the more stable form
            self._seek_factor(len(problem.c), 0.0, stuck=True)
            V = self._factor
        problem.steps += self._run(len(problem.c), V, float(problem.steps_left[0]))

    def _run(self, size: int, V: Array | None, max_steps: float) -> int:
        problem = self.problem
        gap = (
            4 * precision.EPSILON
            if self.runs
            else precision.INTERIOR_GAP * min(problem.survey().violation[0], 1)
        )
        # Only the data's own features make weights that a model can use.
        blur = problem.tol[0] / 1000**self.runs if V is self._features else math.inf
        self._size, self.runs = size, self.runs + 1
        self.exhausted += size == len(problem.c)
        return interior_point(problem, self._nearest(size), V, blur, gap, max_steps)

    def _next_size(self, n_undecided: int) -> int:
        """Return how many rows the next solve takes; all, if that costs little more."""
        n_rows = len(self.problem.c)
        size = min(max(n_undecided * 3 // 2 + 50, 2 * self._size), n_rows)
        whole, part = cost.interior_work(np.array([n_rows, size], float), self._rank)
        return n_rows if whole < 1.5 * part else size

    def _nearest(self, count: int) -> Array:
        """Return the free rows, then the violators, then those nearest the margin."""
        problem = self.problem
        rows = np.arange(len(problem.c))
        if count == len(rows):
            return rows
        excess = problem.r - problem.survey().offsets[0, problem.group_of(rows)]
        safety = np.where(problem.c == problem.lower, -excess, excess)
        safety[problem.free] = -np.inf
        safety[problem.lower == problem.upper] = np.inf
        return np.sort(np.argpartition(safety, count)[:count])

    def _seek_factor(self, size: int, spent: float, stuck: bool) -> None:
        """Look for a factor with a share of the work, unless that has just failed."""
        problem, n_rows = self.problem, len(self.problem.c)
        work = float(cost.interior_work(size, math.inf)) if stuck else spent
        columns = min(
            size // 2, cost.affordable_rank(n_rows, work / 4, problem.limits.memory)
        )
        wanted = problem.gram.rank + 1 if problem.gram.rank < columns else columns
        if self._factor is None and wanted > 2 * self._columns_tried:
            self._factor, self._columns_tried = (
                pivoted_factor(problem, columns),
                columns,
            )
