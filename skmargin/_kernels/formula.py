"""The built-in kernels, as functions of a squared distance or of a dot product."""

import math
from typing import Any, NamedTuple

import numpy as np

from skmargin._kernels.simd import EXP2_ROUNDINGS, exp2
from skmargin._utils.jit import jit
from skmargin._utils.typing import Array, Pointer

BUILT_IN = ("linear", "poly", "rbf", "sigmoid")
LINEAR, POLY, RBF, SIGMOID = range(4)
DISTANCE = 4  # no kernel: it is to RBF what LINEAR is to POLY
_LOG2_E = 1 / math.log(2)


class Formula(NamedTuple):
    """A built-in kernel with its parameters settled."""

    kind: int
    gamma: float
    coef0: float
    degree: int

    @property
    def is_definite(self) -> bool:
        """Whether its Gram matrices are all positive semi-definite."""
        return self.kind != SIGMOID and (self.kind != POLY or self.coef0 >= 0)

    def rank(self, n_features: int) -> float:
        """Return a bound on the rank of any Gram matrix of this kernel."""
        if self.kind == LINEAR:
            return n_features
        if self.kind == POLY and self.degree < 20:
            return float(math.comb(n_features + self.degree, self.degree))
        return math.inf

    def values(self, measures: Array) -> Array:
        """Return the kernel of these distances or dot products, in their precision."""
        if self.kind == LINEAR:
            return measures
        if self.kind == RBF:
            return np.exp(-self.gamma * measures)
        inner = self.gamma * measures + self.coef0
        return inner**self.degree if self.kind == POLY else np.tanh(inner)

    def reach(self, norms: Array) -> Array:
        """Return ρ with |K(i, j)| <= ρ[i] ρ[j], from the rows' squared norms."""
        if self.kind == LINEAR:
            return np.sqrt(norms)
        if self.kind == POLY:  # Cauchy-Schwarz on (√γ x, √|coef0|)
            return (self.gamma * norms + abs(self.coef0)) ** (self.degree / 2)
        return np.ones(len(norms))

    def roundings(
        self, norms: Array, reach: Array, largest_norm: float, depth: float, cast: bool
    ) -> Array:
        """Return e such that a computed K(i, j) is off by at most u e[i] ρ[j].

        u is the unit roundoff. No term of the distance or dot product passes through
        more than `depth` roundings, and `cast` says that the rows were rounded first.
        The bounds are worst cases; the factor 1.1 covers the terms in u².

        RBF: the terms of D = γ|x - z|² are positive, so their roundings change D by a
        share θ <= (depth + 4) u, and exp(-D) by at most θ max(D exp(-D)) = θ / e.
        Casting moves s = √D by at most u √γ (|x| + |z|) <= u (2 √γ |x| + s). The second
        part adds 2u to θ, and exp(-s²) has slope at most √(2 / e) < 0.86.

        Otherwise x·z is off by (depth + 2) u |x| |z|, casts included, and γ x·z + coef0
        by (depth + 5) u (γ |x| |z| + |coef0|). A power multiplies that share by its
        degree and adds a rounding for each factor, and tanh has slope at most 1.
        """
        if self.kind == RBF:
            shift = np.sqrt(norms * (1.72**2 * self.gamma * cast))
            return 1.1 * (shift + ((depth + 6) / math.e + EXP2_ROUNDINGS))
        if self.kind == SIGMOID:
            inner = self.gamma * np.sqrt(norms * largest_norm) + abs(self.coef0)
            return 1.1 * ((depth + 7) * inner + 2 * EXP2_ROUNDINGS + 3)
        share = depth + 2 if self.kind == LINEAR else (depth + 6) * self.degree
        return 1.1 * share * reach


@jit(fastmath={"contract"})
def apply_formula(formula: Formula, values: Array | Pointer, count: int) -> None:
    """Turn distances or dot products into kernel values, in place."""
    real: Any = type(values[0])
    gamma, coef0 = real(formula.gamma), real(formula.coef0)
    degree, one = formula.degree, real(1)
    if formula.kind == RBF:
        rate = real(-_LOG2_E * formula.gamma)
        for j in range(count):
            values[j] = exp2(rate * values[j])
    elif formula.kind == SIGMOID:
        for j in range(count):
            x = gamma * values[j] + coef0
            decay = exp2(real(-2 * _LOG2_E) * abs(x))
            values[j] = (one - decay if x > 0 else decay - one) / (one + decay)
    elif formula.kind == POLY and degree < 8:  # vectorises, unlike the loop below
        for j in range(count):
            x = gamma * values[j] + coef0
            square = x * x
            power = (x if degree & 1 else one) * (square if degree & 2 else one)
            values[j] = power * (square * square if degree & 4 else one)
    elif formula.kind == POLY:
        for j in range(count):
            values[j] = math.pow(gamma * values[j] + coef0, real(degree))
