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
    settled = np.zeros(len(iterate), bool)
    if not np.count_nonzero(chosen):
        return settled
    rows, sizes, block_work, budget = _plan(iterate, chosen, survey)
    edges = rows.searchsorted(iterate.starts)
    for part in spans_by_cost(sizes * sizes, cost.BLOCK_ENTRIES):
        if len(own := rows[edges[part.start] : edges[part.stop]]):
            iterate.team.checkpoint()
            own = own - iterate.starts[part.start]
            settled[part] = _finish_together(iterate[part], own, budget[part])
    spent = (block_work + budget) * (sizes > 0)
    iterate.work += spent
    iterate.finishing_work += spent
    iterate.work_past_tol += spent * (survey.violation <= iterate.tol)
    return settled


def _plan(iterate: Iterate, chosen: Array, survey: Survey) -> tuple[Array, ...]:
    """Return the rows that each problem can afford, and their count and block's work.

    Also return what is left of the budget, for the search.
    """
    entry_work, limits, violation = (
        iterate.gram.entry_work,
        iterate.limits,
        survey.violation,
    )
    share, met = cost.finishing_share(violation, iterate.tol), violation <= iterate.tol
    spent = np.where(met, iterate.work_past_tol, iterate.finishing_work)
    budget = share * (iterate.work - spent) - spent + iterate.spare_work
    budget += met * cost.granted_work(survey.n_free, entry_work)
    largest = cost.block_size(limits.memory)
    if limits.solver == "cvxopt":
        budget += cost.interior_work(iterate.sizes, np.inf)
        largest = cost.LARGEST_WHOLE
    n_basic = np.minimum(survey.n_free, iterate.gram.rank + iterate.n_groups)
    factor_work = cost.in_python(cost.factor_work)(n_basic)

    # Residuals may yet move by several times the violation, and by float32's error.
    slack = 10 * violation + cost.FINISHING_SLACK * np.minimum(survey.signal, 1)
    # A block of all rows spares the products with the others, and their checks.
    slack[
        cost.block_work(iterate.sizes, entry_work)
        < cost.small_block_work(iterate.spare_work)
    ] = np.inf
    for narrowing in (0.03, 0.0, 0.0):
        rows = iterate.undecided(chosen, slack)
        sizes = iterate.runs(rows).sizes
        block_work = cost.block_work(sizes, entry_work)
        # Spare rows must leave room for pivots.
        needed = block_work * (1 + (~met & (slack > 0))) + factor_work
        too_large = (needed > budget) | (sizes > largest)
        if not np.count_nonzero(too_large := too_large & chosen):
            break
        slack = np.where(too_large, narrowing * np.minimum(slack, 3), slack)
    else:
        rows, sizes = rows[~too_large[iterate.owner[rows]]], sizes * ~too_large
    return (
        rows,
        sizes,
        block_work,
        np.minimum(budget - block_work, factor_work + 4 * LONGEST_CALL),
    )


def _finish_together(iterate: Iterate, rows: Array, budget: Array) -> Array:
    """Finish on these rows, with one call of CVXOPT. `budget` is left with the work."""
    runs = iterate.runs(rows)
    K = iterate.gram.blocks(runs, np.float64, iterate.team)
    c, lower, upper = iterate.c[rows], iterate.lower[rows], iterate.upper[rows]
    products = _push(K, runs, c)
    if np.count_nonzero(c) < np.count_nonzero(iterate.c):
        outside = iterate.c.copy()
        outside[rows] = 0
        others = outside.nonzero()[0]
        products += iterate.product(rows, others, outside[others])
    iterate.accept(rows, products)

    blocks = active_set.make_blocks(
        K, runs.edges, iterate.group_of(rows), iterate.n_groups
    )
    found, room = c.copy(), (*np.empty((2, len(c)), np.intp), np.empty(len(c)))
    goals = (
        np.minimum(iterate.tol / 10, precision.EXACT)
        + precision.EPSILON * iterate.strain
    )
    state, rank = (iterate.r[rows], found, lower, upper), float(iterate.gram.rank)
    iterate.by_cvxopt &= runs.sizes == 0
    if count := active_set.search(
        blocks, state, rank, goals, budget, active_set.Bases(*room)
    ):
        bases = active_set.Bases(*(array[:count] for array in room))
        d = solve_equality_qp(blocks, bases)
        active_set.take_steps(
            bases, d, found, lower, upper, iterate.n_groups, iterate.by_cvxopt
        )
    iterate.move(rows, found, _push(K, runs, found - c))
    return blocks.n_rows > 0


def _push(K: Array, runs: Runs, x: Array) -> Array:
    out = np.empty(len(x))
    active_set.push(K, runs.edges, x, out)
    return out
