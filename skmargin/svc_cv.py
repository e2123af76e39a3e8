"""The support vector classifier with a built-in search."""

import time
import warnings
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.model_selection import ParameterGrid, check_cv
from sklearn.utils import indexable
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from skmargin._kernels.kernel import merge_equal_rows
from skmargin._search.dispatch import run_study
from skmargin._search.grid import make_grid, parameters_on_edge
from skmargin._search.results import by_grid_point, cv_results
from skmargin._search.scoring import make_scorer
from skmargin._search.study import Fold, Study
from skmargin._svm.kernel_model import KernelClassifier
from skmargin._svm.training import warn_if_unconverged
from skmargin._utils import parameters as rules
from skmargin._utils.distinct import Distinct
from skmargin._utils.progress import progress
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import (
    all_or_nothing,
    class_multipliers,
    require_two_classes,
)
from skmargin.svc import RULES, KernelSVC, wants_probabilities

_SVC_RULES = {
    name: rule
    for name, rule in RULES.items()
    if name not in ("C", "gamma", "degree", "warm_start")
}
_RULES = _SVC_RULES | {
    "refit": rules.BOOLEAN,
    "scoring": rules.NONE
    | rules.CALLABLE
    | rules.Rule(lambda value: isinstance(value, str), "a scorer's name"),
}


class GridEdgeWarning(UserWarning):
    """The best point of a search lies on the edge of its grid."""


class KernelSVCCV(KernelClassifier):
    """:class:`KernelSVC` with C, gamma and degree chosen by cross-validation.

    It gives the scores and the choice of ``GridSearchCV(KernelSVC())``, but computes
    the dot products once, and each kernel once for all folds and values of C.
    Parameters that the kernel ignores are not searched.

    Parameters
    ----------
    Cs : sequence of float, int or None, default=None
        Values of C, or how many to space from 0.1 to 1000. None is 5. With the linear
        kernel these defaults are divided by the total variance of X.
    gammas : sequence, int or None, default=None
        Values of gamma, or how many to space around the scale of X. None is 5. "scale"
        among the values is computed from each training fold.
    degrees : sequence of int or None, default=None
        Degrees of the polynomial kernel. None is (2, 3, 4).
    kernel : str or callable, default="rbf"
        As for :class:`KernelSVC`.
    cv : int, splitter, iterable or None, default=None
        The folds. None is unshuffled stratified 5-fold.
    scoring : str, callable or None, default=None
        A scorer or its name. None is accuracy.
    n_jobs : int, default=None
        Threads, or workers under ``joblib.parallel_config``. None uses all.
    refit : bool, default=True
        Whether to fit the best point on all rows, which prediction needs.
    coef0, shrinking, probability, tol, cache_size, class_weight, verbose, max_iter, \
decision_function_shape, break_ties, random_state, solver, kernel_params
        As for :class:`KernelSVC`.

    Attributes
    ----------
    cv_results_ : dict
        The table of :class:`~sklearn.model_selection.GridSearchCV`. The times of shared
        work are spread evenly over the fits that shared it.
    best_index_ : int
        Row of the best point in `cv_results_`. A tie goes to the first.
    best_params_ : dict
        That point.
    best_score_ : float
        Its mean score.
    best_estimator_ : KernelSVC
        That point fitted on all rows, if `refit`.
    refit_time_ : float
        Seconds that this took.
    on_edge_ : list of str
        Parameters whose best value is at an end of the grid. If that point also beats
        every inner one, :meth:`fit` raises a :class:`GridEdgeWarning`.
    n_iter_ : ndarray of shape (n_points, n_splits)
        The most steps that a pair took for each fit, those from its warm start on, and
        at least 1.
    kkt_violation_ : ndarray of shape (n_points, n_splits)
        Each fit's largest float64 KKT violation.
    n_splits_ : int
        Number of folds.
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    n_features_in_ : int
        Number of features seen in :meth:`fit`.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if X had string column names.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from skmargin import KernelSVCCV
    >>> search = KernelSVCCV().fit(*load_digits(return_X_y=True))
    >>> round(search.best_score_, 2)
    0.97
    """

    def __init__(
        self,
        *,
        Cs: Any = None,
        gammas: Any = None,
        degrees: Any = None,
        kernel: str | Callable[..., Any] = "rbf",
        cv: Any = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: bool = True,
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
    ) -> None:
        self.Cs = Cs
        self.gammas = gammas
        self.degrees = degrees
        self.kernel = kernel
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.refit = refit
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

    @all_or_nothing
    def fit(
        self, X: Data, y: Any, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Score every grid point on every fold, and refit the best.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Training rows, or their square Gram matrix for ``kernel="precomputed"``.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the fits, the scorer and the default grid's scale.
        groups : array-like of shape (n_samples,), default=None
            Groups for the splitter.

        Returns
        -------
        self : KernelSVCCV
            The fitted search.
        """
        rules.check_parameters(self, _RULES)
        rows, labels, weights = self._check_training_set(X, y, sample_weight)
        require_two_classes(labels, weights)
        distinct = merge_equal_rows(self.kernel, rows, labels, weights)
        grid = make_grid(self, RULES, rows, distinct)
        settings = list(ParameterGrid({k: v for k, v in grid.items() if k != "C"}))
        Cs = sorted(set(grid["C"]))
        folds = self._folds(rows, labels, weights, groups, distinct)
        model = self._model(verbose=False)
        scorer, weighs_scores = make_scorer(
            model, self.scoring, sample_weight is not None
        )
        given = tuple(indexable(X, y)) if scorer else None
        study = Study(
            model,
            rows,
            labels,
            self.classes_,
            weights,
            distinct,
            folds,
            Cs,
            scorer,
            weighs_scores,
            given,
        )
        with progress(self.verbose, type(self).__name__, len(settings)) as advance:
            trials = run_study(study, settings, self.n_jobs, advance)

        outcome = by_grid_point(trials, [Cs.index(C) for C in grid["C"]])
        self.cv_results_ = cv_results(list(ParameterGrid(grid)), outcome)
        self.n_splits_ = len(folds)
        self.n_iter_ = np.maximum(outcome.steps, 1).astype(np.int32)
        self.kkt_violation_ = outcome.violations
        warn_if_unconverged(
            outcome.violations, outcome.steps, self.tol, self.max_iter, self.solver
        )
        self._choose(grid)
        if self.refit:
            started = time.perf_counter()
            self.best_estimator_ = self._model(**self.best_params_).fit(
                X, y, sample_weight
            )
            self.refit_time_ = time.perf_counter() - started
        return self

    def _model(self, **changes: Any) -> KernelSVC:
        return KernelSVC(**{name: getattr(self, name) for name in _SVC_RULES} | changes)

    def _folds(
        self, X: Data, labels: Array, weights: Array, groups: Any, distinct: Distinct
    ) -> list[Fold]:
        y, everything = self.classes_[labels], np.arange(len(labels))
        folds = []
        for number, split in enumerate(
            check_cv(self.cv, y, classifier=True).split(X, y, groups)
        ):
            train, test = (everything[np.asarray(rows)] for rows in split)
            in_fold = np.bincount(
                distinct.group[train] + 1, weights[train], len(distinct.rows) + 1
            )[1:]
            factors = class_multipliers(
                self.class_weight, self.classes_, distinct.labels, in_fold
            )
            fold = Fold(train, test, in_fold, in_fold * factors[distinct.labels])
            if np.count_nonzero(np.bincount(distinct.labels, fold.row_weights)) < 2:
                raise ValueError(
                    f"The training rows of fold {number} hold only one class with "
                    "weight. Use stratified folds, or fewer of them."
                )
            if not weights[test].any():
                raise ValueError(
                    f"The test rows of fold {number} have no weight to score."
                )
            folds.append(fold)
        if not folds:
            raise ValueError(f"cv={self.cv!r} gave no folds. Is it a spent generator?")
        return folds

    def _choose(self, grid: dict[str, list[Any]]) -> None:
        results = self.cv_results_
        self.best_index_ = int(results["rank_test_score"].argmin())
        self.best_params_ = results["params"][self.best_index_]
        self.best_score_ = float(results["mean_test_score"][self.best_index_])
        self.on_edge_ = parameters_on_edge(grid, self.best_params_)
        tied = [
            results["params"][at]
            for at in np.flatnonzero(results["rank_test_score"] == 1)
        ]
        if all(parameters_on_edge(grid, point) for point in tied):
            where = " and ".join(
                f"{name}={self.best_params_[name]:g}" for name in self.on_edge_
            )
            warnings.warn(
                f"The best point lies on the edge of the grid, at {where}. A wider "
                "grid may score better.",
                GridEdgeWarning,
                stacklevel=4,
            )

    def _best(self) -> KernelSVC:
        check_is_fitted(
            self,
            "best_estimator_",
            msg="This %(name)s instance is not fitted yet, with refit=True.",
        )
        return self.best_estimator_

    def predict(self, X: Data) -> Array:
        """Call :meth:`KernelSVC.predict` on the best estimator."""
        return self._best().predict(X)

    def decision_function(self, X: Data) -> Array:
        """Call :meth:`KernelSVC.decision_function` on the best estimator."""
        return self._best().decision_function(X)

    @available_if(wants_probabilities)
    def predict_proba(self, X: Data) -> Array:
        """Call :meth:`KernelSVC.predict_proba` on the best estimator."""
        return self._best().predict_proba(X)

    @available_if(wants_probabilities)
    def predict_log_proba(self, X: Data) -> Array:
        """Call :meth:`KernelSVC.predict_log_proba` on the best estimator."""
        return self._best().predict_log_proba(X)
