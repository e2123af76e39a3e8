"""Apply a search's scorers, with GridSearchCV's rules for weights and failures."""

import inspect
from collections.abc import Callable
from functools import cache
from numbers import Number
from traceback import format_exc
from typing import Any

from sklearn.base import is_classifier
from sklearn.metrics import check_scoring, get_scorer
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import process_routing

from skmargin._search.pipelines import Arguments
from skmargin._utils.typing import Array

type Scores = float | dict[str, float]

_MetricScorer = type(get_scorer("accuracy"))  # the class behind make_scorer
_RESPONSES = ("predict", "decision_function", "predict_proba", "predict_log_proba")


class Scoring:
    """The scorers of a search, and the metadata that each gets."""

    def __init__(self, estimator: Any, scoring: Any, error_score: Any) -> None:
        self.error_score = error_score
        self.is_default = scoring is None
        self.is_multiple = isinstance(scoring, (list, tuple, set, dict))
        self._combined = check_scoring(estimator, scoring)
        self.given: dict[str, Any] = {"score": scoring}
        self.scorers = {"score": self._combined}
        if self.is_multiple:
            named = isinstance(scoring, dict)
            self.given = scoring if named else {name: name for name in scoring}
            self.scorers = {
                name: check_scoring(estimator, one) for name, one in self.given.items()
            }
        self.needs_estimator = not all(map(self.needs_only_responses, self.scorers))
        self.params: dict[str, dict[str, Any]] = {name: {} for name in self.scorers}
        self._weights_are_optional = False
        self._default_method = estimator.score if self.is_default else None

    def route(self, params: dict[str, Any]) -> None:
        """Share out the metadata that was routed to the scorers as a whole."""
        if self.is_multiple:
            routed = process_routing(self._combined, "score", **params)
            self.params = {name: dict(routed[name].score) for name in self.scorers}
        else:
            self.params = {"score": dict(params)}

    def offer_weights(self, sample_weight: Any) -> list[str]:
        """Weight each scorer that can be. Return warnings about the others."""
        self._weights_are_optional = True
        notes = []
        for name, scorer in self.scorers.items():
            signature = inspect.signature(self._default_method or scorer)
            if "sample_weight" in signature.parameters:
                self.params[name] = {"sample_weight": sample_weight}
            else:
                notes.append(self._unweighted(name))
        return notes

    def metric_names(self, model: Any) -> dict[str, str]:
        """Return scikit-learn's names for those scorers of this model that have one."""
        if self.is_default:
            return {"score": "accuracy" if is_classifier(model) else "r2"}
        return {name: one for name, one in self.given.items() if isinstance(one, str)}

    def needs_only_responses(self, name: str) -> bool:
        """Whether a scorer does no more than pass predictions to a metric."""
        return self.is_default or type(self.scorers[name]) is _MetricScorer

    def apply(
        self,
        name: str,
        subject: Callable[[], tuple[Any, Arguments]],
        notes: list[str],
    ) -> Scores:
        """Score an estimator on some rows. A failure adds to the warnings, `notes`."""
        scorer = self.scorers[name]
        try:
            estimator, (X, y, params) = subject()
            data = (X,) if y is None else (X, y)
            try:
                score = scorer(estimator, *data, **params)
            except TypeError as error:
                # make_scorer's signature lists sample_weight, whatever its metric's.
                refused = "unexpected keyword argument 'sample_weight'" in str(error)
                if not (refused and self._weights_are_optional):
                    raise
                notes.append(self._unweighted(name))
                score = scorer(estimator, *data)
        except Exception:
            if self.error_score == "raise":
                raise
            notes.append(
                "Scoring failed. The score on this train-test partition for these "
                f"parameters will be set to {self.error_score}. Details: \n"
                + format_exc()
            )
            return self.error_score
        if isinstance(score, dict) and not self.is_multiple:
            return {key: _number(value, key) for key, value in score.items()}
        return _number(score, name if self.is_multiple else scorer)

    def _unweighted(self, name: str) -> str:
        label = f"{name}=" if self.is_multiple else ""
        return (
            f"The scoring {label}{self.scorers[name]} does not support sample_weight, "
            "so the fits are weighted but their scores are not."
        )


def _number(score: Any, scorer: Any) -> Any:
    if getattr(score, "size", 0) == 1:
        score = score.item()
    if not isinstance(score, Number):
        raise ValueError(
            f"scoring must return a number, got {score} ({type(score)}) instead. "
            f"(scorer={scorer})"
        )
    return score


class Responses:
    """Stands in for `model` before the scorers of one set of rows.

    `respond` maps a method's name to its output on those rows, and is asked once.
    """

    def __init__(
        self, model: Any, respond: Callable[[str], Array], classes: Array | None = None
    ) -> None:
        self._model, self._respond = model, cache(respond)
        if classes is not None:
            self.classes_ = classes

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self._model)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._model, name)
        if name not in _RESPONSES:
            return attribute

        def method(X: Any) -> Array:
            return self._respond(name)

        method.__name__ = name  # scorers tell the methods apart by it
        return method

    def score(self, *args: Any, **params: Any) -> float:
        """Apply the model's own metric to these responses."""
        return type(self._model).score(self, *args, **params)
