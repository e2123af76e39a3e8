"""Find which multipliers are free, by the primal active-set method.

This is the method of Nocedal and Wright, on float64 Gram blocks of the rows near the
margin. The basic variables take a Newton step with the others held. One that meets
a bound leaves the basis, and at the step's end the worst violator joins it. The search
stops before its last step, which is the QP that CVXOPT then solves.

K may be singular or flat, so the factor is of K seen from the rows' mean plus one new
direction. While the sums are fixed, that poses the same problem.
"""

from typing import NamedTuple

import numpy as np

from skmargin._kernels.tiles import SUM_RUN, add_rows
from skmargin._solver import cholesky
from skmargin._solver.cost import LAPACK_FROM, factor_work, pivot_work
from skmargin._solver.kkt import onto_bounds
from skmargin._solver.precision import ON_BOUND, RIDGE
from skmargin._utils.jit import jit, pointer
from skmargin._utils.typing import Array, Pointer

_inner = jit(no_cpython_wrapper=True)
_SPACES = 8


class Blocks(NamedTuple):
    """Square blocks and their factors, one after another, and each one's basis."""

    K: Array
    R: Array
    starts: Array
    groups: Array  # of each variable
    members: Array  # for each row of R, its variable within the block
    member_groups: Array  # and that variable's group, or -1 for a row not in use
    n_rows: Array  # of each R; 0 for a search that did not settle
    space: Array


def make_blocks(K: Array, starts: Array, groups: Array, n_groups: int) -> Blocks:
    """Return room for the search on these blocks."""
    size, count = int((starts[1:] - starts[:-1]).max()), len(groups)
    members, n_rows = np.zeros(count, np.intp), np.zeros(len(starts) - 1, np.intp)
    space = np.empty((_SPACES + n_groups, size + n_groups))
    return Blocks(
        K, np.empty(len(K)), starts, groups, members, members - 1, n_rows, space
    )


class Bases(NamedTuple):
    """The basic variables of the searches that settled, one after another."""

    variables: Array
    groups: Array  # numbered through the batch
    gradient: Array  # the residuals, less their group's mean


class _Basis(NamedTuple):
    """One block of `Blocks`, and the space to work in."""

    K: Pointer
    R: Pointer
    n: int
    members: Pointer
    groups: Pointer
    n_groups: int
    origin: Pointer  # each row's mean kernel value with the first basis
    step: Pointer
    levels: Pointer  # each group's mean residual in the basis
    counts: Pointer
    space: Pointer


@jit(inline="always")
def _basis_of(blocks: Blocks, p: int, corner: int) -> _Basis:
    start, space, room = blocks.starts[p], blocks.space, blocks.space.shape[1]
    return _Basis(
        pointer(blocks.K, corner),
        pointer(blocks.R, corner),
        blocks.starts[p + 1] - start,
        pointer(blocks.members, start),
        pointer(blocks.member_groups, start),
        len(space) - _SPACES,
        pointer(space, 2 * room),
        pointer(space, 3 * room),
        pointer(space, 4 * room),
        pointer(space, 5 * room),
        pointer(space, 7 * room),
    )


@jit()
def search(
    blocks: Blocks,
    state: tuple[Array, ...],
    rank: float,
    goals: Array,
    work: Array,
    found: Bases,
) -> int:
    """Move each c to a point whose Newton step is optimal to its goal.

    `state` is r, c and the bounds. `work` holds each problem's budget, and is left with
    what it spent. Return how many basic variables were `found`.
    """
    corner = count = 0
    gradient = pointer(blocks.space, 6 * blocks.space.shape[1])
    pushed, is_basic = (
        pointer(blocks.space, 0),
        pointer(blocks.space, blocks.space.shape[1]),
    )
    for p in range(len(work)):
        b, start, goal = _basis_of(blocks, p, corner), blocks.starts[p], goals[p]
        n, members, step, groups = b.n, b.members, b.step, pointer(blocks.groups, start)
        r, c = pointer(state[0], start), pointer(state[1], start)
        lower, upper = pointer(state[2], start), pointer(state[3], start)
        corner, size, spent, settled = corner + n * n, 0, 0.0, 0
        for k in range(n):  # more than the rank allows would only have to leave again
            basic = lower[k] < c[k] < upper[k] and size < rank + b.n_groups
            members[size], b.groups[size], is_basic[k] = k, groups[k], basic
            size += basic
        shift = _choose_origin(b, max(size, min(n, 1)))
        n_gone, factored, last_spread = n, 0, np.inf  # so that it factorises first
        while n and spent <= work[p]:
            if 2 * n_gone > size:
                size, factored = _refactorise(b, size, shift)
                n_gone, spent = 0, spent + factor_work(size)
            while factored < size:
                _append(b, factored, shift)
                factored += 1
            spent += pivot_work(size, n)

            spread, length = _centre(b, size, r, gradient), 0.0
            for k in range(n):
                pushed[k], step[k] = 0.0, gradient[k] if k < size else 0.0
            if spread > goal:
                _newton_step(b, size, step)
                add_rows(b.K, n, members, step, size, pushed, n)
                slope = curvature = 0.0
                for q in range(size):
                    slope += step[q] * gradient[q]
                    curvature += step[q] * pushed[members[q]]
                if not 0 < slope < np.inf:
                    break
                # The ridge, or an indefinite K, may have made the step too short.
                length = slope / curvature if curvature > 0 else 1e300
                length = 1.0 if abs(length - 1) < 0.1 else length
            blocking = joining = -1
            for q in range(size):
                k = members[q]
                room = (upper[k] if step[q] > 0 else lower[k]) - c[k]
                if abs(step[q]) * length > abs(room):
                    length, blocking = room / step[q], q
            cholesky.add_multiple(-length, pushed, r, n)

            if blocking < 0:
                left = _centre(b, size, r, pushed)
                if left <= goal or left > last_spread / 2:  # or else step again
                    joining = _worst_violator(
                        b, r, c, lower, upper, groups, is_basic, max(goal, 4 * left)
                    )
                    if joining < 0 and (
                        length == 1 or length == 0 or spread < 2 * left
                    ):
                        settled = size
                        break
                last_spread = left
            for q in range(size):
                k = members[q]
                if b.groups[q] >= 0:
                    change = length * step[q] * (2 if q == blocking else 1)
                    c[k] = onto_bounds(c[k], change, lower[k], upper[k])
            if blocking >= 0:
                cholesky.remove(b.R, n, size, blocking)
                b.groups[blocking], is_basic[members[blocking]] = -1, 0
                n_gone, last_spread = n_gone + 1, np.inf
            elif joining >= 0:
                if size == n:  # R is full, so a row that is not in use takes it
                    n_gone = n
                    while b.groups[size - 1] >= 0:
                        size -= 1
                    size -= 1
                members[size], b.groups[size], is_basic[joining] = (
                    joining,
                    groups[joining],
                    1,
                )
                size, last_spread = n if n_gone == n else size + 1, np.inf
        blocks.n_rows[p], work[p] = settled, spent
        for q in range(settled):
            if b.groups[q] >= 0:
                found.variables[count], found.gradient[count] = (
                    start + members[q],
                    gradient[q],
                )
                found.groups[count], count = p * b.n_groups + b.groups[q], count + 1
    return count


@_inner
def _choose_origin(b: _Basis, size: int) -> float:
    """Set the origin, and return the constant that gives the one new direction."""
    n, origin = b.n, b.origin
    for k in range(n):
        origin[k], b.step[k] = 0.0, 1 / size
    add_rows(b.K, n, b.members, b.step, size, origin, n)
    grand = spread = 0.0
    for q in range(size):
        grand += origin[b.members[q]] / size
    for k in range(n):
        spread += abs(b.K[k * n + k] - 2 * origin[k] + grand) / n
    return grand + (spread or abs(grand) or 1.0)


@_inner
def _append(b: _Basis, size: int, shift: float) -> None:
    """Extend R by the basis's next variable."""
    k = b.members[size]
    row, own = pointer(b.K, k * b.n), b.origin[k] - shift
    for q in range(size):
        b.step[q] = (b.groups[q] >= 0) * (
            row[b.members[q]] - b.origin[b.members[q]] - own
        )
    corner = row[k] - b.origin[k] - own
    ridge = RIDGE * (abs(row[k]) + abs(corner))
    cholesky.append(b.R, b.n, size, b.step, corner + ridge, ridge)


@_inner
def _refactorise(b: _Basis, old_size: int, shift: float) -> tuple[int, int]:
    """Close up the basis. Return its size, and how much of it LAPACK has factorised."""
    size, members, origin = 0, b.members, b.origin
    for q in range(old_size):
        members[size], b.groups[size] = members[q], b.groups[q]
        size += b.groups[q] >= 0
    for attempt in range(3 if size >= LAPACK_FROM else 0):
        for q in range(size):
            k = members[q]
            row, out, own = (
                pointer(b.K, k * b.n),
                pointer(b.R, q * b.n),
                origin[k] - shift,
            )
            for other in range(q, size):
                out[other] = row[members[other]] - origin[members[other]] - own
            out[q] += RIDGE * (1 << 5 * attempt) * (abs(row[k]) + abs(out[q]))
        if cholesky.factorise(b.R, size, b.n):
            return size, size
    return size, 0


@_inner
def _centre(b: _Basis, size: int, r: Pointer, out: Pointer) -> float:
    """Set the levels, write the basis's residuals less them, and return the largest."""
    largest = 0.0
    for g in range(-1, b.n_groups):
        level = count = 0.0
        for q in range(size):
            if b.groups[q] == g >= 0:
                count += 1
                level += (r[b.members[q]] - level) / count
        for q in range(size):
            if b.groups[q] == g:
                out[q] = r[b.members[q]] - level if count else 0.0
                largest = max(largest, abs(out[q]))
        b.levels[max(g, 0)], b.counts[max(g, 0)] = level, count
    return largest


@_inner
def _newton_step(b: _Basis, size: int, x: Pointer) -> None:
    """Overwrite the gradient x with the step that keeps the sums, to the last digit."""
    y = b.space
    for g in range(b.n_groups):
        y[g] = 0.0
    cholesky.solve_kkt(
        b.R, b.n, size, b.groups, b.n_groups, x, y, pointer(y, b.n_groups)
    )
    for g in range(b.n_groups):
        total = count = 0.0
        for q in range(size):
            if b.groups[q] == g:
                total, count = total + x[q], count + 1
        for q in range(size):
            if b.groups[q] == g:
                x[q] -= total / count


@_inner
def _worst_violator(
    b: _Basis,
    r: Pointer,
    c: Pointer,
    lower: Pointer,
    upper: Pointer,
    groups: Pointer,
    is_basic: Pointer,
    least: float,
) -> int:
    """Return the variable to join the basis, or -1 if none exceeds `least`."""
    worst = -1
    for k in range(b.n):
        if not is_basic[k]:
            if not b.counts[groups[k]]:  # a group's offset needs a basic variable
                return k
            excess = r[k] - b.levels[groups[k]]
            if abs(excess) > least and c[k] != (upper[k] if excess > 0 else lower[k]):
                worst, least = k, abs(excess)
    return worst


@jit()
def solve_bases(blocks: Blocks, x: Array) -> None:
    """Overwrite gradients, laid out like `Bases`, with their Newton steps."""
    corner = count = 0
    for p in range(len(blocks.n_rows)):
        b, size, at = _basis_of(blocks, p, corner), blocks.n_rows[p], count
        corner += b.n * b.n
        for q in range(size):
            b.step[q], at = x[at] if b.groups[q] >= 0 else 0.0, at + (b.groups[q] >= 0)
        _newton_step(b, size, b.step)
        for q in range(size):
            if b.groups[q] >= 0:
                x[count], count = b.step[q], count + 1


@jit()
def take_steps(
    found: Bases,
    d: Array,
    c: Array,
    lower: Array,
    upper: Array,
    n_groups: int,
    taken: Array,
) -> None:
    """Add each problem's d to its basis, unless that leaves the box.

    It may, as a singular block's step is mostly noise. Mark the problems in which
    a free variable took it.
    """
    first = 0
    while first < len(d):
        p, last, inside, any_free = found.groups[first] // n_groups, first, True, False
        while last < len(d) and found.groups[last] // n_groups == p:
            k, step = found.variables[last], d[last]
            d[last] = onto_bounds(c[k], step, lower[k], upper[k])
            inside &= abs(d[last] - c[k] - step) <= 2 * ON_BOUND * (
                abs(c[k]) + abs(step)
            )
            any_free |= lower[k] < d[last] < upper[k]
            last += 1
        for at in range(first, last if inside else first):
            c[found.variables[at]] = d[at]
        taken[p], first = inside and any_free, last


@jit()
def push(K: Array, starts: Array, x: Array, out: Array) -> None:
    """Write each block times its part of x."""
    row = pointer(K, 0)
    for p in range(len(starts) - 1):
        start, n = starts[p], starts[p + 1] - starts[p]
        for k in range(start, start + n):
            total = 0.0
            for at in range(0, n, SUM_RUN):
                total += cholesky.dot(
                    pointer(x, start + at), pointer(row, at), min(SUM_RUN, n - at)
                )
            out[k], row = total, pointer(row, n)
