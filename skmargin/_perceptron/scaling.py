"""The centred, scaled coordinates in which the perceptron steps."""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from skmargin._perceptron import passes
from skmargin._perceptron.rows import as_rows, dense_block
from skmargin._perceptron.statistics import HIGH, LOW, PRESENCE, RARE, TOTAL, RowSizes
from skmargin._utils.jit import jit
from skmargin._utils.typing import Array, Data

_FAR_RANGES = 100
_LOPSIDED = 0.1  # a mean this near an end of the range marks a rarely set feature
_ROUNDING = 2.0**-46  # a column that varies by less than this share is constant


class Scaling(NamedTuple):
    """The map from x to z = (x - origin) * gain."""

    gain: Array  # 0 for a constant column
    origin: Array
    common: Array  # the columns whose origin may be other than 0
    far: Array  # those that lie many ranges from 0

    def near_origin(self, X: Data) -> tuple[Data, passes.Columns]:
        """Centre the far columns in a copy of X; implicit centring would cancel."""
        origin, common = self.origin, self.common
        if len(self.far):
            shift = np.zeros(len(origin))
            shift[self.far] = origin[self.far]
            origin = origin - shift
            if sparse.issparse(X):
                ones = sparse.csr_array(np.ones((X.shape[0], 1)))
                shift = (ones @ sparse.csr_array(shift[None])).sorted_indices()
            X = X - shift
        drift, gain = np.zeros(len(origin)), self.gain[common]
        drift[common] = origin[common] * gain * gain
        at_origin = float(row_sums(drift, origin, common))
        return X, passes.Columns(origin, self.gain, drift, at_origin)

    def damping(self, X: Data, order: Array, wild: Array) -> Array:
        """Return the factor on each row's step that brings its outliers into range."""
        z = (dense_block(as_rows(X), order, wild).T - self.origin[wild]) * self.gain[
            wild
        ]
        return 1 / np.abs(z).max(axis=1, initial=1.0)

    def at_origin(self, coef: Array) -> Array:
        """Return bias - intercept, where the bias is the score of the origin."""
        return row_sums(coef, self.origin, self.common)


def unscaled(width: int) -> Scaling:
    """Return the map that changes nothing."""
    none = np.zeros(0, dtype=np.intp)
    return Scaling(np.ones(width), np.zeros(width), none, none)


def choose_scaling(
    summary: Array, sizes: RowSizes, mostly_zero: bool, centre: bool
) -> Scaling:
    """Return the scaling for columns with this summary."""
    width = summary.shape[1]
    gain, origin = np.zeros(width), np.zeros(width)
    common, far = np.zeros(width, dtype=bool), np.zeros(width, dtype=bool)
    norm, leeway = 0.0, 1.0
    if mostly_zero:
        norm = sizes.typical_norm()
        leeway = math.sqrt(max(1.0, sizes.entries / sizes.mass))
    _choose(summary, sizes.mass, norm, leeway, centre, gain, origin, common, far)
    return Scaling(gain, origin, common.nonzero()[0], far.nonzero()[0])


@jit()
def _choose(
    summary: Array,
    mass: float,
    norm: float,
    leeway: float,
    centre: bool,
    gain: Array,
    origin: Array,
    common: Array,
    far: Array,
) -> None:
    """Fill the last four arrays. `norm` is 0 unless the rows are mostly zero."""
    for column in range(len(gain)):
        low, high = summary[LOW, column], summary[HIGH, column]
        size = max(-low, high)
        extent = high - low if centre else size
        varies = extent > max(_ROUNDING * size, 1e-300)
        if norm == 0 or summary[PRESENCE, column] > RARE * mass:
            common[column] = True
            origin[column] = summary[TOTAL, column] / mass if centre else 0.0
            far[column] = varies and size / _FAR_RANGES > extent
        if norm > 0:
            # Words share one unit, and their sizes carry meaning. A column in another
            # unit comes out no larger than a whole row, and no smaller than an entry.
            scale = min(max(norm, extent), leeway * extent)
        else:
            # By range alone, a rarely set feature would learn single rows by heart.
            mean = summary[TOTAL, column] / mass
            inside = max(min(mean - low, high - mean), 1e-7 * (high - low))
            rarity = _LOPSIDED * (high - low) / inside
            scale = extent * np.sqrt(np.sqrt(rarity if rarity > 1 else 1.0))
        gain[column] = varies / max(scale, 1e-300)


def row_sums(matrix: Array, vector: Array, columns: Array) -> Array:
    """Return matrix @ vector over `columns`, in bits that no thread count changes."""
    return (matrix.take(columns, axis=-1) * vector[columns]).sum(axis=-1)
