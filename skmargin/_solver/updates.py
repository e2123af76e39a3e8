"""The compiled part of `Iterate`: changes of residuals, with their worst-case errors.

`state` is t, r, error and c, and `bounds` is each variable's reach and the error of its
products per unit of mass, which is the sum of reach * |weight|. `rows` ascend.
"""

import math

from skmargin._solver.precision import EPSILON, ON_BOUND
from skmargin._utils.jit import jit, pointer
from skmargin._utils.typing import Array, Pointer

# A step of SMO adds at most two terms and one update to a residual's roundings.
# The update may also put multipliers on their bounds, unseen by the residual.
_PER_STEP = 16 * EPSILON + 2 * ON_BOUND


@jit(no_cpython_wrapper=True)
def _mass(reach: Pointer, c: Pointer, first: int, last: int) -> float:
    total = 0.0
    for k in range(first, last):
        total += reach[k] * abs(c[k])
    return total


@jit()
def accept(
    starts: Array,
    state: tuple[Array, ...],
    bounds: tuple[Array, Array],
    rows: Array,
    products: Array,
) -> None:
    """Set these residuals from their values of Kc."""
    t, r, error = pointer(state[0], 0), pointer(state[1], 0), pointer(state[2], 0)
    p, last, mass = 0, 0, 0.0
    for at in range(len(rows)):
        k = rows[at]
        if k >= last:
            while starts[p + 1] <= k:
                p += 1
            last = starts[p + 1]
            mass = _mass(pointer(bounds[0], 0), pointer(state[3], 0), starts[p], last)
        r[k] = t[k] - products[at]
        error[k] = pointer(bounds[1], 0)[k] * mass + EPSILON * abs(r[k])


@jit()
def follow_smo(
    starts: Array,
    state: tuple[Array, ...],
    bounds: tuple[Array, Array],
    travel: Array,
    steps: Array,
    inexact: Array,
    by_cvxopt: Array,
) -> None:
    """Widen the errors by the rounding of the kernel, and of these many steps."""
    t, error, travelled = pointer(state[0], 0), pointer(state[2], 0), pointer(travel, 0)
    reach, rounding = pointer(bounds[0], 0), pointer(bounds[1], 0)
    for p in range(len(by_cvxopt)):
        mass = _mass(reach, pointer(state[3], 0), starts[p], starts[p + 1])
        for k in range(starts[p], starts[p + 1]):
            if travelled[k]:
                sizes = reach[k] * (mass + travelled[k]) + abs(t[k])
                error[k] += rounding[k] * travelled[k] + _PER_STEP * steps[p] * sizes
                inexact[k], by_cvxopt[p] = True, False


@jit()
def move(
    starts: Array,
    state: tuple[Array, ...],
    bounds: tuple[Array, Array],
    rows: Array,
    values: Array,
    pushed: Array,
    is_definite: bool,
    inexact: Array,
) -> None:
    """Set these multipliers, given K[rows, rows] @ their change d.

    Another row's residual moves by at most its reach times d's mass. With a definite
    kernel, Cauchy-Schwarz puts the square root of dᵀKd in place of that mass.
    """
    r, error, c = pointer(state[1], 0), pointer(state[2], 0), pointer(state[3], 0)
    reach, rounding, listed = (
        pointer(bounds[0], 0),
        pointer(bounds[1], 0),
        pointer(rows, 0),
    )
    at = 0
    for p in range(len(starts) - 1):
        first, mass, energy, doubt = at, 0.0, 0.0, 0.0
        while at < len(rows) and listed[at] < starts[p + 1]:
            k, push = listed[at], pushed[at]
            change = values[at] - c[k]
            c[k], r[k], at = values[at], r[k] - push, at + 1
            mass, doubt = (
                mass + reach[k] * abs(change),
                doubt + rounding[k] * abs(change),
            )
            energy += change * push + (len(rows) + 2) * EPSILON * abs(change * push)
        effect = math.sqrt(max(energy + doubt * mass, 0.0)) if is_definite else mass
        for k in range(starts[p], starts[p + 1] if mass else 0):
            if first < at and listed[first] == k:
                error[k] += rounding[k] * mass + EPSILON * abs(r[k])
                first += 1
            else:
                error[k] += reach[k] * effect
                inexact[k] = True
