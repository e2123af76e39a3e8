"""Score a batch's fits on a fold, without a fit or a prediction for each."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import groupby
from typing import Any

import numpy as np
from sklearn.base import clone, is_regressor

from skmargin._kernels.coefficients import Coefficients
from skmargin._kernels.gram import Gram
from skmargin._search.batch import Batch
from skmargin._search.metrics import quick_scores
from skmargin._search.results import Outcome
from skmargin._search.scoring import Responses
from skmargin._search.study import TEST, Fold
from skmargin._solver.problem import Limits
from skmargin._svm.formulations import Machines, TrainingSets
from skmargin._svm.voting import decisions, winners
from skmargin._utils.rows import spans
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array
from skmargin.one_class import KernelOneClassSVM

_VALUES_AT_ONCE = 1 << 19


class Unanswerable(BaseException):
    """The kernel fails on the rows to score. That is no failure of a scorer's."""


def score_fits(batch: Batch, fits: Array, fold: Fold, outcomes: list[Outcome]) -> None:
    """Fill in the scores of these fits, which are all of one fold."""
    scoring, classes = fold.study.scoring, batch.table.classes
    models = [batch.fits[at].model for at in fits]
    if scoring.needs_estimator:
        fitted = [cache(partial(_as_estimator, batch, at, fold)) for at in fits]
    else:
        fitted = [cache(partial(fold.fitted, model)) for model in models]

    def score_side(place: int, side: int) -> None:
        respond = cache(partial(_responses, batch, fits, fold.number, place))

        def answer(at: int, method: str) -> Array:
            if method in ("predict_proba", "predict_log_proba"):
                return getattr(fitted[at](), method)(fold.query(side).X)
            response = respond(method)[at]
            return (
                response
                if classes is None or method != "predict"
                else classes[response]
            )

        quick = {}
        for name, metric in scoring.metric_names(models[0]).items():
            _, y, params = fold.truth(side, name)
            if (
                scores := quick_scores(metric, respond, y, params, classes)
            ) is not None:
                quick[name] = scores.tolist()
        for at, outcome in enumerate(outcomes):
            known, stand_in = {name: one[at] for name, one in quick.items()}, None
            if len(known) < len(scoring.scorers):
                stand_in = Responses(models[at], partial(answer, at), classes)
            fold.score(outcome, side, stand_in, fitted[at], known)

    for place, side in enumerate(fold.study.sides):
        started = time.perf_counter()
        score_side(place, side)
        for outcome in outcomes if side == TEST else ():
            outcome.score_time = (time.perf_counter() - started) / len(fits)


def _responses(batch: Batch, fits: Array, fold: int, place: int, method: str) -> Array:
    """Return each fit's output of a method. Classes are given by their positions."""
    table, model = batch.table, batch.fits[0].model
    try:
        gram = table.query_gram(batch.fits[0].kernel, batch.gram, place)
    except Exception as error:
        raise Unanswerable from error
    queries, blocks = table.splits[fold].queries[place], []
    for _, group in groupby(fits, batch.offsets.__getitem__):
        parts = _values(batch, np.array(list(group)), gram, queries)
        blocks.append(
            np.hstack([_finish(model, table.classes, one, method) for one in parts])
        )
    return np.concatenate(blocks)


def _values(batch: Batch, fits: Array, gram: Gram, queries: Array) -> Iterator[Array]:
    """Yield one kernel's values as (rows, fits, outputs), some rows at a time."""
    machines, offset = batch.machines, batch.offsets[fits[0]]
    values, rows, outputs = batch.entries(fits)
    intercepts, varies = machines.intercepts[fits], machines.squared_norms[fits] != 0
    is_new = np.ones(len(rows), bool)
    is_new[1:] = rows[1:] != rows[:-1]
    support = batch.table.distinct.rows[rows[is_new]] + offset
    W = Coefficients(values, is_new.cumsum() - 1, outputs, (len(support), varies.size))
    planes = machines.weights[fits].ravel().tolist()
    known = [p for p, w in enumerate(planes) if w is not None]
    for part in spans(len(queries), _VALUES_AT_ONCE // varies.size + 1):
        ids = queries[part] + offset
        if len(support):
            sums = gram.sums(ids, support, W, np.float64, batch.limits.team)
        else:
            sums = np.zeros((len(ids), varies.size))
        if known:  # the solver has these weights better than the coefficients do
            linear: Any = getattr(gram, "origin", gram)
            sums[:, known] = linear.dot_weights(ids, [planes[p] for p in known])
        if not np.isfinite(sums).all():
            raise Unanswerable
        yield sums.reshape(-1, *varies.shape) * varies + intercepts


def _finish(model: Any, classes: Array | None, values: Array, method: str) -> Array:
    """Turn values into a method's output, with a row for each fit."""
    if classes is None:
        if method == "predict" and type(model) is KernelOneClassSVM:
            values = np.where(values >= 0, 1, -1)
        return values[:, :, 0].T
    flat = np.ascontiguousarray(values).reshape(-1, values.shape[2])
    if method == "predict":
        out = winners(flat, len(classes), model.break_ties)
    else:
        out = decisions(flat, len(classes), model.decision_function_shape)
    return out.reshape(*values.shape[:2], *out.shape[1:]).swapaxes(0, 1)


def _as_estimator(batch: Batch, at: int, fold: Fold) -> Any:
    """Return a fit as a fitted estimator, where the table is the fold's own.

    Its `fit` checks the input and sets every attribute, but is handed the solution.
    """
    fit, distinct = batch.fits[at], batch.table.distinct
    model, done = clone(fit.model).set_params(n_jobs=1, verbose=False), 0
    values, rows, outputs = batch.entries(np.array([at]))
    keys = outputs * len(distinct.rows) + rows
    order = keys.argsort()
    values, keys = np.append(values[order], 0.0), np.append(keys[order], -1)

    @contextmanager
    def solving(*problems: Any) -> Iterator[tuple[Gram, Limits]]:
        model._settle_kernel(fit.kernel.gamma)
        yield batch.gram, batch.limits._replace(team=Team(1))

    def formulate(sets: TrainingSets, limits: Limits) -> Machines:
        nonlocal done
        own = np.arange(done, done := done + len(sets.sizes))
        wanted = sets.by_row(own) * len(distinct.rows) + distinct.group[sets.ids]
        places = keys[:-1].searchsorted(wanted)
        machines = Machines(*(column[at, own] for column in batch.machines))
        if is_regressor(model):
            model.C_ = float(batch.parameters["C"][at])
            model.epsilon_ = float(
                batch.parameters.get("epsilon", batch.machines.epsilons[:, 0])[at]
            )
        return machines._replace(coefficients=values[places] * (keys[places] == wanted))

    X, y, params = fold.training()
    model._solving, model._formulate = solving, formulate
    model.fit(X, y, **params)
    del model._solving, model._formulate
    return model
