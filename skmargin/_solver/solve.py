"""Solve a batch of duals: screen with SMO, finish with CVXOPT, certify."""

import numpy as np

from skmargin._solver import cost, precision
from skmargin._solver.certify import certify
from skmargin._solver.conclude import conclude
from skmargin._solver.coordinate_descent import descend
from skmargin._solver.finish import finish
from skmargin._solver.iterate import Iterate
from skmargin._solver.kkt import Survey
from skmargin._solver.problem import Limits, Problems, Solutions
from skmargin._solver.screen import screen
from skmargin._solver.setbacks import Setbacks
from skmargin._solver.takeover import Takeovers
from skmargin._utils.rows import spans_by_cost


def solve(problems: Problems, limits: Limits) -> Solutions:
    """Return the best solutions that `limits.solver` finds, on threads."""
    iterate = Iterate(problems, limits)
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
    n_threads, share = cost.share_of_a_batch(work, limits.team.size)
    iterate.limits = limits._replace(memory=limits.memory / n_threads)

    def solve_part(part: slice) -> Solutions:
        own, span = iterate[part], iterate.span(part.start, part.stop)
        start, guess = (None if c is None else c[span] for c in problems[-2:])
        own.start_from(start, None if limits.solver == "cvxopt" else guess)
        survey = _converge(own)
        limits.report_solved(work[part].sum())
        return conclude(own, survey, problems.lower[span], problems.upper[span])

    if n_threads == 1:
        return solve_part(slice(0, len(iterate)))
    parts = limits.team.map(solve_part, spans_by_cost(work, share))
    return Solutions(*map(np.concatenate, zip(*parts, strict=True)))


def _converge(iterate: Iterate) -> Survey:
    """Run the stages in rounds, until each problem is certified or out of means.

    Most problems need one round. In a later one, SMO and the methods that may cure its
    crawling each get about as much work again, so that together they cost little more
    than the best of them.
    """
    solver, exact, tol = iterate.limits.solver, iterate.limits.exact, iterate.tol
    takeovers, setbacks = Takeovers(iterate), Setbacks(iterate)
    if not (pending := ~descend(iterate, solve)).any():
        return iterate.survey()
    while True:
        target = setbacks.target()
        if solver == "cvxopt":
            idle = takeovers.solve_whole(pending)
        else:
            idle = screen(iterate, pending & ~iterate.holds_weights, target)
        survey = iterate.survey()
        missed = pending & (survey.violation > np.maximum(tol, target))
        stuck = stopped = missed
        if np.count_nonzero(missed) or setbacks.any:
            stopped = missed & (iterate.steps_left <= 0)
            stuck = pending & (
                missed & idle | setbacks.repeated | iterate.holds_weights
            )
            if solver == "auto" and takeovers.run_due(
                (missed | stuck) & ~stopped, stuck, survey
            ):
                survey = iterate.survey()

        settled = np.zeros(len(iterate), bool)
        if solver != "smo":
            wanted = (pending if exact else missed) & ~(stopped | iterate.holds_weights)
            settled = finish(iterate, wanted, survey)

        looks_done = pending & (~missed | stopped | stuck | settled | iterate.by_cvxopt)
        survey = certify(iterate, looks_done)
        if not np.count_nonzero(survey.at_most > np.minimum(tol, precision.PROMISED)):
            return survey
        # A row that the finish left out may have turned out to violate.
        nearly = settled & (survey.violation > precision.PROMISED) & ~setbacks.repeated
        pending &= ~stopped & (nearly & exact | ~(survey.at_most <= tol))
        if pending.any():
            pending &= ~setbacks.record(pending & looks_done, settled & ~stuck, survey)
            pending &= ~(takeovers.exhausted() | iterate.at_ceiling())
        if not pending.any():
            return setbacks.restore_best(survey)


def _check_size(iterate: Iterate) -> None:
    size = int(iterate.totals(iterate.lower < iterate.upper).max())
    if size > cost.LARGEST_WHOLE:
        raise ValueError(
            f"solver='cvxopt' would need a {size:,} x {size:,} Gram matrix "
            f"({8 * size**2 / 1e9:.1f} GB) for one problem; its limit is "
            f"{cost.LARGEST_WHOLE:,} rows, or half as many for regression. Use "
            "solver='auto', which has no such limit."
        )
