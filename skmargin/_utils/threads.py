"""Threads for one call of fit or predict."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any, Self, TypeVar

import joblib

from skmargin._utils.blas import limit_this_thread, serial_blas

Item = TypeVar("Item")
Result = TypeVar("Result")

_cores = cache(joblib.cpu_count)


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`. None means the cores that no joblib sibling is using."""
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)
    in_worker = bool(joblib.parallel.get_active_backend()[0].nesting_level)
    if in_worker and threading.current_thread() is not threading.main_thread():
        return 1
    # joblib tells each worker process its share of the cores through this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    if share.isdigit():
        return max(1, min(int(share), _cores()))
    return 1 if in_worker else _cores()


class _Cancelled(Exception):
    """Ends a thread's work after another thread failed or was interrupted."""


class Team:
    """The threads of one call; none outlives the `with` block.

    `map` may nest: an inner call takes whichever threads are idle at that moment.
    """

    def __init__(self, n_jobs: int | None = 1, limit_blas: bool = True) -> None:
        self._limit_blas = limit_blas
        self.size = thread_count(n_jobs)
        self._idle = self.size - 1
        self._lock = threading.Lock()
        self._pool: ThreadPoolExecutor | None = None
        self._failure: BaseException | None = None

    def __enter__(self) -> Self:
        try:
            if self._limit_blas:
                serial_blas.hold(self)
        except BaseException:
            serial_blas.release(self)
            raise
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, trace: object
    ) -> None:
        self._failure = self._failure or error
        try:
            if self._pool is not None:
                self._pool.shutdown()
        finally:
            serial_blas.release(self)
        if isinstance(error, _Cancelled) and self._failure is not None:
            raise self._failure from None

    @property
    def has_idle(self) -> bool:
        """Whether a `map` begun now would get help."""
        return self._idle > 0

    def checkpoint(self) -> None:
        """Stop here if the call has failed. Long work calls this every so often."""
        if self._failure is not None:
            raise _Cancelled

    def map(
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Apply `function` to each item, on this thread and any idle ones."""
        results: list[Any] = [None] * len(items)
        positions = iter(range(len(items)))

        def drain() -> None:
            try:
                for position in positions:
                    self.checkpoint()
                    results[position] = function(items[position])
            except BaseException as error:
                self._failure = self._failure or error
                raise

        helpers = self._recruit(drain, len(items) - 1)
        drain()
        if helpers:
            self._count_idle(+1)  # lend this core to nested calls while waiting
            for helper in helpers:
                helper.result()
            self._count_idle(-1)
        return results

    def _recruit(self, work: Callable[[], None], wanted: int) -> list[Future[None]]:
        if wanted <= 0 or self._idle <= 0:
            return []

        def help_out() -> None:
            work()
            self._count_idle(+1)

        with self._lock:
            count = max(0, min(wanted, self._idle))
            self._idle -= count
            if self._pool is None:
                # Waiting threads lend their cores, so threads may outnumber cores.
                self._pool = ThreadPoolExecutor(
                    4 * self.size, "skmargin", limit_this_thread
                )
            return [self._pool.submit(help_out) for _ in range(count)]

    def _count_idle(self, change: int) -> None:
        with self._lock:
            self._idle += change
