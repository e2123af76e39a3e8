"""The linear kernel's points, for compiled code that keeps a weight vector.

A heavy column, such as a timestamp, varies far more than all ordinary ones together.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skmargin._kernels.points import Points
from skmargin._utils.jit import jit, read_only
from skmargin._utils.rows import ranges
from skmargin._utils.typing import Array

_SAMPLE, _LONGEST_ROWS = 128, 8
_HEAVY = 4  # times the variance of the ordinary columns together


class Vectors(NamedTuple):
    """Points with a dense and a sparse part. Weights are in the layout's order."""

    dense: Array
    centre: Array
    values: Array
    columns: Array
    edges: Array
    sparse_norms: Array
    heavy: Array  # places in the dense part
    spread: float  # a row's squared distance from the mean, without heavy columns
    row_work: float  # of one `dot` and one `add`
    is_text: bool  # most columns are sparse; otherwise it is a table

    @classmethod
    def of(
        cls, points: Points, centre: Array, used: Array, norms: Array, is_text: bool
    ) -> Vectors:
        """Describe the `used` points, given all squared distances from the centre."""
        longest = norms[used].argpartition(-min(_LONGEST_ROWS, len(used)))
        rows = np.append(
            used[:: len(used) // _SAMPLE + 1], used[longest[-_LONGEST_ROWS:]]
        )
        variances = points.dense[rows].var(axis=0, dtype=np.float64)
        n_sparse = points.layout.width - len(centre)
        ascending = np.sort(variances[variances > 0])
        middle = (len(ascending) - 1 - n_sparse) // 2  # of all the columns
        if points.sparse is None:
            values, columns = np.empty(0), np.empty(0, np.int32)
            edges, sparse_norms = np.zeros(points.count + 1, np.intp), 0 * norms
        else:
            (values, columns, edges), sparse_norms = points.sparse, points.sparse_norms
        rest = float(sparse_norms[used].mean())
        ordinary = rest + (len(ascending) * ascending[middle] if middle >= 0 else 0)
        is_heavy = variances > _HEAVY * ordinary
        return cls(
            points.dense,
            centre,
            values,
            columns,
            edges,
            sparse_norms,
            is_heavy.nonzero()[0],
            rest + float(variances[~is_heavy].sum()),
            30 + len(centre) / 2 + 1.5 * float(edges[-1]) / points.count,
            is_text,
        )

    def heavy_part(self, rows: Array) -> Array:
        """Return these rows' centred heavy columns."""
        return self.dense[rows[:, None], self.heavy] - self.centre[self.heavy]

    def matrix(self, rows: Array, width: int) -> Any:
        """Return these centred rows for SciPy, given the layout's width."""
        starts = self.edges[rows]
        counts = self.edges[rows + 1] - starts
        entries = ranges(starts, counts)
        parts = (
            self.values[entries],
            self.columns[entries],
            np.append(0, counts.cumsum()),
        )
        rest = sparse.csr_array(parts, (len(rows), width - len(self.centre)))
        dense = sparse.csr_array(self.dense[rows] - self.centre)
        return sparse.hstack([dense, rest], format="csr")

    def turned(self, rows: Array) -> tuple[Vectors, Array]:
        """Rotate the heavy columns so that these rows leave them uncorrelated.

        Also return the matrix that turns their weights back.
        """
        if len(self.heavy) < 2:
            return self, np.eye(len(self.heavy))
        rotation = principal_axes(self.heavy_part(rows))
        dense, centre = self.dense.copy(), self.centre.copy()
        dense[:, self.heavy] = self.heavy_part(np.arange(len(dense))) @ rotation
        centre[self.heavy] = 0
        return self._replace(dense=read_only(dense), centre=centre), rotation


def principal_axes(U: Array) -> Array:
    """Return the rotation that leaves these columns uncorrelated."""
    return np.linalg.svd(U - U.mean(axis=0), full_matrices=len(U) < U.shape[1])[2].T


@jit(no_cpython_wrapper=True, fastmath={"reassoc", "contract"}, forceinline=True)
def dot(x: Vectors, row: int, origin: Array, w: Array) -> float:
    """Return w's dot product with a row, whose dense part is seen from `origin`."""
    n_dense, at_row, total = np.uintp(len(origin)), np.uintp(row), 0.0
    for k in range(n_dense):
        total += (x.dense[at_row, k] - origin[k]) * w[k]
    for at in range(np.uintp(x.edges[row]), np.uintp(x.edges[row + 1])):
        total += x.values[at] * w[n_dense + np.uint32(x.columns[at])]
    return total


@jit(no_cpython_wrapper=True, fastmath={"contract"}, forceinline=True)
def add(
    x: Vectors, row: int, factor: float, origin: Array, scales: Array, w: Array
) -> None:
    """Add a multiple of a row to w, with its dense part moved and then scaled."""
    n_dense, at_row = np.uintp(len(origin)), np.uintp(row)
    for k in range(n_dense):
        w[k] += factor * scales[k] * (x.dense[at_row, k] - origin[k])
    for at in range(np.uintp(x.edges[row]), np.uintp(x.edges[row + 1])):
        w[n_dense + np.uint32(x.columns[at])] += factor * x.values[at]


@jit(no_cpython_wrapper=True)
def clear(x: Vectors, rows: Array, w: Array) -> None:
    """Zero the weights that these rows use, in time that follows their entries."""
    n_dense = np.uintp(len(x.centre))
    whole = len(w) < 2 * len(rows) * x.row_work
    for k in range(len(w) if whole else len(x.centre)):
        w[k] = 0.0
    for row in rows[: 0 if whole else len(rows)]:
        for at in range(np.uintp(x.edges[row]), np.uintp(x.edges[row + 1])):
            w[n_dense + np.uint32(x.columns[at])] = 0.0
