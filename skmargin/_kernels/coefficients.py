"""A sparse matrix of coefficients: a row for each vector, a column for each output."""

from typing import Any, Self

import numpy as np
from scipy import sparse

from skmargin._utils.jit import jit
from skmargin._utils.lazy import shared_property
from skmargin._utils.typing import Array


class Coefficients:
    """Its entries in order of row. SciPy's classes cost more than a small product."""

    def __init__(
        self, values: Array, rows: Array, outputs: Array, shape: tuple[int, int]
    ) -> None:
        self.values, self.rows, self.outputs = values, rows, outputs
        self.n_rows, self.n_outputs = shape

    @classmethod
    def of_vector(cls, values: Array) -> Self:
        """Return the coefficients of a single output."""
        count = len(values)
        return cls(values, np.arange(count), np.zeros(count, np.intp), (count, 1))

    @classmethod
    def of_matrix(cls, matrix: Array) -> Self:
        """Return the entries of an array that are not zero."""
        rows, outputs = map(np.ascontiguousarray, matrix.nonzero())
        return cls(
            matrix[rows, outputs].astype(np.float64, copy=False),
            rows,
            outputs,
            matrix.shape,
        )

    def without(self, dropped: Array) -> Coefficients:
        """Return these coefficients, with zeros for the outputs that a mask drops."""
        kept = ~dropped[self.outputs]
        entries = self.values[kept], self.rows[kept], self.outputs[kept]
        return Coefficients(*entries, (self.n_rows, self.n_outputs))

    @shared_property
    def by_row(self) -> tuple[Array, Array, Array]:
        """The values, their outputs, and where each row starts."""
        return (
            self.values,
            self.outputs,
            self.rows.searchsorted(np.arange(self.n_rows + 1)),
        )

    @shared_property
    def by_output(self) -> tuple[Array, Array, Array]:
        """The values, their rows, and where each output starts."""
        if self.n_outputs == 1:
            return self.values, self.rows, np.array([0, len(self.rows)])
        matrix = self.matrix.tocsc()
        return (
            matrix.data,
            matrix.indices.astype(np.intp),
            matrix.indptr.astype(np.intp),
        )

    @property
    def matrix(self) -> Any:
        """The matrix, for SciPy."""
        return sparse.csr_array(self.by_row, (self.n_rows, self.n_outputs))

    def masses(self, reach: Array) -> Array:
        """Return each output's sum of reach * |coefficient|."""
        return np.bincount(
            self.outputs, reach[self.rows] * np.abs(self.values), self.n_outputs
        )


@jit(fastmath={"reassoc", "contract"})
def weigh(tile: Array, by_output: tuple[Array, Array, Array], out: Array) -> None:
    """Write the tile times the coefficients, in float64."""
    values, rows, starts = by_output
    for i in range(len(tile)):
        for output in range(len(starts) - 1):
            total = 0.0
            for at in range(np.uintp(starts[output]), np.uintp(starts[output + 1])):
                total += values[at] * tile[i, np.uintp(rows[at])]
            out[i, output] = total
