"""Run SMO on a problem of any size, within the memory limit.

A small problem is one Gram block. A large one is solved a working set at a time, and
rows that look decided are set aside until the rest has converged.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skmargin._kernels.cache import ColumnCache, with_cache
from skmargin._kernels.gram import Gram
from skmargin._solvers import kkt
from skmargin._solvers.dual import Dual
from skmargin._solvers.smo import smo, step_work
from skmargin._typing import Array

import os
P = lambda k, v: float(os.environ.get(k, v))
_ONE_BLOCK_WORK = P("ONE", 8e5)
_ONE_BLOCK_ROWS = P("ROWS", 1500)
QMIN, QMAX, INNER, SHR, SUB, SLACK, GROW = P("QMIN",256), P("QMAX",1024), P("INNER",.1), P("SHR",.6), P("SUB",0), P("SLACK",0), P("GROW",2)
TR=P("TR",0)
WORK_PER_CALL = 5e7  # compiled code cannot be interrupted


class _Part(NamedTuple):
    """A copy of some rows' state, in the order that the compiled code takes it."""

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
    reached = _Screen(dual, give_up).descend(dual.gram, dual.ids, whole, target)
    if (change := dual.c - before).any():
        dual.error += dual.gram.rounding(dual.ids, dual.ids, change, dual.dtype)
        dual.solver = "smo"
    return reached


class _Screen:
    def __init__(self, dual: Dual, give_up: Callable[[int], bool]) -> None:
        self.dual, self.give_up = dual, give_up

    def descend(self, gram: Gram, ids: Array, part: _Part, target: float) -> bool:
        """Optimise these rows in place."""
        dual, size = self.dual, len(ids)
        # At the start most rows will never move, so their block would be wasted.
        if size <= _ONE_BLOCK_ROWS and (size**2 * gram.entry_work <= _ONE_BLOCK_WORK or size <= QMIN or part.c.any()):
            return self._in_one_block(gram, ids, part, target)
        if gram is dual.gram:
            gram = with_cache(gram, ids, dual.dtype, dual.limits.memory)
        return self._by_working_sets(gram, ids, part, target)

    def _in_one_block(self, gram: Gram, ids: Array, part: _Part, target: float) -> bool:
        K = self._block(gram, ids)
        budget = 8 * len(ids) + 1000
        while self._smo(K, part, target, budget) == budget:
            if self.give_up(len(kkt.undecided(*part))):
                break
            budget = min(2 * budget, int(WORK_PER_CALL / step_work(len(ids))))
        if TR: print('   block',len(ids),self.dual.steps)
        return kkt.violation(*part) <= target

    def _by_working_sets(self, gram: Gram, ids: Array, part: _Part, target: float) -> bool:
        dual = self.dual
        working, size = np.empty(0, np.intp), int(QMIN)
        while (violation := kkt.violation(*part)) > target:
            undecided = kkt.contenders(part.r, np.zeros(len(ids)), part.c, part.lower, part.upper, SLACK)
            if TR: print(len(ids),'und',len(undecided),'viol %.4f'%violation,'q',size,'steps',dual.steps,'sv',np.count_nonzero(part.c),'ms',int(__import__('time').time()*1e3)%100000)
            if not dual.steps_left or math.isinf(violation) or self.give_up(len(undecided)):
                return False
            if dual.limits.shrinking and len(undecided) < SHR * len(ids):
                reached = self._without_the_decided(gram, ids, part, undecided, max(target, SUB*violation))
                if not reached:
                    return False
                continue
            working = _working_set(part, working, size)
            inner = part.take(working)
            K = self._block(gram, ids[working])
            if not self._smo(K, inner, max(target, INNER * min(violation, 2)), 16 * size):
                return False
            changed = self._apply(gram, ids, part, slice(None), working, inner.c)
            dual.work += 20 * len(ids)
            size = int(min(max(QMIN, GROW * changed), QMAX))
        return True

    def _without_the_decided(self, gram: Gram, ids: Array, part: _Part, undecided: Array, target: float) -> bool:
        inner = part.take(undecided)
        n_free = np.count_nonzero((inner.c > inner.lower) & (inner.c < inner.upper))
        if isinstance(gram, ColumnCache) and n_free > 0.8 * gram.slots:
            gram.clear()  # shorter columns will let the free rows' all fit
            gram = self.dual.gram
        reached = self.descend(gram, ids[undecided], inner, target)
        aside = np.delete(np.arange(len(ids)), undecided)
        self._apply(gram, ids, part, aside, undecided, inner.c)
        part.r[undecided] = inner.r
        return reached

    def _apply(self, gram: Gram, ids: Array, part: _Part, rows: Array | slice, moved: Array, c: Array) -> int:
        """Set the `moved` multipliers, update these rows, and count the changes."""
        dual, change = self.dual, c - part.c[moved]
        changed = change.nonzero()[0]
        part.c[moved] = c
        part.r[rows] -= gram.product(ids[rows], ids[moved[changed]], change[changed], dual.dtype, dual.team)
        dual.work += gram.product_work(len(ids[rows]), len(changed))
        return len(changed)

    def _block(self, gram: Gram, ids: Array) -> Array:
        self.dual.work += len(ids) ** 2 * gram.entry_work
        return gram.block(ids, ids, self.dual.dtype, self.dual.team)

    def _smo(self, K: Array, part: _Part, target: float, budget: int) -> int:
        dual = self.dual
        dual.team.checkpoint()
        taken = smo(K, *part, target, min(budget, dual.steps_left))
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
