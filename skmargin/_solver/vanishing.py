"""Recognise the optimum w = 0, which an iterate only approaches."""

import numpy as np

from skmargin._solver import cost, precision
from skmargin._solver.iterate import Iterate
from skmargin._solver.kkt import Survey
from skmargin._solver.low_rank import gives_weights, match_weights, pivoted_factor
from skmargin._utils.typing import Array


def find_vanishing(iterate: Iterate, survey: Survey) -> Array:
    """Say where Kc is zero, after making it so where that is optimal.

    A problem is suspect if Kc is no larger than its violation and errors can explain.
    """
    vanishes, sizes = np.zeros(len(iterate), bool), np.maximum(iterate.sizes, 1)
    unexplained = iterate.totals(np.abs(iterate.t - iterate.r) - iterate.error) / sizes
    suspect = (
        (unexplained <= 4 * survey.at_most)
        & (survey.signal < 0.5)
        & (survey.at_most <= iterate.tol)
    )
    for p in np.flatnonzero(suspect):
        problem = iterate[p]
        if not problem.c.any() or (
            survey.at_most[p] <= precision.PROMISED and _is_zero(problem)
        ):
            vanishes[p] = True
        elif problem.gram.rank < len(problem.c):
            vanishes[p] = _project(problem)
    return vanishes


def _is_zero(problem: Iterate) -> bool:
    if len(rows := problem.inexact.nonzero()[0]):
        problem.refresh(rows)
    reach = problem.gram.reach[problem.ids]
    scale = min(reach @ np.abs(problem.c) * reach.mean(), 1)
    allowed = (
        np.minimum(problem.error, precision.PROMISED) + 10 * precision.EXACT * scale
    )
    return bool((np.abs(problem.t - problem.r) <= allowed).all())


def _project(problem: Iterate) -> bool:
    """Move the free multipliers so that w = 0, and keep that if it is optimal."""
    V, rank = problem.features(), problem.gram.rank
    work = problem.work[0] + problem.spare_work[0]
    if V is None and rank < cost.affordable_rank(
        len(problem.c), work, problem.limits.memory
    ):
        V = pivoted_factor(problem, int(rank) + 1)
    if V is None:
        return False
    zero, c = np.zeros(V.shape[1]), problem.c
    for _ in range(3):  # some may have met their bounds
        c = match_weights(problem, c, V, zero)
        if gives_weights(c, V, zero, precision.ON_BOUND):
            break
    else:
        return False
    before = problem.snapshot()
    problem.jump(np.arange(len(c)), c)
    if problem.survey().at_most[0] <= min(precision.PROMISED, problem.tol[0]):
        return True
    problem.restore(before)
    return False
