"""Importing the package."""

import subprocess
import sys

from numba.core.caching import CacheImpl

from skmargin._utils.jit import jit


def test_optional_packages_stay_unloaded():
    code = "import sys, skmargin; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "distributed", "tqdm"} & set(loaded)


def test_compiles_with_nowhere_to_cache(monkeypatch):
    monkeypatch.setattr(CacheImpl, "_locator_classes", [])
    double = jit()(lambda value: 2 * value)
    assert double(21) == 42
    assert double.stats.cache_path is None
