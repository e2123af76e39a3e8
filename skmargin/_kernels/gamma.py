"""The value of gamma="scale"."""

import numpy as np
from scipy import sparse

from skmargin._utils.jit import jit, read_only
from skmargin._utils.typing import Array, Data


def scale_gamma(X: Data, rows: Array, weights: Array) -> float:
    """Return 1 / (n_features * the weighted variance of all entries of these rows)."""
    n_rows, width = X.shape
    if sparse.issparse(X):
        values, starts = X.data, X.indptr.astype(np.intp)
    else:
        values, starts = X.reshape(-1), np.arange(n_rows + 1) * width
    # Measuring from one row's mean keeps a common offset from cancelling the variance.
    first = values[starts[rows[0]] : starts[rows[0] + 1]]
    origin = float(first.sum(dtype=np.float64)) / width
    moments = np.empty((len(rows), 2))
    _row_moments(read_only(values), starts, rows, width, origin, moments)
    with np.errstate(over="ignore", invalid="ignore"):
        mean, square = weights @ moments / (weights.sum() * width)
        variance = float(square - mean * mean)
    return 1 / (width * variance) if variance > 0 else 1.0


@jit(fastmath={"reassoc", "contract"})
def _row_moments(
    values: Array, starts: Array, rows: Array, width: int, origin: float, out: Array
) -> None:
    for i in range(len(rows)):
        row = values[starts[rows[i]] : starts[rows[i] + 1]]
        total = square = 0.0
        for j in range(len(row)):
            total += row[j] - origin
            square += (row[j] - origin) * (row[j] - origin)
        zeros = width - len(row)
        out[i, 0] = total - zeros * origin
        out[i, 1] = square + zeros * origin * origin
