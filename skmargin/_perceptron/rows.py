"""One view of dense and sparse rows, so that each compiled loop is written once."""

from typing import Any, NamedTuple

import numpy as np
from numba import uint64
from scipy import sparse

from skmargin._utils.jit import jit, prefetch, read_only
from skmargin._utils.typing import Array, Data

WORK_PER_CALL = 1 << 25  # entries; keeps Ctrl-C waiting for a fraction of a second
ROWS_AHEAD = 8
_BYTES_AHEAD = 1024
_CACHED_ENTRIES = 1 << 15  # so few stay in the cache


class Rows(NamedTuple):
    """A matrix as flat arrays. Dense storage has no `indices` and no `indptr`."""

    data: Array
    indices: Array | None
    indptr: Array | None
    width: int
    reach: int  # the entries of a row that are worth loading ahead


def as_rows(X: Data) -> Rows:
    """View a C-ordered array or a CSR matrix as `Rows`."""
    reach = -(-X.size // X.shape[0]) if X.size > _CACHED_ENTRIES else 0
    if isinstance(X, np.ndarray):
        return Rows(read_only(X.reshape(-1)), None, None, X.shape[1], reach)
    parts = (read_only(np.ascontiguousarray(a)) for a in (X.data, X.indices, X.indptr))
    data, indices, indptr = parts
    return Rows(data, indices, indptr, X.shape[1], reach)


def rows_per_call(X: Data) -> int:
    """Return how many of X's rows one compiled call should take."""
    return 1 + WORK_PER_CALL // (8 + X.size // X.shape[0])


def without_empty_columns(X: Data, kept: Array) -> tuple[Data, Array]:
    """Return X on the columns that hold a value or are `kept`, and their numbers."""
    if isinstance(X, np.ndarray):
        columns = np.union1d(np.flatnonzero(X.any(axis=0)), kept)
        return X.take(columns, axis=1), columns
    if not X.data.all():
        X = X.copy()
        X.eliminate_zeros()
    width, size = X.shape[1], len(X.indices)
    if (
        256 * size < width
    ):  # sorting the entries is less work than a look at each column
        named = np.sort(np.concatenate([X.indices, kept]))
        columns = np.append(named[:1], named[1:][named[1:] != named[:-1]])
        indices = columns.searchsorted(X.indices)
    else:
        named, indices = np.zeros(width, dtype=bool), X.indices.astype(np.intp)
        named[indices] = named[kept] = True
        columns = np.flatnonzero(named)
        positions = np.empty(width, X.indices.dtype)
        positions[columns] = np.arange(len(columns))
        indices = positions[indices]
    parts = X.data, indices.astype(X.indices.dtype, copy=False), X.indptr
    return sparse.csr_matrix(parts, shape=(X.shape[0], len(columns))), columns


def dense_block(rows: Rows, chosen: Array, columns: Array) -> Array:
    """Return the chosen rows' values in ascending `columns`, a row for each column."""
    block = np.zeros((len(columns), len(chosen)))
    _fill_block(rows, np.ascontiguousarray(chosen), columns, block)
    return block


# Nothing here allocates, and reference counts would cost more than a short row does.
inlined = jit(forceinline=True, no_cpython_wrapper=True)


@inlined
def _span(indptr: Array | None, width: int, row: int) -> tuple[Any, Any]:
    if indptr is None:
        return uint64(row * width), uint64(width)
    return uint64(indptr[row]), uint64(indptr[row + 1] - indptr[row])


@inlined
def span(rows: Rows, row: int) -> tuple[Any, Any]:
    """Return the row's first position and length; unsigned indices vectorise."""
    return _span(rows.indptr, rows.width, row)


@inlined
def _column(indices: Array | None, position: Any, offset: Any) -> Any:
    if indices is None:
        return offset
    return uint64(indices[position])


@inlined
def entry(rows: Rows, start: Any, offset: Any) -> tuple[Any, Any]:
    """Return the column and value of one of a row's stored entries."""
    position = start + uint64(offset)
    return _column(rows.indices, position, offset), np.float64(rows.data[position])


@inlined
def _prefetch_run(array: Array | None, start: Any, length: Any) -> None:
    if array is not None:
        count: Any = min(np.int64(length), _BYTES_AHEAD // array.itemsize)
        for offset in range(count * array.itemsize // 64 + 1 + (count > 0)):
            prefetch(array, np.int64(start) + offset * (64 // array.itemsize))


@inlined
def look_ahead(rows: Rows, order: Array, position: int) -> None:
    """Start loading a row that comes soon; in shuffled order no cache can guess it."""
    last = len(order) - 1
    _prefetch_run(rows.indptr, order[min(position + 2 * ROWS_AHEAD, last)], 0)
    start, _ = span(rows, order[min(position + ROWS_AHEAD, last)])
    # Not the row's own length, on which these loops would be mispredicted.
    _prefetch_run(rows.data, start, rows.reach)
    _prefetch_run(rows.indices, start, rows.reach)


@jit()
def _fill_block(rows: Rows, chosen: Array, columns: Array, block: Array) -> None:
    for position in range(len(chosen)):
        start, length = span(rows, chosen[position])
        at = 0
        for offset in range(length):
            column, value = entry(rows, start, offset)
            while at < len(columns) and columns[at] < np.int64(column):
                at += 1
            if at < len(columns) and columns[at] == np.int64(column):
                block[at, position] = value
