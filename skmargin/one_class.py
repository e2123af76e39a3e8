"""Novelty detection by a one-class support vector machine."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import OutlierMixin

from skmargin._solver.precision import EPSILON, ON_BOUND, PROMISED
from skmargin._solver.problem import Limits
from skmargin._svm.formulations import Machines, TrainingSets, one_class
from skmargin._svm.machine import MACHINE_RULES, NU, SupportVectorMachine, warn
from skmargin._utils import parameters as rules
from skmargin._utils.rows import count_rows, take_rows
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import all_or_nothing, as_dense, check_weights

RULES = MACHINE_RULES | {"nu": NU}


class KernelOneClassSVM(OutlierMixin, SupportVectorMachine):
    """One-class SVM, with the interface of :class:`sklearn.svm.OneClassSVM`.

    It separates most of the training rows from the origin of the kernel's space, by the
    widest margin. Rows on the boundary are inliers.

    Parameters
    ----------
    nu : float, default=0.5
        At most this share of the training weight is flagged, and at least this share is
        support vectors.
    tol : float, default=1e-3
        Bound on the KKT violation, in the units of the decision values. Where a tiny
        `nu` makes those smaller than 1, it is relative to them.
    kernel, degree, gamma, coef0, shrinking, cache_size, verbose, max_iter, solver, \
kernel_params, warm_start, n_jobs
        As for :class:`KernelSVC`.

    Attributes
    ----------
    offset_ : ndarray of shape (1,)
        The score below which a row is flagged, which is minus `intercept_`.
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
    >>> from skmargin import KernelOneClassSVM
    >>> model = KernelOneClassSVM(nu=0.1, gamma=0.1).fit([[0], [1], [2], [3]])
    >>> model.predict([[0], [1.5], [9]])
    array([ 1,  1, -1])
    """

    _rules = RULES
    _is_centred = False  # the origin is part of the model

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
        self.solver = solver
        self.kernel_params = kernel_params
        self.warm_start = warm_start
        self.n_jobs = n_jobs

    @all_or_nothing
    def fit(self, X: Data, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the boundary of the training rows.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Training rows, or their square Gram matrix for ``kernel="precomputed"``.
        y : None
            Ignored.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight. A weight of 0 is as if the row were absent, and an
            integer as if it were repeated.

        Returns
        -------
        self : KernelOneClassSVM
            The fitted estimator.
        """
        rules.check_parameters(self, self._rules)
        last_fit = self._last_fit()
        X = self._check_training_rows(X)
        weights = check_weights(sample_weight, count_rows(X))
        machines = self._fit_one_machine(X, np.zeros(len(weights)), weights, last_fit)
        if self._vanishes[0]:
            self.intercept_ = np.zeros(1)
            warn(
                "The optimum is w = 0, so the model is constant and flags nothing: the "
                "rows surround the origin. Another kernel, such as 'rbf', may help.",
                UserWarning,
            )
        elif self.kernel == "linear" and self.fit_status_ == 0:
            self._tighten_linear_boundary(X, weights, machines)
        self.offset_ = 0.0 - self.intercept_
        return self

    def _tighten_linear_boundary(
        self, X: Data, weights: Array, machines: Machines
    ) -> None:
        """Allow only for the rounding of x·w, not for that of a sum of kernel values.

        On raw columns the latter can be larger than the scores' whole range.
        """
        if machines.allowances[0] <= PROMISED * machines.units[0]:
            return
        self._weights = self._linear_weights()
        self._freeze()
        scores, used = self._kernel_sums(X)[:, 0], weights > 0
        room = weights.copy()
        room[self.support_] -= as_dense(self.dual_coef_)[0]
        inliers = scores[room > ON_BOUND * weights]
        boundary = machines.allowances[0] - self.intercept_[0]
        boundary = min(boundary, inliers.min(initial=scores[used].max()))
        n_terms = np.diff(X.indptr).max() if sparse.issparse(X) else X.shape[1]
        size = as_dense(abs(X) @ abs(self._weights))[used].max()
        self.intercept_ = np.array([EPSILON * (n_terms + 1) * size - boundary])

    def _formulate(self, sets: TrainingSets, limits: Limits) -> Machines:
        return one_class(sets, float(self.nu), limits)

    def decision_function(self, X: Data) -> Array:
        """Return the signed distances from the boundary, in float64.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows to judge. For ``kernel="precomputed"``, their kernel values against
            every training row.

        Returns
        -------
        values : ndarray of shape (n_samples,)
            Negative for outliers.
        """
        return self._values(X)

    def score_samples(self, X: Data) -> Array:
        """Return the kernel sums, which are the decision values plus `offset_`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows to judge. For ``kernel="precomputed"``, their kernel values against
            every training row.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            The lower, the more unusual.
        """
        return self._values(X) + self.offset_

    def predict(self, X: Data) -> Array:
        """Tell inliers from outliers.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows to judge. For ``kernel="precomputed"``, their kernel values against
            every training row.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            1 for an inlier, and -1 for an outlier.
        """
        X = self._check_query(X)
        return self._expansion.map(X, self._classify, self.n_jobs)

    def _classify(self, X: Data) -> Array:
        """Judge in float32, and again in float64 for the rows too close to call."""
        sums, doubt = self._expansion.quick_sums(X)
        values = sums[:, 0] + self.intercept_[0]
        if doubt is not None and len(close := (~(np.abs(values) > doubt)).nonzero()[0]):
            exact = self._expansion.sums(take_rows(X, close))
            values[close] = exact[:, 0] + self.intercept_[0]
        return np.where(values >= 0, 1, -1)
