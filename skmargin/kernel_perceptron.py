"""The kernel perceptron."""

import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from skmargin._kernels.coefficients import Coefficients
from skmargin._kernels.kernel import merge_equal_rows, settle_gamma
from skmargin._perceptron.dual import DualPerceptron
from skmargin._svm.kernel_model import KERNEL_RULES, KernelClassifier
from skmargin._utils import parameters as rules
from skmargin._utils.distinct import distinct_in_order, share_among_rows
from skmargin._utils.progress import progress
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import (
    all_or_nothing,
    class_multipliers,
    require_two_classes,
)

_RULES = KERNEL_RULES | {
    "class_weight": rules.CLASS_WEIGHT,
    "random_state": rules.RANDOM_STATE,
    "max_iter": rules.integer(1),
    "shuffle": rules.BOOLEAN,
    "average": rules.BOOLEAN,
}


class KernelPerceptronClassifier(KernelClassifier):
    """The perceptron in its dual form, for data that no line separates.

    It scores a row as ``sum_j dual_coef_[j] * K(x_j, x) + intercept_``. On a mistake,
    the row's label times its weight is added to its own coefficient and to the
    intercept. Only rows that were ever mistaken are kept. Several classes are learned
    one against the rest.

    Parameters
    ----------
    kernel : str or callable, default="rbf"
        As for :class:`KernelSVC`.
    degree : int, default=3
        Degree of the polynomial kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        Kernel coefficient, as for :class:`KernelSVC`.
    coef0 : float, default=0.0
        Constant term of the polynomial and sigmoid kernels.
    kernel_params : dict, default=None
        Keyword arguments for a callable kernel.
    max_iter : int, default=100
        Most epochs. Reaching it without an error-free one raises a ConvergenceWarning.
    shuffle : bool, default=True
        Whether each epoch visits the distinct rows in a new random order, rather than
        all rows in the order given.
    average : bool, default=True
        Whether a class without an error-free epoch gets its coefficients averaged over
        all row visits, rather than the last ones.
    random_state : int, RandomState or None, default=0
        Seed for the shuffling.
    class_weight : dict or "balanced", default=None
        Factor on each class's row weights.
    cache_size : float, default=200
        Megabytes for kernel values.
    verbose : bool, default=False
        Whether a long fit shows a progress bar.
    n_jobs : int, default=None
        Threads, as for :class:`KernelSVC`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    support_ : ndarray of shape (n_kept,)
        Row numbers of the rows that the model needs, in ascending order.
    support_vectors_ : ndarray or sparse matrix of shape (n_kept, n_features)
        Those rows. Empty for precomputed and callable kernels.
    dual_coef_ : ndarray of shape (1, n_kept) or (n_classes, n_kept)
        Their coefficients.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The constant terms.
    n_iter_ : int
        Epochs run.
    converged_ : bool
        Whether every class had an error-free epoch.
    mistakes_ : ndarray of shape (`n_iter_`,)
        Mistakes in each epoch, summed over the classes.
    gamma_ : float
        The value of gamma that was used.
    n_features_in_ : int
        Number of features seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if X had string column names.

    Examples
    --------
    >>> from skmargin import KernelPerceptronClassifier
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], [0, 0, 1, 1]
    >>> KernelPerceptronClassifier().fit(X, y).predict(X)
    array([0, 0, 1, 1])
    """

    def __init__(
        self,
        *,
        kernel: str | Callable[..., Any] = "rbf",
        degree: int = 3,
        gamma: str | float = "scale",
        coef0: float = 0.0,
        kernel_params: dict[str, Any] | None = None,
        max_iter: int = 100,
        shuffle: bool = True,
        average: bool = True,
        random_state: Any = 0,
        class_weight: dict[Any, float] | str | None = None,
        cache_size: float = 200,
        verbose: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.max_iter = max_iter
        self.shuffle = shuffle
        self.average = average
        self.random_state = random_state
        self.class_weight = class_weight
        self.cache_size = cache_size
        self.verbose = verbose
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: Data, y: Any, sample_weight: Any = None) -> Self:
        """Run epochs until one has no mistake, or `max_iter` is reached.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Training rows, or their square Gram matrix for ``kernel="precomputed"``.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Size of each row's step. With `shuffle`, a weight of 0 is as if the row
            were absent, and an integer as if it were repeated.

        Returns
        -------
        self : KernelPerceptronClassifier
            The fitted estimator.
        """
        rules.check_parameters(self, _RULES)
        X, labels, weights = self._check_training_set(X, y, sample_weight)
        factors = class_multipliers(self.class_weight, self.classes_, labels, weights)
        weights = weights * (factors[labels] > 0)
        require_two_classes(labels, weights)
        if self.shuffle:
            distinct = merge_equal_rows(self.kernel, X, labels, weights)
        else:
            distinct = distinct_in_order(np.arange(len(labels)), labels, weights)
        gamma = settle_gamma(
            self.kernel, self.gamma, X, distinct.rows, distinct.weights
        )
        memory = self.cache_size * 2**20
        kernel = self._settle_kernel(gamma)

        positives = np.arange(len(factors)) if len(factors) > 2 else np.array([1])
        signs = np.where(distinct.labels[:, None] == positives, 1.0, -1.0)
        steps = signs * (distinct.weights * factors[distinct.labels])[:, None]
        random = check_random_state(self.random_state)
        mistakes: list[int] = []
        with (
            self._team(X) as team,
            progress(self.verbose, type(self).__name__, self.max_iter) as advance,
        ):
            gram = kernel.gram(X, distinct.rows, memory, team, centred=False)
            learner = DualPerceptron(
                gram, distinct.rows, steps, memory - gram.nbytes, team
            )
            while len(mistakes) < self.max_iter and learner.learning.any():
                order = (
                    random.permutation(len(steps))
                    if self.shuffle
                    else distinct.rows.argsort()
                )
                mistakes.append(learner.run_epoch(order))
                advance(1)

        coefficients = learner.coefficients(self.average)
        support, self.dual_coef_ = share_among_rows(coefficients.T, distinct, weights)
        self.intercept_ = coefficients.sum(axis=0)
        if len(factors) > 2:  # a class with no weight must never win
            self._absent = ~(signs > 0).any(axis=0)
        self.mistakes_, self.n_iter_ = np.array(mistakes), len(mistakes)
        self.converged_ = not learner.learning.any()
        self._keep_support(X, support, gram.needs_all_rows)
        if not self.converged_:
            warnings.warn(
                f"No epoch of max_iter={self.max_iter} was free of mistakes (the last "
                f"had {mistakes[-1]}). Raise max_iter or gamma, or use KernelSVC if "
                "the classes overlap.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    def _coefficients(self) -> Coefficients:
        return Coefficients.of_matrix(self.dual_coef_.T)

    def decision_function(self, X: Data) -> Array:
        """Return the scores.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows to score. For ``kernel="precomputed"``, their kernel values against
            every training row.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, positive for ``classes_[1]``.
        """
        X = self._check_query(X)
        scores = self._kernel_sums(X) + self.intercept_
        if len(self.classes_) == 2:
            return scores[:, 0]
        scores[:, self._absent] = (
            scores[:, ~self._absent].min(axis=1, keepdims=True) - 1
        )
        return scores

    def predict(self, X: Data) -> Array:
        """Return the class with the highest score.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows to classify, as for :meth:`decision_function`.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The predicted labels.
        """
        scores = self.decision_function(X)
        return self.classes_.take(
            scores > 0 if scores.ndim == 1 else scores.argmax(axis=1)
        )
