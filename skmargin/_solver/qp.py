"""The two calls of CVXOPT's QP solver.

Each finds the best change d to the current multipliers, whose residual is r:

    minimise  dᵀKd / 2 - r·d   subject to  each group's sum of d being 0,

the finish without bounds and the interior-point method with them. From c = 0, where
r = t, the latter is the dual itself.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from cvxopt import matrix, solvers

from skmargin._solver import active_set, cost, precision
from skmargin._utils.typing import Array

_STALL = 12  # steps without a change in the scaling, late in a dense solve


def view(vector: matrix) -> Array:
    """Return a writeable flat view of a CVXOPT vector."""
    return np.frombuffer(vector)


def solve_equality_qp(blocks: active_set.Blocks, bases: active_set.Bases) -> Array:
    """Return the best d of all basic variables, from one block-diagonal QP."""
    variables, groups, gradient = bases

    def push(d: Array) -> Array:
        spread, pushed = np.zeros((2, len(blocks.groups)))
        spread[variables] = d
        active_set.push(blocks.K, blocks.starts, spread, pushed)
        return pushed[variables]

    newton = partial(active_set.solve_bases, blocks)
    return solve_for_change(push, newton, groups, gradient)


def solve_for_change(
    push: Callable[[Array], Array],
    newton: Callable[[Array], None],
    groups: Array,
    gradient: Array,
) -> Array:
    """Return the best d without bounds, given K's product and in-place Newton step."""

    def P(u: matrix, v: matrix, alpha: float = 1, beta: float = 0) -> None:
        out = view(v)
        out[:] = alpha * push(view(u)) + beta * out

    def A(
        u: matrix, v: matrix, alpha: float = 1, beta: float = 0, trans: str = "N"
    ) -> None:
        out = view(v)
        applied = np.bincount(groups, view(u)) if trans == "N" else view(u)[groups]
        out[:] = alpha * applied + beta * out

    def solve(x: matrix, y: matrix, z: matrix) -> None:
        newton(view(x))

    answer = solvers.qp(
        P,
        matrix(-gradient),
        A=A,
        b=matrix(0.0, (int(groups.max()) + 1, 1)),
        kktsolver=lambda scaling: solve,
        options={"show_progress": False},
    )
    return view(answer["x"])


class Hessian(Protocol):
    """The quadratic term and the equalities, in the form that CVXOPT takes them."""

    extra: int  # variables and equalities besides d and the groups' sums

    @property
    def P(self) -> Any:
        """The quadratic term: a matrix, or a function that applies it."""

    @property
    def A(self) -> Any:
        """The equalities, likewise."""

    def push(self, d: Array) -> Array | float:
        """Return the first rows of Px, where x is d with zeros for the extras."""

    def newton(self, damping: Array) -> Callable[[Array, Array], None]:
        """Return a function that solves [P + damping, Aᵀ; A, 0] in place."""


class InteriorPoint(NamedTuple):
    """Where the interior-point method ended."""

    d: Array
    slacks: Array  # the distances to the lower and the upper bounds
    bound_multipliers: Array  # those bounds' Lagrange multipliers
    extra_multipliers: Array  # and the extra equalities'
    steps: int


def solve_bounded_qp(
    hessian: Hessian,
    r: Array,
    groups: Array,
    lower: Array,
    upper: Array,
    gap: float,
    max_steps: float,
    on_step: Callable[[], None],
) -> InteriorPoint | None:
    """Return the best d in its box, or None if CVXOPT cannot start."""
    size, extra, width = len(r), hessian.extra, upper - lower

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
        on_step()
        inverse = view(scaling["di"]).reshape(2, size)
        history.append(np.log2([inverse.min(), inverse.max()]))
        if (
            not extra
            and len(history) > 3 * _STALL
            and np.ptp(history[-_STALL:], axis=0).max() < 1.5
        ):
            raise ArithmeticError("Stalled.")  # CVXOPT then returns its iterate
        squared = inverse * inverse
        newton = hessian.newton(squared[0] + squared[1])

        def solve(x: matrix, y: matrix, z: matrix) -> None:
            step, bounds = view(x), view(z).reshape(2, size)
            step[:size] += squared[1] * bounds[1] - squared[0] * bounds[0]
            newton(step, view(y))
            bounds[0] += step[:size]
            bounds[1] -= step[:size]
            bounds *= -inverse

        return solve

    # Start mid-box, with bound multipliers that balance the gradient there.
    slacks = np.outer([0.5, 0.5], width)
    pull = r - hessian.push(lower + slacks[0])
    levels = np.array([np.median(pull[groups == g]) for g in range(groups[-1] + 1)])
    excess = pull - levels[groups]
    padding = (np.abs(excess) + 1) @ width / size / width
    start = {
        "x": np.append(lower + slacks[0], np.zeros(extra)),
        "y": np.append(np.zeros(extra), levels),
        "s": slacks.ravel(),
        "z": (np.maximum([-excess, excess], 0) + padding).ravel(),
    }
    try:
        with np.errstate(all="ignore"):
            answer = solvers.qp(
                hessian.P,
                matrix(np.append(-r, np.zeros(extra))),
                G,
                matrix(np.append(-lower, upper)),
                hessian.A,
                matrix(0.0, (extra + len(levels), 1)),
                kktsolver=kktsolver,
                initvals={name: matrix(value) for name, value in start.items()},
                options={
                    "show_progress": False,
                    "maxiters": int(min(max_steps, cost.MOST_INTERIOR_STEPS)),
                    "abstol": float(gap),
                    "reltol": 10 * precision.INTERIOR_GAP,
                    "feastol": np.inf,
                },
            )
    except ValueError, ArithmeticError:
        return None
    d, slacks, multipliers, duals = (view(answer[name]) for name in "xszy")
    if not np.isfinite(d).all():
        return None
    return InteriorPoint(
        d[:size],
        slacks.reshape(2, size),
        multipliers.reshape(2, size),
        duals[:extra],
        answer["iterations"],
    )
