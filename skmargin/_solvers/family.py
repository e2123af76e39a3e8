"""Solve many duals that differ only in their bounds, from one Gram block.

A search's values of C and the folds of a cross-validation are such a family: a row is
held out by setting both its bounds to zero.
"""

from typing import NamedTuple

import numpy as np

from skmargin._kernels.stored import sum_rows
from skmargin._solvers import kkt
from skmargin._solvers.dual import Limits, Problem, screening_dtype
from skmargin._solvers.screen import WORK_PER_CALL
from skmargin._solvers.smo import smo, step_work
from skmargin._solvers.solve import solve
from skmargin._solvers.takeover import patient_steps
from skmargin._utils.jit import read_only
from skmargin._utils.typing import Array

_GREATEST_STRAIN = 1e10  # beyond it, only the general solver minds the rounding


class Family(NamedTuple):
    """Solutions, indexed by (path, position on the path)."""

    c: Array
    intercepts: Array
    violations: Array
    steps: Array

    @property
    def support(self) -> Array:
        """The rows that have a multiplier in any of the solutions."""
        return np.flatnonzero(self.c.any(axis=(0, 1)))


def solve_family(
    problem: Problem, limits: Limits, solver: str, start: Array | None = None
) -> Family:
    """Solve to `tol` for bounds shaped (paths, positions, rows).

    The bounds widen along a path, so each solution is a start for the next.
    """
    gram, ids, t, lower, upper = problem
    team, shape = limits.team, upper.shape[:2]
    family = Family(
        np.zeros(upper.shape),
        np.zeros(shape),
        np.full(shape, np.inf),
        np.zeros(shape, int),
    )
    # Where a fold leaves a pair with one class, that class wins.
    contested = np.asarray(upper.any(axis=2) & lower.any(axis=2))
    family.intercepts[:] = upper.any(axis=2).astype(int) - lower.any(axis=2)
    family.violations[~contested] = 0

    strain = problem.strain
    dtype = screening_dtype(gram, strain)
    fits = len(ids) ** 2 * np.dtype(dtype).itemsize <= limits.memory
    if (
        shared := fits
        and contested.any()
        and solver != "cvxopt"
        and strain < _GREATEST_STRAIN
    ):
        _screen_together(problem, dtype, limits, start, family)
        _verify_together(problem, limits, contested, family)

    def finish(path: int) -> None:
        guess = start
        for position in range(shape[1]):
            at = path, position
            left = limits.max_steps - family.steps[at] if limits.max_steps >= 0 else -1
            if family.violations[at] > limits.tol and (left or not shared):
                rows = (lower[at] < upper[at]).nonzero()[0]
                guess = family.c[at] if family.steps[at] else guess
                found = solve(
                    Problem(gram, ids[rows], t[rows], lower[at][rows], upper[at][rows]),
                    limits._replace(max_steps=int(left), memory=memory, polish=False),
                    solver,
                    None if guess is None else guess[rows],
                )
                family.c[at][rows], family.intercepts[at] = found.c, found.intercept
                family.violations[at] = found.violation
                family.steps[at] += found.steps
            guess = family.c[at]

    unfinished = np.flatnonzero(family.violations.max(axis=1) > limits.tol).tolist()
    memory = limits.memory / max(1, min(len(unfinished), team.size))
    team.map(finish, unfinished)
    return family


def _screen_together(
    problem: Problem, dtype: type, limits: Limits, start: Array | None, family: Family
) -> None:
    """Run SMO along each path until it crawls, all on one block."""
    gram, ids, t, lower, upper = problem
    team, size = limits.team, len(ids)
    K = read_only(gram.block(ids, dtype, team))
    per_call = int(WORK_PER_CALL / step_work(size))
    target = max(0.8 * limits.tol, 1e-6)

    def follow(path: int) -> None:
        c, r = np.zeros(size), t.copy()
        if start is not None:
            bounds = lower[path, 0], upper[path, 0]
            c = kkt.rebalance(np.clip(start, *bounds), *bounds, 0.0)
            r -= sum_rows(K, np.arange(size), c, team)
        for position in range(upper.shape[1]):
            at = path, position
            state = r, c, lower[at], upper[at]
            steps, patience = 0, 8 * size + 1000
            while True:
                team.checkpoint()
                if limits.max_steps >= 0:
                    patience = min(patience, limits.max_steps)
                budget = min(per_call, patience - steps)
                steps += (taken := smo(K, *state, target, budget))
                if taken < budget or budget <= 0:
                    break
                patience = patient_steps(len(kkt.undecided(*state)), size, gram.rank)
            family.c[at], family.steps[at] = c, steps
            if budget <= 0 and steps != limits.max_steps:
                return  # wider bounds would crawl too

    team.map(follow, range(len(upper)))


def _verify_together(
    problem: Problem, limits: Limits, contested: Array, family: Family
) -> None:
    """Find every violation and intercept from one float64 product."""
    gram, ids, t, lower, upper = problem
    support = family.support
    weights = family.c[contested][:, support].T
    products = gram.product(ids, ids[support], weights, np.float64, limits.team)
    for at, pushed in zip(
        map(tuple, np.argwhere(contested).tolist()), products.T, strict=True
    ):
        state = t - pushed, family.c[at], lower[at], upper[at]
        family.violations[at] = kkt.violation(*state)
        family.intercepts[at] = kkt.intercept(*state)
