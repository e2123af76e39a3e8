"""Solve a batch of duals: screen with SMO, finish with CVXOPT, certify."""

import numpy as np

from skmargin._solver import cost, kkt, precision
from skmargin._solver.certify import certify
from skmargin._solver.dense_hessian import is_convex
from skmargin._solver.finish import finish
from skmargin._solver.iterate import Iterate
from skmargin._solver.problem import Limits, Problems, Solutions
from skmargin._solver.screen import screen
from skmargin._solver.takeover import Takeover
from skmargin._solver.vanishing import find_vanishing
from skmargin._utils.rows import spans_by_cost
from skmargin._utils.typing import Array


def solve(problems: Problems, limits: Limits) -> Solutions:
    """Return the best solutions that `limits.solver` finds, sharing them among threads."""
    team, iterate = limits.team, Iterate(problems, limits)
    if limits.solver == "cvxopt":
        _check_size(iterate)
    elif (
        limits.solver == "smo"
        and limits.max_steps < 0
        and np.isinf(iterate.strain).any()
    ):
        # SMO alone takes for ever to see that a dual is unbounded.
        found = solve(problems, limits._replace(solver="auto", exact=False))
        if found.unbounded.any():
            return found

    work = cost.screening_work(iterate.sizes, problems.gram.entry_work)
    total = float(work.sum())
    n_threads = min(team.size, len(iterate), int(total / cost.THREADED_WORK) or 1)
    n_parts = n_threads * min(1 + int(total / (n_threads * cost.PART_WORK)), 8)
    iterate.limits = limits._replace(memory=limits.memory / n_threads)

    def solve_part(part: slice) -> Solutions:
        own, variables = iterate[part], iterate.span(part.start, part.stop)
        start, guess = (None if c is None else c[variables] for c in problems[-2:])
        own.start_from(start, None if limits.solver == "cvxopt" else guess)
        survey = _converge(own)
        limits.report_solved(work[part].sum())
        return _describe(
            own, survey, problems.lower[variables], problems.upper[variables]
        )

    if n_threads == 1:
        return solve_part(slice(0, len(iterate)))
    parts = team.map(solve_part, spans_by_cost(work, 1.000001 * total / n_parts))
    return Solutions(*map(np.concatenate, zip(*parts, strict=True)))


def _converge(iterate: Iterate) -> kkt.Survey:
    """Run the stages in rounds, until each problem is certified or out of means."""
    limits, tol = iterate.limits, iterate.tol
    pending, setbacks = np.ones(len(iterate), bool), np.zeros(len(iterate))
    takeovers: dict[int, Takeover] = {}
    best: dict[int, tuple[float, dict[str, Array]]] = {}

    def takeover_of(p: int) -> Takeover:
        return takeovers.get(p) or takeovers.setdefault(p, Takeover(iterate[p]))

    while True:
        # Stopping a little short leaves room for the residuals' errors.
        target = np.maximum(tol * 0.9 / (1 + setbacks), precision.FINEST)
        steps = iterate.steps.copy()
        if limits.solver == "cvxopt":
            for p in np.flatnonzero(pending & (iterate.steps_left > 0)):
                takeover_of(p).run_whole()
        else:
            screen(iterate, pending & ~iterate.holds_weights, target)
        survey = iterate.survey()
        missed = pending & (survey.violation > np.maximum(tol, target))
        stopped = missed & (iterate.steps_left <= 0)
        stuck = pending & (
            missed & (iterate.steps == steps) | (setbacks > 1) | iterate.holds_weights
        )

        if limits.solver == "auto" and (crawling := (missed | stuck) & ~stopped).any():
            least = cost.PATIENCE * cost.interior_work(survey.n_free, iterate.gram.rank)
            for p in np.flatnonzero(
                crawling & (stuck | (iterate.work >= 0.99 * least))
            ):
                takeover_of(p).run_if_due(stuck[p])
            survey = iterate.survey()
        settled = np.zeros(len(iterate), bool)
        if limits.solver != "smo":
            wanted = (
                pending & (missed | limits.exact) & ~stopped & ~iterate.holds_weights
            )
            if wanted.any():
                settled = finish(iterate, wanted, survey)

        looks_done = pending & (~missed | stopped | stuck | settled | iterate.by_cvxopt)
        survey = certify(iterate, looks_done)
        # A row that the finish left out may have turned out to violate.
        again = (
            settled
            & (survey.violation > precision.PROMISED)
            & (setbacks < 1)
            & limits.exact
        )
        pending &= ~stopped & (again | ~(survey.at_most <= tol))
        if not pending.any():
            break
        for p in np.flatnonzero(pending & looks_done):
            if survey.at_most[p] < min(best[p][0] if p in best else 1, 1):
                best[p] = survey.at_most[p], iterate[p].snapshot()
            # Rows that the finish did not see are no sign of rounding's limit.
            setbacks[p] += (
                0.34 if settled[p] and not stuck[p] and survey.at_least[p] > 0 else 1
            )
            exhausted = p in takeovers and takeovers[p].exhausted > 1 + (
                limits.solver == "cvxopt"
            )
            pending[p] = setbacks[p] <= cost.MOST_SETBACKS and not exhausted
        iterate.in_float64 |= setbacks > 1
        if np.isfinite(iterate.ceiling).any():
            pending &= ~_at_ceiling(iterate)
        if not pending.any():
            survey = certify(iterate, ~(survey.at_most <= tol))
            break

    if worse := [
        p for p in best if best[p][0] < survey.at_most[p] and iterate.steps_left[p] > 0
    ]:
        for p in worse:
            iterate[p].restore(best[p][1])
        survey = iterate.survey()
    return survey


def _at_ceiling(iterate: Iterate) -> Array:
    """Say where the multipliers have grown past what float64 can resolve."""
    return iterate.totals(np.abs(iterate.c) > iterate.ceiling[iterate.owner] / 2) > 0


def _describe(
    iterate: Iterate, survey: kkt.Survey, lower: Array, upper: Array
) -> Solutions:
    """Return the solutions, judged by the problems' own bounds."""
    vanishes = (
        find_vanishing(iterate, survey)
        if survey.signal.min() < 0.5
        else np.zeros(len(iterate), bool)
    )
    unbounded = np.zeros(len(iterate), bool)
    if np.isfinite(iterate.ceiling).any():
        capped = _at_ceiling(iterate)
        unbounded = capped & (iterate.totals(np.isinf(upper - lower)) > 0)
        iterate.lower[:], iterate.upper[:] = lower, upper
        survey = certify(iterate, capped & ~unbounded)
    elif vanishes.any():
        survey = iterate.survey()

    for p in np.flatnonzero(~(survey.at_most <= iterate.tol) & ~unbounded):
        problem = iterate[p]
        if problem.steps_left[0] <= 0 and np.isfinite(problem.strain[0]):
            for g, group in enumerate(problem.groups):
                state = problem.r, problem.c, problem.lower, problem.upper
                survey.offsets[p, g] = kkt.best_response_offset(
                    *(array[group] for array in state)
                )
        elif iterate.limits.solver == "cvxopt":
            _require_convex(problem)
    return Solutions(
        iterate.c,
        iterate.r,
        survey.offsets,
        np.where(
            survey.at_most
            <= np.minimum(iterate.tol, survey.violation + precision.PROMISED),
            survey.violation,
            survey.at_most,
        ),
        iterate.steps,
        iterate.by_cvxopt,
        unbounded,
        _squared_norms(iterate) * ~vanishes,
        iterate.weights,
    )


def _squared_norms(iterate: Iterate) -> Array:
    """Return cᵀKc, from exact residuals where those cost little."""
    if iterate.limits.exact and len(
        rows := (iterate.inexact & (iterate.c != 0)).nonzero()[0]
    ):
        counts = iterate.runs(rows).sizes, iterate.totals(iterate.c != 0)
        cheap = (
            iterate.gram.product_work(*counts)
            < (iterate.work + iterate.spare_work) / 50
        )
        cheap |= iterate.totals(iterate.c * (iterate.t - iterate.r)) <= 0
        if len(rows := rows[cheap[iterate.owner[rows]]]):
            iterate.refresh(rows)
    norms = iterate.totals(iterate.c * (iterate.t - iterate.r))
    for p in np.flatnonzero(iterate.holds_weights):
        norms[p] = iterate.weights[p] @ iterate.weights[p]
    return norms


def _check_size(iterate: Iterate) -> None:
    if (
        size := int(iterate.totals(iterate.lower < iterate.upper).max())
    ) > cost.LARGEST_WHOLE:
        raise ValueError(
            f"solver='cvxopt' would need a {size:,} x {size:,} Gram matrix "
            f"({8 * size**2 / 1e9:.1f} GB) for one problem; its limit is "
            f"{cost.LARGEST_WHOLE:,} rows, or half as many for regression. Use "
            "solver='auto', which has no such limit."
        )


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
