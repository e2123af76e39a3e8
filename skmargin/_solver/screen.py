"""The first stage: SMO finds which multipliers end on their bounds."""

import numpy as np

from skmargin._kernels.gram import LONGEST_CALL
from skmargin._solver import cost, precision
from skmargin._solver.decomposition import Decomposition, smo_on_block
from skmargin._solver.iterate import Iterate, Variables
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
from skmargin._utils.typing import Array


def screen(iterate: Iterate, chosen: Array, target: Array) -> None:
    """Run SMO on the chosen problems, until they meet `target` or seem to crawl.

    A problem that crawls gets as much work again each time that it comes back.
    """
    limits, sizes = iterate.limits, iterate.sizes
    goals = np.zeros((len(iterate), 7))
    goals[:, TARGET], steps_left = target, iterate.steps_left
    if iterate.steps.any():
        goals[:, SHARP], goals[:, MAX_WORK] = (
            np.inf,
            iterate.work + cost.SPARE_WORK / 10,
        )
    else:
        finishes = limits.exact and limits.solver != "smo"
        goals[:, SHARP] = precision.SHARP if finishes else target
        goals[:, SPARE_WORK], goals[:, MAX_WORK] = iterate.spare_work / 3, np.inf
        steps_left = np.minimum(steps_left, cost.HEALTHY_STEPS * sizes + 1000)
        if iterate.gram.rank < sizes.max():
            goals[:, MAX_WORK] = cost.PATIENCE * cost.interior_work(
                sizes, iterate.gram.rank
            )
    for dtype, in_float64 in (np.float32, False), (np.float64, True):
        if (own := chosen & (iterate.in_float64 == in_float64)).any():
            goals[:, MAX_STEPS] = steps_left * own
            with iterate.screening(dtype) as variables:
                _screen_in(dtype, iterate, variables, goals)
    iterate.steps += goals[:, STEPS]
    iterate.work += goals[:, WORK]


def _screen_in(
    dtype: type, iterate: Iterate, variables: Variables, goals: Array
) -> None:
    gram, limits, team = iterate.gram, iterate.limits, iterate.team
    itemsize, largest = 4 if dtype is np.float32 else 8, int(iterate.sizes.max())
    entry_work, source = gram.entry_work * itemsize / 4, gram.source(dtype)
    shared = iterate.is_alone and team.size > 1 and entry_work > cost.WORTH_A_BLOCK
    on_demand = (
        source is not None and not shared and largest**2 * entry_work < LONGEST_CALL
    )
    if on_demand and largest <= cost.direct_size(limits.memory, itemsize, False):
        run_smo(source, variables, goals, dtype, entry_work, team)
        limits.report(goals[:, STEPS].sum())
        return
    for first, last in _same_ids(iterate, goals[:, MAX_STEPS] > 0):
        size, span = int(iterate.sizes[first]), iterate.span(first, last)
        edges = iterate.edges[first * iterate.n_groups : last * iterate.n_groups + 1]
        own = Variables(*(array[span] for array in variables[:-1]), edges - span.start)
        memory = limits.memory / (1 if source else 2)
        if size > cost.direct_size(memory, itemsize, last - first > 1):
            for p in range(last - first):
                groups = own.edges[
                    p * iterate.n_groups : (p + 1) * iterate.n_groups + 1
                ]
                one = Variables(
                    *(array[p * size :][:size] for array in own[:-1]), groups - p * size
                )
                Decomposition(gram, one.ids, goals[first + p], dtype, limits).descend(
                    one
                )
            continue
        if (
            source
            and not shared
            and (
                size**2 * entry_work < LONGEST_CALL or 2.4 * itemsize * size**2 > memory
            )
        ):
            run_smo(source, own, goals[first:last], dtype, entry_work, team)
        else:
            smo_on_block(gram, own, size, goals[first:last], dtype, team)
        limits.report(goals[first:last, STEPS].sum())


def _same_ids(iterate: Iterate, chosen: Array) -> list[list[int]]:
    """Return the ranges of chosen, neighbouring problems that have the same rows."""
    ranges: list[list[int]] = []
    for p in np.flatnonzero(chosen).tolist():
        if (
            ranges
            and ranges[-1][1] == p
            and np.array_equal(
                *(iterate.ids[iterate.span(q, q + 1)] for q in (p - 1, p))
            )
        ):
            ranges[-1][1] += 1
        else:
            ranges.append([p, p + 1])
    return ranges
