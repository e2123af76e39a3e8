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
from skmargin._kernels.tiles import Source, add_rows, fill, pack
from skmargin._solver.cost import (
    LARGEST_COPY,
    PHASE_PROGRESS,
    SHARPENING_SHARE,
    step_work,
)
from skmargin._solver.iterate import Variables
from skmargin._solver.kkt import extremes, onto_bounds
from skmargin._solver.precision import FAINTEST_SIGNAL, ON_BOUND
from skmargin._utils.jit import jit, pointer
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array, Pointer

_BARRED = 1e30  # added to a residual to keep its variable out of a scan
_scan = jit(no_cpython_wrapper=True, fastmath={"contract", "nsz", "arcp"})
_exactly = jit(no_cpython_wrapper=True, fastmath=False)

# The columns of `goals`, which has a row for each problem. SMO goes to TARGET within
# MAX_STEPS and MAX_WORK. It then goes on towards SHARP, times the range of Kc, with a
# share of its work and SPARE_WORK. STEPS and WORK count what it spent.
TARGET, SHARP, SPARE_WORK, MAX_STEPS, MAX_WORK, STEPS, WORK = range(7)


class _Problem(NamedTuple):
    """One problem's part of the batch's `Variables`."""

    t: Pointer
    lower: Pointer
    upper: Pointer
    reach: Pointer
    diagonal: Pointer
    c: Pointer
    r: Pointer
    edges: Pointer  # counted from the start of the batch
    n_groups: int
    size: int
    period: int  # size / 2 if the second half has the rows of the first, else size


class _Phase(NamedTuple):
    """The active variables. Bars are 0, or else _BARRED."""

    r: Pointer
    diagonal: Pointer
    rise_bar: Pointer
    fall_bar: Pointer
    fetched_bar: Pointer
    c: Pointer
    members: Pointer  # their numbers in the problem
    places: Pointer  # where their rows over the active variables start, or -1
    edges: Pointer


def run_smo(
    source: Source,
    variables: Variables,
    goals: Array,
    dtype: type,
    entry_work: float,
    team: Team,
) -> None:
    """Improve the problems whose MAX_STEPS is above 0, in place."""
    starts = variables.edges[:: (len(variables.edges) - 1) // len(goals)]
    size = (
        int(((starts[1:] - starts[:-1]) * (goals[:, MAX_STEPS] > 0)).max()) + 2 * ROWS
    )
    stored = size * (size + LANES) + ROWS * len(source.centre)
    rows: Array = np.empty(stored + min(2 * size // 3, LARGEST_COPY) ** 2, dtype)
    space = source.panel(size, dtype), np.empty((5, size), dtype), np.empty((3, size))
    indices, held = np.empty((6, size), np.intp), np.array([-1, 0, 0, 0])
    first = 0
    while first < len(goals):
        team.checkpoint()
        first = _solve_some(
            source,
            variables,
            goals,
            entry_work,
            rows,
            stored,
            *space,
            indices,
            held,
            first,
        )


@jit()
def _solve_some(
    source: Source,
    v: Variables,
    goals: Array,
    entry_work: float,
    row_space: Array,
    first_copy: int,
    panel: Array,
    scans: Array,
    reals: Array,
    indices: Array,
    held_space: Array,
    first: int,
) -> int:
    """Go on from this problem for a bounded time, and return the next one's number.

    `row_space` has kernel rows in the order fetched, and from `first_copy` on their
    copies for a shrunk phase. `held_space` says whose they are; see `_hold_rows`.
    """
    n_groups, room, spent = (len(v.edges) - 1) // len(goals), scans.shape[1], 0.0
    rows, held, real = pointer(row_space, 0), pointer(held_space, 0), scans.dtype.type
    slots, listed, listed_slots = (
        pointer(indices, 3 * room),
        pointer(indices, 4 * room),
        pointer(indices, 5 * room),
    )
    phase = _Phase(
        pointer(scans, 0),
        pointer(scans, room),
        pointer(scans, 2 * room),
        pointer(scans, 3 * room),
        pointer(scans, 4 * room),
        pointer(reals, 0),
        pointer(indices, 0),
        pointer(indices, room),
        pointer(indices, 2 * room),
    )
    for p in range(first, len(goals)):
        goal, edges = pointer(goals, 7 * p), pointer(v.edges, p * n_groups)
        if spent > LONGEST_CALL:
            return p
        if goal[MAX_STEPS] <= 0:
            continue
        start, n = edges[0], edges[n_groups] - edges[0]
        ids = pointer(v.ids, start)
        if _hold_rows(pointer(v.ids, 0), start, n, held, slots):
            pack(source, ids, held[2], pointer(panel, 0))
        period = held[2]
        stride = (period + LANES - 1) // LANES * LANES + n - period
        problem = _Problem(
            pointer(v.t, start),
            pointer(v.lower, start),
            pointer(v.upper, start),
            pointer(v.reach, start),
            pointer(v.diagonal, start),
            pointer(v.c, start),
            pointer(v.r, start),
            edges,
            n_groups,
            n,
            period,
        )
        length, deadline, travel, before = n / 4 + 64, -1.0, 0.0, goal[WORK]
        while True:
            violation, m, unit = _begin_phase(problem, phase, slots)
            work, target, left = goal[WORK], goal[TARGET], goal[MAX_STEPS] - goal[STEPS]
            allowed, paused = goal[MAX_WORK], work - before > LONGEST_CALL
            if violation <= target:
                if deadline < 0:
                    spare = SHARPENING_SHARE * work + goal[SPARE_WORK]
                    deadline = work + min(spare, 3 * LONGEST_CALL)
                target = min(target, goal[SHARP] * _signal(problem))
                allowed, left = deadline, left / 2
            paused &= deadline < 0
            limit = int(
                min(min(length, left), min(allowed - work, LONGEST_CALL) / step_work(m))
            )
            if paused or limit < 1 or not target < violation < np.inf:
                break

            # The variables set aside may come into violation, so look at them in time.
            enough = max(0.98 * target, PHASE_PROGRESS * violation * (m < n))
            index_bits = 1
            while index_bits < m:
                index_bits = 2 * index_bits + 1
            fetched, copies, taken, idle, turn = held[3], first_copy, 0, 0, 0
            # Each step chooses i and then j, and either may need its row fetched.
            i, k, row_i, row_j, widest = -1, 0, phase.diagonal, phase.diagonal, 0.0
            step = shift = real(0)
            most_rows = fetched + LONGEST_CALL / (period * entry_work) + 2 * ROWS
            while taken < limit and idle < n_groups and held[3] < most_rows:
                if i < 0:
                    last, turn = turn, turn + 1 if turn + 1 < n_groups else 0
                    k = _update_and_choose(
                        phase,
                        n_groups,
                        last,
                        turn,
                        row_i,
                        row_j,
                        step,
                        shift,
                        index_bits,
                    )
                    step = shift = real(0)
                else:
                    k, widest = _choose_partner(
                        phase, turn, i, row_i, real(unit), index_bits
                    )
                    k = k if widest > enough else -1
                if k < 0:
                    i, idle = -1, idle + 1
                    continue
                if phase.places[k] < 0:
                    own = phase.members[k] % period
                    if slots[own] < 0:
                        new = pointer(rows, held[3] * stride)
                        count = _claim_rows(
                            phase,
                            m,
                            k,
                            len(panel) > 0,
                            ids,
                            period,
                            slots,
                            held,
                            listed,
                        )
                        fill(
                            source,
                            listed,
                            count,
                            ids,
                            period,
                            pointer(panel, 0),
                            new,
                            stride,
                        )
                        if period < n:
                            _repeat_rows(new, count, stride, period)
                    phase.places[k] = slots[own] * stride
                    if m < n:
                        _gather(
                            pointer(rows, phase.places[k]),
                            phase.members,
                            m,
                            pointer(rows, copies),
                        )
                        phase.places[k], copies = copies, copies + m
                row_j = pointer(rows, phase.places[k])
                if i < 0:
                    i, row_i = k, row_j
                else:
                    step = real(_step(problem, phase, i, k, row_i[k], scans.itemsize))
                    # Keeping the residuals centred keeps float32 precise where it matters.
                    shift = real(phase.r[i] - widest / 2)
                    i, taken, idle = -1, taken + 1, 0

            moves, pushed = pointer(reals, room), pointer(reals, 2 * room)
            count, moved, reach = _collect_moves(
                problem, phase, slots, listed, listed_slots, moves, pushed
            )
            add_rows(rows, stride, listed_slots, moves, count, pushed, n)
            moved *= _apply_moves(
                problem, listed, moves, count, pushed, reach * (taken == limit)
            )
            computed = (held[3] - fetched) * period * entry_work
            travel += moved + 1e-300 * count
            goal[STEPS] += taken
            goal[WORK] += (
                taken * step_work(m)
                + computed
                + n * (8 + count / 5)
                + (copies - first_copy) / 2
            )
            length = max(1.5 * length, 4.0 * m * (m < n))
            if taken == 0:
                break
        travelled = pointer(v.travel, start)
        for k in range(n):
            travelled[k] += travel
        if paused:
            return p
        spent += goal[WORK] - before + 1000
    return len(goals)


@_exactly
def _hold_rows(ids: Pointer, start: int, n: int, held: Pointer, slots: Pointer) -> bool:
    """Keep the stored rows if they are this problem's too, or say that they were not.

    `held` has their problem's start and size, its period, and how many there are.
    """
    same = twins = 0
    while n == held[1] and same < n and ids[start + same] == ids[held[0] + same]:
        same += 1
    if same == n and held[0] >= 0:
        return False
    while 2 * twins < n - 1 and ids[start + twins] == ids[start + n // 2 + twins]:
        twins += 1
    held[0], held[1], held[2], held[3] = start, n, twins if 2 * twins == n else n, 0
    for k in range(n):
        slots[k] = -1
    return True


@_exactly
def _begin_phase(
    v: _Problem, phase: _Phase, slots: Pointer
) -> tuple[float, int, float]:
    """Load the undecided variables, or all if few are decided.

    Return the violation, how many are active, and a factor that brings their kernel
    values to size 1.
    """
    r, c, lower, upper, members = v.r, v.c, v.lower, v.upper, phase.members
    violation, m, everyone = 0.0, 0, False
    phase.edges[0] = 0
    for _ in range(2):
        m = 0
        for group in range(v.n_groups):
            first, last = v.edges[group] - v.edges[0], v.edges[group + 1] - v.edges[0]
            top, bottom = extremes(r, r, 0.0, c, lower, upper, first, last)
            violation = max(violation, top - bottom)
            middle = (top + bottom) / 2 if top - bottom > -np.inf else 0.0
            for k in range(first, last):
                members[m], phase.r[m] = k, r[k] - middle
                m += (
                    ((c[k] < upper[k]) & (r[k] >= bottom))
                    | ((c[k] > lower[k]) & (r[k] <= top))
                    | everyone
                )
            phase.edges[group + 1] = m
        if m == v.size or (3 * m < 2 * v.size and m <= LARGEST_COPY):
            break
        everyone = True
    scale = 1e-300
    for k in range(m):
        own = members[k]
        phase.c[k], phase.diagonal[k], phase.places[k] = c[own], v.diagonal[own], -1
        phase.rise_bar[k] = _BARRED * (c[own] >= upper[own])
        phase.fall_bar[k] = _BARRED * (c[own] <= lower[own])
        phase.fetched_bar[k] = _BARRED * (
            slots[own - v.period * (own >= v.period)] >= 0
        )
        scale = max(scale, abs(v.diagonal[own]))
    return violation, m, 1 / scale if scale > 1e-300 else 1.0


@_exactly
def _signal(v: _Problem) -> float:
    """Return the range of Kc, within the limits that a target may shrink by."""
    most, least = -np.inf, np.inf
    for k in range(v.size):
        most, least = max(most, v.t[k] - v.r[k]), min(least, v.t[k] - v.r[k])
    return min(max(most - least, FAINTEST_SIGNAL), 1.0)


# The scans are branch-free, so that LLVM vectorises them. An arg-max is one integer
# max: a float32's bits order like an int32's, and the lowest make way for the index.


@_scan
def _update_and_choose(
    phase: _Phase,
    n_groups: int,
    last: int,
    turn: int,
    row_i: Pointer,
    row_j: Pointer,
    step: Any,
    shift: Any,
    index_bits: int,
) -> int:
    """Apply the last step, and return the top variable of this turn that can rise."""
    r, bar, chosen, value_bits = phase.r, phase.rise_bar, -1, np.int32(~index_bits)
    for group in range(n_groups):
        first, stop = phase.edges[group], phase.edges[group + 1]
        own_shift, best = shift if group == last else shift - shift, np.int32(-(2**31))
        for k in range(first, stop):
            r[k] = value = r[k] - own_shift - step * (row_i[k] - row_j[k])
            bits = np.float32(value - bar[k]).view(np.int32)
            bits = np.int32(bits ^ ((bits >> 31) & 0x7FFFFFFF))
            best = max(best, np.int32((bits & value_bits) | np.int32(k)))
        k = np.intp(best) & index_bits
        if group == turn and first <= k < stop and not bar[k]:
            chosen = k
    return chosen


@_scan
def _choose_partner(
    phase: _Phase, group: int, i: int, row: Pointer, unit: Any, index_bits: int
) -> tuple[int, float]:
    """Return the variable whose fall gains most beside i's rise, and the widest gap."""
    r, bar, diagonal, value_bits = (
        phase.r,
        phase.fall_bar,
        phase.diagonal,
        np.int32(~index_bits),
    )
    top, own = r[i], diagonal[i]
    best = widest = np.int32(0)
    for k in range(phase.edges[group], phase.edges[group + 1]):
        gap = np.float32(top - r[k] - bar[k])
        bend = np.float32((own + diagonal[k] - row[k] - row[k]) * unit)
        gain = np.float32(gap * abs(gap) / max(bend, np.float32(1e-12)))
        widest = max(widest, np.float32(gap).view(np.int32))
        best = max(best, np.int32((gain.view(np.int32) & value_bits) | np.int32(k)))
    j = np.intp(best) & index_bits
    valid = j >= phase.edges[group] and top - r[j] - bar[j] > 0
    return j if valid else -1, np.float64(np.int32(widest).view(np.float32))


@_scan
def _claim_rows(
    phase: _Phase,
    m: int,
    k: int,
    speculate: bool,
    ids: Pointer,
    period: int,
    slots: Pointer,
    held: Pointer,
    wanted: Pointer,
) -> int:
    """Give slots to k and to other violators, as a full tile costs little more."""
    r, count = phase.r, 0
    for strip in range(ROWS if speculate else 1):
        first = m * (strip - 1) // (ROWS - 1)
        best = np.int32(0)
        for other in range(
            first, min(m * strip // (ROWS - 1), first + 0x3FFF) if strip else first
        ):
            excess = max(
                r[other] - phase.rise_bar[other], -r[other] - phase.fall_bar[other]
            )
            bits = np.float32(excess + np.float32(1) - phase.fetched_bar[other]).view(
                np.int32
            )
            best = max(
                best, np.int32((bits & np.int32(~0x3FFF)) | np.int32(other - first))
            )
        k = first + (np.intp(best) & 0x3FFF) if best else k
        own, phase.fetched_bar[k] = phase.members[k] % period, _BARRED
        if slots[own] < 0:
            slots[own], wanted[count] = held[3], ids[own]
            held[3], count = held[3] + 1, count + 1
    return count


@_exactly
def _repeat_rows(rows: Pointer, count: int, stride: int, period: int) -> None:
    for row in range(count):
        for k in range(row * stride, row * stride + period):
            rows[k + period] = rows[k]


@_exactly
def _gather(row: Pointer, members: Pointer, count: int, out: Pointer) -> None:
    for k in range(count):
        out[k] = row[members[k]]


@_exactly
def _step(
    v: _Problem, phase: _Phase, i: int, j: int, K_ij: Any, itemsize: int
) -> float:
    """Raise multiplier i and lower j as far as pays, and return by how much."""
    c, own, other = (
        phase.c,
        np.float64(phase.diagonal[i]),
        np.float64(phase.diagonal[j]),
    )
    noise = (1e-7 if itemsize == 4 else 2e-16) * (abs(own) + abs(other)) + 1e-200
    ceiling, floor = v.upper[phase.members[i]], v.lower[phase.members[j]]
    rise, fall, gap = ceiling - c[i], c[j] - floor, np.float64(phase.r[i]) - phase.r[j]
    amount = min(gap / max(own + other - 2.0 * K_ij, noise), min(rise, fall))
    # Two rooms that differ only by rounding run out together.
    reached = amount + min(ON_BOUND * (abs(c[i]) + abs(c[j]) + amount), amount)
    c[i] = ceiling if reached >= rise else c[i] + amount
    c[j] = floor if reached >= fall else c[j] - amount
    phase.rise_bar[i], phase.fall_bar[j] = (
        _BARRED * (c[i] >= ceiling),
        _BARRED * (c[j] <= floor),
    )
    phase.fall_bar[i] = _BARRED * (c[i] <= v.lower[phase.members[i]])
    phase.rise_bar[j] = _BARRED * (c[j] >= v.upper[phase.members[j]])
    return amount


@_exactly
def _collect_moves(
    v: _Problem,
    phase: _Phase,
    slots: Pointer,
    changed: Pointer,
    changed_slots: Pointer,
    moves: Pointer,
    pushed: Pointer,
) -> tuple[int, float, float]:
    """Take over the phase's multipliers, and list their net moves.

    Return their count, their travel, and how many times more the box has room for.
    """
    count, travel, reach = 0, 0.0, 1e6
    for group in range(v.n_groups):
        drift = size = 0.0
        for k in range(phase.edges[group], phase.edges[group + 1]):
            own, value = phase.members[k], phase.c[k]
            if value != v.c[own]:
                move, v.c[own] = value - v.c[own], value
                changed[count], changed_slots[count], moves[count] = (
                    own,
                    slots[own % v.period],
                    move,
                )
                drift, size = drift + move, size + abs(value)
                travel += v.reach[own] * abs(move)
                reach = min(
                    reach, ((v.upper[own] if move > 0 else v.lower[own]) - value) / move
                )
                count += 1
        if drift != 0:  # going on must not magnify the rounding of the sum
            reach = min(reach, 10 * ON_BOUND * size / abs(drift))
    for k in range(v.size):
        pushed[k] = 0.0
    return count, travel, reach


@_exactly
def _apply_moves(
    v: _Problem,
    changed: Pointer,
    moves: Pointer,
    count: int,
    pushed: Pointer,
    reach: float,
) -> float:
    """Update the residuals, after going on along the moves by at most `reach`.

    Zigzagging steps were heading that way. Return the multiple of the moves made.
    """
    slope = curvature = 0.0
    for k in range(count):
        slope += moves[k] * (v.r[changed[k]] - pushed[changed[k]])
        curvature += moves[k] * pushed[changed[k]]
    reach = min(reach, slope / curvature) if slope > 0 and curvature > 0 else 0.0
    for k in range(count if reach else 0):
        own = changed[k]
        v.c[own] = onto_bounds(v.c[own], reach * moves[k], v.lower[own], v.upper[own])
    for k in range(v.size):
        v.r[k] -= (1 + reach) * pushed[k]
    return 1 + reach
