"""Threads, processes and interruption."""

import multiprocessing
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs
from sklearn.base import clone
from threadpoolctl import threadpool_info

from skmargin import (
    KernelPerceptronClassifier,
    KernelSVC,
    KernelSVCCV,
    PerceptronClassifier,
)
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


def test_an_error_on_a_helper_thread_reaches_the_caller():
    failed = threading.Event()

    def work(item):
        if threading.current_thread() is threading.main_thread():
            failed.wait(60)
        else:
            failed.set()
            raise OSError("from the helper")

    with pytest.raises(OSError, match="from the helper"), Team(2) as team:
        team.map(work, range(100))


def interrupt(call):
    """Press Ctrl-C during a call that would otherwise run far longer."""
    threads, limits = set(threading.enumerate()), blas_limits()
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.3)
            call()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert set(threading.enumerate()) <= threads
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
        (KernelPerceptronClassifier(n_jobs=2), 90_000),
        (PerceptronClassifier(tol=None, n_jobs=2), 90_000),
    ],
    ids=repr,
)
def test_ctrl_c_leaves_the_old_model_and_nothing_running(model, rows):
    model = clone(model).fit(X[:300], Y[:300])
    before = model.decision_function(X)
    noise = np.random.RandomState(0).randn(rows, 20)
    interrupt(lambda: model.fit(noise, np.arange(rows) % 3))
    assert_array_equal(model.decision_function(X), before)


def test_ctrl_c_stops_a_prediction():
    model = KernelSVC(gamma=1, n_jobs=2).fit(X[:, :8], Y)
    model.decision_function(X[:, :8])
    queries = np.zeros((3_000_000, 8), np.float32)
    interrupt(lambda: model.decision_function(queries))
