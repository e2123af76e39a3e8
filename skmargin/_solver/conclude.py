"""Turn a certified iterate into `Solutions`."""

import numpy as np

from skmargin._solver import kkt, precision
from skmargin._solver.certify import certify
from skmargin._solver.cost import NORM_SHARE
from skmargin._solver.dense_hessian import is_convex
from skmargin._solver.iterate import Iterate
from skmargin._solver.problem import Solutions
from skmargin._solver.vanishing import find_vanishing
from skmargin._utils.typing import Array


def conclude(
    iterate: Iterate, survey: kkt.Survey, lower: Array, upper: Array
) -> Solutions:
    """Return the solutions, judged by the problems' own bounds."""
    unbounded, vanishes = np.zeros(len(iterate), bool), find_vanishing(iterate, survey)
    if vanishes.any():
        survey = iterate.survey()
    if iterate.has_ceiling:
        capped = iterate.at_ceiling()
        unbounded = capped & (iterate.totals(np.isinf(upper - lower)) > 0)
        iterate.lower[:], iterate.upper[:] = lower, upper
        survey = certify(iterate, capped & ~unbounded)
    for p in (~((survey.at_most <= iterate.tol) | unbounded)).nonzero()[0]:
        _make_the_best_of(iterate[p], survey.offsets[p])

    is_sharp = survey.at_most <= np.minimum(
        iterate.tol, survey.violation + precision.PROMISED
    )
    violations = np.where(is_sharp, survey.violation, survey.at_most)
    norms = _squared_norms(iterate) * ~vanishes
    return Solutions(
        *(iterate.c, iterate.r, survey.offsets, violations, iterate.steps),
        *(iterate.by_cvxopt, unbounded, norms, iterate.weights),
    )


def _make_the_best_of(problem: Iterate, offsets: Array) -> None:
    """Give a problem that was cut short its best offsets, or say why it failed."""
    if problem.steps_left[0] <= 0 and np.isfinite(problem.strain[0]):
        state = problem.r, problem.c, problem.lower, problem.upper
        for g, group in enumerate(problem.groups):
            offsets[g] = kkt.best_response_offset(*(array[group] for array in state))
    elif problem.limits.solver == "cvxopt":
        _require_convex(problem)


def _squared_norms(iterate: Iterate) -> Array:
    """Return cᵀKc, from exact residuals where those cost little."""
    norms = iterate.totals(iterate.c * (iterate.t - iterate.r))
    if iterate.limits.exact and len(rows := (iterate.inexact * iterate.c).nonzero()[0]):
        counts = iterate.runs(rows).sizes, iterate.totals(iterate.c != 0)
        allowed = NORM_SHARE * (iterate.work + iterate.spare_work)
        wanted = (iterate.gram.product_work(*counts) < allowed) | (norms <= 0)
        if len(rows := rows[wanted[iterate.owner[rows]]]):
            iterate.refresh(rows)
            norms = iterate.totals(iterate.c * (iterate.t - iterate.r))
    for p in iterate.holds_weights.nonzero()[0]:
        norms[p] = iterate.weights[p].data @ iterate.weights[p].data
    return norms


def _require_convex(problem: Iterate) -> None:
    ids = np.unique(problem.ids[problem.lower < problem.upper])
    if not (
        problem.gram.is_definite
        or is_convex(problem.gram.block(ids, np.float64, problem.team))
    ):
        raise ValueError(
            "The kernel is not positive semi-definite on this data, so the dual is not "
            "the convex problem that solver='cvxopt' needs. Use solver='auto', or "
            "another kernel."
        )
