"""The built-in kernels, as functions of dot products, applied to a tile in place."""

import math
from typing import NamedTuple

import numpy as np

from skmargin._utils.jit import jit
from skmargin._utils.typing import Array

BUILT_IN = ("linear", "poly", "rbf", "sigmoid")

_FUSED = {"contract", "nsz"}
_TAYLOR = tuple(1 / math.factorial(power) for power in range(12, -1, -1))
_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.42860682030941723212e-6


class Formula(NamedTuple):
    """A built-in kernel with its parameters settled."""

    name: str
    gamma: float
    coef0: float
    degree: int

    @property
    def is_definite(self) -> bool:
        """Whether its Gram matrices are all positive semi-definite."""
        return self.name != "sigmoid" and (self.name != "poly" or self.coef0 >= 0)

    def apply(self, dots: Array, row_norms: Array, column_norms: Array) -> None:
        """Turn dot products into kernel values, given the squared norms."""
        real = dots.dtype.type
        if self.name == "rbf":
            gaussian = _gaussian32 if real is np.float32 else _gaussian64
            gaussian(dots, row_norms, column_norms, real(self.gamma))
        elif self.name == "poly":
            _power(dots, real(self.gamma), real(self.coef0), self.degree)
        elif self.name == "sigmoid":
            dots *= real(self.gamma)
            dots += real(self.coef0)
            np.tanh(dots, out=dots)

    def sizes(self, norms: Array, largest_norm: float) -> tuple[Array, Array]:
        """Return each row's reach and roughness, from its squared norm.

        |K(i, j)| is at most reach[i] * reach[j], and its rounding error is about
        roughness[i] * reach[j] machine epsilons.
        """
        if self.name == "rbf":  # K is negligible unless the two norms are alike
            return np.ones(len(norms)), 1 + 2 * self.gamma * norms
        if self.name == "sigmoid":
            return np.ones(len(norms)), 1 + self.gamma * np.sqrt(norms * largest_norm)
        if self.name == "linear":
            return np.sqrt(norms), np.sqrt(norms)
        with np.errstate(over="ignore"):
            reach = (self.gamma * norms + abs(self.coef0)) ** (self.degree / 2)
            return reach, reach * max(self.degree, 1)

    def rank(self, n_features: int) -> float:
        """Return a bound on the rank of any Gram matrix of this kernel."""
        if self.name == "linear":
            return n_features
        if self.name == "poly" and self.degree < 20:
            return math.comb(n_features + self.degree, self.degree)
        return math.inf


# exp(x) = 2**k * exp(x - k ln 2), written out because LLVM cannot vectorise a call to
# libm. Values too small to matter become zero, since subnormal numbers are slow.


@jit(fastmath=_FUSED)
def _gaussian32(dots: Array, row_norms: Array, norms: Array, gamma: np.float32) -> None:
    real = np.float32
    for i in range(dots.shape[0]):
        row, row_norm = dots[i], row_norms[i]
        for j in range(len(row)):
            exponent = gamma * (real(2) * row[j] - row_norm - norms[j])
            x = min(max(exponent, real(-50)), real(0))
            k = np.rint(x * real(1 / math.log(2)))
            x = x - k * real(_LN2_HIGH) - k * real(_LN2_LOW)
            series = real(_TAYLOR[5])
            for term in _TAYLOR[6:]:
                series = series * x + real(term)
            scale = np.int32((np.int32(k) + 127) << 23).view(real)
            row[j] = series * scale if exponent > real(-50) else real(0)


@jit(fastmath=_FUSED)
def _gaussian64(dots: Array, row_norms: Array, norms: Array, gamma: float) -> None:
    for i in range(dots.shape[0]):
        row, row_norm = dots[i], row_norms[i]
        for j in range(len(row)):
            exponent = gamma * (2 * row[j] - row_norm - norms[j])
            x = min(max(exponent, -600.0), 0.0)
            k = np.rint(x * (1 / math.log(2)))
            x = x - k * _LN2_HIGH - k * _LN2_LOW
            series = _TAYLOR[0]
            for term in _TAYLOR[1:]:
                series = series * x + term
            scale = np.int64((np.int32(k) + 1023) << 52).view(np.float64)
            row[j] = series * scale if exponent > -600.0 else 0.0


@jit(fastmath=_FUSED, _nrt=True)
def _power(dots: Array, gamma: float, coef0: float, degree: int) -> None:
    base = np.empty(dots.shape[1], dots.dtype)
    for i in range(dots.shape[0]):
        row = dots[i]
        for j in range(len(row)):
            value = gamma * row[j] + coef0
            base[j] = value * value
            row[j] = value if degree & 1 else 1
        remaining = degree >> 1
        while remaining:
            if remaining & 1:
                for j in range(len(row)):
                    row[j] *= base[j]
            remaining >>= 1
            if remaining:
                for j in range(len(row)):
                    base[j] *= base[j]
