"""Run SMO on a problem of any size, within the memory limit.

A small problem is one Gram block. A large one is solved a working set at a time, and
rows that look decided are set aside until the rest has converged.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skmargin._kernels.cache import with_cache
from skmargin._solvers import kkt
from skmargin._solvers.dual import Dual
from skmargin._solvers.smo import smo, step_work
from skmargin._utils.jit import read_only
from skmargin._utils.typing import Array

_ONE_BLOCK_WORK, _ONE_BLOCK_ROWS = 1e6, 1500
_SMALLEST_SET, _LARGEST_SET = 256, 1000
_SHRINK_BELOW = 0.7  # of the rows
_SLACK = 0.05  # keeping a few more rows is cheaper than finding them again
_QUIET_WORK = 1e7  # until then, no progress is worth reporting
WORK_PER_CALL = 5e7  # compiled code cannot be interrupted


class _Part(NamedTuple):
    """Some rows' state, in the order that the compiled code takes it."""

    r: Array
    c: Array
    lower: Array
    upper: Array

    def take(self, rows: Array) -> "_Part":
        return _Part(*[array.take(rows) for array in self])


def screen(dual: Dual, target: float, give_up: Callable[[int], bool]) -> bool:
    """Run SMO until the violation looks under `target`, and say whether it got there.

    `give_up` is asked now and then, with the number of rows still undecided.
    """
    before = dual.c.copy()
    whole = _Part(dual.r, dual.c, dual.lower, dual.upper)
    reached = _Screen(dual, target, give_up).descend(dual.ids, whole)
    if np.count_nonzero(change := dual.c - before):
        dual.blur(change)
        dual.solver = "smo"
    return reached


class _Screen:
    def __init__(
        self, dual: Dual, target: float, give_up: Callable[[int], bool]
    ) -> None:
        self.dual, self.target, self.give_up = dual, target, give_up
        self.gram = dual.gram  # or a cache of it, for the rows being worked on

    def descend(self, ids: Array, part: _Part) -> bool:
        """Optimise these rows in place."""
        size = len(ids)
        # At the start most rows will never move, so their block would be wasted.
        cheap = (
            size <= _SMALLEST_SET or size**2 * self.gram.entry_work <= _ONE_BLOCK_WORK
        )
        if size <= _ONE_BLOCK_ROWS and (cheap or part.c.any()):
            return self._in_one_block(ids, part)
        return self._by_working_sets(ids, part)

    def _in_one_block(self, ids: Array, part: _Part) -> bool:
        K = self._block(ids)
        budget = 8 * len(ids) + 1000
        while self._smo(K, part, self.target, budget) == budget:
            if self.give_up(len(kkt.undecided(*part))):
                break
            budget = min(2 * budget, int(WORK_PER_CALL / step_work(len(ids))))
        return kkt.violation(*part) <= self.target

    def _by_working_sets(self, ids: Array, part: _Part) -> bool:
        dual = self.dual
        working, size = np.empty(0, np.intp), _SMALLEST_SET
        while (violation := kkt.violation(*part)) > self.target:
            undecided = kkt.undecided(*part, _SLACK)
            if (
                not dual.steps_left
                or math.isinf(violation)
                or self.give_up(len(undecided))
            ):
                return False
            if dual.limits.shrinking and len(undecided) < _SHRINK_BELOW * len(ids):
                if not self._without_the_decided(ids, part, undecided):
                    return False
                continue
            if self.gram is dual.gram:
                self.gram = with_cache(dual.gram, ids, dual.dtype, dual.limits.memory)
            working = _working_set(part, working, size)
            inner = part.take(working)
            target = max(self.target, 0.1 * min(violation, 2))
            if not self._smo(self._block(ids[working]), inner, target, 16 * size):
                return False
            changed = self._apply(ids, part, slice(None), working, inner.c)
            dual.work += 20 * len(ids)
            size = min(max(_SMALLEST_SET, 2 * changed), _LARGEST_SET)
        return True

    def _without_the_decided(self, ids: Array, part: _Part, undecided: Array) -> bool:
        inner = part.take(undecided)
        self.gram.focus(ids[undecided], int(np.count_nonzero(inner.c)))
        reached = self.descend(ids[undecided], inner)
        if self.gram.size < len(ids):
            self.gram = self.dual.gram
        self._apply(
            ids, part, np.delete(np.arange(len(ids)), undecided), undecided, inner.c
        )
        part.r[undecided] = inner.r
        return reached

    def _apply(
        self, ids: Array, part: _Part, rows: Array | slice, moved: Array, c: Array
    ) -> int:
        """Set the `moved` multipliers, update these rows, and count the changes."""
        dual, change = self.dual, c - part.c[moved]
        changed = change.nonzero()[0]
        part.c[moved] = c
        part.r[rows] -= self.gram.product(
            ids[rows], ids[moved[changed]], change[changed], dual.dtype, dual.team
        )
        dual.work += self.gram.product_work(len(ids[rows]), len(changed))
        return len(changed)

    def _block(self, ids: Array) -> Array:
        self.dual.work += len(ids) ** 2 * self.gram.entry_work
        return self.gram.block(ids, self.dual.dtype, self.dual.team)

    def _smo(self, K: Array, part: _Part, target: float, budget: int) -> int:
        dual = self.dual
        dual.team.checkpoint()
        if dual.work > _QUIET_WORK:
            left = max(kkt.violation(*part), self.target) / self.target
            dual.limits.report(
                0.9 * (1 - math.log(left) / math.log(2 + 10 / self.target))
            )
        taken = smo(read_only(K), *part, target, min(budget, dual.steps_left))
        dual.steps += taken
        dual.work += taken * step_work(len(K))
        return taken


def _working_set(part: _Part, last: Array, size: int) -> Array:
    """Choose the last set's free rows, and the worst violators in each direction."""
    r, c, lower, upper = part
    kept = last[(c[last] > lower[last]) & (c[last] < upper[last])][-(size // 2) :]
    chosen = [kept]
    count = min((size - len(kept)) // 2, len(r) - 1)
    for mildness in (np.where(c < upper, -r, np.inf), np.where(c > lower, r, np.inf)):
        for taken in chosen:
            mildness[taken] = np.inf
        worst = np.argpartition(mildness, count)[:count]
        chosen.append(worst[mildness[worst] < np.inf])
    return np.concatenate(chosen)
