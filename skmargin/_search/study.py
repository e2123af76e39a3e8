"""The data of a search, and each fold of it as a last step sees it."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from traceback import format_exc
from typing import Any

from scipy import sparse
from sklearn.base import clone

from skmargin._search.pipelines import (
    Arguments,
    Recorder,
    ending_in,
    last_step,
)
from skmargin._search.results import Outcome
from skmargin._search.rows import length, take, take_metadata, take_square
from skmargin._search.scoring import Responses, Scoring
from skmargin._utils.typing import Array, Data

TEST, TRAIN = 1, 0  # positions in a split


@dataclass(eq=False)
class Study:
    """What all tasks of a search have in common. A worker receives it once."""

    X: Data
    y: Any
    splits: list[tuple[Array, Array]]
    fit_params: dict[str, Any]
    scoring: Scoring
    sides: tuple[int, ...]  # which sides of a split are scored
    config: dict[str, Any]  # scikit-learn's, which each thread has for itself

    def __sizeof__(self) -> int:
        """Tell joblib that this is large enough to send to each Dask worker once."""
        values = self.X.data if sparse.issparse(self.X) else self.X
        return 10_000 + getattr(values, "nbytes", 0)

    def rows(
        self, fold: int, side: int, pairwise: bool, params: dict[str, Any]
    ) -> Arguments:
        """Return a copy of one side of a split, with its share of the metadata."""
        split = self.splits[fold]
        rows = split[side]
        X = take_square(self.X, rows, split[TRAIN]) if pairwise else take(self.X, rows)
        return Arguments(X, take(self.y, rows), self.metadata(fold, side, params))

    def metadata(self, fold: int, side: int, params: dict[str, Any]) -> dict[str, Any]:
        """Return one side's share of the metadata."""
        return take_metadata(params, self.splits[fold][side], length(self.X) or 0)

    def try_fit(self, estimator: Any, training: Arguments) -> Outcome:
        """Fit in place. The outcome holds the time, and the traceback of a failure."""
        X, y, params = training
        started, error = time.perf_counter(), None
        try:
            estimator.fit(*((X,) if y is None else (X, y)), **params)
        except Exception:
            if self.scoring.error_score == "raise":
                raise
            error = format_exc()
        return Outcome(time.perf_counter() - started, error)


class Fold:
    """One split, as the last step of `estimator` sees it."""

    def __init__(self, study: Study, number: int, estimator: Any, pairwise: bool):
        self.study, self.number = study, number
        self.estimator, self.pairwise = estimator, pairwise
        self.earlier_fit = Outcome(0.0)
        self._training: Arguments | None = None
        self._queries: dict[int, Arguments] = {}

    def fit_earlier_steps(self) -> None:
        """Fit a copy of the pipeline's earlier steps on the training rows."""
        recorder = Recorder(last_step(self.estimator)[1])
        earlier = clone(ending_in(self.estimator, "passthrough"))
        self.estimator = ending_in(earlier, recorder)
        self.earlier_fit = self.study.try_fit(self.estimator, self.training())
        self._training = getattr(recorder, "arguments_", None)

    def training(self) -> Arguments:
        """Return the arguments of the last step's `fit`."""
        return self._training or self._rows(TRAIN, self.study.fit_params)

    def query(self, side: int, scorer: str | None = None) -> Arguments:
        """Return the arguments with which a scorer can score the last step alone."""
        scoring = self.study.scoring
        if (query := self._queries.get(side)) is None:
            params = scoring.params["score"] if scoring.is_default else {}
            query = self._rows(side, params)
            if self._training is not None:
                if scoring.is_default:
                    query = self.estimator.score(query.X, query.y, **query.params)
                else:
                    query = query._replace(X=self.estimator.predict(query.X))
                self._queries[side] = query
        if scoring.is_default or scorer is None:
            return query
        return query._replace(params=self.truth(side, scorer).params)

    def truth(self, side: int, scorer: str) -> Arguments:
        """Return `query` without X, which a stand-in has no use for."""
        study = self.study
        if study.scoring.is_default and self._training is not None:
            return self.query(side)._replace(X=None)
        params = study.metadata(self.number, side, study.scoring.params[scorer])
        return Arguments(None, take(study.y, study.splits[self.number][side]), params)

    def fitted(self, model: Any) -> Any:
        """Return an ordinary fit of a copy of this last step."""
        X, y, params = self.training()
        return clone(model).set_params(n_jobs=1).fit(X, y, **params)

    def fit_and_score(self, model: Any) -> Outcome:
        """Give an unfitted last step an ordinary fit."""
        outcome = self.study.try_fit(model, self.training())
        for side in self.study.sides if outcome.error is None else ():
            started, stand_in = time.perf_counter(), model
            if self.study.scoring.is_multiple:
                stand_in = Responses(model, partial(self._respond, model, side))
            self.score(outcome, side, stand_in, lambda: model, {})
            if side == TEST:
                outcome.score_time = time.perf_counter() - started
        return outcome

    def score(
        self,
        outcome: Outcome,
        side: int,
        stand_in: Any,
        fitted: Callable[[], Any],
        known: dict[str, float],
    ) -> None:
        """Add one side's scores of a last step, some of which may be `known`."""
        scoring = self.study.scoring

        def subject(name: str) -> tuple[Any, Arguments]:
            if scoring.needs_only_responses(name):
                rows = self.truth if isinstance(stand_in, Responses) else self.query
                return stand_in, rows(side, name)
            whole = fitted()
            if self._training is not None:
                whole = ending_in(self.estimator, whole)
            return whole, self._rows(side, scoring.params[name])

        scores: dict[str, Any] = {
            name: known[name]
            if name in known
            else scoring.apply(name, partial(subject, name), outcome.warnings)
            for name in scoring.scorers
        }
        outcome.scores.append(scores if scoring.is_multiple else scores["score"])

    def _respond(self, model: Any, side: int, method: str) -> Array:
        return getattr(model, method)(self.query(side).X)

    def _rows(self, side: int, params: dict[str, Any]) -> Arguments:
        return self.study.rows(self.number, side, self.pairwise, params)
