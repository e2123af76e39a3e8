"""The last stage: bound each violation, allowing for the worst case of all rounding."""

import numpy as np

from skmargin._solver import cost, precision
from skmargin._solver.iterate import Iterate
from skmargin._solver.kkt import Survey
from skmargin._utils.typing import Array


def certify(iterate: Iterate, chosen: Array) -> Survey:
    """Recompute every residual that could decide these problems' violations.

    That takes float64, or longdouble where float64's own rounding would decide.
    """
    if not iterate.limits.exact:
        chosen = chosen & ~(iterate.survey().at_most <= iterate.tol)
    rows = _in_doubt(iterate, chosen)
    if len(rows) > cost.TWO_PASSES_FROM * len(iterate):
        nearest = iterate.undecided(chosen)
        iterate.refresh(nearest[iterate.inexact[nearest]])
        rows = _in_doubt(iterate, chosen)
    while len(rows):
        iterate.refresh(rows)
        rows = _in_doubt(iterate, chosen)

    survey = iterate.survey()
    if np.count_nonzero(survey.at_most > np.minimum(iterate.tol, precision.PROMISED)):
        undecided = (survey.at_most > iterate.tol) & (survey.at_least <= iterate.tol)
        blurred = (survey.at_most > precision.PROMISED) & (
            survey.violation < precision.PROMISED / 2
        )
        extended = (
            chosen
            & (undecided | blurred & iterate.limits.exact)
            & ~iterate.holds_weights
        )
        for p in np.flatnonzero(extended):
            _extend(iterate[p], at_any_cost=undecided[p])
        if extended.any():
            return iterate.survey()
    return survey


def _in_doubt(iterate: Iterate, chosen: Array) -> Array:
    if not np.count_nonzero(iterate.inexact):
        return np.empty(0, np.intp)
    rows = iterate.undecided(chosen, in_doubt=True)
    return rows[iterate.inexact[rows]]


def _extend(problem: Iterate, at_any_cost: bool) -> None:
    rows, support, ids = (
        problem.undecided(in_doubt=True),
        problem.c.nonzero()[0],
        problem.ids,
    )
    work = cost.EXTENDED_SLOWDOWN * problem.gram.product_work(len(rows), len(support))
    if (
        at_any_cost
        or work < cost.SHARPENING_SHARE * problem.work[0] + problem.spare_work[0]
    ):
        products = problem.gram.extended_product(
            ids[rows], ids[support], problem.c[support]
        )
        if products is not None:
            problem.accept(rows, products, np.longdouble)
