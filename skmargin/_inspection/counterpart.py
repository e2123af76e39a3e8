"""The scikit-learn model that solves the same problem as one of ours."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sklearn import svm
from sklearn.metrics.pairwise import pairwise_kernels

from skmargin._utils.typing import Data
from skmargin.nu_svc import KernelNuSVC
from skmargin.nu_svr import KernelNuSVR
from skmargin.one_class import KernelOneClassSVM
from skmargin.svc import KernelSVC
from skmargin.svr import KernelSVR

COUNTERPARTS: dict[type, type] = {
    KernelSVC: svm.SVC,
    KernelNuSVC: svm.NuSVC,
    KernelSVR: svm.SVR,
    KernelNuSVR: svm.NuSVR,
    KernelOneClassSVM: svm.OneClassSVM,
}

DENSE_KERNELS = ("chi2", "additive_chi2")  # pairwise_kernels refuses them sparse rows
_LIBSVM_KERNELS = {
    name: name for name in ("linear", "poly", "rbf", "sigmoid", "precomputed")
} | {"polynomial": "poly"}


def look_up(table: dict[type, type], model: Any) -> Any:
    """Return the table's entry for the model's class or a base of it, or None."""
    return next((table[kind] for kind in type(model).__mro__ if kind in table), None)


def with_shared_parameters(kind: type, model: Any) -> Any:
    """Return an unfitted `kind` with each of the model's parameters that it takes."""
    other = kind()
    # scikit-learn warns about any value of `probability`, even False.
    names = other.get_params().keys() & model.get_params().keys() - {"probability"}
    return other.set_params(**{name: getattr(model, name) for name in names})


def kernel_function(fitted: Any) -> Callable[[Data, Data], Any]:
    """Return a model's kernel as a function that needs nothing of this package."""
    if callable(fitted.kernel):
        params = fitted.kernel_params
        return partial(fitted.kernel, **params) if params else fitted.kernel
    return partial(
        pairwise_kernels,
        metric=fitted.kernel,
        filter_params=True,
        gamma=fitted.gamma_,
        degree=fitted.degree,
        coef0=fitted.coef0,
    )


def counterpart(fitted: Any) -> Any:
    """Return the unfitted scikit-learn SVM with this one's kernel and costs."""
    other = with_shared_parameters(look_up(COUNTERPARTS, fitted), fitted)
    name = None if callable(fitted.kernel) else _LIBSVM_KERNELS.get(fitted.kernel)
    settled = {
        parameter: getattr(fitted, f"{parameter}_")
        for parameter in other.get_params().keys() & {"gamma", "C", "epsilon"}
        if hasattr(fitted, f"{parameter}_")
    }
    return other.set_params(kernel=name or kernel_function(fitted), **settled)


def unmatched_settings(model: Any) -> list[str]:
    """Say what became of each setting that scikit-learn has no counterpart for."""
    kind = look_up(COUNTERPARTS, model)
    outcomes = {}
    if model.solver != "auto":
        outcomes["solver"] = "it uses its own SMO"
    if model.solver == "cvxopt" and model.max_iter >= 0:
        outcomes["max_iter"] = "that counts interior-point steps"
    if model.n_jobs not in (None, 1):
        outcomes["n_jobs"] = "it uses one thread"
    if model.warm_start:
        outcomes["warm_start"] = "both start every fold afresh"
    if hasattr(model, "predict_proba"):
        outcomes["probability"] = "scikit-learn is removing it, so both run without"
    if kind is svm.NuSVC and model.class_weight is not None:
        outcomes["class_weight"] = "it ignores that, so it gets them as sample weights"
    if callable(model.kernel):
        if model.kernel_params:
            outcomes["kernel_params"] = "they are bound into its kernel function"
    elif model.kernel not in _LIBSVM_KERNELS:
        outcomes["kernel"] = "it gets that kernel as a function"
    return [
        f"{kind.__name__} has no counterpart for {name}={getattr(model, name)!r}: "
        f"{outcome}."
        for name, outcome in outcomes.items()
    ]
