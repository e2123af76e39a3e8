"""Take a fold's rows of whatever the caller passed, as GridSearchCV does."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing, indexable

from skmargin._utils.typing import Array, Data


def length(data: Any) -> int | None:
    """Return the number of rows, or None for something that has none."""
    if hasattr(data, "shape"):
        return data.shape[0] if len(data.shape) else None
    if isinstance(data, (str, Mapping)) or not hasattr(data, "__len__"):
        return len(np.asarray(data)) if hasattr(data, "__array__") else None
    return len(data)


def take(data: Any, rows: Array) -> Any:
    """Return a copy of these rows, as the same kind of object."""
    if data is None or type(data) is np.ndarray:
        return None if data is None else data[rows]
    return _safe_indexing(indexable(data)[0], rows)  # documented, despite its name


def take_square(X: Data, rows: Array, columns: Array) -> Data:
    """Return a block of a precomputed matrix."""
    if not hasattr(X, "shape"):
        raise ValueError(
            "Precomputed kernels or affinity matrices have to be passed as arrays or "
            "sparse matrices."
        )
    if X.shape[0] != X.shape[1]:
        raise ValueError("X should be a square kernel matrix")
    return (X if sparse.issparse(X) else np.asarray(X))[np.ix_(rows, columns)]


def take_metadata(params: dict[str, Any], rows: Array, n_rows: int) -> dict[str, Any]:
    """Cut down the values that have an entry for each row, and keep the others."""
    return {
        name: take(value, rows) if length(value) == n_rows else value
        for name, value in params.items()
    }
