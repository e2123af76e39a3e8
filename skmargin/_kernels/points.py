"""Rows of numbers laid out for fast, accurate dot products.

Well-filled columns form a dense part, which goes through GEMM and can be centred. The
other columns of sparse data stay sparse.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from skmargin._utils.jit import jit, read_only
from skmargin._utils.typing import Array, Data, Index

_ALWAYS_DENSE = 1 << 17  # entries; so few that sparse storage saves nothing
_DENSE_FILL = 1 / 7  # from here on GEMM multiplies a column faster, zeros and all
_DENSE_ALLOWANCE = 1 << 22  # entries
_CENTRE_SAMPLE = 128


def pick(array: Array, index: Index) -> Array:
    """Index the first axis; `take` is several times faster than fancy indexing."""
    return array[index] if isinstance(index, slice) else array.take(index, axis=0)


class Layout(NamedTuple):
    """Which columns are held dense (None for all), and their origin (None for 0)."""

    dense_columns: Array | None
    centre: Array | None

    @classmethod
    def choose(cls, X: Data, rows: Array, may_centre: bool) -> "Layout":
        """Choose a layout that suits these rows of X."""
        columns = _dense_columns(X) if sparse.issparse(X) else None
        if not may_centre:
            return cls(columns, None)
        sample = _dense_part(X[rows[:: len(rows) // _CENTRE_SAMPLE + 1]], columns)
        sample = np.sort(sample, axis=0)
        low, median, high = sample[[len(sample) * k // 8 for k in (1, 4, 7)]]
        # Only an offset well beyond a column's spread costs digits.
        far = np.abs(median) > 4 * (high - low)
        return cls(columns, np.where(far, median, 0.0) if far.any() else None)


def _dense_columns(X: Data) -> Array | None:
    n_rows, width = X.shape
    if n_rows * width <= max(_ALWAYS_DENSE, 2 * X.nnz):
        return None
    counts = np.bincount(X.indices, minlength=width)
    filled = np.flatnonzero(counts >= _DENSE_FILL * n_rows)
    room = max(2 * X.nnz, _DENSE_ALLOWANCE) // n_rows
    columns = np.sort(filled[np.argsort(-counts[filled], kind="stable")[:room]])
    return None if len(columns) == width else columns


def _dense_part(X: Data, columns: Array | None) -> Array:
    if columns is not None:
        X = X[:, columns]
    return X.toarray() if sparse.issparse(X) else np.ascontiguousarray(X)


def _sparse_part(X: Data, dense_columns: Array) -> Any:
    rest = sparse.csr_array(X, dtype=np.float64, copy=True)
    is_dense = np.zeros(X.shape[1], dtype=bool)
    is_dense[dense_columns] = True
    rest.data[is_dense[rest.indices]] = 0
    rest.eliminate_zeros()
    return rest


class Points:
    """The rows of X in a layout. X itself is only read."""

    def __init__(self, X: Data, layout: Layout) -> None:
        self.layout = layout
        self.count, self.width = X.shape
        self._dense = _dense_part(X, layout.dense_columns)
        self.dense_width = self._dense.shape[1]
        self._single = np.empty(self._dense.shape, np.float32)
        self.norms = np.empty(self.count)
        centre = np.zeros(self.dense_width) if layout.centre is None else layout.centre
        _centre(read_only(self._dense), read_only(centre), self._single, self.norms)
        self.sparse: Any = None
        if layout.dense_columns is not None:
            self.sparse = _sparse_part(X, layout.dense_columns)
            self.norms += self.sparse_norms

    @cached_property
    def sparse_norms(self) -> Array:
        """The sparse part's share of the squared norms."""
        rows = np.arange(self.count).repeat(np.diff(self.sparse.indptr))
        return np.bincount(rows, self.sparse.data**2, self.count)

    @cached_property
    def by_word(self) -> Any:
        """The sparse part, indexed by column."""
        return self.sparse.tocsc()

    @cached_property
    def dot_work(self) -> float:
        """The work of one dot product in float32."""
        work = self.dense_width / 100
        if self.sparse is not None:
            fill = np.bincount(self.sparse.indices) / self.count
            work += 0.5 + fill @ fill
        return work

    def dense(self, rows: Index, dtype: type) -> Array:
        """Return the centred dense part of these rows. It may be a view."""
        if dtype is np.float32:
            return pick(self._single, rows)
        part = pick(self._dense, rows)
        if self.layout.centre is None:
            return part.astype(np.float64, copy=False)
        return np.subtract(part, self.layout.centre, dtype=np.float64)

    def sparse_dots(self, other: "Points", columns: Index) -> Callable[..., None]:
        """Return a function that adds to a tile the sparse parts' dot products."""
        whole = isinstance(columns, slice) and columns == slice(0, other.count)
        by_word = other.by_word if whole else other.sparse[columns].tocsc()
        mine = self.sparse

        def add(rows: Index, tile: Array) -> None:
            if isinstance(rows, slice):
                rows = np.arange(self.count)[rows]
            _add_sparse_dots(
                rows,
                (mine.data, mine.indices, mine.indptr),
                (by_word.data, by_word.indices, by_word.indptr),
                tile,
            )

        return add

    def combine(self, rows: Array, weights: Array, dtype: type) -> Array:
        """Return the weighted sum of these centred rows, over all of X's columns."""
        total = sum(
            weights[part].astype(dtype) @ self.dense(rows[part], dtype)
            for part in self._chunks(len(rows))
        ) + np.zeros(self.dense_width)
        if self.sparse is None:
            return total
        whole = weights @ self.sparse[rows]
        whole[self.layout.dense_columns] = total
        return whole

    def project(self, rows: Array, direction: Array, dtype: type) -> Array:
        """Return the dot product of each of these centred rows with `direction`."""
        values = np.zeros(len(rows))
        if self.sparse is not None:
            values += (self.sparse @ direction)[rows]
            direction = direction[self.layout.dense_columns]
        direction = direction.astype(dtype)
        for part in self._chunks(len(rows)):
            values[part] += self.dense(rows[part], dtype) @ direction
        return values

    def expand(self, rows: Array) -> Array:
        """Return these centred rows as a float64 array over all of X's columns."""
        if self.sparse is None:
            return self.dense(rows, np.float64)
        whole = self.sparse[rows].toarray()
        whole[:, self.layout.dense_columns] = self.dense(rows, np.float64)
        return whole

    def _chunks(self, count: int) -> list[slice]:
        step = (1 << 16) // (self.dense_width + 1) + 1
        return [slice(at, at + step) for at in range(0, count, step)]


@jit(fastmath={"reassoc", "contract"})
def _centre(dense: Array, centre: Array, single: Array, norms: Array) -> None:
    for i in range(dense.shape[0]):
        total = 0.0
        for j in range(dense.shape[1]):
            value = dense[i, j] - centre[j]
            single[i, j] = value
            total += value * value
        norms[i] = total


@jit(fastmath={"contract"})
def _add_sparse_dots(rows: Array, by_row: Any, by_word: Any, tile: Array) -> None:
    values, words, row_starts = by_row
    others, positions, word_starts = by_word
    for i in range(len(rows)):
        out = tile[i]
        for at in range(row_starts[rows[i]], row_starts[rows[i] + 1]):
            value, word = values[at], np.uintp(words[at])
            # Unsigned indices spare numba its test for negative ones.
            first, last = word_starts[word], word_starts[word + np.uintp(1)]
            for other in range(np.uintp(first), np.uintp(last)):
                out[np.uintp(positions[other])] += value * others[other]
