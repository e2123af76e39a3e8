"""A Gram block as the interior-point method's quadratic term."""

from collections.abc import Callable

import numpy as np
from cvxopt import matrix

from skmargin._solver import cholesky, precision
from skmargin._utils.typing import Array


class DenseHessian:
    """unit * K as seen from the rows' mean plus one new direction. It takes over K.

    While the sums are fixed that poses the same problem, and from there the block is
    positive definite whenever the problem is convex.
    """

    extra = 0

    def __init__(self, K: Array, unit: float, groups: Array) -> None:
        size, self._groups = len(K), groups
        self.P = matrix(0.0, (size, size))
        self.A = matrix((groups == np.arange(groups[-1] + 1)[:, None]).astype(float))
        self._block, self._factor = np.asarray(self.P).T, K
        K *= unit
        means, diagonal = K.mean(axis=1), K.diagonal()
        spread = abs(diagonal.mean() - means.mean()) or unit
        self._ridge = precision.RIDGE / 4 * (np.abs(diagonal) + spread)
        np.subtract(K, means, out=self._block)
        self._block -= (means - means.mean() - spread)[:, None]

    def push(self, d: Array) -> Array:
        return self._block @ d

    def newton(self, damping: Array) -> Callable[[Array, Array], None]:
        size, factor = len(self._block), self._factor.reshape(-1)
        for ridge in (1, 30, 1e3, 1e5):
            self._factor[:] = self._block
            factor[:: size + 1] += damping + ridge * self._ridge
            if cholesky.factorise(factor, size, size):
                space = np.empty((self.A.size[0], size + self.A.size[0]))
                return lambda x, y: cholesky.solve_whole_kkt(
                    factor, self._groups, x, y, space
                )
        raise ArithmeticError(
            "The matrix is not positive definite."
        )  # as CVXOPT expects


def is_convex(K: Array) -> bool:
    """Say whether the dual on this block is convex, up to rounding. Overwrites K."""
    allowance = np.full(len(K), precision.INDEFINITE * np.abs(K).max())
    try:
        DenseHessian(K, 1.0, np.zeros(len(K), np.intp)).newton(allowance)
    except ArithmeticError:
        return False
    return True
