"""Run a pipeline's earlier steps without its last one."""

import copy
from typing import Any, NamedTuple, Self

from sklearn.base import BaseEstimator
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import get_routing_for_object

from skmargin._utils.typing import Data


def is_pipeline(estimator: Any) -> bool:
    """Whether this is a pipeline whose behaviour is known, as a subclass's is not."""
    kind = type(estimator)
    return (
        kind.__name__ == "Pipeline"
        and kind.__module__ in ("sklearn.pipeline", "imblearn.pipeline")
        and len(estimator.steps) > 0
    )


def last_step(estimator: Any) -> tuple[str, Any]:
    """Return the prefix of the last step's parameters, and that step."""
    if not is_pipeline(estimator):
        return "", estimator
    name, step = estimator.steps[-1]
    prefix, last = last_step(step)
    return f"{name}__{prefix}", last


def first_step(estimator: Any) -> Any:
    """Return the step that decides whether X is a precomputed matrix."""
    return first_step(estimator.steps[0][1]) if is_pipeline(estimator) else estimator


def ending_in(estimator: Any, last: Any) -> Any:
    """Return a pipeline with the very same earlier steps, and another last one."""
    if not is_pipeline(estimator):
        return last
    name, step = estimator.steps[-1]
    pipeline = copy.copy(estimator)
    pipeline.steps = [*estimator.steps[:-1], (name, ending_in(step, last))]
    return pipeline


class Arguments(NamedTuple):
    """What reaches the last step."""

    X: Data
    y: Any
    params: dict[str, Any]


class Recorder(BaseEstimator):
    """Takes the place of the last step, `model`, to see what would reach it.

    So the pipeline itself resamples, caches and routes metadata, by its own rules.
    """

    def __init__(self, model: Any) -> None:
        self.model = model

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self.model)

    def get_metadata_routing(self) -> Any:
        """Ask for what the model asks for."""
        return get_routing_for_object(self.model)

    def fit(self, X: Data, y: Any = None, **params: Any) -> Self:
        """Keep the arguments."""
        self.arguments_ = Arguments(X, y, params)
        return self

    def predict(self, X: Data) -> Data:
        """Return the transformed rows."""
        return X

    def score(self, X: Data, y: Any = None, **params: Any) -> Arguments:
        """Return the arguments."""
        return Arguments(X, y, params)
