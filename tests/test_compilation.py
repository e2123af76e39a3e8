"""The cache of compiled code, and running without a compiler."""

import os
import shutil
import subprocess
import sys
import threading
import warnings
from pathlib import Path

import numba
import pytest
from numba.core import event

from skmargin._utils import jit_cache
from skmargin._utils.jit import jit

MODULES = {
    "__init__.py": "",
    "callee.py": "from skmargin._utils.jit import jit\nshift = jit()(lambda x: x + 1)",
    "caller.py": "from skmargin._utils.jit import jit\n"
    "from skmargin.callee import shift\n"
    "twice = jit()(lambda x: 2 * shift(x))",
}


def run(code, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    command = [sys.executable, "-P", "-W", "error::RuntimeWarning", "-c", code]
    return subprocess.check_output(command, text=True, env=environment).split()


@pytest.fixture
def site(tmp_path):
    """Return a folder with a tiny package around the real plumbing."""
    package = tmp_path / "site" / "skmargin"
    shutil.copytree(
        Path(jit_cache.__file__).parent,
        package / "_utils",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    for name, source in MODULES.items():
        (package / name).write_text(source)
    return package.parent


def result_and_hits(path, home):
    code = "from skmargin.caller import twice as f; print(f(1), *f.stats.cache_hits)"
    result, *hits = run(
        code, PYTHONPATH=path, HOME=home, XDG_CACHE_HOME=home, NUMBA_CACHE_DIR=""
    )
    return int(result), len(hits)


def test_a_changed_callee_recompiles_in_the_user_cache(site, tmp_path):
    (site / "skmargin/_utils/__pycache__").touch()  # unwritable, even for root
    home = tmp_path / "home"
    assert result_and_hits(site, home) == (4, 0)
    assert result_and_hits(site, home) == (4, 1)
    assert list(home.rglob("*.nbc"))
    callee = site / "skmargin/callee.py"
    callee.write_text(callee.read_text().replace("+ 1", "+ 10"))
    assert result_and_hits(site, home) == (22, 0)


def test_a_zip_import_with_no_writeable_home(site, tmp_path):
    archive = shutil.make_archive(tmp_path / "bundle", "zip", site)
    (tmp_path / "home").touch()
    assert result_and_hits(archive, tmp_path / "home") == (4, 0)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "skmargin-current"
    monkeypatch.setattr(jit_cache, "_folder", lambda: folder)
    return folder


def multiplier(factor=2):
    """Return a function as a new process would see it: with nothing compiled."""

    def multiply(value):
        return factor * value

    multiply.__module__ = "skmargin.example"
    return jit()(multiply)


compiled = pytest.mark.skipif(numba.config.DISABLE_JIT, reason="nothing is compiled")


@compiled
@pytest.mark.parametrize(
    "damage",
    [
        lambda stored: b"",
        lambda stored: stored[: len(stored) // 2],
        lambda stored: stored[:500] + bytes(500) + stored[1000:],
    ],
    ids=["empty", "cut short", "overwritten"],
)
def test_a_damaged_file_costs_one_compilation(folder, damage):
    multiplier()(1)
    (path,) = folder.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    for hits in (0, 1):
        double = multiplier()
        assert (double(21), len(double.stats.cache_hits)) == (42, hits)


@compiled
def test_a_full_disk_leaves_no_litter(folder, monkeypatch):
    def write_nothing(path, contents):
        path.touch()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_nothing)
    assert multiplier()(21) == 42
    assert not list(folder.iterdir())


@compiled
def test_signatures_and_closures_never_load_each_others_code(folder):
    multiplier()(1), multiplier()(1.0)
    first, second = folder.iterdir()
    contents = first.read_bytes(), second.read_bytes()
    second.write_bytes(contents[0]), first.write_bytes(contents[1])
    assert (multiplier()(1.25), multiplier()(2**60 + 1)) == (2.5, 2**61 + 2)
    assert multiplier(3)(1) == 3


@compiled
def test_only_the_newest_versions_are_kept(folder):
    for age, name in enumerate(["skmargin-a", "skmargin-b", "skmargin-c", "other"]):
        (folder.parent / name).mkdir()
        os.utime(folder.parent / name, (1000 - age, 1000 - age))
    multiplier()(1)
    kept = {path.name for path in folder.parent.iterdir()}
    assert kept == {"skmargin-current", "skmargin-a", "skmargin-b", "other"}


def test_plain_python_gives_the_compiled_results(capsys):
    code = """if True:
        import warnings
        import numpy as np
        from scipy import sparse
        from skmargin import *
        warnings.filterwarnings("ignore", "No epoch|The optimum is w = 0")
        X = np.random.RandomState(0).randn(45, 3)
        y = np.digitize(X[:, 0], [-0.5, 0.5])
        wide = sparse.hstack([X, sparse.random(45, 900, 0.01, random_state=0)], "csr")
        for model, rows, labels in [
            (PerceptronClassifier(), X, y),
            (KernelPerceptronClassifier(max_iter=3), X, y),
            (KernelSVC(tol=1e-7, probability=True), X, y),
            (KernelSVC(tol=1e-7), wide, y),
            (KernelSVC(tol=1e-7, kernel="linear"), wide, y),
            (KernelSVC(tol=1e-7, kernel="linear"), X, np.arange(45) % 9 == 0),
            (KernelSVC(tol=1e-7, kernel="precomputed"), X @ X.T, y),
            (KernelSVC(tol=1e-7, kernel="poly", solver="cvxopt"), X, y > 0),
            (KernelSVC(tol=1e-7, kernel="sigmoid", gamma=0.01), np.float32(X), y > 0),
            (KernelNuSVC(tol=1e-7, nu=0.3), X, y > 0),
            (KernelSVR(tol=1e-7), X, X[:, 0]),
            (KernelNuSVR(tol=1e-7), X, X[:, 0]),
            (KernelOneClassSVM(tol=1e-7), X, None),
        ]:
            model.fit(rows, labels)
            print(*model.predict(rows * 0.9).astype(float))
            if hasattr(model, "decision_function"):
                print(*model.decision_function(rows * 0.9).ravel())
    """
    with warnings.catch_warnings():
        exec(code, {})
    expected = list(map(float, capsys.readouterr().out.split()))
    interpreted = list(map(float, run(code, NUMBA_DISABLE_JIT=1)))
    assert interpreted == pytest.approx(expected, abs=1e-5)


def test_compiling_stays_off_the_thread_that_ctrl_c_reaches():
    threads = set()

    class Listener(event.Listener):
        def on_start(self, event):
            threads.add(threading.current_thread())

        on_end = on_start

    with event.install_listener("numba:compile", Listener()):
        assert jit()(lambda x: x + 1)(1) == 2
    (compiler,) = threads
    assert compiler is not threading.current_thread() and not compiler.is_alive()
