"""Gram blocks in the form that CVXOPT takes, and the linear systems that they pose."""

from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise

import numpy as np
from cvxopt import matrix

from skmargin._solvers import cholesky
from skmargin._utils.jit import jit
from skmargin._utils.typing import Array

_RIDGE = 1e-15  # relative; copes with the singular blocks that equal rows give


def view(vector: matrix) -> Array:
    """Return a writeable flat view of a CVXOPT vector."""
    return np.frombuffer(vector)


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


class BlockDiagonal:
    """Several independent problems as one, each with a sum of its own."""

    def __init__(self, blocks: list[DenseCurvature]) -> None:
        self._blocks = blocks
        self._sizes = [len(block.offset) for block in blocks]
        self._edges = [0, *accumulate(self._sizes)]
        self._parts = [slice(*edges) for edges in pairwise(self._edges)]

    def P(self, u: matrix, v: matrix, alpha: float = 1, beta: float = 0) -> None:
        """Set v to alpha P u + beta v."""
        source, out = view(u), view(v)
        pushed = [
            block.push(source[part])
            for block, part in zip(self._blocks, self._parts, strict=True)
        ]
        out[:] = alpha * np.concatenate(pushed) + beta * out

    def A(
        self, u: matrix, v: matrix, alpha: float = 1, beta: float = 0, trans: str = "N"
    ) -> None:
        """Set v to alpha A u + beta v, where A sums each block, or the transpose."""
        source, out = view(u), view(v)
        if trans == "N":
            out[:] = alpha * np.add.reduceat(source, self._edges[:-1]) + beta * out
        else:
            out[:] = alpha * source.repeat(self._sizes) + beta * out

    def newton(self, damping: float) -> Callable[[Array, Array], None]:
        """Return a function that solves [P + damping, Aᵀ; A, 0] in place."""
        solvers = [block.newton(damping) for block in self._blocks]

        def solve(x: Array, y: Array) -> None:
            for number, part in enumerate(self._parts):
                solvers[number](x[part], y[number:])

        return solve
