"""The support vector classifier with a built-in search."""

import time
import warnings
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import ParameterGrid
from sklearn.utils import Tags, get_tags, indexable
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from skmargin._search.base import make_splits
from skmargin._search.dispatch import run_study
from skmargin._search.grid import make_grid, parameters_on_edge
from skmargin._search.pipelines import Arguments
from skmargin._search.results import cv_results, report_failures
from skmargin._search.rows import length
from skmargin._search.scoring import Scoring
from skmargin._search.study import TEST, Study
from skmargin._utils import parameters as rules
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import (
    all_or_nothing,
    check_features,
    check_labels,
    check_weights,
    encode_labels,
    forget_fit,
    require_two_classes,
)
from skmargin.svc import RULES, KernelSVC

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


def _has_probabilities(search: KernelSVCCV) -> bool:
    return bool(search._model().predict_proba)


class KernelSVCCV(ClassifierMixin, BaseEstimator):
    """:class:`KernelSVC` with C, gamma and degree chosen by cross-validation.

    It is ``KernelGridSearchCV(KernelSVC())`` with a default grid scaled to the data.
    Parameters that the kernel ignores are not searched. To scale the rows inside each
    fold, give a pipeline to :class:`KernelGridSearchCV` instead.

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
        The most steps that a pair took for each fit, and at least 1.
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

    # With metadata routing, groups are asked for by default, as GroupKFold does.
    __metadata_request__fit: ClassVar = {"groups": True}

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
        forget_fit(self)
        rows = self._check_rows(X)
        n_rows = length(rows) or 0
        flat_y = check_labels(self, y, n_rows)
        self.classes_, labels = encode_labels(flat_y)
        weights = check_weights(sample_weight, n_rows)
        require_two_classes(labels, weights)
        grid = make_grid(self, RULES, rows, weights)
        points = list(ParameterGrid(grid))
        # Splitters and scorers get the caller's own objects.
        given = rows if self.kernel == "precomputed" or callable(self.kernel) else X
        given, given_y = indexable(given, y if np.asarray(y).ndim == 1 else flat_y)
        model = self._model(verbose=False)
        splits = make_splits(self.cv, model, given, given_y, {"groups": groups})
        _check_splits(splits, labels, weights)
        params = {} if sample_weight is None else {"sample_weight": weights}
        scoring = self._scoring(params.get("sample_weight"))
        study = Study(given, given_y, splits, params, scoring, (TEST,), get_config())

        outcomes = run_study(self, study, model, points)
        report_failures(outcomes, "raise")
        self.cv_results_ = cv_results(points, outcomes, "raise")
        self.n_splits_ = len(splits)
        shape = len(points), len(splits)
        steps = [max(one.steps, 1) for one in outcomes]
        self.n_iter_ = np.array(steps, np.int32).reshape(shape)
        self.kkt_violation_ = np.reshape([one.violation for one in outcomes], shape)
        self._choose(grid)
        if self.refit:
            started = time.perf_counter()
            best = self._model(**self.best_params_)
            self.best_estimator_ = best.fit(given, flat_y, sample_weight)
            self.refit_time_ = time.perf_counter() - started
        return self

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self._model())

    def _model(self, **changes: Any) -> KernelSVC:
        return KernelSVC(**{name: getattr(self, name) for name in _SVC_RULES} | changes)

    def _check_rows(self, X: Data) -> Data:
        if not callable(self.kernel):
            return check_features(self, X, reset=True)
        if len(getattr(X, "shape", ())) == 2:
            validate_data(self, X, skip_check_array=True)
        return X if hasattr(X, "shape") else list(X)

    def _scoring(self, sample_weight: Any) -> Scoring:
        """Return the scorer, with the weights unless it has declined them."""
        scoring = Scoring(self._model(), self.scoring, "raise")
        wanted = sample_weight is not None
        if wanted and get_config()["enable_metadata_routing"]:
            requests = get_routing_for_object(scoring.scorers["score"]).score.requests
            wanted = requests.get("sample_weight") in (None, True)
        for message in scoring.offer_weights(sample_weight) if wanted else ():
            warnings.warn(message, stacklevel=4)
        return scoring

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
        if not np.isnan(self.best_score_) and all(
            parameters_on_edge(grid, point) for point in tied
        ):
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

    @property
    def coef_(self) -> Data:
        """The best estimator's weights, for the linear kernel."""
        return self._best().coef_

    @property
    def support_(self) -> Array:
        """Row numbers of the best estimator's support vectors."""
        return self._best().support_

    def score(self, X: Data, y: Any, sample_weight: Any = None) -> float:
        """Score the best estimator by `scoring`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows to classify.
        y : array-like of shape (n_samples,)
            Their labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights for the scorer.

        Returns
        -------
        score : float
            The scorer's value, which is accuracy by default.
        """
        best, scoring, notes = self._best(), self._scoring(sample_weight), list[str]()
        rows = Arguments(X, y, scoring.params["score"])
        score: Any = scoring.apply("score", lambda: (best, rows), notes)
        for message in notes:
            warnings.warn(message, stacklevel=2)
        return score

    def predict(self, X: Data) -> Array:
        """Call :meth:`KernelSVC.predict` on the best estimator."""
        return self._best().predict(X)

    def decision_function(self, X: Data) -> Array:
        """Call :meth:`KernelSVC.decision_function` on the best estimator."""
        return self._best().decision_function(X)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Data) -> Array:
        """Call :meth:`KernelSVC.predict_proba` on the best estimator."""
        return self._best().predict_proba(X)

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Data) -> Array:
        """Call :meth:`KernelSVC.predict_log_proba` on the best estimator."""
        return self._best().predict_log_proba(X)


def _check_splits(
    splits: list[tuple[Array, Array]], labels: Array, weights: Array
) -> None:
    for number, (train, test) in enumerate(splits):
        if np.count_nonzero(np.bincount(labels[train], weights[train])) < 2:
            raise ValueError(
                f"The training rows of fold {number} hold only one class with "
                "weight. Use stratified folds, or fewer of them."
            )
        if not weights[test].any():
            raise ValueError(f"The test rows of fold {number} have no weight to score.")
