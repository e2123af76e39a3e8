"""The calls to CVXOPT's QP solver.

Each finds the best change d to the current multipliers, whose residual is r:

    minimise  dᵀKd / 2 - r·d   subject to  lower <= d <= upper  and  sum(d) = total.

From c = 0, where r = t, this is the dual itself.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from cvxopt import matrix, solvers

from skmargin._jit import jit
from skmargin._solvers import cholesky
from skmargin._typing import Array

_MOST_STEPS = 120
_STALL = 12  # steps without a change in the scaling
_RIDGE = 1e-15  # relative; copes with the singular blocks that equal rows give


def view(vector: matrix) -> Array:
    """Return a writeable flat view of a CVXOPT vector."""
    return np.frombuffer(vector)


class Curvature(Protocol):
    """The quadratic term and the equalities, in the form that CVXOPT takes them."""

    extra: int  # variables and equalities besides d and sum(d) = total
    P: Any
    A: Any

    def push(self, d: Array) -> Array | float:
        """Return the first rows of Px, where x is d with zeros for the extras."""

    def newton(self, damping: Array | float) -> Callable[[Array, Array], None]:
        """Return a function that solves [P + damping, Aᵀ; A, 0] in place."""


class DenseCurvature:
    """A Gram block as CVXOPT's P, scaled by `unit`. It takes over the array K."""

    extra = 0

    def __init__(self, K: Array, unit: float = 1.0) -> None:
        size = len(K)
        self.P, self.A = matrix(0.0, (size, size)), matrix(1.0, (1, size))
        self._block, self._factor = np.asarray(self.P).T, K
        self.offset, self._ridge = np.empty((2, size))
        _move_origin(K, unit, self._block, self.offset, self._ridge)

    def push(self, d: Array) -> Array:
        return self._block @ d

    def newton(self, damping: Array | float) -> Callable[[Array, Array], None]:
        factor = self._factor
        for ridge in (1, 30, 1e3, 1e5):
            _copy_with_diagonal(self._block, damping + ridge * self._ridge, factor)
            try:
                cholesky.factorise(factor)
                break
            except ArithmeticError:
                if ridge == 1e5:
                    raise
        return partial(cholesky.solve_with_sum, factor)


@jit(fastmath={"reassoc", "contract"})
def _move_origin(
    K: Array, unit: float, out: Array, offset: Array, ridge: Array
) -> None:
    """Write unit * K as seen from the rows' mean plus one new direction.

    While sum(d) is fixed that changes only the linear term, by `offset` times the sum.
    From there, the block is positive definite whenever the problem is convex.
    """
    size = len(K)
    trace = grand = 0.0
    for i in range(size):
        total = 0.0
        for j in range(size):
            total += K[i, j]
        offset[i] = unit * total / size
        trace += unit * K[i, i]
        grand += offset[i]
    spread = abs(trace - grand) / size if trace != grand else unit
    for i in range(size):
        ridge[i] = _RIDGE * (unit * abs(K[i, i]) + spread)
        own = offset[i] - (grand + spread) / size
        for j in range(size):
            out[i, j] = unit * K[i, j] - offset[j] - own


@jit()
def _copy_with_diagonal(block: Array, extra: Array, out: Array) -> None:
    for i in range(len(block)):
        source, target = block[i, i:], out[i, i:]  # LAPACK reads one triangle
        for j in range(len(source)):
            target[j] = source[j]
        target[0] += extra[i]


def is_convex(K: Array) -> bool:
    """Say whether the dual on this block is convex, up to rounding. Overwrites K."""
    allowance = 1e-7 * np.abs(K).max()
    try:
        DenseCurvature(K).newton(allowance)
    except ArithmeticError:
        return False
    return True


def solve_unbounded(K: Array, r: Array, total: float) -> Array | None:
    """Return the best d without bounds, or None if the block is indefinite."""
    curvature = DenseCurvature(K)

    def kktsolver(scaling: object) -> Callable[..., None]:
        solve = curvature.newton(0.0)
        return lambda x, y, z: solve(view(x), view(y))

    q = total * curvature.offset - r
    try:
        answer = solvers.qp(
            curvature.P,
            matrix(q - q[0]),
            A=curvature.A,
            b=matrix(total),
            kktsolver=kktsolver,
            options={"show_progress": False},
        )
    except ValueError:  # CVXOPT's report of a failed factorisation
        return None
    return view(answer["x"])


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
    share = -lower.sum() / width.sum()
    if not 1e-14 < share < 1 - 1e-14:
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
        if len(history) > _STALL and np.ptp(history[-_STALL:], axis=0).max() < 1.5:
            raise ArithmeticError(
                "Rounding has stalled it."
            )  # CVXOPT returns its iterate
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
    slacks = np.outer([share, 1 - share], width)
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
