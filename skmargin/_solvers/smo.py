"""Sequential minimal optimisation on a Gram block in memory.

Each step moves two multipliers, chosen by the second-order rule of Fan, Chen and Lin
(2005). The scans are branch-free, so that LLVM vectorises them.
"""

from typing import Any

import numpy as np

from skmargin._kernels.stored import add_rows, gather
from skmargin._solvers.kkt import ROUNDING, extremes, list_contenders
from skmargin._utils.jit import jit
from skmargin._utils.typing import Array

_BARRED = 1e30  # added to a residual to keep its row out of a scan
_LARGEST_COPY = 2048
_FUSED = {"contract", "nsz", "arcp"}


def step_work(n_rows: int) -> float:
    """Return the work of one step on a block of this size."""
    return 40 + n_rows / 5


@jit(_nrt=True)
def smo(
    K: Array, r: Array, c: Array, lower: Array, upper: Array, target: float, budget: int
) -> int:
    """Improve c and r in place until the violation is `target`; return the steps taken.

    It works in phases. Each sets aside the rows that look decided, steps in K's own
    precision, and then brings every residual up to date in float64.
    """
    n = len(c)
    active = np.empty(n, np.intp)
    room = np.empty((4, n))
    moved, pushed, floors, ceilings = room[0], room[1], room[2], room[3]
    steps, length = 0, n // 4 + 64
    while steps < budget:
        top, bottom = extremes(r, c, lower, upper)
        if not target < top - bottom < np.inf:
            break
        for k in range(n):
            pushed[k] = 0.0
        m = list_contenders(r, pushed, c, lower, upper, 0.0, active)
        if 3 * m < 2 * n and m <= _LARGEST_COPY:
            copy = np.empty((m, m), K.dtype)
            gather(K, active[:m], active[:m], copy)
            block = copy
            length = max(length, 4 * m)
        else:
            block, m = K, n
            for k in range(n):
                active[k] = k
        scans = np.empty((4, m), K.dtype)
        for k in range(m):
            row = active[k]
            scans[0, k] = r[row] - (top + bottom) / 2
            moved[k], floors[k], ceilings[k] = c[row], lower[row], upper[row]
        limit = min(length, budget - steps)
        taken = _steps(block, scans, moved, floors, ceilings, 0.98 * target, limit)
        if taken == 0:
            break
        steps += taken
        length = min(length + length // 2, budget)
        drift, largest = 0.0, 0
        for k in range(m):
            moved[k], c[active[k]] = moved[k] - c[active[k]], moved[k]
            drift += moved[k]
            largest = k if abs(moved[k]) > abs(moved[largest]) else largest
        moved[largest] -= drift  # or carrying on would magnify the rounding of sum(c)
        add_rows(K, active[:m], moved, np.intp(0), pushed)
        for k in range(n):
            r[k] -= pushed[k]
        if taken == limit and steps < budget:
            _carry_on(active[:m], moved, pushed, r, c, lower, upper)
    return steps


@jit(no_cpython_wrapper=True)
def _carry_on(
    rows: Array,
    moved: Array,
    pushed: Array,
    r: Array,
    c: Array,
    lower: Array,
    upper: Array,
) -> None:
    """Search along a phase's net move, which is where zigzagging steps were heading."""
    slope = curvature = 0.0
    reach = 1e6
    for k in range(len(rows)):
        row, move = rows[k], moved[k]
        if move != 0:
            slope += move * r[row]
            curvature += move * pushed[row]
            reach = min(
                reach, ((upper[row] if move > 0 else lower[row]) - c[row]) / move
            )
    if slope > 0 and curvature > 0:
        reach = min(reach, slope / curvature)
        for k in range(len(rows)):
            row = rows[k]
            c[row] = min(max(c[row] + reach * moved[k], lower[row]), upper[row])
        for k in range(len(r)):
            r[k] -= reach * pushed[k]


@jit(fastmath=_FUSED, no_cpython_wrapper=True)
def _steps(
    K: Array,
    scans: Array,
    c: Array,
    lower: Array,
    upper: Array,
    target: float,
    limit: int,
) -> int:
    # An arg-max is one integer max: a float32's bits order like an int32's, and the
    # lowest of them make way for the index.
    real = K.dtype.type
    n = len(K)
    r, diagonal, rise_bar, fall_bar = scans[0], scans[1], scans[2], scans[3]
    scale = 1e-300
    for k in range(n):
        diagonal[k] = K[k, k]
        scale = max(scale, abs(K[k, k]))
        rise_bar[k] = 0 if c[k] < upper[k] else _BARRED
        fall_bar[k] = 0 if c[k] > lower[k] else _BARRED
    unit = real(min(1 / scale, _BARRED if K.itemsize == 4 else 1e300))
    epsilon = 1e-7 if K.itemsize == 4 else 2e-16
    index_bits = 1
    while index_bits < n:
        index_bits = 2 * index_bits + 1
    value_bits = np.int32(~index_bits)

    i: Any = 0
    j: Any = 0
    step = shift = real(0)
    for taken in range(limit):
        row_i, row_j = K[i], K[j]
        best = np.int32(-(2**31))
        for k in range(n):
            r[k] = r[k] - shift - step * (row_i[k] - row_j[k])
            bits = np.float32(r[k] - rise_bar[k]).view(np.int32)
            bits = np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))
            best = max(best, np.int32((bits & value_bits) | np.int32(k)))
        i = best & index_bits

        row_i, top, own = K[i], r[i] - rise_bar[i], diagonal[i]
        best = widest = np.int32(0)
        for k in range(n):
            gap = np.float32(top - r[k] - fall_bar[k])
            bend = np.float32((own + diagonal[k] - real(2) * row_i[k]) * unit)
            gain = np.float32(gap * abs(gap) / max(bend, np.float32(1e-12)))
            widest = max(widest, np.float32(gap).view(np.int32))
            best = max(best, np.int32((gain.view(np.int32) & value_bits) | np.int32(k)))
        j = best & index_bits
        violation = np.int32(widest).view(np.float32)
        if not (violation > target and top - r[j] - fall_bar[j] > 0):
            return taken

        noise = epsilon * (abs(own) + abs(diagonal[j])) + 1e-200
        curvature = max(np.float64(own) + diagonal[j] - 2.0 * row_i[j], noise)
        rise, fall = upper[i] - c[i], c[j] - lower[j]
        amount = min((np.float64(top) - r[j]) / curvature, rise, fall)
        # Two rooms that differ only by rounding run out together.
        rounding = min(ROUNDING * (abs(c[i]) + abs(c[j]) + amount), amount)
        c[i] = upper[i] if amount + rounding >= rise else c[i] + amount
        c[j] = lower[j] if amount + rounding >= fall else c[j] - amount
        for k in (i, j):
            rise_bar[k] = 0 if c[k] < upper[k] else _BARRED
            fall_bar[k] = 0 if c[k] > lower[k] else _BARRED
        # Keeping the residuals centred keeps float32 precise where it matters.
        step, shift = real(amount), real(top - violation / 2)
    return limit
