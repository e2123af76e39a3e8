"""Score a fold from decision values that the search has already computed."""

import inspect
import warnings
from collections.abc import Callable
from functools import cached_property
from typing import Any

from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import check_scoring

from skmargin._svm.voting import decisions, winners
from skmargin._utils.typing import Array, Data


def make_scorer(model: Any, scoring: Any, weighted: bool) -> tuple[Any, bool]:
    """Return the scorer, or None for accuracy, and whether to give it weights."""
    if scoring in (None, "accuracy"):
        return None, weighted
    scorer = check_scoring(model, scoring)
    parameters = inspect.signature(scorer).parameters.values()
    if weighted and not any(
        p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters
    ):
        warnings.warn(
            f"The scorer {scorer!r} takes no sample_weight, so the fits are weighted "
            "but their scores are not.",
            stacklevel=4,
        )
        weighted = False
    return scorer, weighted


class FoldModel(ClassifierMixin, BaseEstimator):
    """Stands in for a fold's KernelSVC before a scorer.

    It answers for the test rows from `values`. For anything else, such as
    probabilities or support vectors, it calls `fit_model` and asks the real thing.
    """

    def __init__(
        self,
        model: Any,
        fit_model: Callable[[], Any],
        X_test: Data,
        values: Array,
        classes: Array,
    ) -> None:
        self.model, self.fit_model, self.X_test, self.values = (
            model,
            fit_model,
            X_test,
            values,
        )
        self.classes = self.classes_ = classes

    @cached_property
    def _fitted(self) -> Any:
        return self.fit_model()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name.startswith("predict_"):
            getattr(self.model, name)  # without probability=True, fails before a fit
        return getattr(self._fitted, name)

    def predict(self, X: Data) -> Array:
        """Return what KernelSVC.predict would."""
        if X is not self.X_test:
            return self._fitted.predict(X)
        return self.classes_[
            winners(self.values, len(self.classes_), self.model.break_ties)
        ]

    def decision_function(self, X: Data) -> Array:
        """Return what KernelSVC.decision_function would."""
        if X is not self.X_test:
            return self._fitted.decision_function(X)
        return decisions(
            self.values, len(self.classes_), self.model.decision_function_shape
        )
