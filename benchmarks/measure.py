"""Timing, checking and printing for the benchmark."""

import importlib.metadata
import importlib.util
import platform
import time
from pathlib import Path

import joblib
import numpy as np
from numba.core import event
from sklearn.svm import SVC
from threadpoolctl import threadpool_info

from skmargin._inspection.optimality import kernel_blocks, objective_and_violation

PEERS = {"SVC": SVC}
if importlib.util.find_spec("sklearnex"):
    from sklearnex.svm import SVC as IntelSVC

    PEERS["sklearnex"] = IntelSVC

COUNTED_FROM = 0.02  # seconds; a peer that is quicker stays out of the mean


def timed_once(call):
    """Return a call's time and result, from a second run if numba had to compile."""
    with event.install_recorder("numba:compiler_lock") as compilations:
        started = time.perf_counter()
        result = call()
        seconds = time.perf_counter() - started
    return timed_once(call) if compilations.buffer else (seconds, result)


def race(calls, seconds=1.5, rounds=25):
    """Return each call's best time and last result.

    The calls take turns, so that a noisy moment hits them alike. Each is repeated until
    it has had `seconds` or `rounds` runs.
    """
    times, results = {name: [] for name in calls}, {}
    for _ in range(rounds):
        due = [name for name in calls if sum(times[name]) < seconds]
        for name in due:
            taken, results[name] = timed_once(calls[name])
            times[name].append(taken)
            if len(due) > 1 and times[name][-1] > 0.005:
                time.sleep(0.03)  # a peer's idle threads spin for a while
    return {name: min(runs) for name, runs in times.items()}, results


def checked_violation(model, X, y):
    """Return the KKT violation, recomputed apart from the solver. It must meet tol."""
    _, violation = objective_and_violation(model, kernel_blocks(model, X), y)
    assert violation <= model.tol, f"The KKT violation is {violation}."
    return f"{violation:.0e}"


def exact_share(model):
    """Return the share of pairs that CVXOPT finished, to under 1e-7."""
    return f"{np.mean((model.solver_ == 'cvxopt') & (model.kkt_violation_ < 1e-7)):.0%}"


def checked_agreement(model, reference, X, slack=2):
    """Count the predictions unlike the reference's. Each must be on a boundary."""
    X = X[:: X.shape[0] // 2000 + 1]
    differing = X[model.predict(X) != reference.predict(X)]
    if differing.shape[0]:
        values = model.set_params(decision_function_shape="ovo").decision_function(
            differing
        )
        nearest = np.abs(values).reshape(len(values), -1).min(axis=1)
        assert nearest.max() <= slack * model.tol, (
            f"A prediction differs at {nearest.max()}."
        )
    return differing.shape[0]


def duration(seconds):
    for unit, size in [("s", 1), ("ms", 1e-3)]:
        if seconds >= 0.9995 * size:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e6:.0f} µs"


def shape(X, y):
    return f"{X.shape[0]:,} × {X.shape[1]:,}, {len(np.unique(y))}"


class Table:
    """A Markdown table that prints each row as it comes, and then the mean ratio."""

    def __init__(self, title, counted_from=COUNTED_FROM):
        print(f"\n### {title}\n")
        self.ratios, self.counted_from, self.started = [], counted_from, False

    def row(self, cells):
        if not self.started:
            print("| " + " | ".join(cells) + " |\n|" + " --- |" * len(cells))
        self.started = True
        print("| " + " | ".join(map(str, cells.values())) + " |", flush=True)

    def timed(self, before, times, after=None, columns=()):
        """Add a row of times, where every entry but "skmargin" is a peer.

        Any of `columns` that has no time is shown as not run.
        """
        peer = min(seconds for name, seconds in times.items() if name != "skmargin")
        ratio = peer / times["skmargin"]
        if counted := peer >= self.counted_from:
            self.ratios.append(ratio)
        shown = dict.fromkeys(columns, "not run")
        shown |= {name: duration(seconds) for name, seconds in times.items()}
        verdict = f"{ratio:.1f}×" if counted else f"({ratio:.1f}×)"
        self.row(before | shown | {"Ratio": verdict} | (after or {}))

    def conclude(self):
        if self.ratios:
            mean = np.exp(np.mean(np.log(self.ratios)))
            print(f"\nGeometric mean **{mean:.1f}×**, lowest {min(self.ratios):.1f}×.")


def describe_machine():
    processor, details = platform.processor(), Path("/proc/cpuinfo")
    if details.exists():
        lines = [
            line for line in details.read_text().splitlines() if "model name" in line
        ]
        processor = lines[0].split(": ")[1] if lines else processor
    print(
        f"- {processor}, {joblib.cpu_count()} cores; Python {platform.python_version()}"
    )
    packages = ["skmargin", "scikit-learn", "numpy", "scipy", "numba", "cvxopt"]
    packages += ["scikit-learn-intelex"] * ("sklearnex" in PEERS)
    print(
        "- "
        + ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
    )
    kernels = sorted(
        f"{blas['internal_api']} {blas['version']} ({blas.get('architecture')})"
        for blas in threadpool_info()
        if blas["user_api"] == "blas"
    )
    print("- BLAS kernels: " + ", ".join(kernels))
    if "sklearnex" not in PEERS:
        print("- scikit-learn-intelex is not installed, so SVC is the only peer")
