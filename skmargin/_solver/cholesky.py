"""Cholesky factors M = RᵀR, and the KKT systems that they solve, for compiled code.

R is upper triangular, in a flat array whose rows are `stride` apart.
"""

import ctypes
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, lower_builtin, type_callable

from skmargin._utils.jit import jit
from skmargin._utils.typing import Array

# SciPy's Python wrapper holds the GIL, and the LAPACK inside CVXOPT is old and slow.
_ADDRESS = get_cython_function_address("scipy.linalg.cython_lapack", "dpotrf")
binding.add_symbol("skmargin_dpotrf", _ADDRESS)
_dpotrf = ctypes.CFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_void_p] * 4)(_ADDRESS)
_inner = jit(no_cpython_wrapper=True, fastmath={"reassoc", "contract"})


def factorise(matrix: Array, size: int, stride: int) -> bool:
    """Overwrite a matrix's upper triangle with R, and say if it is positive definite."""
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


@lower_builtin(factorise, types.Array, types.Integer, types.Integer)
def _generate_factorise(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, values[0]).data
    side, size, stride, info = (
        cgutils.alloca_once_value(builder, value)
        for value in (ir.IntType(8)(ord("L")), *values[1:], ir.IntType(64)(0))
    )
    arguments = side, size, data, stride, info
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
    builder.call(
        cgutils.get_or_insert_function(builder.module, kind, "skmargin_dpotrf"),
        arguments,
    )
    return cgutils.is_null(builder, builder.load(info))


@_inner
def dot(x: Array, y: Array) -> float:
    """Return x·y over the length of x."""
    total = 0.0
    for k in range(len(x)):
        total += x[k] * y[k]
    return total


@_inner
def add_multiple(factor: float, x: Array, y: Array) -> None:
    """Add factor * x to y, over the length of y."""
    for k in range(len(y)):
        y[k] += factor * x[k]


@_inner
def solve_transposed(R: Array, stride: int, x: Array) -> None:
    """Overwrite x with R⁻ᵀx."""
    for i in range(len(x)):
        x[i] /= R[i * stride + i]
        add_multiple(-x[i], R[i * stride + i + 1 :], x[i + 1 :])


@_inner
def solve_upper(R: Array, stride: int, x: Array) -> None:
    """Overwrite x with R⁻¹x."""
    for i in range(len(x) - 1, -1, -1):
        x[i] = (x[i] - dot(x[i + 1 :], R[i * stride + i + 1 :])) / R[i * stride + i]


@_inner
def append(R: Array, stride: int, column: Array, corner: float, least: float) -> None:
    """Extend R for a new last row of M. Its squared pivot is kept to at least `least`."""
    size = len(column)
    solve_transposed(R, stride, column)
    for i in range(size):
        R[i * stride + size] = column[i]
    R[size * stride + size] = np.sqrt(max(corner - dot(column, column), least))


@_inner
def remove(R: Array, stride: int, size: int, gone: int) -> None:
    """Make row `gone` of M a row of the identity, by Givens rotations."""
    spare = R[gone * stride : gone * stride + size]
    for i in range(gone + 1, size):
        row, rest = R[i * stride + i : i * stride + size], spare[i:]
        length = np.sqrt(row[0] * row[0] + rest[0] * rest[0])
        cosine, sine = row[0] / length, rest[0] / length
        for k in range(len(row)):
            row[k], rest[k] = (
                cosine * row[k] + sine * rest[k],
                cosine * rest[k] - sine * row[k],
            )
        rest[0] = 0.0
    for i in range(gone):
        R[i * stride + gone] = 0.0
    spare[gone] = 1.0


@jit(fastmath={"contract"})
def solve_kkt(
    R: Array, stride: int, groups: Array, x: Array, y: Array, space: Array
) -> None:
    """Solve [RᵀR, Aᵀ; A, 0] for the right-hand side (x, y), in place.

    Row g of A adds up the variables of group g. The columns of R⁻ᵀAᵀ are made
    orthonormal, which does not square their condition number. `space` has a row for
    each group, as long as x and y together.
    """
    size, n_groups = len(x), len(y)
    solve_transposed(R, stride, x)
    for g in range(n_groups):
        column, shares = space[g, :size], space[g, size:]
        for k in range(size):
            column[k] = groups[k] == g
        solve_transposed(R, stride, column)
        for h in range(g):
            shares[h] = dot(column, space[h])
            add_multiple(-shares[h], space[h], column)
            y[g] -= shares[h] * y[h]
        shares[g] = np.sqrt(dot(column, column)) or 1.0
        for k in range(size):
            column[k] /= shares[g]
        y[g] /= shares[g]
    for g in range(n_groups):
        y[g] = dot(x, space[g]) - y[g]
        add_multiple(-y[g], space[g], x)
    solve_upper(R, stride, x)
    for g in range(n_groups - 1, -1, -1):
        y[g] /= space[g, size + g]
        add_multiple(-y[g], space[g, size:], y[:g])
