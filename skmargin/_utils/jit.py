"""How the package compiles its loops.

Functions called from Python return numbers or nothing: Ctrl-C during a call that
returns arrays surfaces as a SystemError. Under NUMBA_DISABLE_JIT=1 they run as plain
Python, where a narrow integer does not widen by itself.
"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, lower_builtin, type_callable

from skmargin._utils.jit_cache import DiskCache
from skmargin._utils.typing import Array

_INTERPRETED = bool(numba.config.DISABLE_JIT)  # type: ignore[attr-defined]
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

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        if _INTERPRETED:
            return _interpreted(function)
        dispatcher: Any = numba.njit(**_DEFAULTS | options)(function)
        # A constant argument would otherwise get a compilation of its own.
        template = dispatcher.get_call_template
        dispatcher.get_call_template = lambda types, keywords: template(
            tuple(map(numba.types.unliteral, types)), keywords
        )
        dispatcher._compile_for_args = _shielded(dispatcher._compile_for_args)
        if DiskCache.covers(function):
            dispatcher._cache = DiskCache(function)
        return dispatcher

    return decorate


def _shielded(compile_for: Callable[..., Any]) -> Callable[..., Any]:
    """Compile away from the main thread, which is the one that Ctrl-C reaches.

    Inside numba an interrupt may be swallowed, or leave LLVM's lock held for good.
    """

    def shielded(*args: Any) -> Any:
        if threading.current_thread() is not threading.main_thread():
            return compile_for(*args)
        compiler = ThreadPoolExecutor(1)
        try:
            compiled = compiler.submit(compile_for, *args)
        except RuntimeError:  # no thread is left, or Python is shutting down
            return compile_for(*args)
        compiled.exception()  # waits, and unlike `shutdown` may be interrupted safely
        compiler.shutdown()
        return compiled.result()

    return shielded


def _interpreted(function: Callable[..., Any]) -> Callable[..., Any]:
    """As in compiled code, overflow in silence and give records attributes."""

    def adapt(value: Any) -> Any:
        if hasattr(value, "_make"):  # a named tuple
            return value._make(map(adapt, value))
        has_fields = isinstance(value, np.ndarray) and value.dtype.names
        return value.view(np.recarray) if has_fields else value

    @wraps(function)
    def interpret(*args: Any, **kwargs: Any) -> Any:
        with np.errstate(all="ignore"):
            return function(*map(adapt, args), **kwargs)

    return interpret


def read_only(array: Array) -> Array:
    """Return a read-only view, so that memory maps and arrays share one compilation."""
    view = array.view()
    view.flags.writeable = False
    return view


def pointer(array: Any, offset: int) -> Any:
    """Return array[offset:], which in compiled code is a bare address.

    That has no length and no negative indices. In return it compiles several times
    faster than a slice, and its loops vectorise.
    """
    return array.reshape(-1)[offset:]


@type_callable(pointer)
def _type_pointer(context: Any) -> Any:
    return lambda array, offset: numba.types.CPointer(array.dtype)


@lower_builtin(pointer, numba.types.Any, numba.types.Integer)
def _generate_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    (kind, index_kind), (address, offset) = signature.args, values
    if isinstance(kind, numba.types.Array):
        assert kind.layout == "C"
        address = context.make_array(kind)(context, builder, address).data
    offset = context.cast(builder, offset, index_kind, numba.intp)
    return builder.gep(address, [offset], inbounds=True)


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


prefetch: Any = (lambda array, index: None) if _INTERPRETED else intrinsic(_prefetch)
