"""Threads for one call of fit or predict."""

import _thread
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from queue import SimpleQueue
from typing import Any, Self

import joblib

from skmargin._utils.blas import serial_blas, serial_blas_on_this_thread

_cores = cache(joblib.cpu_count)


def thread_count(n_jobs: int | None) -> int:
    """Resolve `n_jobs`. None means the cores that no sibling task is using."""
    if n_jobs is not None:
        return n_jobs if n_jobs > 0 else max(1, _cores() + 1 + n_jobs)
    if _in_dask_task():  # a cluster has as many task threads as it may use cores
        return 1
    in_worker = bool(joblib.parallel.get_active_backend()[0].nesting_level)
    if in_worker and threading.current_thread() is not threading.main_thread():
        return 1
    # joblib tells each worker process its share of the cores through this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    if share.isdigit():
        return max(1, min(int(share), _cores()))
    return 1 if in_worker else _cores()


def _in_dask_task() -> bool:
    get_worker = getattr(sys.modules.get("distributed"), "get_worker", None)
    try:
        return get_worker is not None and get_worker() is not None
    except ValueError:
        return False


class _Cancelled(BaseException):
    """Ends an item's work after a `map` around it failed or was interrupted."""


class _Job:
    """One `map` that has help. The team's lock guards its counts."""

    def __init__(
        self, function: Callable[[Any], Any], items: Sequence[Any], outer: _Job | None
    ) -> None:
        self.function: Any = function
        self.items = items
        self.outer = outer
        self.results: list[Any] = [None] * len(items)
        self.positions = iter(range(len(items)))
        self.errors: list[BaseException] = []
        self.failed = False
        self.invited = 0  # helpers that have yet to turn up
        self.working = 0
        self.finished: Any = None  # a held lock, once the caller waits for helpers

    def let_go(self) -> None:
        """Drop the caller's objects, since a helper may hold on to the job."""
        self.function, self.items, self.results, self.errors = None, (), [], []


class Team:
    """The threads of one call; none outlives the `with` block.

    `map` may nest: an inner call takes whichever threads are idle at that moment.
    """

    def __init__(self, n_jobs: int | None = 1, limit_blas: bool = True) -> None:
        self._limit_blas = limit_blas
        self.size = thread_count(n_jobs)
        self._idle = self.size - 1  # cores; a waiting caller lends its own
        self._spare = 0  # threads with no job to go to
        self._lock = threading.Lock()
        self._running: list[_thread.LockType] = []  # each held until its thread ends
        self._invitations: SimpleQueue[_Job | None] = SimpleQueue()
        self._jobs: dict[int, _Job | None] = {}  # each thread's innermost
        self._any_failed = False
        self._closed = False

    def __enter__(self) -> Self:
        try:
            if self._limit_blas:
                serial_blas.hold(self)
        except BaseException:
            serial_blas.release(self)
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            with self._lock:
                self._closed = True
            self._invitations.put(None)
            for running in self._running:
                running.acquire()
        finally:
            if self._limit_blas:
                serial_blas.release(self)

    @contextmanager
    def lent_to_blas(self) -> Iterator[None]:
        """Give BLAS its threads back for a while, unless ours are at work."""
        is_idle = self._idle == self.size - 1 > 0 and not any(self._jobs.values())
        if lent := is_idle and self._limit_blas:
            serial_blas.release(self)
        try:
            yield
        finally:
            if lent:
                serial_blas.hold(self)

    @property
    def has_idle(self) -> bool:
        """Whether a `map` begun now would get help."""
        return self._idle > 0

    def checkpoint(self) -> None:
        """Stop here if an enclosing `map` has failed. Long work calls this often."""
        if self._any_failed or self._closed:
            job = self._jobs.get(threading.get_ident())
            while job is not None:
                if job.failed or self._closed:
                    raise _Cancelled
                job = job.outer

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Sequence[Item]
    ) -> list[Result]:
        """Apply `function` to each item, on this thread and any idle ones.

        The first error cancels the other items, and is raised once they have stopped.
        """
        if len(items) < 2 or self._idle <= 0 or self._closed:
            results = []
            for item in items:
                self.checkpoint()
                results.append(function(item))
            return results
        job = _Job(function, items, self._jobs.get(threading.get_ident()))
        try:
            self._invite(job)
            self._drain(job)
            self._wait_for(job)
            if job.errors:
                raise job.errors[0]
            return job.results
        except BaseException:  # Ctrl-C may also come while waiting
            job.failed = self._any_failed = True
            raise
        finally:
            job.let_go()

    def _invite(self, job: _Job) -> None:
        with self._lock:
            for _ in range(min(len(job.items) - 1, self._idle)):
                if not (self._spare or self._add_thread()):
                    break
                self._spare -= 1
                self._idle -= 1
                job.invited += 1
                self._invitations.put(job)

    def _add_thread(self) -> bool:
        if self._closed:
            return False
        running = threading.Lock()
        running.acquire()
        try:
            # `threading.Thread.start` would wait for the new thread to be scheduled.
            _thread.start_new_thread(self._serve, (running,))
        except RuntimeError:  # the system has none left, or Python is shutting down
            return False
        self._running.append(running)
        self._spare += 1
        return True

    def _drain(self, job: _Job) -> None:
        thread = threading.get_ident()
        before = self._jobs.get(thread)
        try:
            self._jobs[thread] = job
            for position in job.positions:
                self.checkpoint()
                job.results[position] = job.function(job.items[position])
        except BaseException as error:
            job.errors.append(error)  # ahead of the cancellations that it causes
            job.failed = self._any_failed = True
        finally:
            self._jobs[thread] = before

    def _wait_for(self, job: _Job) -> None:
        """Wait for the helpers that are at work, but not for those still waking up."""
        with self._lock:
            self._idle += job.invited
            self._spare += job.invited
            job.invited = 0
            if not job.working:
                return
            job.finished = threading.Lock()
            job.finished.acquire()
            self._idle += 1
        job.finished.acquire()

    def _serve(self, running: _thread.LockType) -> None:
        try:
            with serial_blas_on_this_thread():
                while (job := self._invitations.get()) is not None:
                    self._help(job)
            self._invitations.put(None)  # for the next thread
        finally:
            running.release()

    def _help(self, job: _Job) -> None:
        with self._lock:
            if not job.invited:
                return
            job.invited -= 1
            job.working += 1
        self._drain(job)
        with self._lock:
            job.working -= 1
            self._spare += 1
            if job.finished is not None and not job.working:
                job.finished.release()  # the caller takes this core
            else:
                self._idle += 1
