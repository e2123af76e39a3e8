"""Sequential minimal optimisation, for a batch of problems in one compiled call.

Each step moves two multipliers of a group, chosen by the second-order rule of Fan, Chen
and Lin (2005). Kernel rows are computed when a step first needs them. The steps run in
phases: each sets aside the variables that look decided, steps in the kernel's own
precision, and then brings every residual up to date in float64.
"""

from typing import Any, NamedTuple

import numpy as np

from skmargin._kernels.gram import LONGEST_CALL
from skmargin._kernels.simd import LANES, ROWS
from skmargin._kernels.stored import add_rows
from skmargin._kernels.tiles import Source, fill, pack
from skmargin._solver.cost import LARGEST_COPY, SHARPENING_SHARE, step_work
from skmargin._solver.iterate import Variables
from skmargin._solver.precision import FAINTEST_SIGNAL, ON_BOUND
from skmargin._utils.jit import jit
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array

_BARRED = 1e30  # added to a residual to keep its variable out of a scan
_FUSED = {"contract", "nsz", "arcp"}
_inner = jit(no_cpython_wrapper=True, fastmath=_FUSED)

# The columns of `goals`, which has a row for each problem. SMO goes to TARGET within
# MAX_STEPS and MAX_WORK. It then goes on towards SHARP, times the range of Kc, with a
# share of its work and SPARE_WORK. STEPS and WORK count what it spent.
TARGET, SHARP, SPARE_WORK, MAX_STEPS, MAX_WORK, STEPS, WORK = range(7)
# The rows of the workspace's arrays.
_R, _DIAGONAL, _RISE_BAR, _FALL_BAR, _FETCHED_BAR = range(5)
_ACTIVE, _PLACE, _SLOT, _CHANGED, _WANTED = range(5)
_C, _MOVES, _PUSHED = range(3)
_OWNER, _PERIOD, _STRIDE, _ROWS_USED, _COPY_START, _COPY_END = range(6)


class _Workspace(NamedTuple):
    rows: (
        Array  # kernel rows in the order fetched, then their copies for a shrunk phase
    )
    panel: Array
    loaded: Array
    scans: Array
    indices: Array
    reals: Array
    cursors: Array
    edges: Array  # of the groups among the active variables


def run_smo(
    source: Source,
    variables: Variables,
    goals: Array,
    dtype: type,
    entry_work: float,
    team: Team,
) -> None:
    """Improve the problems whose MAX_STEPS is above 0, in place."""
    n_groups = (len(variables.edges) - 1) // len(goals)
    starts = variables.edges[::n_groups]
    size = int(((starts[1:] - starts[:-1]) * (goals[:, MAX_STEPS] > 0)).max()) + ROWS
    space = _Workspace(
        np.empty(size * (size + LANES) + min(2 * size // 3, LARGEST_COPY) ** 2, dtype),
        *source.room(size, dtype),
        np.empty((5, size), dtype),
        np.empty((5, size), np.intp),
        np.empty((3, size)),
        np.full(6, -1),
        np.zeros(n_groups + 1, np.intp),
    )
    first = 0
    while first < len(goals):
        team.checkpoint()
        first = _solve_some(source, variables, goals, entry_work, space, first)


@jit()
def _solve_some(
    source: Source,
    v: Variables,
    goals: Array,
    entry_work: float,
    space: _Workspace,
    first: int,
) -> int:
    """Go on from this problem for a bounded time, and return the next one's number."""
    n_groups, spent = len(space.edges) - 1, 0.0
    scans, cursors = space.scans, space.cursors
    real: Any = scans.dtype.type
    for p in range(first, len(goals)):
        goal = goals[p]
        if spent > LONGEST_CALL:
            return p
        if goal[MAX_STEPS] <= 0:
            continue
        edges = v.edges[p * n_groups : (p + 1) * n_groups + 1]
        start, n = edges[0], edges[n_groups] - edges[0]
        ids = v.ids[start : start + n]
        if not _shares_rows(v, cursors, p, n_groups):
            _forget_rows(ids, space)
            pack(source, ids[: cursors[_PERIOD]], space.panel)
        length, deadline, travel, fetching = n // 4 + 64, -1.0, 0.0, 0.0
        while True:
            violation, signal, m = _begin_phase(v, edges, space)
            work, target = goal[WORK], goal[TARGET]
            limit = min(length, goal[MAX_STEPS] - goal[STEPS])
            if violation <= target:
                if deadline < 0:
                    deadline = work * (1 + SHARPENING_SHARE) + goal[SPARE_WORK]
                target = min(target, goal[SHARP] * min(max(signal, FAINTEST_SIGNAL), 1))
                limit = min(
                    limit,
                    (goal[MAX_STEPS] - goal[STEPS]) / 2,
                    (deadline - work) / step_work(m),
                )
            else:
                allowed = min(goal[MAX_WORK] - work, 2 * LONGEST_CALL + fetching - work)
                limit = min(limit, allowed / step_work(m))
            if limit < 1 or not target < violation < np.inf:
                break

            scale = 1e-300
            for k in range(m):
                scale = max(scale, abs(scans[_DIAGONAL, k]))
            unit = real(min(1 / scale, _BARRED if scans.itemsize == 4 else 1e300))
            index_bits = 1
            while index_bits < m:
                index_bits = 2 * index_bits + 1
            fetched, taken, idle, turn = cursors[_ROWS_USED], 0, 0, 0
            i = j = at_i = at_j = 0
            step = shift = real(0)
            while taken + 1 <= limit and idle < n_groups:
                last, turn = turn, (turn + 1) % n_groups
                for group in range(n_groups):
                    own_shift = shift if group == last else real(0)
                    best = _update_and_choose(
                        space, group, at_i, at_j, step, own_shift, index_bits
                    )
                    i = best if group == turn else i
                step = shift = real(0)
                idle += 1
                if i < 0 or scans[_RISE_BAR, i]:
                    continue
                at_i = at_j = _place_of(source, ids, space, i)
                j, widest = _choose_partner(space, turn, i, at_i, unit, index_bits)
                gap = np.float64(scans[_R, i]) - scans[_R, j]
                if not (widest > 0.98 * target and gap > 0 and not scans[_FALL_BAR, j]):
                    continue
                at_j = _place_of(source, ids, space, j)
                step = real(_step(v, start, space, i, j, gap, space.rows[at_i + j]))
                # Keeping the residuals centred keeps float32 precise where it matters.
                shift, taken, idle = real(scans[_R, i] - widest / 2), taken + 1, 0

            moved, changed = _end_phase(v, edges, space, taken + 1 > limit)
            fetched = (cursors[_ROWS_USED] - fetched) * cursors[_PERIOD] * entry_work
            travel, fetching = travel + moved, fetching + fetched
            goal[STEPS] += taken
            goal[WORK] += (
                taken * step_work(m)
                + fetched
                + n * (8 + changed / 5)
                + (m < n) * changed * m / 2
            )
            length = max(length + length // 2, 4 * m * (m < n))
            if taken == 0:
                break
        for k in range(start, start + n):
            v.travel[k] += travel + 1e-300 * (goal[STEPS] > 0)
        spent += goal[WORK] + 1000
    return len(goals)


@_inner
def _shares_rows(v: Variables, cursors: Array, p: int, n_groups: int) -> bool:
    """Say whether the rows in the workspace are this problem's too, and claim them."""
    owner, cursors[_OWNER] = cursors[_OWNER], p
    if owner < 0:
        return False
    own, other = v.edges[p * n_groups], v.edges[owner * n_groups]
    n = v.edges[(p + 1) * n_groups] - own
    if n != v.edges[(owner + 1) * n_groups] - other:
        return False
    k = 0
    while k < n and v.ids[own + k] == v.ids[other + k]:
        k += 1
    return k == n


@_inner
def _forget_rows(ids: Array, space: _Workspace) -> None:
    """Empty the store. If the ids are one list twice, a row is computed for one half."""
    n, cursors = len(ids), space.cursors
    twins = n % 2 == 0
    for k in range(n):
        space.indices[_SLOT, k] = -1
        twins = twins and (2 * k >= n or ids[k] == ids[k + n // 2])
    cursors[_PERIOD] = period = n // 2 if twins else n
    cursors[_STRIDE] = (period + LANES - 1) // LANES * LANES + n - period
    cursors[_ROWS_USED], cursors[_COPY_START] = 0, (period + ROWS) * cursors[_STRIDE]
    if n:
        for k in range(n):  # the first update of a phase reads a row, times zero
            space.rows[k] = 0


@_inner
def _begin_phase(
    v: Variables, edges: Array, space: _Workspace
) -> tuple[float, float, int]:
    """Load the undecided variables, or all if few are decided.

    Return the violation, the range of Kc, and how many variables are active.
    """
    scans, indices, cursors = space.scans, space.indices, space.cursors
    start, n = edges[0], edges[len(edges) - 1] - edges[0]
    violation, most, least, m = 0.0, -np.inf, np.inf, 0
    for shrunk in (True, False):
        m = 0
        for group in range(len(edges) - 1):
            first, last = np.uintp(edges[group]), np.uintp(edges[group + 1])
            top, bottom = -np.inf, np.inf
            for k in range(first, last):
                top = max(top, v.r[k] if v.c[k] < v.upper[k] else -np.inf)
                bottom = min(bottom, v.r[k] if v.c[k] > v.lower[k] else np.inf)
                most, least = max(most, v.t[k] - v.r[k]), min(least, v.t[k] - v.r[k])
            violation = max(violation, top - bottom)
            middle = (top + bottom) / 2 if top - bottom > -np.inf else 0.0
            for k in range(first, last):
                rises, falls = v.c[k] < v.upper[k], v.c[k] > v.lower[k]
                indices[_ACTIVE, m], scans[_R, m] = np.intp(k) - start, v.r[k] - middle
                m += (
                    (rises & (v.r[k] >= bottom))
                    | (falls & (v.r[k] <= top))
                    | (not shrunk)
                )
            space.edges[group + 1] = m
        if m == n or (3 * m < 2 * n and m <= LARGEST_COPY):
            break
    cursors[_COPY_END], period = cursors[_COPY_START], cursors[_PERIOD]
    for k in range(m):
        own = indices[_ACTIVE, k]
        at = np.uintp(start + own)
        space.reals[_C, k], scans[_DIAGONAL, k], indices[_PLACE, k] = (
            v.c[at],
            v.diagonal[at],
            -1,
        )
        scans[_RISE_BAR, k] = 0 if v.c[at] < v.upper[at] else _BARRED
        scans[_FALL_BAR, k] = 0 if v.c[at] > v.lower[at] else _BARRED
        scans[_FETCHED_BAR, k] = (
            0 if indices[_SLOT, own - period * (own >= period)] < 0 else _BARRED
        )
    return violation, most - least, m


# The scans are branch-free, so that LLVM vectorises them. An arg-max is one integer
# max: a float32's bits order like an int32's, and the lowest make way for the index.


@jit(inline="always")
def _key(value: Any, k: Any, index_bits: int) -> Any:
    bits = np.float32(value).view(np.int32)
    bits = np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))
    return np.int32((bits & np.int32(~index_bits)) | np.int32(k))


@_inner
def _update_and_choose(
    space: _Workspace,
    group: int,
    at_i: int,
    at_j: int,
    step: Any,
    shift: Any,
    index_bits: int,
) -> int:
    """Apply the last step to a group, and return its top variable that can rise."""
    r, bar, row_i, row_j = (
        space.scans[_R],
        space.scans[_RISE_BAR],
        space.rows[at_i:],
        space.rows[at_j:],
    )
    first, last = np.uintp(space.edges[group]), np.uintp(space.edges[group + 1])
    best = np.int32(-(2**31))
    for k in range(first, last):
        r[k] = r[k] - shift - step * (row_i[k] - row_j[k])
        best = max(best, _key(r[k] - bar[k], k, index_bits))
    chosen = np.intp(best & index_bits)
    return chosen if np.intp(first) <= chosen < np.intp(last) else -1


@_inner
def _choose_partner(
    space: _Workspace, group: int, i: int, at_i: int, unit: Any, index_bits: int
) -> tuple[int, float]:
    """Return the variable whose fall gains most beside i's rise, and the widest gap."""
    r, bar, diagonal = space.scans[_R], space.scans[_FALL_BAR], space.scans[_DIAGONAL]
    row, top, own = space.rows[at_i:], r[i], diagonal[i]
    best = widest = np.int32(0)
    for k in range(np.uintp(space.edges[group]), np.uintp(space.edges[group + 1])):
        gap = np.float32(max(top - r[k] - bar[k], np.float32(0)))
        bend = np.float32((own + diagonal[k] - row[k] - row[k]) * unit)
        gain = np.float32(gap * gap / max(bend, np.float32(1e-12)))
        widest = max(widest, np.float32(gap).view(np.int32))
        best = max(
            best, np.int32((gain.view(np.int32) & np.int32(~index_bits)) | np.int32(k))
        )
    return np.intp(best & index_bits), np.float64(np.int32(widest).view(np.float32))


@jit(no_cpython_wrapper=True, fastmath=False)
def _step(
    v: Variables, start: int, space: _Workspace, i: int, j: int, gap: float, K_ij: Any
) -> float:
    """Raise multiplier i and lower j as far as pays, and return by how much."""
    c, scans = space.reals[_C], space.scans
    own, other = np.float64(scans[_DIAGONAL, i]), np.float64(scans[_DIAGONAL, j])
    noise = (1e-7 if scans.itemsize == 4 else 2e-16) * (abs(own) + abs(other)) + 1e-200
    at_i, at_j = start + space.indices[_ACTIVE, i], start + space.indices[_ACTIVE, j]
    rise, fall = v.upper[at_i] - c[i], c[j] - v.lower[at_j]
    amount = min(gap / max(own + other - 2.0 * K_ij, noise), rise, fall)
    # Two rooms that differ only by rounding run out together.
    rounding = min(ON_BOUND * (abs(c[i]) + abs(c[j]) + amount), amount)
    c[i] = v.upper[at_i] if amount + rounding >= rise else c[i] + amount
    c[j] = v.lower[at_j] if amount + rounding >= fall else c[j] - amount
    for k, at in ((i, at_i), (j, at_j)):
        scans[_RISE_BAR, k] = 0 if c[k] < v.upper[at] else _BARRED
        scans[_FALL_BAR, k] = 0 if c[k] > v.lower[at] else _BARRED
    return amount


@_inner
def _place_of(source: Source, ids: Array, space: _Workspace, k: int) -> int:
    """Return where active variable k's row starts, over the active variables."""
    indices, cursors, rows = space.indices, space.cursors, space.rows
    if indices[_PLACE, k] >= 0:
        return indices[_PLACE, k]
    period, stride, m = (
        cursors[_PERIOD],
        cursors[_STRIDE],
        space.edges[len(space.edges) - 1],
    )
    own = indices[_ACTIVE, k] % period
    if indices[_SLOT, own] < 0:
        at = cursors[_ROWS_USED] * stride
        count = _claim_rows(ids, space, k, ROWS if len(space.loaded) else 1)
        fill(
            source,
            indices[_WANTED, :count],
            ids[:period],
            space.panel,
            space.loaded,
            rows[at:],
            stride,
        )
        for row in range(count if period < len(ids) else 0):
            half, twin = rows[at + row * stride :], rows[at + row * stride + period :]
            for column in range(period):
                twin[column] = half[column]
    indices[_PLACE, k] = indices[_SLOT, own] * stride
    if m < len(ids):
        whole, copy = rows[indices[_PLACE, k] :], rows[cursors[_COPY_END] :]
        for column in range(m):
            copy[column] = whole[np.uintp(indices[_ACTIVE, column])]
        indices[_PLACE, k] = cursors[_COPY_END]
        cursors[_COPY_END] += m
    return indices[_PLACE, k]


@_inner
def _claim_rows(ids: Array, space: _Workspace, k: int, most: int) -> int:
    """Give slots to k and to other violators, as a full tile costs little more."""
    scans, indices, cursors = space.scans, space.indices, space.cursors
    r, rise_bar, fall_bar, fetched_bar = (
        scans[_R],
        scans[_RISE_BAR],
        scans[_FALL_BAR],
        scans[_FETCHED_BAR],
    )
    m, count = space.edges[len(space.edges) - 1], 0
    for strip in range(most):
        if strip:
            best = np.int32(0)
            for other in range(
                np.uintp(m * (strip - 1) // (most - 1)),
                np.uintp(m * strip // (most - 1)),
            ):
                excess = max(r[other] - rise_bar[other], -r[other] - fall_bar[other])
                bits = np.float32(excess + np.float32(1) - fetched_bar[other]).view(
                    np.int32
                )
                best = max(
                    best,
                    np.int32(
                        (bits & np.int32(~0x3FFF)) | np.int32(other & np.uintp(0x3FFF))
                    ),
                )
            k = np.intp(best & 0x3FFF) if best else k
        own = indices[_ACTIVE, k] % cursors[_PERIOD]
        fetched_bar[k] = _BARRED
        if indices[_SLOT, own] < 0:
            indices[_SLOT, own], indices[_WANTED, count] = cursors[_ROWS_USED], ids[own]
            cursors[_ROWS_USED] += 1
            count += 1
    return count


@jit(no_cpython_wrapper=True, fastmath=False)
def _end_phase(
    v: Variables, edges: Array, space: _Workspace, unfinished: bool
) -> tuple[float, int]:
    """Apply the phase's net move in float64. Return its travel, and how many it moved.

    After an unfinished phase, search on along the move: zigzagging steps head that way.
    """
    indices, moves, cursors = space.indices, space.reals[_MOVES], space.cursors
    changed, slots = indices[_CHANGED], indices[_PLACE]
    start, n = edges[0], edges[len(edges) - 1] - edges[0]
    count, travel, reach = 0, 0.0, 1e6 if unfinished else 0.0
    for group in range(len(edges) - 1):
        drift, largest = 0.0, -1
        for k in range(space.edges[group], space.edges[group + 1]):
            at, value = start + indices[_ACTIVE, k], space.reals[_C, k]
            if value != v.c[at]:
                changed[count], moves[count], v.c[at] = at, value - v.c[at], value
                slots[count] = indices[_SLOT, indices[_ACTIVE, k] % cursors[_PERIOD]]
                drift += moves[count]
                travel += v.reach[at] * abs(moves[count])
                room = (v.upper[at] if moves[count] > 0 else v.lower[at]) - value
                reach = min(reach, room / moves[count])
                largest = (
                    count
                    if largest < 0 or abs(moves[count]) > abs(moves[largest])
                    else largest
                )
                count += 1
        if drift != 0:  # searching on must not magnify the rounding of the sum
            reach = min(reach, 10 * ON_BOUND * abs(v.c[changed[largest]] / drift))
    pushed = space.reals[_PUSHED, :n]
    for k in range(n):
        pushed[k] = 0.0
    add_rows(space.rows, cursors[_STRIDE], slots[:count], moves, pushed)
    slope = curvature = 0.0
    for k in range(count):
        slope += moves[k] * (v.r[changed[k]] - pushed[changed[k] - start])
        curvature += moves[k] * pushed[changed[k] - start]
    reach = min(reach, slope / curvature) if slope > 0 and curvature > 0 else 0.0
    for k in range(count if reach else 0):
        at = changed[k]
        value, rounding = v.c[at] + reach * moves[k], ON_BOUND * abs(v.c[at])
        v.c[at] = (
            v.upper[at]
            if value + rounding > v.upper[at]
            else v.lower[at]
            if value - rounding < v.lower[at]
            else value
        )
    r = v.r[start:]
    for k in range(n):
        r[k] -= (1 + reach) * pushed[k]
    return (1 + reach) * travel, count
