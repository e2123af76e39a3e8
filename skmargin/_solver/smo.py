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
from skmargin._utils.scans import scan
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array, Pointer

_BARRED = 1e30  # added to a residual to keep its variable out of a scan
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
    sizes = (starts[1:] - starts[:-1]) * (goals[:, MAX_STEPS] > 0)
    size = int(sizes[sizes.argmax()]) + LANES  # tiles and scans go past the end
    stored = size * size + ROWS * len(source.centre)
    rows: Array = np.empty(
        stored + min(2 * size // 3, LARGEST_COPY) ** 2 + LANES, dtype
    )
    space: Any = (
        source.panel(size, dtype),
        np.zeros((5, size), dtype),
        np.empty((3, size)),
    )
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
            violation, m, flattest = _begin_phase(problem, phase, slots)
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
            fetched, copies, taken, idle, turn = held[3], first_copy, 0, 0, 0
            # Each step chooses i and then j, and either may need its row fetched.
            i, k, row_i, row_j, widest = -1, 0, phase.diagonal, phase.diagonal, real(0)
            step = shift = real(0)
            most_rows = fetched + LONGEST_CALL / (period * entry_work) + 2 * ROWS
            while taken < limit and idle < n_groups and held[3] < most_rows:
                if i < 0:
                    for _ in range(
                        n_groups
                    ):  # the group that stepped, and last the next
                        k = _choose_riser(
                            phase.edges[turn],
                            phase.edges[turn + 1],
                            phase.r,
                            phase.rise_bar,
                            row_i,
                            row_j,
                            step,
                            shift,
                        )[0]
                        shift, turn = real(0), turn + 1 if turn + 1 < n_groups else 0
                    turn, step = turn - 1 if turn else n_groups - 1, real(0)
                    k = -1 if k < 0 or phase.rise_bar[k] else k
                else:
                    k, widest = _choose_faller(
                        phase.edges[turn],
                        phase.edges[turn + 1],
                        phase.r,
                        phase.fall_bar,
                        phase.diagonal,
                        row_i,
                        phase.r[i],
                        phase.diagonal[i],
                        flattest,
                        0.0,
                    )
                    k = (
                        k
                        if k >= 0
                        and widest > enough
                        and phase.r[i] - phase.fall_bar[k] > phase.r[k]
                        else -1
                    )
                if k < 0:
                    i, idle = -1, idle + 1
                    continue
                if phase.places[k] < 0:
                    own = phase.members[k] - period * (phase.members[k] >= period)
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
                    # Centred residuals keep float32 precise where it matters.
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

    Return the violation, how many are active, and the least curvature to rank a
    pair by.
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
    return violation, m, max(1e-12 * scale, 1e-36 if scale > 1e-24 else 1e-300)


@_exactly
def _signal(v: _Problem) -> float:
    """Return the range of Kc, within the limits that a target may shrink by."""
    most, least = -np.inf, np.inf
    for k in range(v.size):
        most, least = max(most, v.t[k] - v.r[k]), min(least, v.t[k] - v.r[k])
    return min(max(most - least, FAINTEST_SIGNAL), 1.0)


@scan
def _choose_riser(
    lanes: Any, r: Any, bar: Any, row_i: Any, row_j: Any, step: Any, shift: Any
) -> Any:
    """Apply the last step, and find the largest residual that can rise."""
    lanes[r] = updated = lanes[r] - shift - step * (lanes[row_i] - lanes[row_j])
    return updated - lanes[bar], shift


@scan
def _choose_faller(
    lanes: Any,
    r: Any,
    bar: Any,
    diagonal: Any,
    row: Any,
    top: Any,
    own: Any,
    flattest: Any,
    zero: Any,
) -> Any:
    """Find the variable whose fall gains most beside a rise, and the widest gap."""
    gap = top - lanes[r] - lanes[bar]
    gap = lanes.where(gap > zero, gap, zero)
    curvature = own + lanes[diagonal] - lanes[row] - lanes[row]
    return gap * gap / lanes.where(curvature > flattest, curvature, flattest), gap


@scan
def _choose_unfetched(
    lanes: Any, r: Any, rise_bar: Any, fall_bar: Any, fetched_bar: Any
) -> Any:
    """Find the worst violator whose row has yet to be fetched."""
    rising, falling = lanes[r] - lanes[rise_bar], -lanes[r] - lanes[fall_bar]
    excess = lanes.where(rising > falling, rising, falling) - lanes[fetched_bar]
    return excess, excess


@_exactly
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
    count = 0
    for strip in range(ROWS if speculate else 1):
        if strip:
            first, stop = m * (strip - 1) // (ROWS - 1), m * strip // (ROWS - 1)
            k, excess = _choose_unfetched(
                first, stop, phase.r, phase.rise_bar, phase.fall_bar, phase.fetched_bar
            )
            if not excess > 0:
                continue
        own = phase.members[k] - period * (phase.members[k] >= period)
        phase.fetched_bar[k] = _BARRED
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
                    slots[own - v.period * (own >= v.period)],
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
