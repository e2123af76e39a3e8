"""The `fit` of the drop-in searches."""

import time
import warnings
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn import get_config
from sklearn.base import clone, is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils import indexable
from sklearn.utils.metadata_routing import process_routing

from skmargin._search.dispatch import run_study
from skmargin._search.results import cv_results, metric_names, report_failures
from skmargin._search.rows import length
from skmargin._search.scoring import Scoring
from skmargin._search.study import TEST, TRAIN, Study
from skmargin._utils import parameters as rules
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import all_or_nothing, forget_fit

_RULES = {
    "estimator": rules.Rule(lambda value: hasattr(value, "fit"), "an estimator"),
    "n_jobs": rules.N_JOBS,
    "refit": rules.BOOLEAN
    | rules.CALLABLE
    | rules.Rule(lambda value: isinstance(value, str), "a metric's name"),
    "verbose": rules.VERBOSE,
    "pre_dispatch": rules.integer(1)
    | rules.Rule(lambda value: isinstance(value, str), "an expression"),
    "error_score": rules.one_of("raise")
    | rules.Rule(lambda value: isinstance(value, Real), "a number"),
    "return_train_score": rules.BOOLEAN,
}


def make_splits(
    cv: Any, estimator: Any, X: Data, y: Any, params: dict[str, Any]
) -> list[tuple[Array, Array]]:
    """Return each fold's training and test rows, as row numbers."""
    splitter = check_cv(cv, y, classifier=is_classifier(estimator))
    if (n_rows := length(X)) is None:
        raise TypeError(f"X must hold a row for each sample; got {X!r}.")
    everything = np.arange(n_rows)

    def numbers(rows: Any) -> Array:
        return everything[np.asarray(rows)] if len(rows) else everything[:0]

    splits = [(numbers(a), numbers(b)) for a, b in splitter.split(X, y, **params)]
    if len(splits) != (expected := splitter.get_n_splits(X, y, **params)):
        raise ValueError(
            "cv.split and cv.get_n_splits return inconsistent results. "
            f"Expected {expected} splits, got {len(splits)}"
        )
    if not splits:
        raise ValueError(
            "No fits were performed. Was the CV iterator empty? Were there no "
            f"candidates? cv={cv!r} gave no folds."
        )
    return splits


class SharedSearchMixin:
    """Replaces the `fit` of one of scikit-learn's searches, and keeps all the rest."""

    estimator: Any
    scoring: Any
    refit: Any
    cv: Any
    pre_dispatch: int | str
    error_score: Any
    return_train_score: bool
    _is_watched = False

    def _points(self) -> Iterable[dict[str, Any]]:
        raise NotImplementedError

    def set_callbacks(self, *callbacks: Any) -> Self:
        """Set scikit-learn's callbacks. They watch each fit, so nothing is shared."""
        self._is_watched = bool(callbacks)
        return super().set_callbacks(*callbacks)  # type: ignore[misc]

    def __sklearn_clone__(self) -> Self:
        twin = super().__sklearn_clone__()  # type: ignore[misc]
        if self._is_watched:  # a clone keeps the callbacks
            twin._is_watched = True
        return twin

    @all_or_nothing
    def fit(self, X: Data, y: Any = None, **params: Any) -> Self:
        """Score every point on every fold, and refit the best.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Training rows, or their square Gram matrix for a precomputed kernel.
        y : array-like of shape (n_samples,), default=None
            Labels or targets.
        **params : dict
            Metadata for the estimator's `fit`, the scorers and the splitter. Without
            metadata routing, `groups` goes to the splitter and all else to `fit`;
            `sample_weight` also weights the scores.

        Returns
        -------
        self : object
            The fitted search.
        """
        if self._is_watched:
            return super().fit(X, y, **params)  # type: ignore[misc]
        rules.check_parameters(self, _RULES)
        forget_fit(self)
        scoring = Scoring(self.estimator, self.scoring, self.error_score)
        if scoring.is_multiple:
            self._check_refit_names(list(scoring.scorers))
        X, y = indexable(X, y)
        fit_params, split_params = self._route(params, scoring)
        splits = make_splits(self.cv, self.estimator, X, y, split_params)
        if not (points := list(self._points())):
            raise ValueError("No fits were performed: the search has no points.")
        sides = (TEST, TRAIN) if self.return_train_score else (TEST,)
        study = Study(X, y, splits, fit_params, scoring, sides, get_config())

        outcomes = run_study(self, study, self.estimator, points, self.pre_dispatch)
        report_failures(outcomes, self.error_score)
        self.cv_results_ = cv_results(points, outcomes, self.error_score)
        self.n_splits_ = len(splits)
        scorers = scoring.scorers
        self.scorer_ = scorers if scoring.is_multiple else scorers["score"]
        metrics = metric_names(outcomes)
        self.multimetric_ = metrics is not None
        if metrics is not None:
            self._check_refit_names(metrics)
        if self.refit or not self.multimetric_:
            self._choose()
        if self.refit:
            self._refit(X, y, fit_params)
        return self

    def _route(
        self, params: dict[str, Any], scoring: Scoring
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Give the scorers their metadata; return that for `fit` and for `split`."""
        if get_config()["enable_metadata_routing"]:
            routed = process_routing(self, "fit", **params)
            scoring.route(routed.scorer.score)
            return dict(routed.estimator.fit), dict(routed.splitter.split)
        groups = params.pop("groups", None)
        if params.get("sample_weight") is not None:
            for message in scoring.offer_weights(params["sample_weight"]):
                warnings.warn(message, stacklevel=4)
        return params, {"groups": groups}

    def _check_refit_names(self, metrics: list[str]) -> None:
        if not (self.refit is False or callable(self.refit) or self.refit in metrics):
            raise ValueError(
                "For multi-metric scoring, the parameter refit must be set to a scorer "
                f"key or a callable to refit, or to False. The keys are {metrics}, and "
                f"{self.refit!r} was passed."
            )

    def _choose(self) -> None:
        results = self.cv_results_
        if callable(self.refit):
            self.best_index_ = self.refit(results)
            if not isinstance(self.best_index_, Integral):
                raise TypeError("best_index_ returned is not an integer")
            if not 0 <= int(self.best_index_) < len(results["params"]):
                raise IndexError("best_index_ index out of range")
        else:
            metric = self.refit if self.multimetric_ else "score"
            self.best_index_ = results[f"rank_test_{metric}"].argmin()
            self.best_score_ = results[f"mean_test_{metric}"][self.best_index_]
        self.best_params_ = results["params"][self.best_index_]

    def _refit(self, X: Data, y: Any, params: dict[str, Any]) -> None:
        best = clone(self.estimator).set_params(**clone(self.best_params_, safe=False))
        started = time.perf_counter()
        best.fit(*((X,) if y is None else (X, y)), **params)
        self.refit_time_ = time.perf_counter() - started
        self.best_estimator_ = best
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_
