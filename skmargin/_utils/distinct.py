"""Reduce training rows to the distinct weighted rows, in an order of their own.

A fit on these cannot tell a weight from a repeat, one row order from another, or dense
from sparse storage.
"""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skmargin._utils.jit import jit, read_only
from skmargin._utils.typing import Array, Data

_COMPARED_ENTRIES = 1 << 20
_TELLING_COLUMNS = 32


class Distinct(NamedTuple):
    """The distinct (row, label) pairs that have weight, grouped by ascending label."""

    rows: Array  # one of the caller's rows for each
    labels: Array
    weights: Array  # summed over the equal rows
    group: Array  # for each of the caller's rows, its position here; -1 without weight


def distinct_rows(X: Data, labels: Array, weights: Array) -> Distinct:
    """Merge equal rows of equal label. X is an array or canonical CSR."""
    kept = np.flatnonzero(weights)
    bits = np.uint64(int(labels.max()).bit_length() + 1)
    keys = labels[kept].astype(np.uint64) << (np.uint64(64) - bits)
    keys |= _fingerprints(X, kept) >> bits
    order = np.argsort(keys)
    kept, keys = kept[order], keys[order]
    starts = np.ones(len(kept), dtype=bool)
    suspects = np.flatnonzero(keys[1:] == keys[:-1]) + 1
    if len(suspects):
        starts[suspects] = _differ(X, kept[suspects], kept[suspects - 1])
    return _grouped(kept, starts, labels, weights)


def distinct_in_order(identities: Array, labels: Array, weights: Array) -> Distinct:
    """Merge rows of equal identity and label, in order of first appearance.

    This is for rows whose values give no order that survives repeating them.
    """
    kept = np.flatnonzero(weights)
    pairs = identities[kept] * (labels.max() + 1) + labels[kept]
    _, first, inverse = np.unique(pairs, return_index=True, return_inverse=True)
    leaders = first[inverse]
    order = np.lexsort((leaders, labels[kept]))
    return _grouped(kept[order], order == leaders[order], labels, weights)


def wide_row_identities(X: Array, weights: Array) -> Array:
    """Number the rows that have weight, alike where they are equal.

    A few columns tell most rows apart, so only the others are read whole.
    """
    labels, step = np.zeros(len(X), np.intp), X.shape[1] // _TELLING_COLUMNS + 1
    group = distinct_rows(np.ascontiguousarray(X[:, ::step]), labels, weights).group
    if (alike := (np.bincount(group + 1)[group + 1] > 1) & (group >= 0)).any():
        group[alike] = len(X) + distinct_rows(X, labels, 1.0 * alike).group[alike]
    return group


def object_identities(rows: list[object]) -> Array:
    """Number arbitrary objects, alike where they are the same or compare equal."""
    numbers: dict[Hashable, int] = {}

    def number(row: object) -> int:
        try:
            key = tuple(row) if isinstance(row, list) else row
            return numbers.setdefault(key, len(numbers))
        except TypeError:  # unhashable
            return numbers.setdefault((id, id(row)), len(numbers))

    return np.array([number(row) for row in rows])


def share_among_rows(
    coefficients: Array, distinct: Distinct, weights: Array
) -> tuple[Array, Array]:
    """Return the caller's rows that have a coefficient, and their shares by weight."""
    used = np.append(coefficients.any(axis=0), False)  # group -1 has no weight
    rows = used[distinct.group].nonzero()[0]
    group = distinct.group[rows]
    return rows, coefficients[:, group] * (weights[rows] / distinct.weights[group])


def _grouped(order: Array, starts: Array, labels: Array, weights: Array) -> Distinct:
    """Merge the rows in `order` into runs, a new one wherever `starts` is true."""
    group = np.full(len(labels), -1)
    group[order] = runs = np.cumsum(starts) - 1
    rows = order[starts]
    return Distinct(rows, labels[rows], np.bincount(runs, weights[order]), group)


def _fingerprints(X: Data, rows: Array) -> Array:
    if sparse.issparse(X):
        prints = np.empty(X.shape[0], dtype=np.uint64)
        _hash_sparse(*map(read_only, (X.data, X.indices, X.indptr)), prints)
        return prints[rows]
    _hash_dense(read_only(X), rows, prints := np.empty(len(rows), dtype=np.uint64))
    return prints


def _differ(X: Data, first: Array, second: Array) -> Array:
    width = X.nnz // X.shape[0] + 1 if sparse.issparse(X) else X.shape[1]
    step = max(1, _COMPARED_ENTRIES // width)
    counts = [
        np.ravel((X[first[at : at + step]] != X[second[at : at + step]]).sum(axis=1))
        for at in range(0, len(first), step)
    ]
    return np.concatenate(counts) > 0


@jit(inline="always")
def _hash_entry(value: float, column: int) -> np.uint64:
    bits = np.float64(value).view(np.uint64)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(column) * np.uint64(0xD1B54A32D192ED03)
    bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return bits ^ (bits >> np.uint64(32)) if value != 0 else np.uint64(0)


@jit()
def _hash_dense(X: Array, rows: Array, prints: Array) -> None:
    for at in range(len(rows)):
        total, values = np.uint64(0), X[rows[at]]
        for column in range(len(values)):
            total += _hash_entry(values[column], column)
        prints[at] = total


@jit()
def _hash_sparse(data: Array, indices: Array, indptr: Array, prints: Array) -> None:
    for row in range(len(prints)):
        total = np.uint64(0)
        values, columns = data[indptr[row] :], indices[indptr[row] :]
        for at in range(indptr[row + 1] - indptr[row]):
            total += _hash_entry(values[at], columns[at])
        prints[row] = total
