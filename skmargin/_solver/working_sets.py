"""Choose which of a large problem's variables SMO works on next."""

import numpy as np

from skmargin._solver import cost
from skmargin._solver.iterate import Variables
from skmargin._utils.jit import jit, pointer
from skmargin._utils.typing import Array


class WorkingSets:
    """Each set has the last one's free variables, and the worst violators each way.

    The worst violators of a large, noisy problem are so alike that sending a few to
    their bounds satisfies the rest. They are then taken from a sample, for variety.
    """

    def __init__(self, variables: Variables, largest: int) -> None:
        self._v, share = variables, cost.SET_SHARE * len(variables.c)
        self.size = self._least = int(np.clip(share, cost.SMALLEST_SET, largest))
        self._last = self._free = np.empty(0, np.intp)
        self._spacing, self._turn = 1, 0

    @property
    def is_sampled(self) -> bool:
        """Whether the last set's violators came from only some of the variables."""
        return self._spacing > 1

    def choose(self, n_undecided: int) -> Array:
        """Return the next set, in ascending order."""
        v, kept, half = self._v, self._free, self.size // 2
        if len(kept) > half:  # by turns, so that none stays for ever
            kept = np.roll(kept, int(kept.sum()))[:half]
        self._turn += 1
        self._spacing = max(1, min(self._spacing, n_undecided // (2 * self.size)))
        n_heaps, taken = 2 * (len(v.edges) - 1), np.zeros(len(v.c), bool)
        worst = np.full((n_heaps, (self.size - len(kept)) // n_heaps), -1)
        taken[kept] = True
        sample = self._turn % self._spacing, self._spacing
        _worst_violators(v, taken, *sample, worst, np.full(worst.shape, -np.inf))
        taken[worst[worst >= 0]] = True
        self._last = taken.nonzero()[0]
        return self._last

    def adapt(self, n_changed: int) -> None:
        """Learn how many of the last set's multipliers changed."""
        v, last = self._v, self._last
        self._free = last[(v.c[last] > v.lower[last]) & (v.c[last] < v.upper[last])]
        alike = len(self._free) < n_changed / 2 and 3 * n_changed < self.size
        self._spacing = 2 * self._spacing if alike else self._spacing // 2
        self.size = max(self._least, min(2 * n_changed, cost.LARGEST_SET))


@jit()
def _worst_violators(
    v: Variables, taken: Array, phase: int, spacing: int, worst: Array, keys: Array
) -> None:
    """Fill a min-heap for each group and direction with its most extreme variables."""
    size, r, c = worst.shape[1], pointer(v.r, 0), pointer(v.c, 0)
    for heap in range(len(worst)):
        sign, bound = (
            1.0 if heap % 2 else -1.0,
            pointer(v.upper if heap % 2 else v.lower, 0),
        )
        members, values = pointer(worst, heap * size), pointer(keys, heap * size)
        for k in range(v.edges[heap // 2] + phase, v.edges[heap // 2 + 1], spacing):
            key = sign * r[k]
            if (
                np.intp(key > values[0]) + np.intp(c[k] != bound[k]) == 2
                and not taken[k]
            ):
                at = 0
                while 2 * at + 1 < size:
                    child = 2 * at + 1
                    child += child + 1 < size and values[child + 1] < values[child]
                    if values[child] >= key:
                        break
                    members[at], values[at], at = members[child], values[child], child
                members[at], values[at] = k, key
