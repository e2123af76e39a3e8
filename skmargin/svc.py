"""The support vector classifier."""

from collections.abc import Callable
from typing import Any

from skmargin._solver.problem import Limits
from skmargin._svm.classifier import CLASSIFIER_RULES, SupportVectorClassifier
from skmargin._svm.formulations import Machines, TrainingSets, c_classification
from skmargin._utils import parameters as rules

RULES = CLASSIFIER_RULES | {"C": rules.real(0, ends="(]")}


class KernelSVC(SupportVectorClassifier):
    """Support vector classifier whose dual is finished by CVXOPT's QP solver.

    It takes the parameters of :class:`sklearn.svm.SVC` and gives its attributes, in
    the same layout and with the same signs. For each pair of classes it maximises
    ``sum(alpha) - 1/2 sum_ij alpha_i alpha_j y_i y_j K(x_i, x_j)`` subject to
    ``sum(alpha * y) = 0`` and ``0 <= alpha <= C``.

    Parameters
    ----------
    C : float, default=1.0
        Cost of a row inside the margin. ``inf`` asks for a hard margin, and raises a
        ValueError if the classes cannot be separated.
    kernel : str or callable, default="rbf"
        "linear", "poly", "rbf", "sigmoid", "precomputed", any other name that
        :func:`sklearn.metrics.pairwise.pairwise_kernels` knows, or a function of two
        sets of rows that returns their matrix of kernel values.
    degree : int, default=3
        Degree of the polynomial kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        Kernel coefficient. "scale" is ``1 / (n_features * X.var())``, with rows counted
        by their sample weights; "auto" is ``1 / n_features``.
    coef0 : float, default=0.0
        Constant term of the polynomial and sigmoid kernels.
    shrinking : bool, default=True
        Whether a large problem sets aside the rows that look decided.
    probability : bool, default=False
        Whether to calibrate :meth:`predict_proba`, by 5-fold cross-validation.
    tol : float, default=1e-3
        Bound on the float64 KKT violation over all rows. A fit that misses it raises a
        ConvergenceWarning.
    cache_size : float, default=200
        Megabytes for kernel values.
    class_weight : dict or "balanced", default=None
        Factor on C for each class. "balanced" gives each class the same total weight.
    verbose : bool, default=False
        Whether a long fit shows a progress bar.
    max_iter : int, default=-1
        Most SMO steps for a pair, or interior-point steps with ``solver="cvxopt"``.
        An epoch of the linear kernel's coordinate descent counts as one step.
        -1 sets no limit; the fit still ends.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether :meth:`decision_function` has a column for each class or each pair.
    break_ties : bool, default=False
        Whether :meth:`predict` settles tied votes by the decision values, rather than
        in favour of the earlier class.
    random_state : int, RandomState or None, default=None
        Seed for the folds behind the probabilities. None uses fixed folds.
    solver : {"auto", "cvxopt", "smo"}, default="auto"
        "auto" screens with SMO, and then hands CVXOPT the QP of the free multipliers,
        which has no inequalities and is solved with a Cholesky factor of ours. SMO's
        answer stands where that would cost more than about half the fit again and over
        2,000 multipliers are free, or it does not settle. Where SMO crawls, CVXOPT's
        interior-point method takes over. "cvxopt" hands that method each pair's whole
        Gram matrix, of at most 10,000 rows; near that size one factorisation takes
        seconds, and Ctrl-C waits for it. "smo" stays in SMO, except that with
        ``C=inf`` "auto" first checks that the classes are separable.
    kernel_params : dict, default=None
        Keyword arguments for a callable kernel.
    warm_start : bool, default=False
        Whether to start from the last fit's multipliers, matched by row number.
        ``solver="cvxopt"`` ignores it.
    n_jobs : int, default=None
        Threads for fitting and predicting. None uses the available cores, or a joblib
        worker's share of them.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    class_weight_ : ndarray of shape (n_classes,)
        Each class's factor on C.
    support_ : ndarray of shape (n_SV,)
        Row numbers of the support vectors, grouped by class.
    support_vectors_ : ndarray or sparse matrix of shape (n_SV, n_features)
        The support vectors. Empty for precomputed and callable kernels.
    dual_coef_ : ndarray or sparse matrix of shape (n_classes - 1, n_SV)
        The values of ``y * alpha``. Equal rows share theirs by weight. Read-only.
    intercept_ : ndarray of shape (n_pairs,)
        Each pair's constant term.
    kkt_violation_ : ndarray of shape (n_pairs,)
        Each pair's KKT violation over all its rows, or an upper bound where rounding
        could hide over 1e-7 of it.
    margin_ : ndarray of shape (n_pairs,)
        Each margin's width, ``2 / |w|`` in the kernel's space. It is inf for w = 0, and
        NaN where an indefinite kernel makes ``|w|**2`` negative. With hundreds of
        support vectors it may be accurate to only four digits.
    solver_ : ndarray of shape (n_pairs,)
        Which solver finished each pair: "cvxopt", "smo" (or, for the linear kernel,
        coordinate descent), or "none" if one of its classes has no weight.
    n_iter_ : ndarray of shape (n_pairs,)
        Each pair's steps, as `max_iter` counts them.
    gamma_ : float
        The value of gamma that was used.
    probA_, probB_ : ndarray of shape (n_pairs,)
        Each pair's earlier class has probability ``1 / (1 + exp(A * value + B))``.
        Empty without `probability`.
    fit_status_ : int
        1 if the fit raised a ConvergenceWarning, else 0.
    shape_fit_ : tuple of int
        Shape of the training data.
    n_features_in_ : int
        Number of features seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if X had string column names.

    Examples
    --------
    >>> from skmargin import KernelSVC
    >>> model = KernelSVC(kernel="linear", C=float("inf")).fit([[1], [3]], [0, 1])
    >>> model.coef_, model.intercept_, model.margin_
    (array([[1.]]), array([-2.]), array([2.]))
    """

    _rules = RULES

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | Callable[..., Any] = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        probability: bool = False,
        tol: float = 1e-3,
        cache_size: float = 200,
        class_weight: dict[Any, float] | str | None = None,
        verbose: bool = False,
        max_iter: int = -1,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        solver: str = "auto",
        kernel_params: dict[str, Any] | None = None,
        warm_start: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.C = C
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.shrinking = shrinking
        self.probability = probability
        self.tol = tol
        self.cache_size = cache_size
        self.class_weight = class_weight
        self.verbose = verbose
        self.max_iter = max_iter
        self.decision_function_shape = decision_function_shape
        self.break_ties = break_ties
        self.random_state = random_state
        self.solver = solver
        self.kernel_params = kernel_params
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    def _formulate(self, sets: TrainingSets, limits: Limits) -> Machines:
        return c_classification(sets, float(self.C), limits)

    def _why_impossible(self, first: object, second: object) -> str:
        return (
            f"The classes {first!r} and {second!r} are not separable with this "
            "kernel, so C=inf (a hard margin) has no solution. Use a finite C."
        )
