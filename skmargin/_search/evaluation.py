"""Fit and score the points of one task."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from traceback import format_exc
from typing import Any

from scipy import sparse
from sklearn import config_context
from sklearn.base import clone
from sklearn.utils import get_tags

from skmargin._search.pipelines import (
    Arguments,
    Recorder,
    ending_in,
    is_pipeline,
    last_step,
)
from skmargin._search.plan import OrdinaryTask, Task
from skmargin._search.results import Outcome, Outcomes
from skmargin._search.rows import length, take, take_metadata, take_square
from skmargin._search.scoring import Responses, Scores, Scoring
from skmargin._utils.threads import Team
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
        self.estimator = ending_in(clone(self.estimator), recorder)
        self.earlier_fit = self.study.try_fit(self.estimator, self.training())
        self._training = getattr(recorder, "arguments_", None)

    def training(self) -> Arguments:
        """Return the arguments of the last step's `fit`."""
        return self._training or self._rows(TRAIN, self.study.fit_params)

    def query(self, side: int, scorer: str) -> Arguments:
        """Return the arguments with which a scorer can score the last step alone."""
        scoring = self.study.scoring
        if (query := self._queries.get(side)) is None:
            query = self._rows(side, scoring.params[scorer])
            if self._training is not None:
                if scoring.is_default:
                    query = self.estimator.score(query.X, query.y, **query.params)
                else:
                    query = query._replace(X=self.estimator.predict(query.X))
                self._queries[side] = query
        if scoring.is_default:
            return query
        params = self.study.metadata(self.number, side, scoring.params[scorer])
        return query._replace(params=params)

    def fit_and_score(self, model: Any) -> Outcome:
        """Give an unfitted last step an ordinary fit."""
        outcome = self.study.try_fit(model, self.training())
        if outcome.error is None:
            self.score(outcome, partial(self._responses, model), lambda: model)
        return outcome

    def score(
        self,
        outcome: Outcome,
        responses: Callable[[int], Any],
        fitted: Callable[[], Any],
    ) -> None:
        """Fill in the scores of a last step, which `responses` stands in for."""
        scoring = self.study.scoring

        def subject(name: str, side: int, stand_in: Any) -> tuple[Any, Arguments]:
            if scoring.needs_only_responses(name):
                return stand_in, self.query(side, name)
            whole = fitted()
            if self._training is not None:
                whole = ending_in(self.estimator, whole)
            return whole, self._rows(side, scoring.params[name])

        for side in self.study.sides:
            started, stand_in = time.perf_counter(), responses(side)
            scores: dict[str, Any] = {
                name: scoring.apply(
                    name, partial(subject, name, side, stand_in), outcome.warnings
                )
                for name in scoring.scorers
            }
            combined: Scores = scores if scoring.is_multiple else scores["score"]
            outcome.scores.append(combined)
            if side == TEST:
                outcome.score_time += time.perf_counter() - started

    def _responses(self, model: Any, side: int) -> Any:
        scoring = self.study.scoring
        if not scoring.is_multiple:
            return model
        name = next(iter(scoring.scorers))
        return Responses(
            model, lambda how: getattr(model, how)(self.query(side, name).X)
        )

    def _rows(self, side: int, params: dict[str, Any]) -> Arguments:
        return self.study.rows(self.number, side, self.pairwise, params)


def evaluate_ordinary(study: Study, task: OrdinaryTask) -> Outcomes:
    """Fit and score one point on one fold, as GridSearchCV does."""
    estimator = clone(task.estimator).set_params(**clone(task.params, safe=False))
    fold = Fold(study, task.fold, estimator, get_tags(estimator).input_tags.pairwise)
    return {(task.point, task.fold): fold.fit_and_score(estimator)}


def evaluate(
    study: Study, task: Task, team: Team, advance: Callable[[float], None]
) -> Outcomes:
    """Fit and score a task's points on its folds."""
    folds = {k: Fold(study, k, task.estimator, task.pairwise) for k in task.folds}
    outcomes: Outcomes = {}

    def fit_alone(key: tuple[int, int]) -> None:
        fold = folds[key[1]]
        if fold.earlier_fit.error is not None:
            outcomes[key] = Outcome(0.0, fold.earlier_fit.error)
        else:
            with config_context(**study.config):
                model = clone(task.models[key[0]]).set_params(n_jobs=1)
                outcomes[key] = fold.fit_and_score(model)
                if hasattr(model, "kkt_violation_"):
                    outcomes[key].record_solver(model.n_iter_, model.kkt_violation_)
        advance(1)

    with config_context(**study.config):
        if is_pipeline(task.estimator):
            for fold in folds.values():
                fold.fit_earlier_steps()
    keys = [(point, k) for point in task.models for k in folds]
    team.map(fit_alone, [key for key in keys if key not in outcomes])
    for (_, k), outcome in outcomes.items():
        outcome.fit_time += folds[k].earlier_fit.fit_time / len(task.models)
    return outcomes
