"""LAPACK's Cholesky factorisation, in place and without the GIL.

SciPy's Python wrapper holds the GIL, and the BLAS inside CVXOPT is old and slow.
"""

import ctypes

import numpy as np
from numba.extending import get_cython_function_address

from skmargin._utils.jit import jit
from skmargin._utils.typing import Array

_INT = ctypes.POINTER(ctypes.c_int)
_dpotrf = ctypes.CFUNCTYPE(None, ctypes.c_char_p, _INT, ctypes.c_void_p, _INT, _INT)(
    get_cython_function_address("scipy.linalg.cython_lapack", "dpotrf")
)


def factorise(matrix: Array) -> None:
    """Overwrite a symmetric C-ordered float64 matrix with its upper Cholesky factor.

    Failure is an ArithmeticError, which is what CVXOPT expects of a KKT solver.
    """
    size, info = ctypes.c_int(len(matrix)), ctypes.c_int()
    _dpotrf(b"L", size, matrix.ctypes.data, size, info)
    if info.value:
        raise ArithmeticError("The matrix is not positive definite.")


@jit(fastmath={"reassoc", "contract"})
def solve(factor: Array, x: Array) -> None:
    """Overwrite x with (RᵀR)⁻¹x, for the upper triangular R in `factor`."""
    for i in range(len(x)):
        value = x[i] = x[i] / factor[i, i]
        row, rest = factor[i, i + 1 :], x[i + 1 :]
        for j in range(len(row)):
            rest[j] -= value * row[j]
    for i in range(len(x) - 1, -1, -1):
        row, rest, value = factor[i, i + 1 :], x[i + 1 :], x[i]
        for j in range(len(row)):
            value -= row[j] * rest[j]
        x[i] = value / factor[i, i]


@jit(_nrt=True)
def solve_with_sum(factor: Array, x: Array, y: Array) -> None:
    """Solve [RᵀR, 1; 1ᵀ, 0] for the right-hand side (x, y), in place."""
    balance = np.empty(len(x))
    for i in range(len(x)):
        balance[i] = 1
    solve(factor, balance)
    excess, weight = -y[0], 0.0
    for i in range(len(x)):
        excess += balance[i] * x[i]
        weight += balance[i]
    y[0] = excess / weight
    for i in range(len(x)):
        x[i] -= y[0]
    solve(factor, x)
