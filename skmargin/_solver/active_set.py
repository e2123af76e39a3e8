"""Find which multipliers are free, by the primal active-set method.

This is algorithm 16.3 of Nocedal and Wright, on the float64 Gram blocks of the rows near
the margin. The basic variables take a Newton step with the others held. One that meets
a bound leaves the basis, and at the step's end the worst violator joins it. The search
stops before its last step, which is the QP that CVXOPT then solves.

K may be singular or flat, so the factor is of K seen from the rows' mean plus one new
direction. While the sums are fixed, that poses the same problem.
"""

from typing import NamedTuple

import numpy as np

from skmargin._kernels.stored import add_rows
from skmargin._kernels.tiles import SUM_RUN
from skmargin._solver import cholesky
from skmargin._solver.cost import LAPACK_FROM, factor_work, pivot_work
from skmargin._solver.precision import ON_BOUND, RIDGE
from skmargin._utils.jit import jit
from skmargin._utils.typing import Array

_inner = jit(no_cpython_wrapper=True)
_ORIGIN, _STEP, _PUSHED, _IS_BASIC, _LEVELS, _COUNTS, _MULTIPLIERS, _KKT = range(8)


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
    return Blocks(
        K,
        np.empty(len(K)),
        starts,
        groups,
        np.zeros(count, np.intp),
        np.full(count, -1),
        np.zeros(len(starts) - 1, np.intp),
        np.empty((_KKT + n_groups, size + n_groups)),
    )


@jit()
def search(
    blocks: Blocks,
    r: Array,
    c: Array,
    lower: Array,
    upper: Array,
    rank: float,
    goals: Array,
    work: Array,
) -> None:
    """Move each c to a point whose Newton step is optimal to its goal.

    `work` holds each problem's budget, and is left with what it spent.
    """
    corner, space = 0, blocks.space
    n_groups = len(space) - _KKT
    for p in range(len(work)):
        start, stop = blocks.starts[p], blocks.starts[p + 1]
        n, budget, work[p] = stop - start, work[p], 0.0
        if n == 0:
            continue
        K, R, groups = blocks.K[corner:], blocks.R[corner:], blocks.groups[start:stop]
        members, member_groups = (
            blocks.members[start:stop],
            blocks.member_groups[start:stop],
        )
        own_r, own_c, floor, ceiling = (
            r[start:stop],
            c[start:stop],
            lower[start:stop],
            upper[start:stop],
        )
        d, pushed, is_basic = space[_STEP], space[_PUSHED, :n], space[_IS_BASIC]
        corner += n * n
        size = 0
        for k in range(n):  # more than the rank allows would only have to leave again
            is_basic[k] = floor[k] < own_c[k] < ceiling[k] and size < rank + n_groups
            members[size], member_groups[size] = k, groups[k] if is_basic[k] else -1
            size += is_basic[k] > 0
        shift = _choose_origin(K, members[: max(size, 1)], space[_ORIGIN, :n], d)
        n_gone, joining, last_spread = n, -1, np.inf  # so that it factorises first
        while work[p] <= budget:
            if 2 * n_gone > size or (joining >= 0 and size == n):
                size, n_gone = (
                    _factorise(K, R, n, members[:size], member_groups, space, shift),
                    0,
                )
                work[p] += factor_work(size)
            if joining >= 0:
                members[size], member_groups[size], is_basic[joining] = (
                    joining,
                    groups[joining],
                    1,
                )
                _append(K, R, n, members[: size + 1], member_groups, space, shift)
                size, joining = size + 1, -1
            work[p] += pivot_work(size, n)

            basis, basis_groups, step = members[:size], member_groups[:size], d[:size]
            spread = _centre(own_r, basis, basis_groups, space, step)
            length = 0.0
            for k in range(n):
                pushed[k] = 0.0
            if spread > goals[p]:
                _newton_step(R, n, basis_groups, step, space)
                add_rows(K, n, basis, step, pushed)
                slope = curvature = 0.0
                for q in range(size):
                    slope += step[q] * (
                        own_r[basis[q]] - space[_LEVELS, max(basis_groups[q], 0)]
                    )
                    curvature += step[q] * pushed[basis[q]]
                if not 0 < slope < np.inf:
                    break
                # The ridge, or an indefinite K, may have made the step too short.
                length = slope / curvature if curvature > 0 else np.inf
                length = 1.0 if abs(length - 1) < 0.1 else length
            blocking = -1
            for q in range(size):
                k = basis[q]
                room = (ceiling[k] if step[q] > 0 else floor[k]) - own_c[k]
                if abs(step[q]) * length > abs(room):
                    length, blocking = room / step[q], q
            if length == np.inf:
                break
            cholesky.add_multiple(-length, pushed, own_r)

            if blocking < 0:
                left = _centre(own_r, basis, basis_groups, space, pushed)
                if left <= goals[p] or left > last_spread / 2:  # or else step again
                    joining = _worst_violator(
                        own_r,
                        own_c,
                        floor,
                        ceiling,
                        groups,
                        space,
                        max(goals[p], 4 * left),
                    )
                    if joining < 0 and (
                        length == 1 or length == 0 or spread < 2 * left
                    ):
                        blocks.n_rows[p] = size
                        break
                last_spread = np.inf if joining >= 0 else left
            for q in range(size):
                k = basis[q]
                if basis_groups[q] >= 0:
                    own_c[k] = onto_bounds(
                        own_c[k], length * step[q], floor[k], ceiling[k]
                    )
            if blocking >= 0:
                k = basis[blocking]
                own_c[k] = ceiling[k] if step[blocking] > 0 else floor[k]
                cholesky.remove(R, n, size, blocking)
                member_groups[blocking], is_basic[k], n_gone, last_spread = (
                    -1,
                    0,
                    n_gone + 1,
                    np.inf,
                )
        for q in range(blocks.n_rows[p], n):
            member_groups[q] = -1


@_inner
def onto_bounds(value: float, change: float, lower: float, upper: float) -> float:
    """Return value + change, or the bound that it is within rounding of or beyond."""
    rounding = ON_BOUND * (abs(value) + abs(change))
    if value + change + rounding >= upper:
        return upper
    return lower if value + change - rounding <= lower else value + change


@_inner
def _choose_origin(K: Array, basis: Array, origin: Array, shares: Array) -> float:
    """Set each row's mean kernel value with the basis, and return the constant to add."""
    n = len(origin)
    for k in range(n):
        origin[k], shares[k] = 0.0, 1 / len(basis)
    add_rows(K, n, basis, shares, origin)
    grand = trace = 0.0
    for k in basis:
        grand += origin[k] / len(basis)
    for k in range(n):
        trace += abs(K[k * n + k] - 2 * origin[k] + grand) / n
    return grand + (trace or abs(grand) or 1.0)


@_inner
def _append(
    K: Array, R: Array, n: int, basis: Array, groups: Array, space: Array, shift: float
) -> None:
    """Extend R by the last variable of the basis."""
    k, origin, column = (
        basis[len(basis) - 1],
        space[_ORIGIN],
        space[_STEP, : len(basis) - 1],
    )
    for q in range(len(column)):
        column[q] = (groups[q] >= 0) * (
            K[k * n + basis[q]] - origin[basis[q]] - origin[k] + shift
        )
    corner = K[k * n + k] - 2 * origin[k] + shift
    ridge = RIDGE * (abs(K[k * n + k]) + abs(corner))
    cholesky.append(R, n, column, corner + ridge, ridge)


@_inner
def _factorise(
    K: Array, R: Array, n: int, basis: Array, groups: Array, space: Array, shift: float
) -> int:
    """Close up the basis, factorise its block, and return its size."""
    size, origin = 0, space[_ORIGIN]
    for q in range(len(basis)):
        basis[size], groups[size] = basis[q], groups[q]
        size += groups[q] >= 0
    for attempt in range(3 if size >= LAPACK_FROM else 0):
        for q in range(size):
            k = basis[q]
            row, out, own = K[k * n :], R[q * n :], origin[k] - shift
            for other in range(np.uintp(q), np.uintp(size)):
                column = np.uintp(basis[other])
                out[other] = row[column] - origin[column] - own
            out[q] += RIDGE * (1 << 5 * attempt) * (abs(row[k]) + abs(out[q]))
        if cholesky.factorise(R, size, n):
            return size
    for q in range(size):
        _append(K, R, n, basis[: q + 1], groups, space, shift)
    return size


@_inner
def _centre(
    values: Array, basis: Array, groups: Array, space: Array, out: Array
) -> float:
    """Write the basis's values less their groups' means, and return the largest.

    The means are left in `space`, with the groups' sizes.
    """
    levels, counts = space[_LEVELS], space[_COUNTS]
    for g in range(len(space) - _KKT):
        levels[g] = counts[g] = 0.0
    for q in range(len(basis)):
        if groups[q] >= 0:
            counts[groups[q]] += 1
            levels[groups[q]] += (values[basis[q]] - levels[groups[q]]) / counts[
                groups[q]
            ]
    largest = 0.0
    for q in range(len(basis)):
        out[q] = values[basis[q]] - levels[groups[q]] if groups[q] >= 0 else 0.0
        largest = max(largest, abs(out[q]))
    return largest


@_inner
def _newton_step(R: Array, stride: int, groups: Array, x: Array, space: Array) -> None:
    """Overwrite the gradient x with the step that keeps the sums, to the last digit."""
    y = space[_MULTIPLIERS, : len(space) - _KKT]
    for g in range(len(y)):
        y[g] = 0.0
    cholesky.solve_kkt(R, stride, groups, x, y, space[_KKT:])
    for g in range(len(y)):
        total = count = 0.0
        for q in range(len(x)):
            total += x[q] * (groups[q] == g)
            count += groups[q] == g
        for q in range(len(x)):
            x[q] = x[q] - total / count if groups[q] == g else x[q]


@_inner
def _worst_violator(
    r: Array,
    c: Array,
    lower: Array,
    upper: Array,
    groups: Array,
    space: Array,
    least: float,
) -> int:
    """Return the variable to join the basis, or -1 if none exceeds `least`."""
    worst = -1
    for k in range(len(r)):
        if not space[_IS_BASIC, k]:
            if not space[_COUNTS, groups[k]]:  # a group's offset needs a basic variable
                return k
            excess = r[k] - space[_LEVELS, groups[k]]
            if abs(excess) > least and c[k] != (upper[k] if excess > 0 else lower[k]):
                worst, least = k, abs(excess)
    return worst


@jit()
def solve_bases(blocks: Blocks, x: Array) -> None:
    """Overwrite gradients, laid out like the rows of the factors, with Newton steps."""
    corner = 0
    for p in range(len(blocks.n_rows)):
        start, n = blocks.starts[p], blocks.starts[p + 1] - blocks.starts[p]
        stop = start + blocks.n_rows[p]
        _newton_step(
            blocks.R[corner:],
            n,
            blocks.member_groups[start:stop],
            x[start:stop],
            blocks.space,
        )
        corner += n * n


@jit()
def push(K: Array, starts: Array, x: Array, out: Array) -> None:
    """Write each block times its part of x."""
    corner = 0
    for p in range(len(starts) - 1):
        own = x[starts[p] : starts[p + 1]]
        for k in range(len(own)):
            total = 0.0
            for first in range(0, len(own), SUM_RUN):
                total += cholesky.dot(own[first : first + SUM_RUN], K[corner + first :])
            out[starts[p] + k] = total
            corner += len(own)
