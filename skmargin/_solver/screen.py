"""The first stage: SMO finds which multipliers end on their bounds."""

import numpy as np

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


def screen(iterate: Iterate, chosen: Array, target: Array) -> Array:
    """Run SMO on the chosen problems, until they meet `target` or seem to crawl.

    A problem that crawls gets as much work again each time that it comes back. Return
    which problems took no step.
    """
    goals, steps_left = _goals(iterate, target)
    for dtype, own in (
        (np.float32, chosen & ~iterate.in_float64),
        (np.float64, chosen & iterate.in_float64),
    ):
        if np.count_nonzero(own):
            goals[:, MAX_STEPS] = steps_left * own
            with iterate.screening(dtype, goals[:, STEPS]) as variables:
                _screen_in(dtype, iterate, variables, goals)
    iterate.steps += goals[:, STEPS]
    iterate.work += goals[:, WORK]
    return goals[:, STEPS] == 0


def _goals(iterate: Iterate, target: Array) -> tuple[Array, Array]:
    limits, sizes, rank = iterate.limits, iterate.sizes, iterate.gram.rank
    goals = np.zeros((len(iterate), 7))
    goals[:, TARGET] = target
    if np.count_nonzero(iterate.steps):
        goals[:, SHARP] = np.inf
        goals[:, MAX_WORK] = (
            0.7 * (iterate.work - iterate.finishing_work) + cost.SPARE_WORK / 10
        )
        return goals, iterate.steps_left
    goals[:, SHARP] = target
    if limits.exact and limits.solver != "smo":
        goals[:, SHARP] = np.where(sizes < cost.SHARPENED_FROM, np.inf, precision.SHARP)
    goals[:, SPARE_WORK], goals[:, MAX_WORK] = iterate.spare_work / 3, np.inf
    if rank < iterate.longest:
        goals[:, MAX_WORK] = 1.01 * cost.PATIENCE * cost.interior_work(sizes, rank)
    return goals, np.minimum(iterate.steps_left, cost.healthy_steps(sizes))


def _screen_in(
    dtype: type, iterate: Iterate, variables: Variables, goals: Array
) -> None:
    gram, limits, team = iterate.gram, iterate.limits, iterate.team
    itemsize, n_groups = 4 if dtype is np.float32 else 8, iterate.n_groups
    entry_work, source = gram.entry_work * itemsize / 4, gram.source(dtype)
    direct_size = cost.direct_size(limits.memory, itemsize, source is not None)
    if iterate.is_alone and team.size > 1 and entry_work > cost.WORTH_THREADS:
        direct_size = cost.LARGEST_SET
    if source and iterate.longest <= direct_size:
        run_smo(source, variables, goals, dtype, entry_work, team)
        limits.report(goals[:, STEPS].sum())
        return
    for first, last in _same_ids(iterate, goals[:, MAX_STEPS] > 0):
        if (size := int(iterate.sizes[first])) > direct_size:
            for p in range(first, last):
                own = variables.problems(p, p + 1, n_groups)
                Decomposition(gram, own.ids, goals[p], dtype, limits).descend(own)
            continue
        own, own_goals = variables.problems(first, last, n_groups), goals[first:last]
        if source:
            run_smo(source, own, own_goals, dtype, entry_work, team)
        else:
            smo_on_block(gram, own, size, own_goals, dtype, team)
        limits.report(own_goals[:, STEPS].sum())


def _same_ids(iterate: Iterate, chosen: Array) -> list[list[int]]:
    """Return the ranges of chosen, neighbouring problems that have the same rows."""
    ranges: list[list[int]] = []
    last_ids = np.empty(0)
    for p in chosen.nonzero()[0].tolist():
        ids = iterate.ids[iterate.span(p, p + 1)]
        if ranges and ranges[-1][1] == p and np.array_equal(ids, last_ids):
            ranges[-1][1] += 1
        else:
            ranges.append([p, p + 1])
        last_ids = ids
    return ranges
