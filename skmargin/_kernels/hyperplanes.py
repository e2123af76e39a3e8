"""The linear kernel's models as weight vectors, shaped (features, outputs).

They are an array, or for sparse data a CSC matrix, whose size follows its entries.
"""

from typing import Any

import numpy as np
from scipy import sparse

from skmargin._kernels.coefficients import Coefficients
from skmargin._kernels.expansion import Expansion
from skmargin._kernels.linear import LinearGram
from skmargin._kernels.points import Layout
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import as_dense

_DENSE_ENTRIES = 1 << 23


def _narrowed(X: Any) -> tuple[Any, Array]:
    """Return a CSR matrix without its empty columns, and the numbers of the others."""
    columns, places = np.unique(X.indices, return_inverse=True)
    shape = X.shape[0], len(columns)
    return sparse.csr_array((X.data, places, X.indptr), shape), columns


def _widened(narrow: Any, columns: Array, width: int) -> Any:
    """Return the transpose of a CSR matrix, with its columns given these numbers."""
    wide = sparse.csr_matrix(
        (narrow.data, columns[narrow.indices], narrow.indptr), (narrow.shape[0], width)
    )
    wide.sort_indices()
    return wide.T


def weights_of(vectors: Data, W: Coefficients) -> Data:
    """Return the weighted sums of the support vectors."""
    if not sparse.issparse(vectors):
        return (W.matrix.T @ vectors).T
    narrow, columns = _narrowed(vectors)
    return _widened(W.matrix.T.tocsr() @ narrow, columns, vectors.shape[1])


def are_few(vectors: Data, W: Coefficients) -> bool:
    """Say whether the weights would fit beside the model, whatever its outputs."""
    if sparse.issparse(vectors):
        entries = np.bincount(W.outputs, np.diff(vectors.indptr)[W.rows], W.n_outputs)
        return bool(
            np.minimum(entries, vectors.shape[1]).sum()
            <= max(_DENSE_ENTRIES, vectors.nnz)
        )
    return vectors.shape[1] * W.n_outputs <= max(_DENSE_ENTRIES, vectors.size)


def exact_weights(
    gram: LinearGram,
    ids: Array,
    W: Coefficients,
    known: dict[int, Any],
    as_sparse: bool,
) -> tuple[Data, Array]:
    """Return the weights that the solver's centred points give, and their values at 0.

    `known` holds some outputs' weights, as CSR rows in the layout's order.
    """
    points, n_dense = gram.right, len(gram.centre)
    is_known = np.zeros(W.n_outputs, bool)
    is_known[list(known)] = True
    combination = W.without(is_known).matrix.T.tocsr()
    dense = combination @ (points.dense[ids] - gram.centre)
    if known:
        held = sparse.vstack(list(known.values()), format="csr")
        dense[list(known)] = held[:, :n_dense].toarray()
    at_origin = -(dense @ gram.centre)
    if points.sparse is None:
        return sparse.csc_matrix(dense.T) if as_sparse else dense.T, at_origin
    rest = combination @ points.sparse_matrix[ids]
    if known:
        choice = sparse.identity(W.n_outputs, format="csc")[:, list(known)]
        rest += choice @ held[:, n_dense:]
    columns, places, _ = points.layout
    assert columns is not None and places is not None
    whole = sparse.hstack([sparse.csr_matrix(dense), rest], format="csr")
    return _widened(whole, columns[places.argsort()], points.n_features), at_origin


class LinearExpansion(Expansion):
    """Dot products with the weights."""

    def __init__(self, weights: Data) -> None:
        width, n_outputs = weights.shape
        self._layout = None
        if sparse.issparse(weights) and width * n_outputs > _DENSE_ENTRIES / 4:
            narrow, columns = _narrowed(weights.T.tocsr())
            self._layout = Layout(columns, np.arange(len(columns)), 0)
            weights = narrow.T.tocsr()
        is_small = weights.shape[0] * n_outputs <= _DENSE_ENTRIES
        self._weights = np.ascontiguousarray(as_dense(weights)) if is_small else weights
        entries = min(width, 1000)  # of a row; wider ones are nearly always sparse
        self.row_work, self.row_entries = entries * (1 + n_outputs / 16), n_outputs

    def _row_length(self, X: Data) -> float:
        if sparse.issparse(X):
            return super()._row_length(X)
        return X.shape[1] / (8 if X.itemsize == 8 and self._layout is None else 1)

    def sums(self, X: Data) -> Array:
        if self._layout is not None and sparse.issparse(X):
            places = self._layout.places_of(X.indices)
            entries = X.data * (places >= 0), np.maximum(places, 0), X.indptr
            X = sparse.csr_array(entries, (X.shape[0], max(self._layout.width, 1)))
            if not self._layout.width:
                return np.zeros((X.shape[0], self._weights.shape[1]))
        elif self._layout is not None:
            X = X[:, self._layout.columns]
        return as_dense(X @ self._weights)
