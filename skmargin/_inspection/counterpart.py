"""Build the SVC that solves the same problem as a KernelSVC."""

from sklearn.svm import SVC

from skmargin._kernels.formula import BUILT_IN
from skmargin._kernels.kernel import Kernel
from skmargin.svc import KernelSVC

_SAME_MEANING = (
    "C",
    "break_ties",
    "cache_size",
    "class_weight",
    "coef0",
    "decision_function_shape",
    "degree",
    "shrinking",
    "tol",
)


def kernel_of(fitted: KernelSVC) -> Kernel:
    """Return a fitted model's kernel, from its public attributes."""
    return Kernel(
        fitted.kernel, fitted.gamma_, fitted.coef0, fitted.degree, fitted.kernel_params
    )


def matching_svc(fitted: KernelSVC, max_iter: int | None) -> SVC:
    """Return an unfitted SVC with the same dual problem, and a bound on its steps."""
    kernel = kernel_of(fitted)
    if kernel.kind == "precomputed":
        kind = kernel.kind
    else:
        kind = kernel.formula.name if kernel.formula else kernel.function
    if max_iter is None:
        max_iter = max(1_000_000, 100 * fitted.shape_fit_[0])
        if fitted.max_iter >= 0 and fitted.solver != "cvxopt":
            max_iter = min(max_iter, fitted.max_iter)
    shared = {name: getattr(fitted, name) for name in _SAME_MEANING}
    return SVC(kernel=kind, gamma=kernel.gamma, max_iter=max_iter, **shared)


def unmatched_settings(model: KernelSVC) -> list[str]:
    """Say what became of each setting that SVC has no counterpart for."""
    outcomes = {}
    if model.solver != "auto":
        outcomes["solver"] = "it uses its own SMO"
    if model.solver == "cvxopt" and model.max_iter >= 0:
        outcomes["max_iter"] = "that counts interior-point steps"
    if model.n_jobs not in (None, 1):
        outcomes["n_jobs"] = "it uses one thread"
    if model.warm_start:
        outcomes["warm_start"] = "both start every fold afresh"
    if model.probability:
        outcomes["probability"] = "scikit-learn is removing it, so both run without"
    if callable(model.kernel):
        if model.kernel_params:
            outcomes["kernel_params"] = "they are bound into its kernel function"
    elif model.kernel not in (*BUILT_IN, "polynomial", "precomputed"):
        outcomes["kernel"] = "it gets that kernel as a function"
    return [
        f"SVC has no counterpart for {name}={getattr(model, name)!r}: {outcome}."
        for name, outcome in outcomes.items()
    ]
