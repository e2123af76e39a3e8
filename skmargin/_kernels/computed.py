"""What the Gram matrices of the built-in kernels share: their points and bounds."""

import copy
import math
import threading
from collections.abc import Callable
from typing import Any, Self

import numpy as np

from skmargin._kernels.formula import LINEAR, RBF, Formula
from skmargin._kernels.gram import ROUNDOFF, Gram
from skmargin._kernels.points import Points
from skmargin._kernels.simd import RUN
from skmargin._utils.lazy import shared_property
from skmargin._utils.typing import Array, Data

_FAR = 4  # spreads from the origin; only such an offset costs the linear kernel digits
_USELESS_FLOAT32 = 1e4  # roundings of a typical entry


class ComputedGram(Gram):
    """A formula between `left` points (the rows) and `right` points (the columns).

    Only the `used` points will be columns. `centred` lets the linear kernel move its
    origin, which changes no model whose coefficients add up to zero.
    """

    def __init__(
        self, formula: Formula, points: Points, used: Array, centred: bool
    ) -> None:
        self.formula, self.left, self.right = formula, points, points
        self.rank = formula.rank(points.layout.width)
        self.is_definite = formula.is_definite
        self.entry_work = 0.45 + points.layout.n_dense / 36
        self.centre = np.zeros(points.layout.n_dense)
        if formula.kind == RBF or (formula.kind == LINEAR and centred):
            sample = points.sample(used)
            self.centre = sample[len(sample) // 2]
            if formula.kind == LINEAR:
                spread = sample[len(sample) * 7 // 8] - sample[len(sample) // 8]
                self.centre = self.centre * (np.abs(self.centre) > _FAR * spread)
        self._describe_rows()
        self._prepared: dict[type, Any] = {}
        self._preparing = threading.Lock()  # or each thread would make a copy
        self.used, norms = used, self._norms[used]
        self._largest_norm = largest = float(norms.max(initial=0))
        peak = float(self.reach[used].max(initial=0))
        self.overflows = not (peak < 1e150 and largest < 1e300)
        if formula.kind == RBF:
            largest *= formula.gamma
            self.suits_float32 = largest < _USELESS_FLOAT32**2
        else:
            mild = formula.kind == LINEAR or 1e-20 < formula.gamma < 1e20
            self.suits_float32 = mild and 1e-8 < peak < 1e12 and 1e-20 < largest < 1e30

    def _describe_rows(self) -> None:
        self._norms = self.left.norms(self.centre)
        with np.errstate(over="ignore"):
            self.reach = self.formula.reach(self._norms)
        self._errors: dict[type, Array] = {}

    def facing(self, X: Data) -> Self:
        """Return the kernel between the rows of X and these points."""
        other = copy.copy(self)
        other.left = Points(X, self.right.layout)
        other._describe_rows()
        return other

    def prepared(self, columns: Array, dtype: type, prepare: Callable[[], Any]) -> Any:
        """Return the columns' working form, which is kept for the `used` ones."""
        if columns is not self.used:
            return prepare()
        with self._preparing:
            if dtype not in self._prepared:
                self._prepared[dtype] = prepare()
        return self._prepared[dtype]

    @shared_property
    def diagonal(self) -> Array:  # type: ignore[override]
        if self.formula.kind == RBF:
            return self.reach
        with np.errstate(over="ignore"):  # in a row without weight
            return self.formula.values(self._norms)

    def entry_error(self, dtype: type) -> Array:
        if dtype not in self._errors:
            cast = dtype is np.float32
            with np.errstate(over="ignore", invalid="ignore"):
                roundings = self.formula.roundings(
                    self._norms,
                    self.reach,
                    self._largest_norm,
                    self._depth(dtype),
                    cast,
                )
            # Products of float32 numbers may underflow, which no share of them bounds.
            self._errors[dtype] = ROUNDOFF[dtype] * roundings + 1e-25 * cast
        return self._errors[dtype]

    def _depth(self, dtype: type) -> float:
        width = self.right.layout.n_dense
        return min(width, RUN) + math.ceil(width / RUN) + 1
