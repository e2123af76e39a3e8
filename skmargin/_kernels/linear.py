"""The linear kernel, whose products go through the weight vector w = Σ c x."""

from typing import Any

import numpy as np
from scipy import sparse

from skmargin._kernels.computed import ComputedGram
from skmargin._kernels.dense import DenseGram
from skmargin._kernels.gram import ROUNDOFF, Runs, share_out
from skmargin._kernels.points import Layout, Points
from skmargin._kernels.sparse import SparseGram
from skmargin._kernels.vectors import Vectors
from skmargin._utils.jit import jit
from skmargin._utils.lazy import shared_property
from skmargin._utils.rows import spans
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array

_WIDEST_FACTOR = 2048  # features; each interior-point step is cubic in them
_LONG_TABLE = 3000  # rows; SMO is as quick as coordinate descent on fewer
_EXTENDED_ENTRIES = 1 << 18


class LinearGram(ComputedGram):
    """What the dense and the sparse form share. Weights are in the layout's order."""

    @shared_property
    def vectors(self) -> Vectors | None:
        """The points of text, or of a long table whose columns are of like size."""
        is_text = self.rank >= 2 * len(self.centre) and bool(
            self.right.sparse and self.right.sparse_norms[self.used].any()
        )
        if not is_text and len(self.used) < _LONG_TABLE:
            return None
        x = Vectors.of(self.right, self.centre, self.used, self._norms, is_text)
        return x if is_text or (x.spread > 0 and not len(x.heavy)) else None

    def with_heavy_part(self, rows: Array, part: Array) -> LinearGram:
        x: Any = self.vectors
        light = np.delete(np.arange(self.right.layout.width), x.heavy)
        V = x.matrix(rows, self.right.layout.width)[:, light]
        V = sparse.hstack([sparse.csr_array(part), V], format="csr")
        points = Points(V, Layout.choose(V, for_weights=True))
        form = DenseLinearGram if points.sparse is None else SparseLinearGram
        gram = form(self.formula, points, np.arange(len(rows)), False)
        gram.vectors = None  # descent has had its turn
        return gram

    def features(self, rows: Array, memory: float) -> Array | None:
        points, width = self.right, self.right.layout.width
        fits = points.sparse is None or 8 * len(rows) * width <= memory
        return (
            points.expand(rows, self.centre)
            if fits and 0 < width <= _WIDEST_FACTOR
            else None
        )

    def product_work(self, n_rows: Any, n_columns: Any) -> Any:
        points = self.right
        entries = 0 if points.sparse is None else points.sparse[2][-1] / points.count
        return (n_rows + n_columns) * (4 + len(self.centre) / 4 + entries)

    def product_error(self, rows: Array, n_terms: Any, dtype: type) -> Array:
        # A term is centred twice, summed into w, and then into a dot product.
        depth = n_terms + len(self.centre) + self.right.longest_row + 4
        return (
            1.1 * min(ROUNDOFF[dtype], ROUNDOFF[np.float64]) * depth * self.reach[rows]
        )

    def products(
        self, rows: Runs, columns: Runs, weights: Array, dtype: type, team: Team
    ) -> Array:
        points, total = self.right, np.zeros(len(rows.ids))

        def add(worker: int, n_workers: int) -> None:
            w = np.zeros(points.layout.width)
            data = (
                self.left.dense,
                self.left.sparse,
                points.dense,
                points.sparse,
                self.centre,
            )
            _products(*data, *rows, *columns, weights, w, total, worker, n_workers)

        share_out(team, self.product_work(len(rows.ids), 0), add)
        return total

    def weights(
        self, columns: Array, coefficients: Array, dtype: type = np.float64
    ) -> Array:
        """Return w for the centred points, summed in this precision."""
        points = self.right
        centre: Array = self.centre.astype(dtype)
        w: Array = np.zeros(len(centre), dtype)
        for part in spans(len(columns), _EXTENDED_ENTRIES // (len(w) + 1) + 1):
            w += coefficients[part] @ (points.dense[columns[part]] - centre)
        if points.sparse is None:
            return w
        return np.append(w, coefficients.astype(dtype) @ points.sparse_matrix[columns])

    def dot_weights(self, rows: Array, weights: list[Any]) -> Array:
        """Return these centred points' dot products with each CSR row of weights."""
        points, n_dense = self.right, len(self.centre)
        held = sparse.vstack(weights, format="csr")
        total = (points.dense[rows] - self.centre) @ held[:, :n_dense].toarray().T
        if points.sparse is not None:
            total += (points.sparse_matrix[rows] @ held[:, n_dense:].T).toarray()
        return total

    def extended_product(self, rows: Array, columns: Array, weights: Array) -> Array:
        points, centre = self.right, self.centre.astype(np.longdouble)
        w, total = (
            self.weights(columns, weights, np.longdouble),
            np.zeros(len(rows), np.longdouble),
        )
        for part in spans(len(rows), _EXTENDED_ENTRIES // (len(centre) + 1) + 1):
            total[part] = (points.dense[rows[part]] - centre) @ w[: len(centre)]
        if points.sparse is not None:
            total += points.sparse_matrix[rows] @ w[len(centre) :]
        return total


class DenseLinearGram(LinearGram, DenseGram):
    """The linear kernel among dense points."""


class SparseLinearGram(LinearGram, SparseGram):
    """The linear kernel among points with a sparse part."""


@jit(fastmath={"reassoc", "contract"}, no_cpython_wrapper=True)
def _dot(row: Array, centre: Array, w: Array) -> float:
    total = 0.0
    for k in range(len(row)):
        total += (row[k] - centre[k]) * w[k]
    return total


@jit(fastmath={"contract"})
def _products(
    own_dense: Array,
    own_rest: Any,
    dense: Array,
    rest: Any,
    centre: Array,
    rows: Array,
    row_edges: Array,
    columns: Array,
    column_edges: Array,
    weights: Array,
    w: Array,
    total: Array,
    worker: int,
    n_workers: int,
) -> None:
    tail, n_runs = w[len(centre) :], len(row_edges) - 1
    first, last = len(rows) * worker // n_workers, len(rows) * (worker + 1) // n_workers
    for run in range(n_runs):
        start, stop = max(row_edges[run], first), min(row_edges[run + 1], last)
        if start >= stop:
            continue
        for k in range(len(centre)):
            w[k] = 0.0
        for j in range(column_edges[run], column_edges[run + 1]):
            row, weight = dense[columns[j]], weights[j]
            for k in range(len(row)):
                w[k] += weight * (row[k] - centre[k])
            if rest is not None:
                for at in range(rest[2][columns[j]], rest[2][columns[j] + 1]):
                    tail[np.uintp(rest[1][at])] += weight * rest[0][at]
        for i in range(start, stop):
            value = _dot(own_dense[rows[i]], centre, w)
            if own_rest is not None:
                for at in range(own_rest[2][rows[i]], own_rest[2][rows[i] + 1]):
                    value += own_rest[0][at] * tail[np.uintp(own_rest[1][at])]
            total[i] = value
        if rest is not None and run + 1 < n_runs:
            for j in range(column_edges[run], column_edges[run + 1]):
                for at in range(rest[2][columns[j]], rest[2][columns[j] + 1]):
                    tail[np.uintp(rest[1][at])] = 0.0
