"""Support vector regression that finds the width of its own tube."""

from collections.abc import Callable
from typing import Any

from skmargin._solver.problem import Limits
from skmargin._svm.formulations import (
    Machines,
    TrainingSets,
    location_and_scale,
    nu_regression,
)
from skmargin._svm.machine import MACHINE_RULES, NU
from skmargin._svm.regressor import SCALE, SupportVectorRegressor, in_units
from skmargin._utils import parameters as rules

RULES = MACHINE_RULES | {"C": rules.real(0) | SCALE, "nu": NU}


class KernelNuSVR(SupportVectorRegressor):
    """Nu-support vector regressor, with the interface of :class:`sklearn.svm.NuSVR`.

    It fits the models of :class:`KernelSVR`, but chooses epsilon by `nu`.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the weight lies outside the tube, and at least this share
        is support vectors.
    C : float or "scale", default="scale"
        Cost of each unit by which a target lies outside the tube. "scale" is the
        weighted standard deviation of y, which on standardised targets is
        scikit-learn's default of 1.
    tol : float, default=1e-3
        Bound on the KKT violation, as a share of the standard deviation of y.
    kernel, degree, gamma, coef0, shrinking, cache_size, verbose, max_iter, solver, \
kernel_params, warm_start, n_jobs
        As for :class:`KernelSVC`.

    Attributes
    ----------
    C_ : float
        The value of C that was used.
    epsilon_ : float
        Half the width of the tube that was found.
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
    >>> from sklearn.datasets import load_diabetes
    >>> from skmargin import KernelNuSVR
    >>> X, y = load_diabetes(return_X_y=True)
    >>> round(KernelNuSVR().fit(X[:300], y[:300]).score(X[300:], y[300:]), 1)
    0.5
    """

    _rules = RULES

    def __init__(
        self,
        *,
        nu: float = 0.5,
        C: float | str = "scale",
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
        self.nu = nu
        self.C = C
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
        self.C_ = in_units(self.C, 1, float(location_and_scale(sets)[1][0]))
        machines = nu_regression(sets, self.C_, float(self.nu), limits)
        self.epsilon_ = float(machines.epsilons[0])
        return machines
