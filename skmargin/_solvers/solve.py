"""Solve one dual: screen with SMO, hand the rest to CVXOPT, verify in float64."""

import math
from collections.abc import Iterator

import numpy as np

from skmargin._solvers.dual import PROMISED, Dual, Limits, Problem
from skmargin._solvers.kkt import undecided, violation
from skmargin._solvers.polish import polish, polish_work
from skmargin._solvers.screen import screen
from skmargin._solvers.solution import Solution, better, dual_solution
from skmargin._solvers.takeover import Takeover, block_limit
from skmargin._solvers.whole import solve_whole
from skmargin._utils.typing import Array

_ALWAYS_POLISHED = 256  # undecided multipliers
_POLISH_SHARE = 0.1  # of SMO's work, that a larger block may cost
_ATTEMPTS = 12
_FINEST_TARGET = 1e-13


class NotSeparable(ValueError):
    """A hard margin was asked of rows that have none."""


def solve(
    problem: Problem, limits: Limits, solver: str, start: Array | None = None
) -> Solution:
    """Return the best solution that `solver` finds, from the guess `start` if given."""
    dual = Dual(problem, limits, None if solver == "cvxopt" else start)
    hard_margin = math.isinf(dual.strain) and math.isinf(problem.upper.max())
    if hard_margin and solver == "smo" and limits.max_steps < 0:
        solve(problem, limits, "auto")  # SMO alone takes for ever to see an overlap
    attempts = [solve_whole(dual)] if solver == "cvxopt" else _attempts(dual, solver)
    best = None
    for solution in attempts:
        # A multiplier this large, reached by ascent, puts the two classes' convex
        # hulls closer together than float64 can tell.
        if hard_margin and np.abs(solution.c).max() > dual.ceiling / 2:
            raise NotSeparable
        best = better(best, solution)
    assert best is not None
    if dual.upper is not problem.upper and np.abs(best.c).max() == dual.ceiling:
        dual.refresh(np.arange(len(best.c)))  # the true bounds allow more
        beyond = violation(dual.r, dual.c, problem.lower, problem.upper)
        best = best._replace(violation=max(best.violation, beyond))
    return best._replace(steps=dual.steps)


def _attempts(dual: Dual, solver: str) -> Iterator[Solution]:
    """Yield ever better solutions, until one meets `tol` or none better is in reach."""
    tol = dual.limits.tol
    takeover = Takeover(dual)
    most_steps = max(20_000_000, 1000 * len(dual.c))

    def give_up(n_undecided: int) -> bool:
        return dual.steps > most_steps or (
            solver == "auto" and takeover.is_due(n_undecided)
        )

    for attempt in range(_ATTEMPTS):
        # Stopping a little short leaves room for float32's error.
        target = max(tol * (0.9 if attempt < 2 else 0.5), _FINEST_TARGET)
        if attempt >= 2:
            dual.dtype = np.float64
        reached = screen(dual, target, give_up)
        if solver == "smo" or not (reached or dual.steps_left):
            solution = dual_solution(dual)
        elif reached:
            solution = _finish(dual, takeover)
        else:
            n_undecided = len(undecided(dual.r, dual.c, dual.lower, dual.upper))
            solution = takeover.run(n_undecided)
            if PROMISED < solution.violation <= tol and solution.weights is None:
                solution = _finish(dual, takeover)
        yield solution
        at_noise = attempt > 1 and solution.violation < 300 * dual.noise
        out_of_means = at_noise or takeover.exhausted > 1 or dual.steps > most_steps
        if solution.violation <= tol or out_of_means or not dual.steps_left:
            return


def _finish(dual: Dual, takeover: Takeover) -> Solution:
    """Let CVXOPT solve the undecided block that SMO found, if it is small enough."""
    n_free = dual.n_free
    costly = (
        n_free > _ALWAYS_POLISHED and polish_work(n_free) > _POLISH_SHARE * dual.work
    )
    if costly or not dual.limits.polish:
        return dual_solution(dual)
    limit = block_limit(dual.limits.memory)
    for _ in range(3):  # a row that was left out may turn out to violate
        settled = polish(dual, limit, sharpen=True)
        solution = dual_solution(dual)
        if solution.violation <= PROMISED or n_free > _ALWAYS_POLISHED:
            return solution
        if not settled:
            break
    if solution.violation <= dual.limits.tol and (settled or takeover.exhausted):
        return solution
    return better(solution, takeover.run(len(dual.contenders(solution.violation))))
