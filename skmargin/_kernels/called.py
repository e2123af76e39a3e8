"""Gram matrices of kernels that are Python functions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from skmargin._kernels.gram import Filler, Gram, spans
from skmargin._utils.typing import Array, Data, Index
from skmargin._utils.validation import as_dense

_ENTRIES_PER_CALL = 1 << 20


def count_rows(X: Data) -> int:
    """Return the number of rows of a matrix, frame or list."""
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take_rows(X: Data, rows: Index) -> Data:
    """Return these rows of a matrix, frame or list, as the same kind of object."""
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        return X[rows]
    return _safe_indexing(X, rows)  # documented and public, despite its name


class CalledGram(Gram):
    """The values of `function(left rows, right rows)`."""

    entry_work = 10.0

    def __init__(self, function: Callable[..., Any], left: Data, right: Data) -> None:
        self._function, self._left, self._right = function, left, right

    def against(self, columns: Index, dtype: type) -> Filler:
        others = take_rows(self._right, columns)

        def fill(rows: Index, tile: Array) -> None:
            values = as_dense(self._function(take_rows(self._left, rows), others))
            if values.shape != tile.shape:
                raise ValueError(
                    f"The kernel must return an array of shape {tile.shape}, one value "
                    f"for each pair of rows; it returned shape {values.shape}."
                )
            tile[:] = values
            if not np.isfinite(tile).all():
                raise ValueError("The kernel returned NaN or infinity.")

        return fill

    def whole(self, rows: Array) -> Array:
        """Return the matrix over all rows, filled in only among `rows`."""
        size = count_rows(self._right)
        matrix = np.zeros((size, size))
        rows = np.sort(rows)
        for part in spans(len(rows), max(_ENTRIES_PER_CALL // len(rows), 256)):
            upper = np.empty((part.stop, part.stop - part.start))
            self.against(rows[part], np.float64)(rows[: part.stop], upper)
            if len(rows) == size:
                matrix[part, : part.stop], matrix[: part.stop, part] = upper.T, upper
            else:
                matrix[np.ix_(rows[part], rows[: part.stop])] = upper.T
                matrix[np.ix_(rows[: part.stop], rows[part])] = upper
        return matrix
