"""Decide when the interior-point method replaces a crawling SMO, and on which rows."""

import math
from functools import cached_property

import numpy as np

from skmargin._solver import cost, precision
from skmargin._solver.interior import interior_point
from skmargin._solver.iterate import Iterate
from skmargin._solver.kkt import Survey
from skmargin._solver.low_rank import pivoted_factor
from skmargin._utils.typing import Array


class Takeovers:
    """The interior-point solves of a batch."""

    def __init__(self, iterate: Iterate) -> None:
        self._iterate = iterate
        self._begun: dict[int, Takeover] = {}

    def _of(self, p: int) -> Takeover:
        return self._begun.get(p) or self._begun.setdefault(
            p, Takeover(self._iterate[p])
        )

    def run_due(self, crawling: Array, stuck: Array, survey: Survey) -> bool:
        """Take over those of the crawling problems that are due; say if any were."""
        iterate = self._iterate
        # Any kernel may turn out to have a low rank.
        least = cost.interior_work(
            survey.n_free, min(iterate.gram.rank, cost.LIKELY_RANK)
        )
        candidates = crawling & (stuck | (iterate.work >= cost.PATIENCE * least))
        return (
            sum(
                self._of(p).run_if_due(stuck[p])
                for p in candidates.nonzero()[0].tolist()
            )
            > 0
        )

    def solve_whole(self, chosen: Array) -> Array:
        """Solve the chosen problems on all their rows; say which could take no step."""
        steps = self._iterate.steps.copy()
        for p in (chosen & (self._iterate.steps_left > 0)).nonzero()[0].tolist():
            self._of(p).run_whole()
        return self._iterate.steps == steps

    def exhausted(self) -> Array:
        """Say which problems have had all their rows solved for, and then refined."""
        done = np.zeros(len(self._iterate), bool)
        for p, takeover in self._begun.items():
            done[p] = takeover.exhausted > 1 + (self._iterate.limits.solver == "cvxopt")
        return done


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
        """The columns of the factor that is at hand, or that is sure to be found."""
        V = self._factor if self._features is None else self._features
        if V is not None:
            return V.shape[1]
        gram, memory = self.problem.gram, self.problem.limits.memory
        fits = gram.rank < min(
            memory / (12 * len(self.problem.c)), len(self.problem.c) / 2
        )
        return (
            gram.rank
            if fits and gram.is_definite and self._columns_tried <= gram.rank
            else math.inf
        )

    def run_if_due(self, stuck: bool) -> bool:
        """Take over once the others have spent a share of the cost, or are `stuck`."""
        problem = self.problem
        n_undecided, spent = (
            len(problem.undecided()),
            float(problem.work[0]) - self._work,
        )
        if math.isinf(self._rank):
            self._seek_factor(self._next_size(n_undecided), spent, stuck)
        size, rank = self._next_size(n_undecided), self._rank
        if rank > max(size, cost.SMALLEST_SET) and (
            math.isinf(rank) or problem.strain[0] < precision.RESOLUTION / 100
        ):
            size, rank = min(size, cost.block_size(problem.limits.memory)), math.inf
        work = float(cost.interior_work(size, rank))
        if not stuck and spent < cost.PATIENCE * work:
            return False
        if rank < math.inf and self._features is None and self._factor is None:
            self._factor, self._columns_tried = (
                pivoted_factor(problem, int(rank) + 1),
                int(rank) + 1,
            )
            if self._factor is None:
                return False
        V = self._factor if self._features is None else self._features
        self._run(size, V if rank < math.inf else None, math.inf, stuck)
        problem.work += work
        self._work = float(problem.work[0])
        return True

    def run_whole(self) -> None:
        """Solve on all rows, counting the steps. The first solve is on K itself."""
        problem = self.problem
        V = self._features if self.runs else None
        if self.runs and V is None:  # the factor is the more stable form
            self._seek_factor(len(problem.c), 0.0, stuck=True)
            V = self._factor
        problem.steps += self._run(
            len(problem.c), V, float(problem.steps_left[0]), self.runs > 0
        )

    def _run(self, size: int, V: Array | None, max_steps: float, stuck: bool) -> int:
        problem = self.problem
        gap = (
            4 * precision.EPSILON
            if self.runs
            else precision.INTERIOR_GAP * min(problem.survey().violation[0], 1)
        )
        # Only the data's own features make weights that a model can use.
        blur = (
            problem.tol[0] / (1000 if stuck else 1) if V is self._features else math.inf
        )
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
        if self._factor is None and columns > 2 * self._columns_tried:
            self._factor, self._columns_tried = (
                pivoted_factor(problem, columns),
                columns,
            )
