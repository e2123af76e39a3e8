"""The calls to CVXOPT's QP solver.

Each finds the best change d to the current multipliers, whose residual is r:

    minimise  dᵀKd / 2 - r·d   subject to  lower <= d <= upper  and  sum(d) = total.

From c = 0, where r = t, this is the dual itself.
"""

from collections.abc import Callable
from itertools import accumulate, pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np
from cvxopt import matrix, solvers

from skmargin._solvers.dense import BlockDiagonal, DenseCurvature, view
from skmargin._utils.typing import Array

_MOST_STEPS = 120
_STALL = 12  # steps without a change in the scaling, late in a dense solve


class Curvature(Protocol):
    """The quadratic term and the equalities, in the form that CVXOPT takes them."""

    extra: int  # variables and equalities besides d and sum(d) = total

    @property
    def P(self) -> Any:
        """The quadratic term: a matrix, or a function that applies it."""

    @property
    def A(self) -> Any:
        """The equalities, likewise."""

    def push(self, d: Array) -> Array | float:
        """Return the first rows of Px, where x is d with zeros for the extras."""

    def newton(self, damping: Array | float) -> Callable[[Array, Array], None]:
        """Return a function that solves [P + damping, Aᵀ; A, 0] in place."""


class Unbounded(NamedTuple):
    """The problem without its bounds."""

    K: Array  # is overwritten
    r: Array
    total: float


def solve_unbounded(problems: list[Unbounded]) -> list[Array | None]:
    """Return each problem's best d, or None if one of the blocks is indefinite."""
    posed = [problem for problem in problems if len(problem.r)]
    if not posed:
        return [problem.r for problem in problems]
    blocks = [DenseCurvature(problem.K) for problem in posed]
    curvature = blocks[0] if len(blocks) == 1 else BlockDiagonal(blocks)
    # A constant in r changes nothing but the rounding.
    q = [
        r[0] - r + total * block.offset if total else r[0] - r
        for block, (_, r, total) in zip(blocks, posed, strict=True)
    ]

    def kktsolver(scaling: object) -> Callable[..., None]:
        solve = curvature.newton(0.0)
        return lambda x, y, z: solve(view(x), view(y))

    try:
        answer = solvers.qp(
            curvature.P,
            matrix(np.concatenate(q)),
            A=curvature.A,
            b=matrix([problem.total for problem in posed]),
            kktsolver=kktsolver,
            options={"show_progress": False},
        )
    except ValueError:  # CVXOPT's report of a failed factorisation
        return [None] * len(problems)
    d, edges = (
        view(answer["x"]),
        accumulate((len(problem.r) for problem in problems), initial=0),
    )
    return [d[start:stop] for start, stop in pairwise(edges)]


class Interior(NamedTuple):
    """Where the interior-point method ended."""

    d: Array
    slacks: Array  # the distances to the lower and the upper bounds
    pressures: Array  # those bounds' Lagrange multipliers
    duals: Array  # the equalities' Lagrange multipliers
    steps: int


def solve_bounded(
    curvature: Curvature,
    r: Array,
    lower: Array,
    upper: Array,
    gap: float,
    max_steps: int,
    on_step: Callable[[int], None],
) -> Interior | None:
    """Return the best d in its box with sum(d) = 0, or None if CVXOPT cannot start."""
    size, extra = len(r), curvature.extra
    width = upper - lower
    if min(-lower.sum(), upper.sum()) < 1e-14 * width.sum():  # nothing can move
        return None

    def G(
        u: matrix, v: matrix, alpha: float = 1, beta: float = 0, trans: str = "N"
    ) -> None:
        source, out = view(u), view(v)  # G = [-I; I], the two bounds
        out *= beta
        if trans == "N":
            scaled = alpha * source[:size]
            out[:size] -= scaled
            out[size:] += scaled
        else:
            out[:size] += alpha * (source[size:] - source[:size])

    history: list[Array] = []

    def kktsolver(scaling: dict[str, matrix]) -> Callable[..., None]:
        on_step(len(history))
        inverse = view(scaling["di"]).reshape(2, size)
        history.append(np.log2([inverse.min(), inverse.max()]))
        if (
            not extra
            and len(history) > 3 * _STALL
            and np.ptp(history[-_STALL:], axis=0).max() < 1.5
        ):
            raise ArithmeticError("Stalled.")  # CVXOPT then returns its iterate
        squared = inverse * inverse
        newton = curvature.newton(squared[0] + squared[1])

        def solve(x: matrix, y: matrix, z: matrix) -> None:
            step, bounds = view(x), view(z).reshape(2, size)
            step[:size] += squared[1] * bounds[1] - squared[0] * bounds[0]
            newton(step, view(y))
            bounds[0] += step[:size]
            bounds[1] -= step[:size]
            bounds *= -inverse

        return solve

    # Start mid-box, with pressures that balance the gradient there.
    slacks = np.outer([0.5, 0.5], width)
    pull = r - curvature.push(lower + slacks[0])
    level = np.median(pull)
    padding = (np.abs(pull - level) + 1) @ width / size / width
    start = {
        "x": np.append(lower + slacks[0], np.zeros(extra)),
        "y": np.append(np.zeros(extra), level),
        "s": slacks.ravel(),
        "z": (np.maximum([level - pull, pull - level], 0) + padding).ravel(),
    }
    try:
        with np.errstate(all="ignore"):
            answer = solvers.qp(
                curvature.P,
                matrix(np.append(-r, np.zeros(extra))),
                G,
                matrix(np.append(-lower, upper)),
                curvature.A,
                matrix(0.0, (extra + 1, 1)),
                kktsolver=kktsolver,
                initvals={name: matrix(value) for name, value in start.items()},
                options={
                    "show_progress": False,
                    "maxiters": int(min(max_steps, _MOST_STEPS)),
                    "abstol": float(gap),
                    "reltol": 1e-11,
                    "feastol": np.inf,
                },
            )
    except (ValueError, ArithmeticError):
        return None
    d, slacks, pressures, duals = (view(answer[name]) for name in "xszy")
    if not np.isfinite(d).all():
        return None
    return Interior(
        d[:size],
        slacks.reshape(2, size),
        pressures.reshape(2, size),
        duals,
        answer["iterations"],
    )
