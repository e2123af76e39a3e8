"""Support vector regression."""

from collections.abc import Callable
from typing import Any

from skmargin._solver.problem import Limits
from skmargin._svm.formulations import (
    Machines,
    TrainingSets,
    epsilon_regression,
    location_and_scale,
)
from skmargin._svm.machine import MACHINE_RULES
from skmargin._svm.regressor import SCALE, SupportVectorRegressor, in_units
from skmargin._utils import parameters as rules

RULES = MACHINE_RULES | {
    "C": rules.real(0, ends="(]") | SCALE,
    "epsilon": rules.real(0, ends="[)") | SCALE,
}
DEFAULT_TUBE = 0.1  # standard deviations


class KernelSVR(SupportVectorRegressor):
    """Support vector regressor, with the interface of :class:`sklearn.svm.SVR`.

    It minimises ``|w|**2 / 2 + C * sum(max(0, |y - f(x)| - epsilon))``. With the
    defaults, predictions scale and shift with y.

    Parameters
    ----------
    C : float or "scale", default="scale"
        Cost of each unit by which a target lies outside the tube. "scale" is the
        weighted standard deviation of y, which on standardised targets is
        scikit-learn's default of 1.
    epsilon : float or "scale", default="scale"
        Half the width of the tube, inside which an error costs nothing. "scale" is 0.1
        standard deviations of y.
    tol : float, default=1e-3
        Bound on the KKT violation, as a share of the standard deviation of y.
    kernel, degree, gamma, coef0, shrinking, cache_size, verbose, max_iter, solver, \
kernel_params, warm_start, n_jobs
        As for :class:`KernelSVC`.

    Attributes
    ----------
    C_, epsilon_ : float
        The values that were used, in the units of y. Constant targets count as having
        a deviation of 1.
    support_ : ndarray of shape (n_SV,)
        Row numbers of the support vectors, in ascending order.
    dual_coef_ : ndarray or sparse matrix of shape (1, n_SV)
        Their coefficients. Read-only.
    intercept_ : ndarray of shape (1,)
        The constant term.
    n_iter_ : int
        The steps taken, as `max_iter` counts them.
    support_vectors_, kkt_violation_, solver_, gamma_, fit_status_, shape_fit_, \
n_features_in_, feature_names_in_
        As for :class:`KernelSVC` with two classes.

    Examples
    --------
    >>> from skmargin import KernelSVR
    >>> model = KernelSVR(kernel="linear", C=10, epsilon=1).fit([[0], [2]], [0, 6])
    >>> model.predict([[0], [2]]).round(9)
    array([1., 5.])
    """

    _rules = RULES

    def __init__(
        self,
        *,
        C: float | str = "scale",
        epsilon: float | str = "scale",
        kernel: str | Callable[..., Any] = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        solver: str = "auto",
        kernel_params: dict[str, Any] | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.epsilon = epsilon
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.solver = solver
        self.kernel_params = kernel_params
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def _formulate(self, sets: TrainingSets, limits: Limits) -> Machines:
        deviation = float(location_and_scale(sets)[1][0])
        self.C_ = in_units(self.C, 1, deviation)
        self.epsilon_ = in_units(self.epsilon, DEFAULT_TUBE, deviation)
        machines = epsilon_regression(sets, self.C_, self.epsilon_, limits)
        if machines.impossible.any():
            raise ValueError(
                "No function of this kernel keeps every target within epsilon, so "
                "C=inf has no solution. Use a finite C."
            )
        return machines
