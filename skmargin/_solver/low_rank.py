"""The Gram matrix as K = VVᵀ, which makes an interior-point step linear in the rows."""

from collections.abc import Callable

import numpy as np
from cvxopt import matrix
from scipy.linalg import qr
from scipy.linalg.lapack import dpotrs

from skmargin._solver import cholesky, precision
from skmargin._solver.iterate import Iterate
from skmargin._solver.kkt import rebalance
from skmargin._solver.qp import view
from skmargin._utils.rows import spans
from skmargin._utils.typing import Array


def pivoted_factor(problem: Iterate, most_columns: int) -> Array | None:
    """Return V with K = VVᵀ to rounding, if it has at most `most_columns` columns."""
    ids = problem.ids
    left = problem.gram.diagonal[ids]
    noise = precision.NEGLIGIBLE_PIVOT * np.abs(left)
    factor, fill = (
        np.empty((most_columns, len(ids))),
        problem.gram.against(ids, np.float64),
    )
    for rank in range(most_columns):
        if (left < -1e4 * noise).any():  # indefinite
            return None
        pivot = int(np.argmax(left - noise))
        if left[pivot] <= noise[pivot]:
            return factor[:rank].T if rank else None
        problem.team.checkpoint()
        fill(ids[[pivot]], factor[rank : rank + 1])
        column = factor[rank]
        column -= factor[:rank, pivot] @ factor[:rank]
        column /= np.sqrt(left[pivot])
        left -= column**2
        left[pivot] = 0
    return None


def match_weights(problem: Iterate, c: Array, V: Array, w: Array) -> Array:
    """Return c with its free multipliers moved so that Vᵀc is w, as far as they can.

    The largest columns move the residuals most, so they are matched most closely.
    """
    rows = ((c > problem.lower) & (c < problem.upper)).nonzero()[0]
    if not len(rows):
        return c
    own, lower, upper = c[rows], problem.lower[rows], problem.upper[rows]
    members = problem.group_of(rows) == np.arange(problem.n_groups)[:, None]
    sizes = np.abs(V[rows]).max(axis=0)
    scales = np.append(sizes, np.full(len(members), sizes.max() ** 2 or 1))
    effects = np.vstack([V[rows].T, members]) * scales[:, None]
    # A float64 sum's own rounding would be taken for a mismatch, and added to c.
    missing = (w - np.einsum("i,ij", c, V, dtype=np.longdouble)).astype(float)
    mismatch = np.append(missing, np.zeros(len(members))) * scales
    room = np.sqrt(np.minimum(own - lower, upper - own))
    step = np.linalg.lstsq(
        effects * room, mismatch, rcond=precision.NEGLIGIBLE_PIVOT / 2
    )[0]
    moved, matched = np.clip(own + room * step, lower, upper), c.copy()
    for group in members:
        matched[rows[group]] = rebalance(
            moved[group], lower[group], upper[group], own[group].sum()
        )
    return matched


def gives_weights(c: Array, V: Array, w: Array, tolerance: float) -> bool:
    """Say whether Vᵀc is w, to this share of the size of each column's terms."""
    support = c.nonzero()[0]
    sizes = np.abs(c[support]) @ np.abs(V[support])
    return bool((np.abs(w - c @ V) <= tolerance * sizes + 1e-300).all())


class FactorHessian:
    """The term unit * |v|² / 2 with v = Vᵀd as variables of their own.

    The multipliers of v = Vᵀd are then the change in the weight vector. They stay
    accurate where Vᵀd itself would cancel, as it does on columns of very unequal size.
    """

    def __init__(self, V: Array, unit: float, groups: Array) -> None:
        self._size, self.extra = V.shape
        self._V, self._unit = V, unit
        self._members = (groups[:, None] == np.arange(groups[-1] + 1)).astype(float)

    def P(self, u: matrix, v: matrix, alpha: float = 1, beta: float = 0) -> None:
        """Set v to alpha P u + beta v."""
        out = view(v)
        out *= beta
        out[self._size :] += alpha * self._unit * view(u)[self._size :]

    def A(
        self, u: matrix, v: matrix, alpha: float = 1, beta: float = 0, trans: str = "N"
    ) -> None:
        """Set v to alpha A u + beta v, for A = [Vᵀ, -I; sums, 0] or its transpose."""
        source, out, size = view(u), view(v), self._size
        out *= beta
        if trans == "N":
            out += alpha * self._collect(source[:size], source[size:])
        else:
            out[:size] += self._scatter(alpha * source)
            out[size:] -= alpha * source[: self.extra]

    def push(self, d: Array) -> float:
        return 0.0

    def newton(self, damping: Array) -> Callable[[Array, Array], None]:
        size, unit, ease = self._size, self._unit, 1 / damping
        factor = self._normal_factor(np.sqrt(ease))

        def solve(x: Array, y: Array) -> None:
            d, v = x[:size], x[size:]
            y[:] = dpotrs(factor.T, self._collect(ease * d, v / unit) - y, lower=True)[
                0
            ]
            d -= self._scatter(y)
            d *= ease
            v += y[: self.extra]
            v /= unit

        return solve

    def _collect(self, d: Array, v: Array) -> Array:
        return np.concatenate([d @ self._V - v, d @ self._members])

    def _scatter(self, y: Array) -> Array:
        return self._V @ y[: self.extra] + self._members.dot(y[self.extra :])

    def _normal_factor(self, roots: Array) -> Array:
        """Return R with RᵀR = UᵀU + diag(1 / unit, 0), for U = roots * [V, members]."""
        extra, width = self.extra, self.extra + self._members.shape[1]
        parts = spans(self._size, max(4 * width, (1 << 16) // width))

        def rows(part: slice) -> Array:
            out = np.empty((part.stop - part.start, width))
            np.multiply(self._V[part], roots[part, None], out=out[:, :extra])
            np.multiply(self._members[part], roots[part, None], out=out[:, extra:])
            return out

        ridge = np.diag((np.arange(width) < extra) / self._unit)
        normal = ridge + sum(block.T @ block for block in map(rows, parts))
        least = 500 * precision.NEGLIGIBLE_PIVOT * normal.diagonal()
        if (
            cholesky.factorise(normal, width, width)
            and (normal.diagonal() ** 2 > least).all()
        ):
            return normal
        # QR is slower, but does not square the condition number.
        factor = np.sqrt(ridge)
        for part in parts:
            factor = qr(
                np.vstack([rows(part), factor]), mode="raw", check_finite=False
            )[1]
        if not (np.isfinite(factor).all() and factor.diagonal().all()):
            raise ArithmeticError("The Newton system is singular.")
        return np.ascontiguousarray(factor)
