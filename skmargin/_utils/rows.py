"""Count, take and cut up rows, whatever holds them."""

from contextlib import suppress

import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing

from skmargin._utils.typing import Data, Index


def count_rows(X: Data) -> int:
    """Return the number of rows of a matrix, frame or list."""
    return X.shape[0] if hasattr(X, "shape") else len(X)


def take_rows(X: Data, rows: Index) -> Data:
    """Return these rows of a matrix, frame or list, as the same kind of object."""
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        return X[rows]
    return _safe_indexing(X, rows)  # documented and public, despite its name


def spans(count: int, most: int) -> list[slice]:
    """Cut range(count) into equal slices of at most `most` items."""
    if 0 < count <= most:
        return [slice(0, count)]
    pieces = -(-count // most)
    return [
        slice(count * k // pieces, count * (k + 1) // pieces) for k in range(pieces)
    ]


def spans_by_cost(costs: np.ndarray, most: float) -> list[slice]:
    """Cut a sequence into slices of about equal cost, near `most` or below it."""
    totals = costs.cumsum()
    if totals[-1] <= most or len(costs) == 1:
        return [slice(0, len(costs))]
    share = totals[-1] / np.ceil(totals[-1] / most)
    piece = (totals - costs / 2) // share
    cuts = [0, *(np.flatnonzero(piece[1:] != piece[:-1]) + 1).tolist(), len(costs)]
    return list(map(slice, cuts[:-1], cuts[1:], strict=True))


def rows_for_callable(X: Data) -> Data:
    """Widen numbers, and leave frames and other objects as the kernel expects them."""
    if not hasattr(X, "shape"):
        X = list(X)
        if X and isinstance(X[0], (list, tuple, np.ndarray)):
            with suppress(ValueError):  # rows of unequal length stay a list
                table = np.asarray(X)
                X = table if table.dtype.kind in "fiub" else X
    if isinstance(X, np.ndarray) and X.dtype.kind in "fiu":
        # Integers stay integers, as a kernel may index with them.
        wide = np.float64 if X.dtype.kind == "f" else np.int64
        return np.ascontiguousarray(X, wide if np.can_cast(X.dtype, wide) else None)
    return X


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return range(start, start + size) for each start and size, end to end."""
    ends = sizes.cumsum()
    return np.arange(ends[-1]) + (starts + sizes - ends).repeat(sizes)
