"""How the package compiles its loops.

numba keys its disk cache on a function's own file, so a compiled function calls only
compiled functions of the same file. Those called from Python return a scalar or
nothing: Ctrl-C during a call that returns arrays surfaces as a SystemError.
"""

from collections.abc import Callable
from typing import Any

import numba

from skmargin._typing import Array


def jit(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile on first use, without the GIL, and cache on disk where possible."""
    options = {
        "nogil": True,
        "error_model": "numpy",
        "no_cfunc_wrapper": True,
    } | options

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # no folder is writeable
            return numba.njit(**options)(function)

    return decorate


def read_only(array: Array) -> Array:
    """Return a read-only view, so that memory maps and arrays share one compilation."""
    view = array.view()
    view.flags.writeable = False
    return view
