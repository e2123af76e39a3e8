"""Rows of numbers, laid out for distances and dot products.

Well-filled columns form a dense part. The other columns of sparse data stay sparse, and
are renumbered, so that time and memory follow the stored entries and not the width.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skmargin._utils.jit import jit, read_only
from skmargin._utils.lazy import shared_property
from skmargin._utils.typing import Array, Data

_ALWAYS_DENSE = 1 << 15  # entries; so few that sparse storage saves nothing
_DENSE_FILL = 1 / 7  # from here on a column is quicker dense, zeros and all
_SPARSE_OVERHEAD = 150  # dense columns that cost as much as having a sparse part
_WEIGHTS_FILL = 0.4  # likewise for a row at a time, which waits on memory
_DENSE_ALLOWANCE = 1 << 22  # entries
_CENTRE_SAMPLE = 64
_OUTSIZED, _MOST_OUTSIZED = 300, 16  # times an ordinary entry; columns


class Layout(NamedTuple):
    """Which columns of X are held, and how. None stands for all columns, dense."""

    columns: Array | None  # ascending
    places: Array | None  # of each column: below n_dense in the dense part, else sparse
    n_dense: int

    @classmethod
    def choose(cls, X: Data, for_weights: bool = False) -> Layout:
        """Choose a layout that suits the rows of X, in blocks or against weights."""
        n_rows, width = X.shape
        if not sparse.issparse(X) or n_rows * width <= max(_ALWAYS_DENSE, 2 * X.nnz):
            return cls(None, None, width)
        if width > 8 * X.nnz:
            columns, counts = np.unique(X.indices, return_counts=True)
        else:
            counts = np.bincount(X.indices, minlength=width)
            counts = counts[columns := counts.nonzero()[0]]
        counts[columns.searchsorted(_outsized_columns(X))] = n_rows
        is_dense = counts >= _DENSE_FILL * n_rows
        if for_weights and 4 * is_dense.sum() < len(columns):
            is_dense = counts >= _WEIGHTS_FILL * n_rows
        room = max(2 * X.nnz, _DENSE_ALLOWANCE) // n_rows
        if width <= min(room, is_dense.sum() + _SPARSE_OVERHEAD):
            return cls(None, None, width)
        if is_dense.sum() > room:
            is_dense[np.argsort(-counts, kind="stable")[room:]] = False
        n_dense = int(is_dense.sum())
        places = (
            np.where(is_dense, is_dense.cumsum(), n_dense + (~is_dense).cumsum()) - 1
        )
        return cls(columns.astype(np.intp), places, n_dense)

    def places_of(self, columns: Array) -> Array:
        """Return the places of these columns, or -1 for one that is not held."""
        assert self.columns is not None and self.places is not None
        if not len(self.columns):
            return np.full(len(columns), -1)
        if self.columns[-1] < 8 * len(columns):  # a table is then quicker than a search
            table = np.full(self.columns[-1] + 2, -1)
            table[self.columns] = self.places
            return table.take(columns, mode="clip")
        found = self.columns.searchsorted(columns)
        held = self.columns.take(found, mode="clip") == columns
        return np.where(held, self.places.take(found, mode="clip"), -1)

    @property
    def width(self) -> int:
        """How many columns are held."""
        return self.n_dense if self.columns is None else len(self.columns)


def _outsized_columns(X: Any) -> Array:
    """Return the few columns that dwarf the others. Only dense ones are damped."""
    sample = np.abs(X.data[:: X.nnz // _CENTRE_SAMPLE + 1])
    sample = np.sort(sample[sample > 0])
    limit = _OUTSIZED * float(sample[len(sample) // 4]) if len(sample) else np.inf
    if max(float(X.data.max(initial=0)), -float(X.data.min(initial=0))) <= limit:
        return X.indices[:0]
    columns = np.unique(X.indices[np.abs(X.data) > limit])
    return columns if len(columns) <= _MOST_OUTSIZED else columns[:0]


class Points:
    """The rows of X in a layout. X itself is only read.

    `sparse` is None, or the values, columns and row edges of the sparse part. `unseen`
    is each row's squared norm over the columns that the layout does not hold.
    """

    def __init__(self, X: Data, layout: Layout | None = None) -> None:
        self.layout = layout = layout or Layout.choose(X)
        self.count, self.n_features = X.shape
        self.sparse: Any = None
        self.longest_row = 0  # of sparse X
        if layout.columns is None:
            self.dense = read_only(X.toarray() if sparse.issparse(X) else X)
            return
        X = X if sparse.issparse(X) else sparse.csr_array(X)
        dense, self.unseen = (
            np.zeros((self.count, layout.n_dense)),
            np.zeros(self.count),
        )
        values, columns = np.empty(X.nnz), np.empty(X.nnz, np.int32)
        edges = np.zeros(self.count + 1, np.intp)
        self.sparse_norms = np.zeros(self.count)
        given = (
            read_only(X.data.astype(np.float64, copy=False)),
            X.indptr.astype(np.intp),
        )
        parts = dense, (values, columns, edges), self.sparse_norms, self.unseen
        _split(*given, layout.places_of(X.indices), *parts)
        self.longest_row = int((given[1][1:] - given[1][:-1]).max())
        self.dense, self.sparse = read_only(dense), (values, columns, edges)

    @shared_property
    def sparse_matrix(self) -> Any:
        """The sparse part, for SciPy."""
        values, columns, edges = self.sparse
        shape = self.count, self.layout.width - self.layout.n_dense
        parts = (
            values[: edges[-1]],
            columns[: edges[-1]],
            edges.astype(np.int32 if edges[-1] < 2**31 else np.intp),
        )
        return sparse.csr_array(parts, shape)

    def sample(self, rows: Array) -> Array:
        """Return a few of these rows' dense parts, with each column sorted."""
        sample = self.dense[rows[:: len(rows) // _CENTRE_SAMPLE + 1]].astype(np.float64)
        sample.sort(axis=0)
        return sample

    def norms(self, centre: Array) -> Array:
        """Return the rows' squared distances from a centre in the dense part."""
        norms = np.empty(self.count)
        _squared_distances(self.dense, centre, norms)
        return norms if self.sparse is None else norms + self.sparse_norms + self.unseen

    def expand(self, rows: Array, centre: Array) -> Array:
        """Return these rows less the centre, as an array in the layout's order."""
        dense = self.dense[rows] - centre
        if self.sparse is None:
            return dense
        return np.hstack([dense, self.sparse_matrix[rows].toarray()])


@jit(fastmath={"reassoc", "contract"})
def _squared_distances(dense: Array, centre: Array, norms: Array) -> None:
    for i in range(dense.shape[0]):
        total = 0.0
        for j in range(dense.shape[1]):
            value = dense[i, j] - centre[j]
            total += value * value
        norms[i] = total


@jit()
def _split(
    data: Array,
    starts: Array,
    places: Array,
    dense: Array,
    rest: Any,
    norms: Array,
    unseen: Array,
) -> None:
    values, columns, edges = rest
    n_dense, count = dense.shape[1], 0
    for row in range(len(dense)):
        for at in range(starts[row], starts[row + 1]):
            value, place = data[at], places[at]
            if place >= n_dense:
                values[count], columns[count] = value, place - n_dense
                norms[row] += value * value
                count += 1
            elif place >= 0:
                dense[row, place] = value
            else:
                unseen[row] += value * value
        edges[row + 1] = count
