"""The support vector classifier."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skmargin._kernels.called import count_rows, take_rows
from skmargin._kernels.gram import spans
from skmargin._kernels.kernel import merge_equal_rows, settle_gamma, team_for
from skmargin._solvers.dual import Limits
from skmargin._solvers.whole import check_size
from skmargin._svm.kernel_model import KERNEL_RULES, KernelExpansionClassifier
from skmargin._svm.pairs import Pair, alpha_bounds, make_pairs
from skmargin._svm.probability import (
    assign_folds,
    calibration_weights,
    log_probabilities,
)
from skmargin._svm.training import (
    FittedPair,
    Training,
    warn_if_unconverged,
)
from skmargin._svm.voting import UNSURE, decisions, pair_sums, winners
from skmargin._utils import parameters as rules
from skmargin._utils.distinct import Distinct, share_among_rows
from skmargin._utils.progress import progress
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import (
    all_or_nothing,
    as_dense,
    class_multipliers,
    require_two_classes,
)

RULES = KERNEL_RULES | {
    "C": rules.real(0, ends="(]"),
    "shrinking": rules.BOOLEAN,
    "probability": rules.BOOLEAN,
    "tol": rules.real(0),
    "max_iter": rules.integer(-1),
    "decision_function_shape": rules.one_of("ovr", "ovo"),
    "break_ties": rules.BOOLEAN,
    "solver": rules.one_of("auto", "cvxopt", "smo"),
    "warm_start": rules.BOOLEAN,
}


def wants_probabilities(estimator: Any) -> bool:
    """Hide `predict_proba` unless `probability` is set."""
    if not estimator.probability:
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class KernelSVC(KernelExpansionClassifier):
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
        -1 sets no limit; the fit still ends.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether :meth:`decision_function` has a column for each class or each pair.
    break_ties : bool, default=False
        Whether :meth:`predict` settles tied votes by the decision values, rather than
        in favour of the earlier class.
    random_state : int, RandomState or None, default=None
        Seed for the folds behind the probabilities. None uses fixed folds.
    solver : {"auto", "cvxopt", "smo"}, default="auto"
        "auto" screens with SMO and hands the undecided multipliers to CVXOPT.
        "cvxopt" hands over each pair's whole Gram matrix, of at most 10,000 rows; near
        that size one factorisation takes seconds, and Ctrl-C waits for it. "smo" stays
        in SMO.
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
        The values of ``y * alpha``. Equal rows share theirs by weight.
    intercept_ : ndarray of shape (n_pairs,)
        Each pair's constant term.
    kkt_violation_ : ndarray of shape (n_pairs,)
        Each pair's float64 KKT violation over all its rows.
    margin_ : ndarray of shape (n_pairs,)
        Each margin's width, ``2 / |w|`` in the kernel's space. It is inf for w = 0, and
        NaN where an indefinite kernel makes ``|w|**2`` negative. With hundreds of
        support vectors it may be accurate to only four digits.
    solver_ : ndarray of shape (n_pairs,)
        Which solver finished each pair: "cvxopt", "smo", or "none" if one of its
        classes has no weight.
    n_iter_ : ndarray of shape (n_pairs,)
        Each pair's steps, as `max_iter` counts them.
    gamma_ : float
        The value of gamma that was used.
    probA_, probB_ : ndarray of shape (n_pairs,)
        Minus each sigmoid's slope and offset, as in SVC. Empty without `probability`.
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

    _closed_form = True  # the coupling of a model fitted by 0.1.0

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

    @all_or_nothing
    def fit(self, X: Data, y: Any, sample_weight: Any = None) -> Self:
        """Fit a support vector machine to each pair of classes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Training rows, or their square Gram matrix for ``kernel="precomputed"``.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Factor on C for each row. A weight of 0 is as if the row were absent, and
            an integer as if it were repeated.

        Returns
        -------
        self : KernelSVC
            The fitted estimator.
        """
        rules.check_parameters(self, RULES)
        last_fit = vars(self).copy()
        X, labels, weights = self._check_training_set(X, y, sample_weight)
        self.class_weight_ = class_multipliers(
            self.class_weight, self.classes_, labels, weights
        )
        require_two_classes(labels, weights * self.class_weight_[labels])
        distinct = merge_equal_rows(self.kernel, X, labels, weights)
        row_weights = distinct.weights * self.class_weight_[distinct.labels]
        self._present = (
            np.bincount(distinct.labels, row_weights, len(self.classes_)) > 0
        )
        pairs = make_pairs(distinct, self._present)
        if self.solver == "cvxopt":
            check_size(max(len(pair.members) for pair in pairs))

        kernel = self._settle_kernel(
            settle_gamma(self.kernel, self.gamma, X, distinct.rows, distinct.weights)
        )
        memory = self.cache_size * 2**20
        training = Training(
            kernel.gram(X, distinct.rows, memory),
            distinct,
            alpha_bounds(self.C, row_weights),
            self.solver,
            self._warm_multipliers(last_fit, distinct),
            self._probability_folds(X, distinct, weights),
            calibration_weights(distinct.weights),
            sparse.issparse(X),
        )
        with (
            team_for(training.gram, self.n_jobs) as team,
            progress(self.verbose, type(self).__name__, len(pairs)) as advance,
        ):
            limits = Limits(
                float(self.tol),
                int(self.max_iter),
                memory,
                self.shrinking,
                team,
            )
            fitted = training.fit(pairs, limits, self.classes_, advance)
        del training  # frees the working copy before the support vectors are copied
        self._record(X, labels, weights, distinct, pairs, fitted)
        self.fit_status_ = int(
            warn_if_unconverged(
                self.kkt_violation_, self.n_iter_, self.tol, self.max_iter, self.solver
            )
        )
        return self

    def _warm_multipliers(
        self, last_fit: dict[str, Any], distinct: Distinct
    ) -> Array | None:
        if not (
            self.warm_start
            and np.array_equal(last_fit.get("classes_", []), self.classes_)
        ):
            return None
        support = last_fit["support_"]
        known = support < len(distinct.group)
        start = np.zeros((len(distinct.rows) + 1, len(self.classes_) - 1))
        coefficients = self._sign * as_dense(last_fit["dual_coef_"]).T
        np.add.at(start, distinct.group[support[known]], coefficients[known])
        return start[:-1].T

    def _probability_folds(
        self, X: Data, distinct: Distinct, weights: Array
    ) -> Array | None:
        if not self.probability:
            return None
        one_label = np.zeros(len(weights), np.intp)
        identities = merge_equal_rows(self.kernel, X, one_label, weights).group
        return assign_folds(
            identities[distinct.rows], distinct.labels, self.random_state
        )

    def _record(
        self,
        X: Data,
        labels: Array,
        weights: Array,
        distinct: Distinct,
        pairs: list[Pair],
        fitted: list[FittedPair],
    ) -> None:
        """Turn the pairs' solutions into fitted attributes."""
        solutions = [one.solution for one in fitted]
        coefficients = np.zeros((len(self.classes_) - 1, len(distinct.rows)))
        for pair, solution in zip(pairs, solutions, strict=True):
            pair.place(solution.c, coefficients)
        support, shares = share_among_rows(coefficients, distinct, weights)
        by_class = np.argsort(labels[support], kind="stable")
        support, shares = support[by_class], shares.take(by_class, axis=1)
        as_sparse = sparse.issparse(X) and not callable(self.kernel)
        shares = self._sign * shares + 0.0  # adding zero turns -0.0 into 0.0
        self.dual_coef_ = sparse.csr_matrix(shares) if as_sparse else shares
        self.intercept_ = self._sign * np.array([one.intercept for one in fitted]) + 0.0
        self.kkt_violation_ = np.array([one.violation for one in solutions])
        self.margin_ = np.array([one.margin for one in solutions])
        self.solver_ = np.array([one.solver for one in solutions])
        self.n_iter_ = np.array([one.steps for one in solutions], dtype=np.int32)
        sigmoids = [one.sigmoid for one in fitted if self.probability]
        self.probA_, self.probB_ = 0.0 - np.reshape(sigmoids, (-1, 2)).T.copy()
        self._closed_form = False
        self.shape_fit_ = getattr(X, "shape", (count_rows(X),))
        self._class_sizes = np.bincount(labels[support], minlength=len(self.classes_))
        self._weights = None  # (n_features, n_pairs)
        if self.kernel == "linear":
            rows = [one.weights for one in fitted]
            stacked = sparse.vstack(rows).T.tocsr() if as_sparse else np.array(rows).T
            self._weights = self._sign * stacked
        self._keep_support(X, support)

    @property
    def _sign(self) -> int:
        """With two classes, SVC's public values favour the later class."""
        return -1 if len(self.classes_) == 2 else 1

    def _terms(self) -> tuple[Array, Array]:
        return as_dense(self.dual_coef_).T, np.append(0, self._class_sizes.cumsum())

    def _prepare(self) -> None:
        if self._weights is None:
            super()._prepare()

    @property
    def n_support_(self) -> Array:
        """Number of support vectors of each class."""
        check_is_fitted(self, "support_")
        return self._class_sizes.astype(np.int32)

    @property
    def coef_(self) -> Data:
        """Weights of shape (n_pairs, n_features), for the linear kernel. Read-only."""
        if self.kernel != "linear" or getattr(self, "_weights", 0) is None:
            raise AttributeError("coef_ is only available when using a linear kernel")
        check_is_fitted(self, "support_")
        weights: Any = self._weights
        coef = weights.T.tocsr() if sparse.issparse(weights) else weights.T.copy()
        (coef.data if sparse.issparse(coef) else coef).flags.writeable = False
        return coef

    def decision_function(self, X: Data) -> Array:
        """Return the decision values, in float64.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows to score. For ``kernel="precomputed"``, their kernel values against
            every training row.

        Returns
        -------
        values : ndarray
            With two classes, shape (n_samples,), and positive for ``classes_[1]``.
            Otherwise a column for each class ("ovr") or each pair ("ovo"), where a
            positive value favours the pair's earlier class.
        """
        X = self._check_query(X)
        layout = len(self.classes_), self.decision_function_shape
        return self._in_chunks(
            X, lambda rows: decisions(self._pair_values(rows), *layout)
        )

    def predict(self, X: Data) -> Array:
        """Return the class with the most votes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows to classify, as for :meth:`decision_function`.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The predicted labels.
        """
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError(
                "break_ties must be False when decision_function_shape is 'ovo'"
            )
        X = self._check_query(X)
        return self.classes_.take(self._in_chunks(X, self._classify))

    @available_if(wants_probabilities)
    def predict_log_proba(self, X: Data) -> Array:
        """Return the logarithm of :meth:`predict_proba`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows to classify, as for :meth:`decision_function`.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        X = self._check_query(X)
        if not len(self.probA_):
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )

        def estimate(rows: Data) -> Array:
            values = self._pair_values(rows)
            predicted = winners(values, len(self.classes_), self.break_ties)
            return log_probabilities(
                -(self.probA_ * values + self.probB_),
                predicted,
                self._present,
                has_offsets=bool(self.probB_.any()),
                closed_form=self._closed_form,
            )

        return self._in_chunks(X, estimate)

    @available_if(wants_probabilities)
    def predict_proba(self, X: Data) -> Array:
        """Return class probabilities.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows to classify, as for :meth:`decision_function`.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return np.exp(self.predict_log_proba(X))

    def _in_chunks(self, X: Data, finish: Callable[[Data], Array]) -> Array:
        if self._weights is None:
            return self._expansion.map(X, finish, self.n_jobs)
        parts = spans(
            X.shape[0],
            (1 << 21) // (len(self.classes_) ** 2 + X.size // X.shape[0]) + 1,
        )
        if len(parts) == 1:
            return finish(X)
        return np.concatenate([finish(X[part]) for part in parts])

    def _pair_values(self, X: Data) -> Array:
        """Return each pair's exact values, positive for its earlier class."""
        if self._weights is None:
            sums = pair_sums(self._expansion.sums(X))
        else:
            sums = as_dense(X @ self._weights)
        return np.ascontiguousarray(self._sign * (sums + self.intercept_))

    def _classify(self, X: Data) -> Array:
        """Vote in float32, and again in float64 for the rows too close to call."""
        n_classes = len(self.classes_)
        if self._weights is not None:
            return winners(self._pair_values(X), n_classes, self.break_ties)
        sums, doubt = self._expansion.quick_sums(X)
        values = self._sign * (pair_sums(sums) + self.intercept_)
        chosen = winners(values, n_classes, self.break_ties, doubt)
        if len(close := (chosen == UNSURE).nonzero()[0]):
            exact = self._pair_values(take_rows(X, close))
            chosen[close] = winners(exact, n_classes, self.break_ties)
        return chosen
