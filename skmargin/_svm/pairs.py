"""One-vs-one training: a dual problem for each pair of classes."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

import numpy as np

from skmargin._kernels.gram import Gram
from skmargin._solvers.dual import Limits, Problem
from skmargin._solvers.solve import NotSeparable
from skmargin._svm.voting import class_pairs
from skmargin._utils.distinct import Distinct
from skmargin._utils.typing import Array

Result = TypeVar("Result")

_THREADED_WORK = 1e5  # a smaller pair is mostly Python, which threads only slow down


class Pair(NamedTuple):
    """Two classes, and their members among the distinct rows."""

    earlier: int
    later: int
    members: Array  # the earlier class's come first
    split: int

    @property
    def is_contested(self) -> bool:
        """Whether both classes have rows."""
        return 0 < self.split < len(self.members)

    def problem(self, gram: Gram, rows: Array, bounds: Array) -> Problem:
        """Return the dual for these bounds on alpha, or a family for a stack."""
        t = np.ones(len(self.members))
        t[self.split :] = -1
        upper = bounds.take(self.members, axis=-1)
        lower = -upper
        lower[..., : self.split] = upper[..., self.split :] = 0
        return Problem(gram, rows[self.members], t, lower, upper)

    def place(self, c: Array, coefficients: Array) -> None:
        """Write multipliers into SVC's layout, whose last axes are (k - 1, rows)."""
        for row, part in self._places():
            coefficients[..., row, self.members[part]] = c[..., part]

    def read(self, coefficients: Array) -> Array:
        """Read multipliers out of SVC's layout."""
        return np.concatenate(
            [coefficients[row, self.members[part]] for row, part in self._places()]
        )

    def _places(self) -> Iterable[tuple[int, slice]]:
        return (self.later - 1, slice(self.split)), (
            self.earlier,
            slice(self.split, None),
        )


def make_pairs(distinct: Distinct, present: Array) -> list[Pair]:
    """Return the pairs in SVC's order. A class that is not `present` has no members."""
    edges = np.searchsorted(distinct.labels, np.arange(len(present) + 1))
    members = [
        np.arange(edges[k], edges[k + has]) for k, has in enumerate(present.tolist())
    ]
    return [
        Pair(i, j, np.concatenate([members[i], members[j]]), len(members[i]))
        for i, j in zip(
            *(side.tolist() for side in class_pairs(len(present))), strict=True
        )
    ]


def alpha_bounds(C: float, weights: Array) -> Array:
    """Return C times the weights, where no weight means no multiplier even at C=inf."""
    return np.multiply(weights, C, out=np.zeros_like(weights), where=weights > 0)


def map_pairs(
    work: Callable[[Pair, Limits], Result],
    pairs: list[Pair],
    limits: Limits,
    classes: Array,
    entry_work: float,
) -> list[Result]:
    """Run `work` on each pair, on threads that share the memory limit.

    `entry_work` is roughly what `work` spends on each entry of a pair's Gram matrix.
    """
    share = limits._replace(memory=limits.memory / min(len(pairs), limits.team.size))

    def run(position: int) -> tuple[int, Result]:
        pair = pairs[position]
        try:
            return position, work(pair, share)
        except NotSeparable:
            first, second = classes[[pair.earlier, pair.later]].tolist()
            raise ValueError(
                f"The classes {first!r} and {second!r} are not separable with this "
                "kernel, so C=inf (a hard margin) has no solution. Use a finite C."
            ) from None

    # Starting with the largest keeps the threads busy to the end.
    order = sorted(
        range(len(pairs)), key=lambda position: -len(pairs[position].members)
    )
    small = len(pairs[order[0]].members) ** 2 * entry_work < _THREADED_WORK
    done = dict(map(run, order) if small else limits.team.map(run, order))
    return [done[position] for position in range(len(pairs))]
