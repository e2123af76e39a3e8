"""The second stage: CVXOPT solves for the free multipliers exactly, within a budget."""

import numpy as np

from skmargin._kernels.gram import LONGEST_CALL, Runs
from skmargin._solver import active_set, cost, precision
from skmargin._solver.iterate import Iterate
from skmargin._solver.kkt import Survey
from skmargin._solver.qp import solve_equality_qp
from skmargin._utils.rows import spans_by_cost
from skmargin._utils.typing import Array


def finish(iterate: Iterate, chosen: Array, survey: Survey) -> Array:
    """Improve the chosen problems that can afford it, and say which were made optimal.

    That is among the rows near the margin; `certify` has the word on the others.
    """
    gram, limits = iterate.gram, iterate.limits
    signal = np.minimum(survey.signal, 1)
    slack = np.minimum(
        10 * survey.violation + cost.FINISHING_SLACK * signal,
        cost.SHRINKING_SLACK * signal,
    )
    budget = (
        cost.FINISHING_SHARE * (iterate.work - iterate.finishing_work)
        + iterate.spare_work
        - iterate.finishing_work
    )
    n_free = np.minimum(survey.n_free, gram.rank + iterate.n_groups)
    budget += (survey.violation <= iterate.tol) * cost.granted_work(
        survey.n_free, gram.entry_work
    )
    largest = cost.block_size(limits.memory)
    if limits.solver == "cvxopt":
        budget, largest = (
            budget + cost.interior_work(iterate.sizes, np.inf),
            cost.LARGEST_WHOLE,
        )

    for _ in range(2):  # a problem that cannot afford its slack tries without
        rows = iterate.undecided(chosen, slack)
        sizes = iterate.runs(rows).sizes
        first_work = cost.first_finish_work(sizes, n_free, gram.entry_work)
        affordable = (first_work <= budget) & (sizes <= largest)
        if (affordable | ~chosen).all():
            break
        slack = slack * affordable
    else:
        rows, sizes = rows[affordable[iterate.owner[rows]]], sizes * affordable

    settled = np.zeros(len(iterate), bool)
    block_work = sizes * sizes * (0.7 + gram.entry_work)
    budget = np.minimum(budget - block_work, first_work + 5 * LONGEST_CALL)
    edges = rows.searchsorted(iterate.starts)
    for part in spans_by_cost(sizes * sizes, cost.BLOCK_ENTRIES):
        if len(own := rows[edges[part.start] : edges[part.stop]]):
            iterate.team.checkpoint()
            settled[part] = _finish_together(
                iterate[part], own - iterate.starts[part.start], budget[part]
            )
    spent = (block_work + budget) * (sizes > 0)
    iterate.work += spent
    iterate.finishing_work += spent
    return settled


def _finish_together(iterate: Iterate, rows: Array, budget: Array) -> Array:
    """Finish on these rows, with one call of CVXOPT. `budget` is left with the work."""
    runs = iterate.runs(rows)
    K = iterate.gram.blocks(runs, np.float64, iterate.team)
    c, lower, upper = iterate.c[rows], iterate.lower[rows], iterate.upper[rows]
    outside = iterate.c.copy()
    outside[rows] = 0
    others = outside.nonzero()[0]
    iterate.accept(
        rows, _push(K, runs, c) + iterate.product(rows, others, outside[others])
    )

    blocks = active_set.make_blocks(
        K, runs.edges, iterate.group_of(rows), iterate.n_groups
    )
    r, found = iterate.r[rows], c.copy()
    goals = (
        np.minimum(iterate.tol / 10, precision.EXACT)
        + precision.EPSILON * iterate.strain
    )
    active_set.search(
        blocks, (r.copy(), found, lower, upper), float(iterate.gram.rank), goals, budget
    )
    settled = blocks.n_rows > 0

    if len(slots := (blocks.member_groups >= 0).nonzero()[0]):
        owners = iterate.owner[rows[slots]]
        basis = runs.edges[owners] + blocks.members[slots]
        if (change := found - c).any():
            r -= _push(K, runs, change)
        step = solve_equality_qp(
            blocks,
            slots,
            basis,
            owners * iterate.n_groups + blocks.member_groups[slots],
            r[basis],
        )
        moved, inside = _inside_box(found[basis], step, lower[basis], upper[basis])
        # A singular block's step may be mostly noise; the search's point then stands.
        solved = settled & (np.bincount(owners, ~inside, len(iterate)) == 0)
        found[basis] = np.where(solved[owners], moved, found[basis])
        has_free = iterate.totals((found > lower) & (found < upper), rows) > 0
        iterate.by_cvxopt[runs.sizes > 0] = (solved & has_free)[runs.sizes > 0]
    iterate.move(rows, found, _push(K, runs, found - c))
    return settled


def _push(K: Array, runs: Runs, x: Array) -> Array:
    out = np.empty(len(x))
    active_set.push(K, runs.edges, x, out)
    return out


def _inside_box(
    c: Array, step: Array, lower: Array, upper: Array
) -> tuple[Array, Array]:
    """Return c + step, on a bound that it is within rounding of, and if it is inside."""
    moved = c + step
    rounding = precision.ON_BOUND * (np.abs(c) + np.abs(step))
    snapped = np.where(
        moved + rounding >= upper,
        upper,
        np.where(moved - rounding <= lower, lower, moved),
    )
    return snapped, np.abs(snapped - moved) <= rounding
