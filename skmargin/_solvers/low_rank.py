"""The Gram matrix as K = VVᵀ, which makes an interior-point step linear in the rows."""

from collections.abc import Callable

import numpy as np
from cvxopt import matrix
from scipy.linalg import qr

from skmargin._kernels.gram import spans
from skmargin._solvers import cholesky
from skmargin._solvers.dense import view
from skmargin._solvers.dual import Dual
from skmargin._solvers.kkt import rebalance
from skmargin._utils.typing import Array


def pivoted_factor(dual: Dual, most_columns: int) -> Array | None:
    """Return V with K = VVᵀ to rounding, if it has at most `most_columns` columns."""
    size = len(dual.ids)
    left = np.concatenate(
        [
            dual.block(np.arange(size)[part], np.float64).diagonal()
            for part in spans(size, 64)
        ]
    )
    noise = 2e-14 * np.abs(left)
    factor = np.empty((most_columns, size))
    fill = dual.gram.against(dual.ids, np.float64)
    for rank in range(most_columns):
        if (left < -1e4 * noise).any():  # indefinite
            return None
        pivot = int(np.argmax(left - noise))
        if left[pivot] <= noise[pivot]:
            return factor[:rank].T if rank else None
        dual.team.checkpoint()
        fill(dual.ids[[pivot]], factor[rank : rank + 1])
        column = factor[rank]
        column -= factor[:rank, pivot] @ factor[:rank]
        column /= np.sqrt(left[pivot])
        left -= column**2
        left[pivot] = 0
    return None


def match_weights(dual: Dual, V: Array, weights: Array) -> None:
    """Move the free multipliers so that Vᵀc is `weights` again.

    Putting the others exactly on their bounds has disturbed it. The largest columns
    move the residuals most, so they are matched most closely.
    """
    rows = dual.free.nonzero()[0]
    if not len(rows):
        return
    c, lower, upper = dual.c[rows], dual.lower[rows], dual.upper[rows]
    scales = np.append(size := np.abs(V[rows]).max(axis=0), size.max() ** 2 or 1)
    effects = np.vstack([V[rows].T, np.ones(len(rows))]) * scales[:, None]
    mismatch = np.append(weights - dual.c @ V, -dual.c.sum()) * scales
    room = np.sqrt(np.minimum(c - lower, upper - c))
    moved = c + room * np.linalg.lstsq(effects * room, mismatch, rcond=1e-14)[0]
    dual.move(
        rows,
        rebalance(np.clip(moved, lower, upper), lower, upper, c.sum() - dual.c.sum()),
    )


class FactorCurvature:
    """The term unit * |v|² / 2 with v = Vᵀd as variables of their own.

    The multipliers of v = Vᵀd are then the change in the weight vector. They stay
    accurate where Vᵀd itself would cancel, as it does on columns of very unequal size.
    """

    def __init__(self, V: Array, unit: float) -> None:
        self._size, self.extra = V.shape
        self._V, self._unit = V, unit

    def P(self, u: matrix, v: matrix, alpha: float = 1, beta: float = 0) -> None:
        """Set v to alpha P u + beta v."""
        out = view(v)
        out *= beta
        out[self._size :] += alpha * self._unit * view(u)[self._size :]

    def A(
        self, u: matrix, v: matrix, alpha: float = 1, beta: float = 0, trans: str = "N"
    ) -> None:
        """Set v to alpha A u + beta v, for A = [Vᵀ, -I; 1ᵀ, 0] or its transpose."""
        source, out, size = view(u), view(v), self._size
        out *= beta
        if trans == "N":
            out += alpha * self._collect(source[:size], source[size:])
        else:
            out[:size] += self._scatter(alpha * source)
            out[size:] -= alpha * source[:-1]

    def push(self, d: Array) -> float:
        return 0.0

    def newton(self, damping: Array | float) -> Callable[[Array, Array], None]:
        size, unit = self._size, self._unit
        ease = np.ones(size) / damping
        factor = self._normal_factor(np.sqrt(ease))

        def solve(x: Array, y: Array) -> None:
            d, v = x[:size], x[size:]
            y[:] = self._collect(ease * d, v / unit) - y
            cholesky.solve(factor, y)
            d -= self._scatter(y)
            d *= ease
            v += y[:-1]
            v /= unit

        return solve

    def _collect(self, d: Array, v: Array) -> Array:
        out = np.empty(self.extra + 1)
        out[:-1], out[-1] = d @ self._V - v, d.sum()
        return out

    def _scatter(self, y: Array) -> Array:
        return self._V @ y[:-1] + y[-1]

    def _normal_factor(self, roots: Array) -> Array:
        """Return R with RᵀR = UᵀU + diag(1 / unit, 0), for U = roots * [V, 1]."""
        width = self.extra + 1
        parts = spans(self._size, max(4 * width, (1 << 16) // width))

        def rows(part: slice) -> Array:
            out = np.empty((part.stop - part.start, width))
            np.multiply(self._V[part], roots[part, None], out=out[:, :-1])
            out[:, -1] = roots[part]
            return out

        ridge = np.diag(np.append(np.full(self.extra, 1 / self._unit), 0.0))
        normal = ridge + sum(block.T @ block for block in map(rows, parts))
        diagonal = normal.diagonal().copy()
        try:
            cholesky.factorise(normal)
            if (normal.diagonal() ** 2 > 1e-11 * diagonal).all():
                return normal
        except ArithmeticError:
            pass
        # QR is slower, but does not square the condition number.
        factor = np.sqrt(ridge)
        for part in parts:
            factor = qr(
                np.vstack([rows(part), factor]), mode="raw", check_finite=False
            )[1]
        if not (np.isfinite(factor).all() and factor.diagonal().all()):
            raise ArithmeticError("The Newton system is singular.")
        return np.ascontiguousarray(factor)
