"""Every decision about cost. Work is counted in about nanoseconds, and never timed."""

import math
from typing import Any

import numpy as np

from skmargin._utils.jit import jit
from skmargin._utils.typing import Array

# Sharing a batch out.
THREADED_WORK = 1e6  # a smaller share of a batch is mostly Python, which threads slow
PART_WORK = 3e7  # shares no larger than this keep the threads busy to the end

# Screening.
DIRECT_SIZE = 6000  # variables that SMO scans at each step; more go by working sets
BLOCK_SIZE = 2500  # likewise, where their kernel values have to be computed ahead
SMALLEST_SET, LARGEST_SET = 256, 1000
SET_SHARE = 0.01  # of the variables; in a smaller set, scanning them all would dominate
LARGEST_COPY = 2048  # variables of a shrunk problem whose rows are copied together
PHASE_PROGRESS = 0.02  # of the violation, at which a shrunk phase ends
SHRINK_BELOW = 0.7  # of the variables
SHRINKING_SLACK = 0.05  # keeping a few more rows is cheaper than finding them again
WORTH_THREADS = 3.0  # an entry's work from which a lone problem's kernel is threaded
STEP_CEILING, STEP_CEILING_PER_VARIABLE = 2e7, 1000  # where a fit gives up
MISLED = 10  # times `tol`; a certified violation that rules float32 out
MOST_SETBACKS = 4  # rounds in which a violation that looked met was not

# Coordinate descent.
SHORTEST_TABLE = 1500  # variables of a problem; text has no such limit
WIDEST_TABLE_BOX = 120  # a multiplier's range, times a row's squared length
PENALTY = 0.04  # of a row's squared length, for the sums and for each heavy column
DESCENT_SLACK = 0.3  # of the violation; a variable held more firmly is set aside
EPOCHS_UNSEEN = 6  # whole epochs' work, after which those set aside are seen again
DESCENTS, DESCENT_STRIDE = 3, 0.1  # tries, and how each one's targets shrink
HEAVY_PATIENCE = 30  # what follows descent costs more with heavy columns
HEAVY_PENALTIES = 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e6, 1e6  # of the method of multipliers
MOST_GRADIENT_STEPS = 100

# Going past `tol` may cost these shares of the work so far, and SPARE_WORK a batch.
SHARPENING_SHARE, FINISHING_SHARE = 0.2, 0.3
SHARPENED_FROM = 24  # variables; with fewer, the finish's pivots are cheaper than SMO
NORM_SHARE = 0.02  # for exact residuals behind the norm
SPARE_WORK = 1e6
ALWAYS_FINISHED = 2000  # free multipliers that get a factorisation, whatever its share
FINISHING_SLACK = 3e-3  # rows this near the offset, in the range of Kc, may reach it
BLOCK_ENTRIES = 1 << 19  # of the problems that are finished side by side
LAPACK_FROM = 24  # rows; a smaller factorisation is quicker without the call

# Interior-point solves.
PATIENCE = 0.5  # of such a solve's work, the other methods get this much first
LIKELY_RANK = 100
INTERIOR_STEPS, MOST_INTERIOR_STEPS = 18, 120
LARGEST_BLOCK = 4000  # a larger factorisation would hold up Ctrl-C
LARGEST_WHOLE = 10_000  # variables that solver="cvxopt" takes

# Certifying.
TWO_PASSES_FROM = 2000  # rows in doubt; fixing the extremes first then halves them
EXTENDED_SLOWDOWN = 60  # of longdouble in NumPy, against compiled float32


def screening_work(sizes: Any, entry_work: float) -> Any:
    """Return a guess at the work of whole problems, to share them out by."""
    return 3e3 + 300 * sizes + sizes * sizes * (0.3 + 0.3 * entry_work)


def share_of_a_batch(work: Array, n_threads: int) -> tuple[int, float]:
    """Return how many threads a batch repays, and the work of each of its parts."""
    total = float(work.sum())
    n_threads = min(n_threads, len(work), int(total / THREADED_WORK) or 1)
    n_parts = n_threads * min(1 + int(total / (n_threads * PART_WORK)), 8)
    return n_threads, 1.000001 * total / n_parts


def healthy_steps(sizes: Array) -> Array:
    """Return the steps beyond which SMO may be crawling."""
    return 6 * sizes + 500


def searching_steps(sizes: Array) -> Array:
    """Return the steps in which a nu-SVC's margin must stand out from its error."""
    return np.maximum(STEP_CEILING, STEP_CEILING_PER_VARIABLE * sizes) / 10


def direct_size(memory: float, itemsize: int, on_demand: bool) -> int:
    """Return the most variables for SMO to take at once, keeping all their rows."""
    fitting = math.sqrt(max(memory, 0) / ((1.2 if on_demand else 2.4) * itemsize))
    return int(min(max(fitting, LARGEST_SET), DIRECT_SIZE if on_demand else BLOCK_SIZE))


def finishing_share(violation: Array, tol: Array) -> Array:
    """Return the share of the screening's work that the finish may spend.

    Short of `tol` it competes with SMO, and the more so the less SMO has achieved.
    """
    return np.where(
        violation <= tol, FINISHING_SHARE, np.minimum(0.7 + 2 * violation, 3)
    )


def block_size(memory: float) -> int:
    """Return the most rows whose float64 block fits in memory beside its factor."""
    return int(min(max(math.sqrt(max(memory, 0) / 16), 600), LARGEST_BLOCK))


@jit(inline="always")
def overshoot(epoch: float) -> float:
    """Return the over-relaxation, which pays only where descent takes many epochs."""
    return min(max(0.6 + epoch / 14, 1.0), 1.55)


@jit(inline="always")
def descent_work(size: int, n_active: int, row_work: float, rank: int) -> float:
    """Return the work beyond which other stages should take the active variables."""
    by_gram, by_factor = 25.0 * n_active, rank * (10 + rank / 10)
    return 60 * size * row_work + n_active * min(by_gram, by_factor)


@jit(inline="always")
def step_work(size: int) -> float:
    """Return the work of an SMO step."""
    return 60 + 0.35 * size


@jit(inline="always")
def factor_work(n_free: Any) -> Any:
    """Return the work of forming and factorising a block."""
    return n_free * n_free * (2 + n_free / 90)


@jit(inline="always")
def pivot_work(n_free: Any, size: Any) -> Any:
    """Return the work of one change of the active set."""
    return 200 + 4 * size + n_free * (40 + 0.6 * n_free + 0.25 * size)


def in_python(function: Any) -> Any:
    """Return a compiled cost's Python form, which takes arrays and compiles nothing."""
    return getattr(function, "py_func", function)


def block_work(size: Array, entry_work: float) -> Array:
    """Return the work of a symmetric float64 block, and of the passes over it."""
    return size * size * (1 + entry_work)


def small_block_work(spare_work: Array) -> Array:
    """Return the work of a block that costs less than handling a part of it."""
    return 600 + spare_work / 12


def granted_work(n_free: Array, entry_work: float) -> Array:
    """Return what a finish may spend on this many free multipliers in any case.

    That is a block of 1.3 rows for each, their factor, and a dozen pivots.
    """
    work = 2e4 + n_free * (
        800 + 60 * entry_work + n_free * (15 + 1.7 * entry_work + n_free / 90)
    )
    return work * (n_free <= ALWAYS_FINISHED)


def interior_work(size: Any, rank: float) -> Any:
    """Return the work of an interior-point solve, in the cheaper of its two forms."""
    rank = np.minimum(rank, size)
    dense, low_rank = size**2 * (size / 90 + 4), size * rank * (rank / 25 + 4)
    return INTERIOR_STEPS * (1.7e5 + 150.0 * size + np.minimum(dense, low_rank))


def affordable_rank(size: int, work: float, memory: float) -> int:
    """Return how many columns of a low-rank factor this much work can find."""
    return int(
        min(math.sqrt(4 * work / size), work / (3e4 + 8 * size), memory / (12 * size))
    )
