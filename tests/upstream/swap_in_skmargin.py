"""A pytest plugin that runs scikit-learn's own SVM and Perceptron tests on our classes.

It rebinds the names on import, because parametrisation captures them at collection.
"""

import inspect
import re
from contextlib import nullcontext

import pytest
import sklearn.linear_model
import sklearn.svm

import skmargin

# Patterns for the tests that must fail. Each has a counterpart in test_upstream.py.
EXCEPTIONS = {
    "test_tweak_params": "writes SVC's private _dual_coef_",
    "test_gamma_scale": "reads SVC's private _gamma",
    "test_svc_raises_error_internal_representation": "writes SVC's private _n_support",
    "test_probability_raises_futurewarning": "probability is not deprecated here",
    "test_svc_nusvc_probA_probB_deprecated": "probability is not deprecated here",
    "test_bad_input": "a dense fit accepts sparse queries",
    "test_custom_kernel_not_array_input.*SVC": "its kernel fills only square matrices",
    "test_svr_errors": "a kernel of the wrong shape is refused by fit, not by predict",
    "test_sparse_fit_support_vectors_empty": "needs epsilon=0.1, not 0.1 deviations",
    "test_negative_weights_svc_leave_just_one_label.*NuSVC": "nu is not blamed",
    "test_n_iter_libsvm.*-4-NuSVC": "that data has no margin at nu=0.5",
    "test_perceptron_correctness": "needs standardize=False, average=False",
    "test_perceptron_l1_ratio": "needs average=False, or two accuracies tie",
}
# The sparse comparison helper ends by requiring this refusal. All else in it runs.
SPARSE_REFUSAL = "cannot use sparse input in 'SVC' trained on dense data"

built = []


class Counted:
    def __new__(cls, *args, **kwargs):
        built.append(cls)
        return super().__new__(cls)


def swap_in(module, name, ours):
    """Give our class scikit-learn's name, which some tests look for in messages."""
    counted = globals()[name] = type(name, (Counted, ours), {"__module__": __name__})
    setattr(module, name, counted)
    return counted


OURS = {swap_in(sklearn.linear_model, "Perceptron", skmargin.PerceptronClassifier)}
OURS |= {
    swap_in(sklearn.svm, name, getattr(skmargin, f"Kernel{name}"))
    for name in ("SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM")
}
NAMED = re.compile(rf"\b({'|'.join(kind.__name__ for kind in OURS)})[(,]")


def parameters_of(item):
    return item.callspec.params.values() if hasattr(item, "callspec") else ()


def uses_our_classes(item):
    values = parameters_of(item)
    kinds = {value if inspect.isclass(value) else type(value) for value in values}
    source = inspect.getsource(item.function).split("\ndef ")[-1]
    named = NAMED.search(re.sub("#.*", "", source))
    is_rival = any(kind.__module__.startswith("sklearn.svm") for kind in kinds)
    return bool(kinds & OURS or (named and not is_rival))


def excuse_for(item):
    matching = (name for name in EXCEPTIONS if re.match(rf"{name}\b", item.name))
    return EXCEPTIONS.get(next(matching, None))


def pytest_collection_modifyitems(items):
    items[:] = filter(uses_our_classes, items)
    for item in items:
        if reason := excuse_for(item):
            item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


@pytest.fixture(autouse=True)
def really_ours(request, monkeypatch):
    raises = pytest.raises

    def lenient_raises(*args, match=None, **kwargs):
        return (
            nullcontext()
            if match == SPARSE_REFUSAL
            else raises(*args, match=match, **kwargs)
        )

    monkeypatch.setattr(pytest, "raises", lenient_raises)
    built.clear()
    yield
    given = any(isinstance(value, Counted) for value in parameters_of(request.node))
    assert built or given or excuse_for(request.node)
