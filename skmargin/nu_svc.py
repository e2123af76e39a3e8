"""The support vector classifier that is tuned by its share of margin errors."""

import math
from collections.abc import Callable
from typing import Any

from skmargin._solver.precision import ON_BOUND
from skmargin._solver.problem import Limits
from skmargin._svm.classifier import CLASSIFIER_RULES, SupportVectorClassifier
from skmargin._svm.formulations import Machines, TrainingSets, nu_classification
from skmargin._svm.machine import NU
from skmargin._utils.typing import Array

RULES = CLASSIFIER_RULES | {"nu": NU}


class KernelNuSVC(SupportVectorClassifier):
    """Nu-support vector classifier, with the interface of :class:`sklearn.svm.NuSVC`.

    It fits the models of :class:`KernelSVC`, but chooses each pair's C by `nu`. It has
    that class's attributes and methods.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of a pair's weight lies inside the margin, and at least this
        share is support vectors. A ValueError says so if it is more than twice the
        lighter class's share, or too small to leave a margin between the classes.
    tol : float, default=1e-3
        Bound on the KKT violation, in the units of the decision values.
    class_weight : dict or "balanced", default=None
        Factor on each class's row weights, which acts as repeating its rows does.
    probability, decision_function_shape, break_ties, random_state
        As for :class:`KernelSVC`.
    kernel, degree, gamma, coef0, shrinking, cache_size, verbose, max_iter, solver, \
kernel_params, warm_start, n_jobs
        As for :class:`KernelSVC`.

    Examples
    --------
    >>> from skmargin import KernelNuSVC
    >>> model = KernelNuSVC(kernel="linear").fit([[0], [1], [3], [4]], [0, 0, 1, 1])
    >>> model.coef_, model.intercept_
    (array([[0.66666667]]), array([-1.33333333]))
    """

    _rules = RULES
    _repeats_by_class_weight = True

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: str | Callable[..., Any] = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float = 200,
        verbose: bool = False,
        max_iter: int = -1,
        probability: bool = False,
        class_weight: dict[Any, float] | str | None = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        solver: str = "auto",
        kernel_params: dict[str, Any] | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.nu = nu
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.tol = tol
        self.cache_size = cache_size
        self.verbose = verbose
        self.max_iter = max_iter
        self.probability = probability
        self.class_weight = class_weight
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.solver = solver
        self.kernel_params = kernel_params
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def _formulate(self, sets: TrainingSets, limits: Limits) -> Machines:
        return nu_classification(sets, float(self.nu), limits)

    def _check_class_totals(self, totals: Array) -> None:
        feasible = 2 * totals.min() / (totals.min() + totals.max()) * (1 + ON_BOUND)
        if self.nu > feasible:
            unit = 10.0 ** (math.floor(math.log10(feasible)) - 3)  # to round it down
            raise ValueError(
                f"The specified nu is infeasible above {feasible // unit * unit:.4g}, "
                "twice the lightest class's share of its pair with the heaviest; got "
                f"nu={self.nu}. Lower nu, or use class_weight='balanced'."
            )

    def _why_impossible(self, first: object, second: object) -> str:
        return (
            f"There is no margin at this nu ({self.nu}): the classes {first!r} and "
            f"{second!r} overlap by more than that share, or by so nearly as much that "
            "the margin is too thin to find. Raise nu, scale the features, or use a "
            "more flexible kernel."
        )
