"""Threads, processes and interruption."""

import multiprocessing
import signal
import subprocess
import sys
import threading
import time
import traceback
import weakref
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, values
from sklearn.base import clone
from threadpoolctl import threadpool_info

from skmargin import (
    KernelNuSVC,
    KernelNuSVR,
    KernelOneClassSVM,
    KernelPerceptronClassifier,
    KernelSVC,
    KernelSVCCV,
    KernelSVR,
    PerceptronClassifier,
)
from skmargin._kernels.coefficients import Coefficients
from skmargin._utils import blas, threads
from skmargin._utils.threads import Team, thread_count

X, Y = blobs(3000, 60, classes=3)  # over a megabyte, so that joblib maps it


def fitted_values(rows=X, n_jobs=2):
    return KernelSVC(n_jobs=n_jobs).fit(rows, Y).decision_function(rows[:500])


def blas_limits():
    return [library["num_threads"] for library in threadpool_info()]


@pytest.fixture(scope="module")
def alone():
    return fitted_values()


def test_repeating_a_fit_gives_the_identical_model(alone):
    assert_array_equal(fitted_values(), alone)


@pytest.mark.parametrize("n_jobs", [1, 5, -1])
def test_thread_counts_agree(alone, n_jobs):
    assert_allclose(fitted_values(n_jobs=n_jobs), alone, atol=1e-3)


def test_overlapping_fits_in_threads(alone):
    before = blas_limits()
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(fitted_values, [X] * 8)), [alone] * 8)
    assert blas_limits() == before


def test_a_callable_kernel_has_all_of_blas_for_its_one_large_call():
    before, seen = blas_limits(), {}

    def kernel(left, right):
        seen[len(left)] = blas_limits()
        return left @ right.T

    KernelSVC(kernel=kernel, n_jobs=2).fit(X[:300], Y[:300])
    assert seen[300] == blas_limits() == before


def test_loky_workers_on_read_only_memory_maps(alone):
    def work(rows):
        assert isinstance(rows, np.memmap) and not rows.flags.writeable
        return KernelSVC(n_jobs=2).fit(rows, Y).decision_function(rows[:500])

    results = joblib.Parallel(2)(joblib.delayed(work)(X) for _ in range(2))
    assert_array_equal(results, [alone] * 2)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_fork(alone):
    with Team(2), multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(fitted_values).get(120), alone)


@pytest.mark.parametrize("backend", ["loky", "threading"])
def test_joblib_workers_do_not_oversubscribe(backend):
    parallel = joblib.Parallel(joblib.cpu_count(), backend=backend)
    assert parallel(joblib.delayed(thread_count)(None) for _ in range(2)) == [1, 1]


def test_a_dask_task_takes_one_thread():
    from distributed import Client

    options = {"processes": False, "dashboard_address": None, "threads_per_worker": 2}
    with Client(**options) as client, joblib.parallel_config("dask"):
        assert client.submit(thread_count, None).result() == 1
        tasks = (joblib.delayed(thread_count)(None) for _ in range(2))
        assert joblib.Parallel(2)(tasks) == [1, 1]


def test_a_thread_that_outlives_the_main_one():
    code = """if True:
        import threading
        from skmargin._utils.threads import Team

        def late():
            threading.main_thread().join()
            with Team(2) as team:
                print(team.map(abs, [-1, -2, -3]))

        threading.Thread(target=late).start()
    """
    printed = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert printed == "[1, 2, 3]\n"


def test_works_alone_when_no_thread_can_start(monkeypatch):
    def refuse(*arguments):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads._thread, "start_new_thread", refuse)
    with Team(3) as team:
        assert team.map(abs, [-1, -2, -3]) == [1, 2, 3]


@pytest.mark.parametrize("size", [1, 2, 5])
def test_nested_maps_stay_within_the_team_and_give_every_core_back(size):
    running, counts = [], []

    def total(depth):
        if depth:
            return sum(team.map(total, [depth - 1] * 3))
        running.append(None)
        counts.append(len(running))
        time.sleep(1e-4)
        running.pop()
        return 1

    with Team(size) as team:
        assert total(5) == 3**5
        assert max(counts) <= size
        together = threading.Barrier(size, timeout=60)
        arrivals = team.map(lambda _: together.wait(), range(size))
    assert sorted(arrivals) == list(range(size))


def test_map_keeps_neither_items_nor_results():
    together = threading.Barrier(2, timeout=60)

    def work(item):
        together.wait()
        return item + 1

    with Team(2) as team:
        items = [np.zeros(1), np.zeros(1)]
        results = team.map(work, items)
        watched = [weakref.ref(array) for array in items + results]
        del items, results
        assert [reference() for reference in watched] == [None] * 4


def test_an_error_reworded_around_a_nested_map_arrives_reworded():
    def outer(item):
        if item == "bystander":
            while True:
                team.checkpoint()
                time.sleep(1e-4)
        try:
            team.map(lambda value: 1 / value, [0, 0])
        except ZeroDivisionError:
            time.sleep(0.02)
            raise ValueError("the message") from None

    with pytest.raises(ValueError, match="the message"), Team(4) as team:
        team.map(outer, ["bystander", "culprit"])


def test_an_error_handled_around_a_nested_map_cancels_nothing_else():
    def outer(value):
        try:
            return team.map(lambda divisor: 6 // divisor, [value, 1])
        except ZeroDivisionError:
            return None

    with Team(4) as team:
        assert team.map(outer, [0, 2]) == [None, [3, 6]]
        assert team.map(abs, [-1, -2]) == [1, 2]


class SharedLimit:
    """Like BLIS before version 2, under a threadpoolctl before 3.8."""

    threads = 8

    def get_num_threads(self):
        return self.threads

    def set_num_threads(self, threads):
        self.threads = threads


def test_a_shared_limit_taken_for_a_threads_own_is_restored(monkeypatch):
    library = SharedLimit()
    monkeypatch.setattr(blas, "_libraries", lambda per_thread: [library] * per_thread)
    first, second = Team(2).__enter__(), Team(2).__enter__()
    assert library.threads == 1
    first.__exit__()
    second.map(time.sleep, [0.01, 0.01])
    second.__exit__()
    assert library.threads == 8


def test_an_error_on_a_helper_thread_reaches_the_caller():
    failed, caller = threading.Event(), threading.get_ident()

    def work(item):
        if threading.get_ident() == caller:
            failed.wait(60)
        else:
            failed.set()
            raise OSError("from the helper")

    with pytest.raises(OSError, match="from the helper"), Team(2) as team:
        team.map(work, range(100))


def interrupt(call):
    """Press Ctrl-C during a call that would otherwise run far longer."""
    limits = blas_limits()
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    for stack in map(traceback.extract_stack, sys._current_frames().values()):
        assert threads.__file__ not in [frame.filename for frame in stack[1:]]
    assert blas_limits() == limits


@pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::skmargin.GridEdgeWarning"
)
@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (KernelSVC(C=100, n_jobs=2), 90_000),
        (KernelSVC(solver="cvxopt", n_jobs=2), 4500),
        (KernelSVCCV(n_jobs=2), 20_000),
        (KernelNuSVC(n_jobs=2), 90_000),
        (KernelSVR(n_jobs=2), 90_000),
        (KernelNuSVR(n_jobs=2), 90_000),
        (KernelOneClassSVM(n_jobs=2), 200_000),
        (KernelPerceptronClassifier(n_jobs=2), 90_000),
        (PerceptronClassifier(tol=None, n_jobs=2), 90_000),
    ],
    ids=repr,
)
def test_ctrl_c_leaves_the_old_model_and_nothing_running(model, rows):
    model = clone(model).fit(X[:300], Y[:300])
    before = values(model, X)
    noise = np.random.RandomState(0).randn(rows, 20)
    interrupt(lambda: model.fit(noise, np.arange(rows) % 3))
    assert_array_equal(values(model, X), before)


def test_ctrl_c_stops_a_prediction():
    model = KernelSVC(gamma=1, n_jobs=2).fit(X[:, :8], Y)
    model.decision_function(X[:, :8])
    queries = np.zeros((3_000_000, 8), np.float32)
    interrupt(lambda: model.decision_function(queries))


def test_threads_share_one_copy_of_a_models_coefficients(monkeypatch):
    X = np.random.RandomState(0).randn(600, 20)  # with so many pairs, chunks are tiny
    model = KernelSVC(n_jobs=8).fit(X, np.arange(600) % 500)
    matrix, builders = Coefficients.matrix.fget, []

    def slowly(coefficients):
        builders.append(threading.get_ident())
        time.sleep(0.2)  # so that the other threads come to ask
        return matrix(coefficients)

    monkeypatch.setattr(Coefficients, "matrix", property(slowly))
    model.decision_function(X[:40])
    assert len(builders) == 1
