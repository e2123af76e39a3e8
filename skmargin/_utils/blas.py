"""Hold BLAS to one thread while the package runs threads of its own."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

type _Limits = list[tuple[Any, int]]


@cache
def _libraries(per_thread: bool) -> list[Any]:
    """Return the libraries whose limit may be each thread's own, or the other ones."""
    return [
        library
        for library in ThreadpoolController().select(user_api="blas").lib_controllers
        if per_thread
        == (
            library.internal_api in ("mkl", "blis")
            or getattr(library, "threading_layer", "") == "openmp"
        )
    ]


def _above_one(per_thread: bool) -> _Limits:
    """Return the limits that need lowering.

    Never restoring a 1 keeps this right where a limit taken for a thread's own is in
    fact shared, as in older releases of BLIS.
    """
    return [
        (library, threads)
        for library in _libraries(per_thread)
        if (threads := library.get_num_threads()) != 1
    ]


def _apply(limits: _Limits, threads: int | None = None) -> None:
    for library, own in limits:
        library.set_num_threads(threads or own)
        if hasattr(library, "clear_controlling_thread"):
            # Or threadpoolctl would ignore other threads' requests from now on.
            library.clear_controlling_thread()


@contextmanager
def serial_blas_on_this_thread() -> Iterator[None]:
    """Limit a helper thread, whose team already holds the shared limits."""
    limits = _above_one(per_thread=True)
    _apply(limits, 1)
    try:
        yield
    finally:
        _apply(limits)


class _SerialBlas:
    """Counts the holders, so that overlapping fits restore the limits only once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders: dict[object, _Limits] = {}
        self._shared: _Limits = []

    def hold(self, holder: object) -> None:
        with self._lock:
            self._holders[holder] = _above_one(per_thread=True)
            _apply(self._holders[holder], 1)
            if not self._shared:
                self._shared = _above_one(per_thread=False)
                _apply(self._shared, 1)

    def release(self, holder: object) -> None:
        with self._lock:
            _apply(self._holders.pop(holder, []))
            if not self._holders:
                _apply(self._shared)
                self._shared = []

    def reset_after_fork(self) -> None:
        """Forget the parent's holders, whose threads do not exist in the child."""
        self._lock = threading.Lock()
        self._holders.clear()
        self.release(None)


serial_blas = _SerialBlas()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=serial_blas.reset_after_fork)
