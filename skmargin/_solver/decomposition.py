"""SMO for a problem too large to scan at each step: working sets, and shrinking."""

import math

import numpy as np

from skmargin._kernels.cache import ColumnCache
from skmargin._kernels.gram import Gram
from skmargin._kernels.tiles import Source
from skmargin._solver import cost
from skmargin._solver.iterate import Variables
from skmargin._solver.kkt import extremes
from skmargin._solver.problem import Limits
from skmargin._solver.smo import (
    MAX_STEPS,
    MAX_WORK,
    SHARP,
    SPARE_WORK,
    STEPS,
    TARGET,
    WORK,
    run_smo,
)
from skmargin._solver.working_sets import WorkingSets
from skmargin._utils.jit import jit, pointer
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array


def smo_on_block(
    gram: Gram, variables: Variables, size: int, goals: Array, dtype: type, team: Team
) -> None:
    """Run SMO on problems of this size that have the same rows, computed ahead."""
    ids, places = np.unique(variables.ids[:size], return_inverse=True)
    source = Source.of_matrix(gram.block(ids, dtype, team))
    goals[:, WORK] += len(ids) ** 2 * gram.entry_work / (2 * len(goals))
    run_smo(
        source,
        variables._replace(ids=np.tile(places, len(goals))),
        goals,
        dtype,
        0.5,
        team,
    )


class Decomposition:
    """Solves one problem a working set at a time, towards a row of SMO's goals."""

    def __init__(
        self, gram: Gram, ids: Array, goal: Array, dtype: type, limits: Limits
    ) -> None:
        self.gram, self.goal, self.dtype, self.limits = gram, goal, dtype, limits
        self.source, self.team = gram.source(dtype), limits.team
        self.cache = ColumnCache(gram, ids, dtype, limits.memory, self.team)
        self.on_demand = (
            bool(self.source)
            and not self.cache.keeps
            and gram.entry_work < cost.WORTH_THREADS
        )
        self.direct_size = cost.direct_size(
            limits.memory, np.dtype(dtype).itemsize, self.on_demand
        )

    def descend(self, v: Variables, shrunk: bool = False) -> bool:
        """Optimise these variables in place, and say whether they met the target."""
        goal, size = self.goal, len(v.c)
        sets, undecided, found = (
            WorkingSets(v, self.direct_size),
            np.empty(size, np.intp),
            np.empty(1),
        )
        while True:
            count = _scan(v, cost.SHRINKING_SLACK, undecided, found)
            violation = found[0]
            goal[WORK] += 5 * size + self.cache.work
            self.cache.work = 0.0
            if violation <= goal[TARGET]:
                return True
            spent = goal[STEPS] >= goal[MAX_STEPS] or goal[WORK] >= goal[MAX_WORK]
            if spent or math.isinf(violation):
                return False
            direct_size = self._direct_size(v)
            nearly_done = count <= direct_size and violation < 1
            if shrunk and size <= direct_size:
                spare = goal[SPARE_WORK] + cost.SHARPENING_SHARE * goal[WORK] / 2
                if not self._smo(v, goal[TARGET], math.inf, goal[SHARP], spare):
                    return False
            elif self.limits.shrinking and (
                nearly_done or count < cost.SHRINK_BELOW * size
            ):
                if not self._without_the_decided(v, undecided[:count].copy()):
                    return False
            else:
                self.cache.cover(v.ids)
                inner = v.take(working := sets.choose(count))
                target = max(goal[TARGET], 0.1 * min(violation, 2))
                steps = self._smo(inner, target, self._steps_for_a_set(size, sets.size))
                if not (steps or sets.is_sampled):
                    return False
                sets.adapt(self._apply(v, slice(None), working, inner.c))

    def _direct_size(self, v: Variables) -> int:
        """SMO waits on memory once the free variables' rows outgrow the CPU's cache."""
        if len(v.c) <= cost.BLOCK_SIZE:
            return self.direct_size
        n_free = np.count_nonzero((v.c > v.lower) & (v.c < v.upper))
        return self.direct_size if n_free <= cost.LARGEST_COPY else 0

    def _steps_for_a_set(self, size: int, set_size: int) -> float:
        """Where a limit will cut the fit short, spend the steps on many sets."""
        if 0 <= self.limits.max_steps < size:
            return self.limits.max_steps // 128 + 1
        return 16 * set_size

    def _without_the_decided(self, v: Variables, undecided: Array) -> bool:
        inner = v.take(undecided)
        self.cache.focus(inner.ids, int(np.count_nonzero(inner.c)))
        reached = self.descend(inner, shrunk=True)
        decided = np.ones(len(v.c), bool)
        decided[undecided] = False
        self._apply(v, decided.nonzero()[0], undecided, inner.c)
        v.r[undecided], v.travel[undecided] = inner.r, inner.travel
        return reached

    def _apply(self, v: Variables, rows: Array | slice, moved: Array, c: Array) -> int:
        """Set the `moved` multipliers, update these rows, and count the changes."""
        change = c - v.c[moved]
        v.c[moved] = c
        changed = change.nonzero()[0]
        if len(changed):
            moved, change = moved[changed], change[changed]
            v.r[rows] -= self.cache.product(v.ids[rows], v.ids[moved], change)
            v.travel[rows] += v.reach[moved] @ np.abs(change) + 1e-300
        return len(changed)

    def _smo(
        self,
        v: Variables,
        target: float,
        max_steps: float,
        sharp: float = math.inf,
        spare: float = 0.0,
    ) -> int:
        """Run SMO on a few of the variables, and return the steps taken."""
        goal, gram, size = self.goal, self.gram, len(v.c)
        goals = np.zeros((1, 7))
        goals[0, :STEPS] = (
            *(target, sharp, spare),
            min(max_steps, goal[MAX_STEPS] - goal[STEPS]),
            max(goal[MAX_WORK] - goal[WORK], cost.SPARE_WORK),
        )
        if (block := self.cache.block(v.ids)) is not None:
            run_smo(
                Source.of_matrix(block),
                v._replace(ids=np.arange(size)),
                goals,
                self.dtype,
                0.5,
                self.team,
            )
        elif self.source and gram.entry_work < cost.WORTH_THREADS:
            run_smo(self.source, v, goals, self.dtype, gram.entry_work, self.team)
        else:
            smo_on_block(gram, v, size, goals, self.dtype, self.team)
        goal[STEPS:] += goals[0, STEPS:]
        self.limits.report(goals[0, STEPS])
        return int(goals[0, STEPS])


@jit()
def _scan(v: Variables, slack: float, undecided: Array, out: Array) -> int:
    """Put the violation in out[0], list the undecided variables, and count them."""
    r, c, lower, upper = (
        pointer(v.r, 0),
        pointer(v.c, 0),
        pointer(v.lower, 0),
        pointer(v.upper, 0),
    )
    count, listed, out[0] = 0, pointer(undecided, 0), 0.0
    for group in range(len(v.edges) - 1):
        first, last = v.edges[group], v.edges[group + 1]
        top, bottom = extremes(r, r, 0.0, c, lower, upper, first, last)
        out[0] = max(out[0], top - bottom)
        low, high = min(top, bottom) - slack, max(top, bottom) + slack
        for k in range(first, last):
            listed[count] = k
            count += ((c[k] < upper[k]) & (r[k] >= low)) | (
                (c[k] > lower[k]) & (r[k] <= high)
            )
    return count
