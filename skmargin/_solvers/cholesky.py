"""LAPACK's Cholesky factorisation, in place and without the GIL.

SciPy's Python wrapper holds the GIL, and the BLAS inside CVXOPT is old and slow.
"""

import ctypes

from numba.extending import get_cython_function_address
from scipy.linalg.lapack import dpotrs

from skmargin._typing import Array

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


def solve(factor: Array, right_side: Array) -> Array:
    """Solve RᵀR x = `right_side` for the upper triangular R in `factor`."""
    return dpotrs(factor.T, right_side, lower=1)[0]
