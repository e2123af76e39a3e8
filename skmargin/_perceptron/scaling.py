"""Feature statistics, and the centred, scaled coordinates that they define.

A model is an array with one row for each unit: its weights and then its bias.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from skmargin._perceptron import passes
from skmargin._utils.jit import jit
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import as_dense

_SAMPLED_ROWS = 128
_OUTLIER_SPREADS = 10
_FAR_RANGES = 100
_LOPSIDED = 0.1  # a mean this near an end of the range marks a rarely set feature
_ROUNDING = 2.0**-46  # a column that varies by less than this share is constant


class Statistics(NamedTuple):
    """Each column's low, high and weighted mean, and the total weight behind them."""

    summary: Array
    mass: float

    def merged(self, other: "Statistics") -> "Statistics":
        """Return the statistics of both sets of rows together."""
        mass = self.mass + other.mass
        summary = np.empty_like(other.summary)
        low, high, mean = summary
        np.minimum(self.summary[0], other.summary[0], out=low)
        np.maximum(self.summary[1], other.summary[1], out=high)
        np.subtract(other.summary[2], self.summary[2], out=mean)
        mean *= other.mass / mass
        mean += self.summary[2]
        return Statistics(summary, mass)


def rows_per_call(X: Data) -> int:
    """Return how many of X's rows one compiled call should take."""
    return 1 + passes.WORK_PER_CALL // (8 + X.size // X.shape[0])


def measure(X: Data, order: Array, weights: Array) -> tuple[Statistics, Array]:
    """Return the statistics of the rows in `order`, and the columns with outliers."""
    summary = np.empty((3, X.shape[1]))
    low, high, mean = summary
    low[:], high[:], mean[:] = np.inf, -np.inf, 0.0
    nonzero = np.zeros(X.shape[1], dtype=np.uint32)
    mass = float(weights.sum())
    rows, shares, step = passes.as_rows(X), weights / mass, rows_per_call(X)
    for at in range(0, len(order), step):
        block = slice(at, at + step)
        passes.summarise(rows, order[block], shares[block], summary, nonzero)
    has_zeros = nonzero < len(order)
    np.minimum(low, 0.0, out=low, where=has_zeros)
    np.maximum(high, 0.0, out=high, where=has_zeros)
    filled = np.flatnonzero(nonzero > len(order) // 8)
    return Statistics(summary, mass), _discount_outliers(X, order, filled, summary)


def _discount_outliers(X: Data, order: Array, filled: Array, summary: Array) -> Array:
    """Describe each column with outliers by its bulk instead; return those columns."""
    if len(order) < 5 or not len(filled):
        return filled[:0]
    sample = _dense_columns(X[order[:: -(-len(order) // _SAMPLED_ROWS)]], filled)
    sample.sort(axis=0)
    trim, quarter = max(1, len(sample) // 20), len(sample) // 4
    bulk = sample[trim:-trim]
    spread = bulk[-1] - bulk[0]
    beyond = np.maximum(bulk[0] - summary[0, filled], summary[1, filled] - bulk[-1])
    # In a column that mostly holds one value, the rare values are the signal.
    wild = (beyond / _OUTLIER_SPREADS > spread) & (sample[quarter] < sample[~quarter])
    if wild.any():
        bulk, half = bulk[:, wild], spread[wild] / 2
        summary[:, filled[wild]] = bulk[0] - half, bulk[-1] + half, bulk.mean(axis=0)
    return filled[wild]


def _dense_columns(X: Data, columns: Array) -> Array:
    return np.asfortranarray(as_dense(X[:, columns]), float)


class Scaling:
    """The map from x to z = (x - mean) / scale; the identity without statistics."""

    def __init__(self, statistics: Statistics | None, width: int, centre: bool) -> None:
        self.mean = np.zeros(width)
        self.scale, self.gain = np.ones(width), np.ones(width)
        far = np.zeros(width, dtype=bool)
        if statistics is not None:
            _choose_scales(statistics.summary, centre, self.scale, self.gain, far)
            if centre:
                self.mean = statistics.summary[2]
        self.far = np.flatnonzero(far)

    def near_origin(self, X: Data) -> tuple[Data, passes.Columns]:
        """Centre the far columns in a copy of X; implicit centring would cancel."""
        mean = self.mean
        if len(self.far):
            origin = np.zeros(len(mean))
            origin[self.far] = mean[self.far]
            mean = mean - origin
            if sparse.issparse(X):
                ones = sparse.csr_array(np.ones((X.shape[0], 1)))
                origin = (ones @ sparse.csr_array(origin[None])).sorted_indices()
            X = X - origin
        drift = mean * self.gain * self.gain
        return X, passes.Columns(mean, self.gain, drift, row_sums(drift, mean).item())

    def damping(self, X: Data, wild: Array) -> Array:
        """Return the factor on each row's step that brings its outliers into range."""
        z = (_dense_columns(X, wild) - self.mean[wild]) * self.gain[wild]
        return 1 / np.abs(z).max(axis=1, initial=1.0)

    def to_scaled(self, coef: Array, intercept: Array) -> Array:
        """Return the model over z that scores as `coef` and `intercept` do over x."""
        bias = intercept + row_sums(coef, self.mean)
        return np.column_stack([coef * self.scale, bias])

    def to_user(self, model: Array) -> tuple[Array, Array]:
        """Return the coefficients and intercepts over x of a model over z."""
        coef = model[:, :-1] / self.scale
        return coef, model[:, -1] - row_sums(coef, self.mean)


@jit()
def _choose_scales(
    summary: Array, centre: bool, scale: Array, gain: Array, far: Array
) -> None:
    for column in range(len(scale)):
        low, high, mean = summary[0, column], summary[1, column], summary[2, column]
        size = max(-low, high)
        extent = high - low if centre else size
        varies = extent > max(_ROUNDING * size, 1e-300)
        far[column] = varies & (size / _FAR_RANGES > extent)
        # By range alone, rare features such as words would learn single rows by heart.
        inside = max(min(mean - low, high - mean), 1e-7 * (high - low))
        rarity = _LOPSIDED * (high - low) / inside
        extent *= np.sqrt(np.sqrt(rarity if rarity > 1 else 1.0))
        scale[column] = extent if varies else 1.0
        gain[column] = varies / scale[column]


def row_sums(matrix: Array, vector: Array) -> Array:
    """Return matrix @ vector, in bits that depend on no thread count or other row."""
    return (matrix * vector).sum(axis=-1)
