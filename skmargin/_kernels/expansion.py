"""A fitted model's sums of coefficients times kernel values, for any rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy import sparse

from skmargin._kernels.called import PROBED_ROWS, Function, call, changes_alone
from skmargin._kernels.coefficients import Coefficients, weigh
from skmargin._kernels.gram import LONGEST_CALL, SHARED_WORK
from skmargin._kernels.kernel import Kernel
from skmargin._kernels.points import Points
from skmargin._utils.rows import count_rows, spans, take_rows
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array, Data

CHUNK_ENTRIES = 1 << 19  # of a chunk's rows, and of their sums
_CHUNK_WORK = 2e7
_EFFICIENT_ROWS = 128
_ALONE = Team(1, limit_blas=False)


class Expansion(ABC):
    """Gives a column of sums for each output, a chunk of rows at a time."""

    row_work: float
    row_entries: float  # numbers held for each row of a chunk
    is_threaded = True

    @abstractmethod
    def sums(self, X: Data) -> Array:
        """Return the float64 sums."""

    def quick_sums(self, X: Data) -> tuple[Array, Array | None]:
        """Return sums that may be float32's, and if so a bound on each row's error."""
        return self.sums(X), None

    def map(
        self, X: Data, finish: Callable[[Data], Array], n_jobs: int | None
    ) -> Array:
        """Apply `finish` to chunks of X that suit memory and threads."""
        n_rows, length = count_rows(X), self._row_length(X)
        work = self.row_work + length + 1
        height = int(CHUNK_ENTRIES / (self.row_entries + length + 1)) + 1
        if n_rows <= height and (n_rows * work < SHARED_WORK or n_rows < 8):
            return finish(X)
        efficient = min(_EFFICIENT_ROWS, LONGEST_CALL / work + 16)
        height = int(min(height, max(_CHUNK_WORK / work, efficient)))
        results: dict[int, Array] = {}  # the first chunk to end shows the shape

        def fill(part: slice) -> None:
            values = finish(take_rows(X, part))
            shape = n_rows, *values.shape[1:]
            if not results:
                results.setdefault(0, np.empty(shape, values.dtype))
            results[0][part] = values

        with Team(n_jobs) if self.is_threaded else Team(1, limit_blas=False) as team:
            n_chunks = team.size * -(-n_rows // (team.size * height))
            team.map(fill, spans(n_rows, -(-n_rows // n_chunks)))
        return results[0]

    def _row_length(self, X: Data) -> float:
        """Return how many numbers of a row of X itself a chunk may copy."""
        return X.nnz / X.shape[0] if sparse.issparse(X) else 0


class FormulaExpansion(Expansion):
    """A built-in kernel against the support vectors."""

    def __init__(self, kernel: Kernel, vectors: Data, W: Coefficients) -> None:
        self._gram = gram = kernel.computed_gram(
            Points(vectors), np.arange(W.n_rows), False
        )
        self._W, self._mass = W, float(W.masses(gram.reach).max())
        self.row_work = W.n_rows * gram.entry_work + len(W.values) / 4 + 4 * W.n_outputs
        self.row_entries = W.n_outputs + len(gram.centre)

    def _row_length(self, X: Data) -> float:
        if self._gram.right.sparse is None or sparse.issparse(X):
            return super()._row_length(X)
        return X.shape[1]

    def sums(self, X: Data) -> Array:
        gram = self._gram.facing(X)
        return gram.sums(np.arange(X.shape[0]), gram.used, self._W, np.float64, _ALONE)

    def quick_sums(self, X: Data) -> tuple[Array, Array | None]:
        if not self._gram.suits_float32:
            return self.sums(X), None
        gram = self._gram.facing(X)
        sums = gram.sums(np.arange(X.shape[0]), gram.used, self._W, np.float32, _ALONE)
        # The bound's margin of a tenth covers the float64 sums, here and in `sums`.
        with np.errstate(over="ignore", invalid="ignore"):
            doubt = gram.entry_error(np.float32) * self._mass
            doubt[~np.isfinite(sums.sum(axis=1))] = np.inf  # float32 overflowed
        return sums, doubt


class MatrixExpansion(Expansion):
    """Kernel values that come as a matrix, of which `columns` are the vectors'."""

    def __init__(self, W: Coefficients, columns: Array) -> None:
        values, rows, starts = W.by_output
        self._by_output = values, columns[rows].astype(np.intp), starts
        self._n_outputs = W.n_outputs
        self.row_work, self.row_entries = len(values) + 4 * W.n_outputs, W.n_outputs

    def sums(self, X: Data) -> Array:
        out = np.empty((len(X), self._n_outputs))
        weigh(X, self._by_output, out)
        return out


class FunctionExpansion(MatrixExpansion):
    """A Python function of the queries and the `vectors`, called on this thread."""

    is_threaded = False

    def __init__(
        self, function: Function, vectors: Data, W: Coefficients, columns: Array
    ) -> None:
        super().__init__(W, columns)
        self._function, self._vectors = function, vectors
        self.row_entries += count_rows(vectors) / 4

    def _row_length(self, X: Data) -> float:
        return np.prod(X.shape[1:]) / 4 if isinstance(X, np.ndarray) else 0

    def sums(self, X: Data) -> Array:
        return super().sums(call(self._function, X, self._vectors))


class WholeFunctionExpansion(MatrixExpansion):
    """A function whose values depend on all the training `rows` that it is given.

    It is called once, on all queries, if its answer fits in `memory` bytes.
    """

    def __init__(
        self,
        function: Function,
        rows: Data,
        W: Coefficients,
        support: Array,
        memory: float,
    ) -> None:
        super().__init__(W, support)
        self._function, self._rows, self._memory = function, rows, memory

    def map(
        self, X: Data, finish: Callable[[Data], Array], n_jobs: int | None
    ) -> Array:
        row_bytes, results = 8 * count_rows(self._rows), []
        height = max(int(self._memory / row_bytes), 2 * PROBED_ROWS)
        for part in (parts := spans(count_rows(X), height)):
            queries = X if len(parts) == 1 else take_rows(X, part)
            matrix = call(self._function, queries, self._rows)
            few = slice(PROBED_ROWS // 2)
            if len(parts) > 1 and changes_alone(
                self._function, take_rows(queries, few), self._rows, matrix[few]
            ):
                raise ValueError(
                    "The kernel function's value for two rows depends on the other "
                    "rows that it is given, and one call on all of these would take "
                    f"{row_bytes * count_rows(X) / 2**20:.0f} MB. Raise cache_size."
                )
            results.append(super().map(matrix, finish, n_jobs))
            del matrix
        return np.concatenate(results)


class EmptyExpansion(Expansion):
    """A model without support vectors."""

    def __init__(self, n_outputs: int) -> None:
        self.row_work = self.row_entries = self._n_outputs = n_outputs

    def sums(self, X: Data) -> Array:
        return np.zeros((count_rows(X), self._n_outputs))


def expansion_of(
    kernel: Kernel, vectors: Data, support: Array, W: Coefficients, memory: float
) -> Expansion:
    """Return a model's expansion. A function's `vectors` may be all training rows."""
    if not len(W.values):
        return EmptyExpansion(W.n_outputs)
    if kernel.formula:
        return FormulaExpansion(kernel, vectors, W)
    if kernel.kind == "precomputed":
        return MatrixExpansion(W, support)
    if kernel.needs_all_rows:
        return WholeFunctionExpansion(kernel.function, vectors, W, support, memory)
    return FunctionExpansion(kernel.function, vectors, W, np.arange(W.n_rows))
