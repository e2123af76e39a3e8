"""Train a support vector classifier: from weighted rows to each pair's solution."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

from skmargin._kernels.gram import Gram, spans
from skmargin._kernels.shared import share_among_pairs
from skmargin._kernels.vector import LinearGram
from skmargin._solvers.dual import Limits, Problem, screening_dtype
from skmargin._solvers.family import solve_family
from skmargin._solvers.small import SMALL_ROWS, solve_small
from skmargin._solvers.solution import Solution
from skmargin._solvers.solve import solve
from skmargin._svm.pairs import Pair, map_pairs
from skmargin._svm.probability import (
    FOLDS,
    fit_sigmoids,
    fold_tolerance,
    held_out_values,
)
from skmargin._utils.distinct import Distinct
from skmargin._utils.typing import Array

_SIDE_BY_SIDE = 24  # pairs; more would not stay in the cache


class FittedPair(NamedTuple):
    """A pair's dual solution, in the terms of the caller's features."""

    solution: Solution
    intercept: float
    weights: Any  # one row, for the linear kernel
    sigmoid: tuple[float, float]  # the probability's slope and offset


class Training(NamedTuple):
    """Everything that the pairs of one fit share."""

    gram: Gram
    distinct: Distinct
    bounds: Array
    solver: str
    start: Array | None  # multipliers in SVC's layout
    folds: Array | None  # for probabilities
    calibration_weights: Array
    sparse_weights: bool

    def fit(
        self,
        pairs: list[Pair],
        limits: Limits,
        classes: Array,
        advance: Callable[[float], None],
    ) -> list[FittedPair]:
        """Solve every pair."""
        gram = self.gram
        if self.solver != "cvxopt":
            gram = share_among_pairs(
                gram, self.distinct.rows, len(classes), limits.memory, limits.team
            )
        limits = limits._replace(memory=limits.memory - gram.nbytes)

        solved = self._solve_small(gram, pairs, limits, advance)

        def fit_pair(pair: Pair, share: Limits) -> FittedPair:
            done = float(pair[:2] in solved)

            def report(fraction: float) -> None:
                nonlocal done
                advance(max(fraction - done, 0))
                done = max(done, fraction)

            solution = solved.get(pair[:2]) or self._solve(
                gram, pair, share._replace(report=report)
            )
            fitted = self._complete(gram, pair, solution, share)
            report(1.0)
            return fitted

        solves = (len(solved) < len(pairs)) + (self.folds is not None) * FOLDS
        return map_pairs(fit_pair, pairs, limits, classes, solves * gram.entry_work)

    def _solve_small(
        self,
        gram: Gram,
        pairs: list[Pair],
        limits: Limits,
        advance: Callable[[float], None],
    ) -> dict[tuple[int, int], Solution]:
        """Return the solutions of the small pairs that need no general solver."""
        if self.solver != "auto" or self.start is not None:
            return {}
        small = [p for p in pairs if p.is_contested and len(p.members) <= SMALL_ROWS]
        solved = {}
        for part in spans(len(small), _SIDE_BY_SIDE):
            batch = small[part]
            problems = [p.problem(gram, self.distinct.rows, self.bounds) for p in batch]
            for pair, solution in zip(
                batch, solve_small(problems, limits), strict=True
            ):
                if solution:
                    solved[pair[:2]] = solution
                    advance(1)
        return solved

    def _solve(self, gram: Gram, pair: Pair, limits: Limits) -> Solution:
        problem = pair.problem(gram, self.distinct.rows, self.bounds)
        if not pair.is_contested:  # a class with rows beats one without
            side = float(problem.t[0]) if len(problem.t) else 0.0
            return Solution(np.zeros(len(problem.t)), side, 0.0, np.inf, "none", 0)
        start = None if self.start is None else pair.read(self.start)
        return solve(problem, limits, self.solver, start)

    def _complete(
        self, gram: Gram, pair: Pair, solution: Solution, limits: Limits
    ) -> FittedPair:
        """Add the probability's sigmoid and the linear kernel's weights."""
        sigmoid = 1.0, 0.0
        if self.folds is not None and pair.is_contested:
            problem = pair.problem(gram, self.distinct.rows, self.bounds)
            weights = self.calibration_weights[pair.members]
            sigmoid = pair_sigmoid(
                problem, solution, self.folds[pair.members], weights, limits
            )
        if not isinstance(gram, LinearGram):
            return FittedPair(solution, solution.intercept, None, sigmoid)
        w, at_origin = gram.hyperplane(
            self.distinct.rows[pair.members], solution.c, solution.weights
        )
        row = sparse.csr_matrix(w[None]) if self.sparse_weights else w
        return FittedPair(solution, solution.intercept + at_origin, row, sigmoid)


def pair_sigmoid(
    problem: Problem, solution: Solution, folds: Array, weights: Array, limits: Limits
) -> tuple[float, float]:
    """Fit the sigmoid to decision values from cross-validation."""
    gram, ids, t, lower, upper = problem
    training = folds != np.arange(FOLDS)[:, None]
    # A fold that holds all of a class is not left out.
    training[~(training[:, t > 0].any(axis=1) & training[:, t < 0].any(axis=1))] = True
    lower, upper = (np.where(training, bound, 0)[:, None] for bound in (lower, upper))
    dtype = screening_dtype(gram, problem.strain)

    def sums(c: Array) -> Array:
        support = np.flatnonzero(c.any(axis=0))
        product = gram.product(ids, ids[support], c[:, support].T, dtype, limits.team)
        return product.T.astype(np.float64)

    fitted = sums(solution.c[None])[0] + solution.intercept
    limits = limits._replace(tol=float(fold_tolerance(limits.tol, fitted.std())))
    family = solve_family(
        Problem(gram, ids, t, lower, upper), limits, "auto", solution.c
    )
    edges = np.array([0, len(t)])
    values = held_out_values(sums(family.c[:, 0]), fitted, folds, weights, edges)
    slopes, offsets = fit_sigmoids(values, t, weights, edges)
    return slopes[0], offsets[0]


def warn_if_unconverged(
    violations: Array, steps: Array, tol: float, max_iter: int, solver: str
) -> bool:
    """Keep the promise of `tol`: say how far a fit got, and what to do about it."""
    worst = float(violations.max())
    reached = f"The KKT violation is {worst:.3g}, and tol is {tol:.3g}."
    if 0 <= max_iter <= steps.max():
        message = (
            f"Solver terminated early (max_iter={max_iter}).  Consider pre-processing "
            f"your data with StandardScaler or MinMaxScaler. {reached} A larger "
            "max_iter lets the fit go on."
        )
    elif worst > tol:
        remedy = "use solver='auto', " if solver != "auto" else ""
        message = (
            f"{reached} The problem is too badly conditioned to get closer in float64: "
            f"{remedy}scale the features (with StandardScaler, say), lower C or "
            "raise tol."
        )
    else:
        return False
    warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return True
