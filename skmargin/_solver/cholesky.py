"""Cholesky factors M = RᵀR, and the KKT systems that they solve, for compiled code.

R is upper triangular, in a flat array whose rows are `stride` apart.
"""

import ctypes
import math
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, lower_builtin, type_callable

from skmargin._utils.jit import jit, pointer
from skmargin._utils.typing import Array, Pointer

# SciPy's Python wrapper holds the GIL, and the LAPACK inside CVXOPT is old and slow.
_ADDRESS = get_cython_function_address("scipy.linalg.cython_lapack", "dpotrf")
binding.add_symbol("skmargin_dpotrf", _ADDRESS)
_dpotrf = ctypes.CFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_void_p] * 4)(_ADDRESS)
_inner = jit(no_cpython_wrapper=True, fastmath={"reassoc", "contract"})


def factorise(matrix: Pointer, size: int, stride: int) -> bool:
    """Overwrite a matrix's upper triangle with R, if it is positive definite."""
    # Little-endian 64-bit integers suit a LAPACK with either width of integer.
    n, step, info = (ctypes.c_int64(value) for value in (size, stride, 0))
    _dpotrf(
        b"L",
        ctypes.byref(n),
        matrix.ctypes.data,
        ctypes.byref(step),
        ctypes.byref(info),
    )
    return not info.value


type_callable(factorise)(lambda context: lambda matrix, size, stride: types.boolean)


@lower_builtin(factorise, types.CPointer, types.Integer, types.Integer)
def _generate_factorise(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    side, size, stride, info = (
        cgutils.alloca_once_value(builder, value)
        for value in (ir.IntType(8)(ord("L")), *values[1:], ir.IntType(64)(0))
    )
    arguments = side, size, values[0], stride, info
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(
        cgutils.get_or_insert_function(builder.module, kind, "skmargin_dpotrf"),
        arguments,
    )
    return cgutils.is_null(builder, builder.load(info))


@_inner
def dot(x: Pointer, y: Pointer, count: int) -> float:
    """Return x·y."""
    total = 0.0
    for k in range(count):
        total += x[k] * y[k]
    return total


@_inner
def add_multiple(factor: float, x: Pointer, y: Pointer, count: int) -> None:
    """Add factor * x to y."""
    for k in range(count):
        y[k] += factor * x[k]


@_inner
def _solve_transposed(R: Pointer, stride: int, x: Pointer, size: int) -> None:
    for i in range(size):
        x[i] /= R[i * stride + i]
        add_multiple(
            -x[i], pointer(R, i * stride + i + 1), pointer(x, i + 1), size - i - 1
        )


@_inner
def append(
    R: Pointer, stride: int, size: int, column: Pointer, corner: float, least: float
) -> None:
    """Extend R for a new last row of M, with a squared pivot of at least `least`."""
    _solve_transposed(R, stride, column, size)
    for i in range(size):
        R[i * stride + size], corner = column[i], corner - column[i] * column[i]
    R[size * stride + size] = math.sqrt(max(corner, least))


@_inner
def remove(R: Pointer, stride: int, size: int, gone: int) -> None:
    """Make row `gone` of M a row of the identity, by Givens rotations."""
    spare = pointer(R, gone * stride)
    for i in range(gone + 1, size):
        row = pointer(R, i * stride)
        length = math.sqrt(row[i] * row[i] + spare[i] * spare[i])
        cosine, sine = row[i] / length, spare[i] / length
        for k in range(i, size):
            row[k], spare[k] = (
                cosine * row[k] + sine * spare[k],
                cosine * spare[k] - sine * row[k],
            )
        spare[i] = 0.0
    for i in range(gone):
        R[i * stride + gone] = 0.0
    spare[gone] = 1.0


@jit(no_cpython_wrapper=True, fastmath={"contract"})
def solve_kkt(
    R: Pointer,
    stride: int,
    size: int,
    groups: Pointer,
    n_groups: int,
    x: Pointer,
    y: Pointer,
    space: Pointer,
) -> None:
    """Solve [RᵀR, Aᵀ; A, 0] for the right-hand side (x, y), in place.

    Row g of A adds up the variables of group g. Gram-Schmidt makes the columns of R⁻ᵀAᵀ
    orthonormal, which does not square their condition number, and then takes them out
    of R⁻ᵀx. `space` has room for a copy of x and y for each group.
    """
    room = size + n_groups
    for g in range(n_groups + 1):
        column = pointer(space, g * room) if g < n_groups else x
        shares = pointer(column, size) if g < n_groups else y
        for k in range(size if g < n_groups else 0):
            column[k] = groups[k] == g
        _solve_transposed(R, stride, column, size)
        for h in range(g):
            share = dot(column, pointer(space, h * room), size)
            if g < n_groups:
                y[g] -= share * y[h]
            shares[h] = share if g < n_groups else share - y[h]
            add_multiple(-shares[h], pointer(space, h * room), column, size)
        if g < n_groups:
            shares[g] = math.sqrt(dot(column, column, size)) or 1.0
            y[g] /= shares[g]
            for k in range(size):
                column[k] /= shares[g]
    for i in range(size - 1, -1, -1):
        known = dot(pointer(x, i + 1), pointer(R, i * stride + i + 1), size - i - 1)
        x[i] = (x[i] - known) / R[i * stride + i]
    for g in range(n_groups - 1, -1, -1):
        y[g] /= space[g * room + size + g]
        for h in range(g):
            y[h] -= y[g] * space[g * room + size + h]


@jit()
def solve_whole_kkt(R: Array, groups: Array, x: Array, y: Array, space: Array) -> None:
    """Call `solve_kkt` from Python, on a square factor."""
    size, parts = len(x), (pointer(x, 0), pointer(y, 0), pointer(space, 0))
    solve_kkt(pointer(R, 0), size, size, pointer(groups, 0), len(y), *parts)
