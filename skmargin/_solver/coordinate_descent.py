"""Screen the linear kernel on text and long tables in the weights' own terms.

A step of coordinate descent costs one row's entries, where SMO's needs kernel rows.
"""

import numpy as np

from skmargin._kernels.vectors import Vectors
from skmargin._solver import cost, epochs, precision
from skmargin._solver.certify import certify
from skmargin._solver.conjugate import finish_by_gradients
from skmargin._solver.heavy import (
    Solver,
    method_of_multipliers,
    penalty_units,
    settle_heavy,
)
from skmargin._solver.iterate import Iterate
from skmargin._solver.kkt import rebalance
from skmargin._utils.typing import Array


def descend(iterate: Iterate, solve: Solver) -> Array:
    """Improve the problems that suit it, and say which need no other stage.

    All are left feasible, with residuals computed afresh.
    """
    limits, x = iterate.limits, iterate.gram.vectors
    done = np.zeros(len(iterate), bool)
    if x is None or limits.solver != "auto" or not limits.max_steps:
        return done
    if not (pending := _suited(iterate, x)).any():
        return done
    has_heavy = len(x.heavy) > 0
    finishes = limits.exact and x.is_text and not has_heavy  # a table's block is cheap
    turned, rotation = x.turned(iterate.ids)
    heavy_weights = np.zeros((len(iterate), len(x.heavy)))
    units = penalty_units(iterate, x) if has_heavy else x.spread
    start = iterate.c.copy()
    sums = _group_totals(iterate, start)
    steps, stride = np.zeros(len(iterate)), 1.0

    for _ in range(cost.DESCENTS * (1 + has_heavy)):
        goals = np.zeros((len(iterate), 8))
        goals[:, epochs.PENALTY] = cost.PENALTY * units
        goals[:, epochs.TARGET] = target = np.maximum(
            0.8 * iterate.tol * stride, precision.FINEST
        )
        sharp = np.minimum(target, precision.SHARP * stride)
        goals[:, epochs.SHARP] = sharp if finishes else target
        goals[:, epochs.MAX_STEPS] = (iterate.steps_left - steps) * pending
        goals[:, epochs.PATIENCE] = cost.HEAVY_PATIENCE if has_heavy else 1
        goals[:, epochs.REACHED] = np.inf
        _run(iterate, turned, goals, heavy_weights)
        steps += goals[:, epochs.STEPS]
        _restore_sums(iterate, sums)

        if has_heavy:
            for p in pending.nonzero()[0]:
                settle_heavy(iterate[p], x, rotation @ heavy_weights[p])
        is_sharp = pending & (goals[:, epochs.REACHED] <= sharp) & finishes
        finished = finish_by_gradients(iterate, x, is_sharp)
        iterate.by_cvxopt[pending] = finished[pending]
        iterate.refresh((pending & ~iterate.holds_weights)[iterate.owner].nonzero()[0])
        survey = certify(iterate, pending & (goals[:, epochs.REACHED] <= target))

        is_due = limits.exact & ~iterate.holds_weights & (survey.n_free > 0)
        is_due &= (survey.n_free <= cost.ALWAYS_FINISHED) | (not x.is_text)
        is_exact = finished & (survey.violation <= precision.PROMISED)
        done |= pending & (survey.at_most <= iterate.tol) & (is_exact | ~is_due)
        # What crawled goes to the other stages, as does a finish that was not tried.
        pending &= ~done & (goals[:, epochs.REACHED] <= target)
        pending &= (survey.at_most > iterate.tol) | is_sharp
        if not pending.any():
            break
        stride *= cost.DESCENT_STRIDE

    # SMO's first round is the one that sharpens, so only a limit makes epochs count.
    iterate.steps += steps * (done | (limits.max_steps > 0))
    if has_heavy:
        for p in (~(iterate.survey().at_most <= iterate.tol)).nonzero()[0]:
            met = method_of_multipliers(
                iterate[p], x, start[iterate.span(p, p + 1)], solve
            )
            done[p] = met and iterate.holds_weights[p]
    return done


def _suited(iterate: Iterate, x: Vectors) -> Array:
    """On a table, descent pays for long problems whose multipliers have little room.

    With t = 0 the optimum is often w = 0, where it leaves too many of them free.
    """
    if x.is_text:
        return np.ones(len(iterate), bool)
    room = iterate.totals(iterate.upper - iterate.lower) * x.spread
    is_long = iterate.sizes >= cost.SHORTEST_TABLE
    return is_long & (room <= cost.WIDEST_TABLE_BOX * iterate.sizes) & iterate.t.any()


def _run(iterate: Iterate, x: Vectors, goals: Array, heavy_weights: Array) -> None:
    box = iterate.lower, iterate.upper
    batch = epochs.Batch(
        iterate.ids, iterate.t, *box, iterate.c, iterate.edges, heavy_weights
    )
    shape = int(iterate.gram.rank), int(iterate.sizes.max()), iterate.n_groups
    space, first, reported = epochs.Workspace.make(x, *shape), 0, 0.0
    while first < len(goals):
        iterate.team.checkpoint()
        first = epochs.run_epochs(
            x, batch, goals, bool(iterate.limits.shrinking), space, first
        )
        steps = float(goals[:, epochs.STEPS].sum())
        iterate.limits.report(steps - reported)
        reported = steps
    iterate.work += goals[:, epochs.WORK]


def _group_totals(iterate: Iterate, values: Array) -> Array:
    filled = iterate.edges[:-1] < iterate.edges[1:]
    totals = np.zeros(len(filled))
    totals[filled] = np.add.reduceat(values, iterate.edges[:-1][filled])
    return totals


def _restore_sums(iterate: Iterate, sums: Array) -> None:
    """Spread what each sum lacks over the free multipliers, by their room."""
    c, lower, upper, edges = iterate.c, iterate.lower, iterate.upper, iterate.edges
    missing, room = sums - _group_totals(iterate, c), np.minimum(c - lower, upper - c)
    capacity = _group_totals(iterate, room)
    fits = np.abs(missing) < capacity / 2
    shares = np.divide(missing, capacity, out=np.zeros(len(sums)), where=fits)
    c += room * shares.repeat(edges[1:] - edges[:-1])
    for g in (~fits & (missing != 0)).nonzero()[0]:
        own = slice(edges[g], edges[g + 1])
        c[own] = rebalance(c[own], lower[own], upper[own], sums[g])
