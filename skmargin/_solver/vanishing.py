"""Recognise the optimum w = 0, which an iterate only approaches."""

import numpy as np

from skmargin._solver import cost, precision
from skmargin._solver.iterate import Iterate
from skmargin._solver.kkt import Survey, best_response_offset
from skmargin._solver.low_rank import pivoted_factor
from skmargin._utils.rows import spans
from skmargin._utils.typing import Array

_CLEAR_SIGNAL = 0.5  # a range of Kc that is no mere noise
_MOST_STEPS = 25  # of Newton's method, which takes about ten
_ROUNDINGS = 100  # of a product's own error; the multipliers are rounded too
_PROBES = 32  # kernel values that tell rows apart
_BLOCK_ENTRIES = 1 << 17


def find_vanishing(iterate: Iterate, survey: Survey) -> Array:
    """Say where Kc is zero, after making it so where that is optimal.

    A problem is suspect if its violation and errors can explain Kc, or its range.
    """
    vanishes = np.zeros(len(iterate), bool)
    if survey.signal.min() - 2 * iterate.error.max() > _CLEAR_SIGNAL:
        return vanishes
    unexplained = np.maximum(np.abs(iterate.t - iterate.r) - iterate.error, 0)
    is_small = iterate.totals(unexplained) <= 4 * survey.at_most * iterate.sizes
    is_small &= iterate.totals(unexplained > _CLEAR_SIGNAL) == 0
    is_flat = survey.signal <= np.minimum(20 * survey.at_most, _CLEAR_SIGNAL)
    # Stale residuals widen that range, so the exact ones count by themselves too.
    exact = np.flatnonzero(~iterate.inexact)
    Kc, owners = (iterate.t - iterate.r)[exact], iterate.owner[exact]
    counts = np.bincount(owners, minlength=len(iterate))
    means = iterate.totals(Kc, exact) / np.maximum(counts, 1)
    scatter = iterate.totals(np.abs(Kc - means[owners]), exact)
    # A finished problem's few free rows always agree, but hardly many, and near zero.
    is_telling = (survey.at_most > precision.PROMISED) | (counts > _PROBES) & (
        np.abs(means) < _CLEAR_SIGNAL / 50
    )
    is_flat |= (scatter < survey.at_most * counts) & is_telling
    for p in np.flatnonzero((is_small | is_flat) & (survey.at_most <= iterate.tol)):
        problem = iterate[p]
        if not problem.c.any() or (
            survey.at_most[p] <= precision.PROMISED and _is_zero(problem)
        ):
            vanishes[p] = True
        elif np.isfinite(problem.upper - problem.lower).all():
            c, tied = _bounds_at_zero(problem)
            vanishes[p] = _by_equal_rows(problem, c, tied) or _by_factor(
                problem, c, tied
            )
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


def _bounds_at_zero(problem: Iterate) -> tuple[Array, Array]:
    """Return c on the bounds that w = 0 implies, and which of it that leaves open.

    The residuals are then t, so only those that tie with their offset may be free.
    """
    t, c, lower, upper = state = problem.t, problem.c, problem.lower, problem.upper
    excess = t.copy()
    for group in problem.groups:
        excess[group] -= best_response_offset(*(array[group] for array in state))
    tied = (excess == 0) & (lower < upper)
    return np.select([excess > 0, excess < 0], [upper, lower], c), tied


def _adopt(problem: Iterate, c: Array, features: Array | None) -> bool:
    """Move to multipliers that should give w = 0, and stay if they are optimal."""
    before = problem.snapshot()
    problem.jump(np.arange(len(c)), c)
    if features is not None:
        problem.hold_weights(features, np.zeros(features.shape[1]))
    is_zero = (np.abs(problem.t - problem.r) <= _ROUNDINGS * problem.error).all()
    if problem.survey().at_most[0] <= problem.tol[0] and is_zero:
        return True
    problem.restore(before)
    return False


def _by_equal_rows(problem: Iterate, c: Array, tied: Array) -> bool:
    """Cancel each multiplier with those of equal rows, which works for any kernel.

    That is the optimum where a class is outweighed at each of its points, as a rare one
    may be in columns of few levels.
    """
    rows, fixed = np.arange(len(c)), np.flatnonzero((c != 0) & ~tied)
    if problem.n_groups > 1 or not len(fixed):
        return False
    probes = fixed[:: len(fixed) // _PROBES + 1]
    keys = problem.product(rows, probes, 1 / np.sqrt(np.arange(len(probes)) + np.pi))
    ordered = np.sort(keys)
    gaps = np.diff(ordered) > precision.ON_BOUND * np.abs(ordered[1:])
    points = ordered[1:][gaps].searchsorted(keys, "right")
    needed = -np.bincount(points, c * ~tied)[points]
    room = tied * np.where(needed > 0, problem.upper, problem.lower)
    whole = np.bincount(points, room)[points]
    if (np.abs(needed) > (1 + precision.ON_BOUND) * np.abs(whole)).any():
        return False
    c = np.where(tied, room * np.minimum(needed / (whole + (whole == 0)), 1), c)
    support = c.nonzero()[0]
    left = problem.product(probes, support, c[support])
    # Far rows may share a key of 0, so the result is checked.
    if (
        np.abs(left) > 2 * problem.rounding[probes] * (problem.reach @ np.abs(c))
    ).any():
        return False
    return _adopt(problem, c, None)


def _by_factor(problem: Iterate, c: Array, tied: Array) -> bool:
    """Solve Vᵀc = 0 for the tied multipliers, where K = VVᵀ has a low rank."""
    rank, work = problem.gram.rank, problem.work[0] + cost.SPARE_WORK
    if rank >= len(c):
        return False
    V = features = problem.features()
    if V is None and rank < cost.affordable_rank(len(c), work, problem.limits.memory):
        V = pivoted_factor(problem, int(rank) + 1)
    if V is None:
        return False
    for movable in tied & problem.free, tied:  # the first adds no support vector
        if movable.sum() * V.shape[1] ** 2 / 25 > work:  # of one step
            break
        if _cancel_weights(problem, V, found := c.copy(), movable.nonzero()[0]):
            return _adopt(problem, found, features)
    return False


def _cancel_weights(problem: Iterate, V: Array, c: Array, rows: Array) -> bool:
    """Try to move these rows of c so that Vᵀc is zero and the sums are the problem's.

    With A = [V, groups], the nearest such point is clip(c + Aλ), and Newton's method
    finds λ. Unlike SMO, it is not slowed by the columns' units or by a small C.
    """
    members = np.eye(problem.n_groups)[problem.group_of(np.arange(len(c)))]
    height = _BLOCK_ENTRIES // V.shape[1] + V.shape[1]
    lower, upper, z = problem.lower[rows], problem.upper[rows], c[rows]

    def A(some: Array | slice) -> Array:
        return np.hstack([V[some], members[some]])

    sizes = sum(np.abs(c[part]) @ np.abs(A(part)) for part in spans(len(c), height))
    for _ in range(_MOST_STEPS):
        c[rows] = held = z.clip(lower, upper)
        missing = np.append(-c @ V, (problem.c - c) @ members)
        if (np.abs(missing) <= precision.ON_BOUND * sizes).all():
            return True
        # A clipped row counts a little, which keeps the system regular.
        ease = np.sqrt((upper - lower) * np.where(z == held, 1, 1e-6))
        hessian = np.zeros((len(missing), len(missing)))
        for part in spans(len(rows), height):
            block = A(rows[part]) * ease[part, None]
            hessian += block.T @ block
        scales = np.sqrt(hessian.diagonal()) + (hessian.diagonal() == 0)
        system, side = hessian / scales / scales[:, None], missing / scales
        direction = np.linalg.lstsq(system, side)[0]
        if np.abs(system @ direction - side).max() > np.abs(side).max() / 2:
            return False  # these rows do not span what is missing
        direction /= scales
        pull = (V @ direction[: V.shape[1]] + members @ direction[V.shape[1] :])[rows]
        needed, change = direction @ missing, (upper - lower) * pull
        if not 0 < needed <= pull @ (np.where(pull > 0, upper, lower) - held):
            return False  # no point of the box gets that far in this direction
        while pull @ ((z + change).clip(lower, upper) - held) > 1.5 * needed:
            change /= 2
        z += change
    return False
