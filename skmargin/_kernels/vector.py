"""Gram matrices of the built-in kernels."""

import copy
import math
from typing import Self

import numpy as np
from scipy.spatial.distance import cdist

from skmargin._kernels.formula import Formula
from skmargin._kernels.gram import Filler, Gram
from skmargin._kernels.points import Points, pick
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array, Data, Index

_EPSILON: dict[type, float] = {np.float32: 2.0**-23, np.float64: 2.0**-52}
# Beyond this roughness, |x|² + |z|² - 2 x·z loses too many digits even in float64.
_EXPANDED_ROUGHNESS = 1e5
_WIDEST_FACTOR = 2048  # features; each interior-point step is cubic in them


class VectorGram(Gram):
    """A built-in kernel among points, of which only the `used` ones matter."""

    def __init__(
        self, formula: Formula, right: Points, used: Index = slice(None)
    ) -> None:
        self.formula, self.left, self.right = formula, right, right
        self.entry_work = 0.3 + right.dot_work
        self.rank = formula.rank(right.width)
        self._largest_norm = largest_norm = right.norms[used].max(initial=0)
        self._reach, self._roughness = formula.sizes(right.norms, largest_norm)
        reach, roughness = self._reach[used], self._roughness[used]
        peak = float(reach.max(initial=0))
        self.overflows = not (peak < 1e150 and largest_norm < 1e300)
        rough = float(roughness.max(initial=0)) / peak if 0 < peak < math.inf else 0
        self.typical = float(reach.mean()) ** 2 if 0 < peak < 1e150 else 1.0
        if formula.name == "poly":
            self.precision = (
                2e-16 * max(formula.degree, 1) * (1 + math.sqrt(right.dense_width) / 2)
            )
        self._subtracts = formula.name == "rbf" and rough > _EXPANDED_ROUGHNESS
        if (
            1e-8 < peak < 1e12
            and 1e-20 < largest_norm < 1e30
            and rough < _EXPANDED_ROUGHNESS
            and roughness.sum() < 1e3 * reach.sum()
        ):
            self.screening_dtype = np.float32
        # Errors add like a random walk; the factor is many times its deviation.
        self._safety = 8 + math.sqrt(right.dense_width)

    def facing(self, X: Data) -> Self:
        """Return the kernel between the rows of X and these points."""
        other = copy.copy(self)
        other.left = Points(X, self.right.layout)
        _, other._roughness = self.formula.sizes(other.left.norms, self._largest_norm)
        return other

    def against(self, columns: Index, dtype: type) -> Filler:
        if self._subtracts and dtype is np.float64:
            return self._against_by_subtraction(columns)
        others = self.right.dense(columns, dtype).T
        add_sparse, finish = self._sparse_dots(columns), self.finisher(columns, dtype)

        def fill(rows: Index, tile: Array) -> None:
            np.matmul(self.left.dense(rows, dtype), others, out=tile)
            if add_sparse:
                add_sparse(rows, tile)
            finish(rows, tile)

        return fill

    def finisher(self, columns: Index, dtype: type) -> Filler:
        """Return a function that turns a tile of dot products into kernel values."""
        norms: Array = pick(self.right.norms, columns).astype(dtype)
        return lambda rows, tile: self.formula.apply(
            tile, pick(self.left.norms, rows).astype(dtype), norms
        )

    def rounding(
        self, rows: Array, columns: Array, weights: Array, dtype: type
    ) -> Array:
        terms = self._reach.take(columns) * weights
        size = self._safety * _EPSILON[dtype] * math.sqrt(terms @ terms)
        return self._roughness.take(rows) * size

    def effect(self, rows: Array, energy: float) -> Array:
        if not self.formula.is_definite:
            return super().effect(rows, energy)
        return self._reach.take(rows) * math.sqrt(energy)  # Cauchy-Schwarz

    def _sparse_dots(self, columns: Index) -> Filler | None:
        if self.right.sparse is None:
            return None
        return self.left.sparse_dots(self.right, columns)

    def _against_by_subtraction(self, columns: Index) -> Filler:
        others = self.right.dense(columns, np.float64)
        add_sparse = self._sparse_dots(columns)

        def fill(rows: Index, tile: Array) -> None:
            cdist(self.left.dense(rows, np.float64), others, "sqeuclidean", out=tile)
            tile *= -0.5  # what the formula doubles and subtracts the norms from
            norms = [np.zeros(size) for size in tile.shape]
            if add_sparse:
                add_sparse(rows, tile)
                norms = [self.left.sparse_norms[rows], self.right.sparse_norms[columns]]
            self.formula.apply(tile, *norms)

        return fill


class LinearGram(VectorGram):
    """The linear kernel, whose products go through the weight vector."""

    is_linear = True
    # Recomputing every residual is cheap here, so no error needs a bound.
    rounding, effect = Gram.rounding, Gram.effect

    def features(self, rows: Array, memory: float) -> Array | None:
        points = self.right
        fits = points.sparse is None or 8 * len(rows) * points.width <= memory
        return points.expand(rows) if fits and points.width <= _WIDEST_FACTOR else None

    def product_work(self, n_rows: int, n_columns: int) -> float:
        return (n_rows + n_columns) * (5 + 30 * self.right.dot_work)

    def product(
        self, rows: Array, columns: Array, weights: Array, dtype: type, team: Team
    ) -> Array:
        if weights.ndim == 2:
            each = [self.product(rows, columns, one, dtype, team) for one in weights.T]
            return np.column_stack(each)
        team.checkpoint()
        return self.left.project(
            rows, self.right.combine(columns, weights, dtype), dtype
        )

    def hyperplane(self, rows: Array, c: Array, w: Array | None) -> tuple[Array, float]:
        """Return the weights, found from c unless given, and their value at x = 0."""
        if w is None:
            used = c.nonzero()[0]
            w = self.right.combine(rows[used], c[used], np.float64)
        columns, centre = self.right.layout
        if centre is None:
            return w, 0.0
        return w, -float(centre @ (w if columns is None else w[columns]))
