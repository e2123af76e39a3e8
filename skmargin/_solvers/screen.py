"""Run SMO on a problem of any size, within the memory limit.

A small problem is one Gram block. A large one is solved a working set at a time, and
rows that look decided are set aside until the rest has converged.
"""

import math
from collections.abc import Callable

import numpy as np

from skmargin._kernels.cache import ColumnCache
from skmargin._solvers import kkt
from skmargin._solvers.dual import Dual
from skmargin._solvers.smo import smo, step_work
from skmargin._typing import Array

import os

P = lambda k, v: float(os.environ.get(k, v))
_ONE_BLOCK_WORK = P("ONE", 8e5)
_ONE_BLOCK_ROWS = P("ROWS", 1500)
QMIN, QMAX, INNER, SHR, SUB, SLACK = (
    P("QMIN", 256),
    P("QMAX", 1024),
    P("INNER", 0.1),
    P("SHR", 0.6),
    P("SUB", 0),
    P("SLACK", 0),
)
WORK_PER_CALL = 5e7  # compiled code cannot be interrupted


def screen(dual: Dual, target: float, give_up: Callable[[int], bool]) -> bool:
    """Run SMO until the violation looks under `target`, and say whether it got there.

    `give_up` is asked now and then, with the number of rows still undecided.
    """
    before = dual.c.copy()
    reached = _Screen(dual, give_up).descend(np.arange(len(before)), target)
    if len(moved := (dual.c != before).nonzero()[0]):
        change = dual.c[moved] - before[moved]
        dual.error += dual.gram.rounding(dual.ids, dual.ids[moved], change, dual.dtype)
        dual.solver = "smo"
    return reached


class _Screen:
    def __init__(self, dual: Dual, give_up: Callable[[int], bool]) -> None:
        self.dual = dual
        self.give_up = give_up
        self.memory = dual.limits.memory

    def descend(self, rows: Array, target: float) -> bool:
        """Optimise over `rows`, keeping their residuals up to date, and no others."""
        dual = self.dual
        state = r, c, _, _ = (
            dual.r[rows],
            dual.c[rows],
            dual.lower[rows],
            dual.upper[rows],
        )
        fresh = not c.any()
        if len(rows) <= _ONE_BLOCK_ROWS and not (
            fresh and len(rows) ** 2 * dual.gram.entry_work > _ONE_BLOCK_WORK
        ):
            reached = self._in_one_block(rows, state, target)
        else:
            reached = self._by_working_sets(rows, state, target)
        dual.r[rows], dual.c[rows] = r, c
        return reached

    def _smo(
        self, K: Array, state: tuple[Array, ...], target: float, budget: int
    ) -> int:
        dual = self.dual
        dual.team.checkpoint()
        taken = smo(K, *state, target, min(budget, dual.steps_left))
        dual.steps += taken
        dual.work += taken * step_work(len(K))
        return taken

    def _in_one_block(
        self, rows: Array, state: tuple[Array, ...], target: float
    ) -> bool:
        K = self.dual.block(rows, self.dual.dtype)
        budget = 8 * len(rows) + 1000
        while self._smo(K, state, target, budget) == budget:
            if self.give_up(len(_undecided(state))):
                break
            budget = min(2 * budget, int(WORK_PER_CALL / step_work(len(rows))))
        return kkt.violation(*state) <= target

    def _by_working_sets(
        self, rows: Array, state: tuple[Array, ...], target: float
    ) -> bool:
        dual = self.dual
        r, c, lower, upper = state
        cache = ColumnCache(
            dual.gram, dual.ids[rows], dual.dtype, self.memory, dual.team
        )
        working = rows[:0]
        size = int(QMIN)
        while (violation := kkt.violation(*state)) > target:
            undecided = _undecided(state)
            if (
                not dual.steps_left
                or self.give_up(len(undecided))
                or math.isinf(violation)
            ):
                return False
            if dual.limits.shrinking and len(undecided) < SHR * len(rows):
                if not self._without_the_decided(
                    rows, state, undecided, max(target, SUB * violation)
                ):
                    return False
                continue
            working = _working_set(state, working, size)
            part = tuple(array[working] for array in state)
            K = dual.block(rows[working], dual.dtype)
            if not self._smo(K, part, max(target, INNER * violation), 16 * size):
                return False
            change = part[1] - c[working]
            c[working] = part[1]
            changed = change.nonzero()[0]
            dual.work += 20 * len(rows) + dual.gram.product_work(
                len(rows), len(changed)
            )
            r -= cache.product(working[changed], change[changed])
            size = int(min(max(QMIN, 2 * len(changed)), QMAX))
        return True

    def _without_the_decided(
        self, rows: Array, state: tuple[Array, ...], undecided: Array, target: float
    ) -> bool:
        dual = self.dual
        r, c, _, _ = state
        dual.r[rows], dual.c[rows] = r, c
        kept, aside = rows[undecided], np.delete(rows, undecided)
        reached = self.descend(kept, target)
        dual.r[aside] -= dual.product(
            aside, kept, dual.c[kept] - c[undecided], dual.dtype
        )
        r[:], c[:] = dual.r[rows], dual.c[rows]
        return reached


def _undecided(state: tuple[Array, ...]) -> Array:
    r, c, lower, upper = state
    return kkt.contenders(r, np.zeros(len(r)), c, lower, upper, SLACK)


def _working_set(state: tuple[Array, ...], last: Array, size: int) -> Array:
    """Choose the last set's free rows, and the worst violators in each direction."""
    r, c, lower, upper = state
    kept = last[(c[last] > lower[last]) & (c[last] < upper[last])][-(size // 2) :]
    chosen = [kept]
    count = min((size - len(kept)) // 2, len(r) - 1)
    for mildness in (np.where(c < upper, -r, np.inf), np.where(c > lower, r, np.inf)):
        for taken in chosen:
            mildness[taken] = np.inf
        worst = np.argpartition(mildness, count)[:count]
        chosen.append(worst[mildness[worst] < np.inf])
    return np.concatenate(chosen)
