"""How the package compiles its loops.

Functions called from Python return numbers or nothing: Ctrl-C during a call that
returns arrays surfaces as a SystemError. numba keys its disk cache on a function's own
file, so delete the `*.nbi` files after editing one that another file's code calls.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from llvmlite import ir
from numba.extending import intrinsic

from skmargin._utils.typing import Array

_DEFAULTS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def jit(**options: Any) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Compile on first use, without the GIL, and cache on disk where possible.

    A function that allocates arrays needs `_nrt=True`. The rest compile faster without.
    """
    compile_with: Any = partial(numba.njit, **_DEFAULTS | options)

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        try:
            return compile_with(cache=True)(function)
        except RuntimeError:  # no folder is writeable
            return compile_with()(function)

    return decorate


def read_only(array: Array) -> Array:
    """Return a read-only view, so that memory maps and arrays share one compilation."""
    view = array.view()
    view.flags.writeable = False
    return view


def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    """Ask the processor to start loading array[index]."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        view = context.make_array(array)(context, builder, arguments[0])
        pointer, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        address = builder.bitcast(builder.gep(view.data, [arguments[1]]), pointer)
        function = builder.module.declare_intrinsic(
            "llvm.prefetch",
            [pointer],
            ir.FunctionType(ir.VoidType(), [pointer, flag, flag, flag]),
        )
        builder.call(function, [address, flag(0), flag(3), flag(1)])

    return numba.void(array, index), generate


prefetch: Any = intrinsic(_prefetch)
