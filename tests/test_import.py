"""Importing the package."""

import subprocess
import sys


def test_optional_packages_stay_unloaded():
    code = "import sys, skmargin; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"matplotlib", "distributed", "tqdm"} & set(loaded)
