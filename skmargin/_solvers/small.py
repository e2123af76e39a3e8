"""Solve small, well-scaled duals side by side.

It is the same screening and the same CVXOPT step. But each Gram block is whole and in
float64, so no error needs tracking, and one call of CVXOPT serves them all. On a small
dual, those two costs are most of the time.
"""

import math

import numpy as np

from skmargin._solvers import kkt
from skmargin._solvers.active_set import SHARP, Guess, settle
from skmargin._solvers.dual import PROMISED, Limits, Problem
from skmargin._solvers.smo import smo
from skmargin._solvers.solution import Solution, norm_terms
from skmargin._utils.jit import read_only

SMALL_ROWS = 400
_MILD_STRAIN = 1e5
_STEPS_PER_ROW = 60


def solve_small(problems: list[Problem], limits: Limits) -> list[Solution | None]:
    """Return each exact solution, or None where the general solver has to find it."""
    guesses, steps = {}, {}
    for number, problem in enumerate(problems):
        gram, ids, t, lower, upper = problem
        if problem.strain < _MILD_STRAIN:
            K = read_only(gram.block(ids, np.float64, limits.team))
            r, c, budget = t.copy(), np.zeros(len(t)), _STEPS_PER_ROW * len(t)
            if limits.max_steps >= 0:
                budget = min(budget, limits.max_steps)
            steps[number] = smo(K, r, c, lower, upper, SHARP, budget)
            if steps[number] < budget:
                guesses[number] = Guess(K, r, c, lower, upper)
    settle(list(guesses.values()), limits)

    solutions: list[Solution | None] = [None] * len(problems)
    for number, guess in guesses.items():
        (r, c), (_, _, t, lower, upper) = guess.best, problems[number]
        squared_norm, variation, _, _ = norm_terms(t, r, c, np.zeros(len(t)))
        ordinary_margin = squared_norm > 0 and variation > 1e-9
        if guess.violation <= min(PROMISED, limits.tol) and ordinary_margin:
            solutions[number] = Solution(
                c,
                kkt.intercept(r, c, lower, upper),
                guess.violation,
                2 / math.sqrt(squared_norm),
                "cvxopt" if guess.by_cvxopt else "smo",
                steps[number],
            )
    return solutions
