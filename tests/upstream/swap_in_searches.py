"""A pytest plugin that runs scikit-learn's own test_search.py on our searches.

It rebinds the names on import, because parametrisation captures them at collection.
SVC becomes KernelSVC, so that the tests which search over it take the shared path.
"""

import inspect
import re

import pytest
import sklearn.model_selection
import sklearn.svm

from skmargin import KernelGridSearchCV, KernelRandomizedSearchCV, KernelSVC

EXCEPTIONS = {
    "test_search_cv_verbose_3": "verbose shows a progress bar, not a line for each fit",
}

OURS = {KernelGridSearchCV, KernelRandomizedSearchCV}

sklearn.model_selection.GridSearchCV = KernelGridSearchCV
sklearn.model_selection.RandomizedSearchCV = KernelRandomizedSearchCV
sklearn.svm.SVC = KernelSVC


def uses_our_classes(item):
    values = item.callspec.params.values() if hasattr(item, "callspec") else ()
    kinds = {value if inspect.isclass(value) else type(value) for value in values}
    if any(kind.__name__.startswith("Halving") for kind in kinds):
        return False
    named = re.search(
        r"\b(Grid|Randomized)SearchCV\b", inspect.getsource(item.function)
    )
    return bool(kinds & OURS or named)


def pytest_collection_modifyitems(items):
    items[:] = filter(uses_our_classes, items)
    for item in items:
        if reason := EXCEPTIONS.get(item.originalname):
            item.add_marker(pytest.mark.xfail(reason=reason, strict=True))
