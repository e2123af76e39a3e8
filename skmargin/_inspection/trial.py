"""Cut the folds, and measure one model on one of them."""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numba.core import event
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, get_tags

from skmargin._inspection.optimality import Blocks, objective_and_violation
from skmargin._inspection.result import Measurements
from skmargin._kernels.called import take_rows
from skmargin._svm.kernel_model import rows_for_callable
from skmargin._utils.typing import Array, Data


class Fold(NamedTuple):
    """Training and test rows as the classifier sees them, after any preprocessing."""

    X_train: Data
    y_train: Array
    X_test: Data
    y_test: Array


class Trial(NamedTuple):
    """What one model did on one fold."""

    measurements: Measurements
    predictions: Array
    pair_values: Array


def cut_fold(estimator: Any, X: Data, y: Array, train: Array, test: Array) -> Fold:
    """Split the rows, and take them through every step before the classifier."""
    if get_tags(estimator).input_tags.pairwise:
        X = np.asarray(X)
        X_train, X_test = X[np.ix_(train, train)], X[np.ix_(test, train)]
    else:
        X_train, X_test = take_rows(X, train), take_rows(X, test)
    while isinstance(estimator, Pipeline):
        if len(estimator) > 1:
            steps = clone(estimator[:-1])
            X_train = steps.fit_transform(X_train, y[train])
            X_test = steps.transform(X_test)
        estimator = estimator[-1]
    # SVC hands a kernel function its rows unchecked, so convert them here for both.
    convert: Callable[[Data], Data] = rows_for_callable
    if not callable(estimator.kernel):
        convert = partial(
            check_array, accept_sparse="csr", dtype=[np.float64, np.float32]
        )
    return Fold(convert(X_train), y[train], convert(X_test), y[test])


def timed_fit(model: Any, fold: Fold) -> float:
    """Fit the model and return the seconds taken. `fit_status_` keeps any warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return _timed(lambda: model.fit(fold.X_train, fold.y_train))[1]


def measure(model: Any, fit_time: float, fold: Fold, block: Blocks) -> Trial:
    """Measure a model that was fitted on this fold."""
    predictions, predict_time = _timed(lambda: model.predict(fold.X_test))
    # One-vs-rest scores count votes, so they jump by 1 where a pair's value is near 0.
    model.set_params(decision_function_shape="ovo")
    measurements = Measurements(
        float(np.mean(predictions == fold.y_test)),
        fit_time,
        predict_time,
        len(model.support_),
        *objective_and_violation(model, block, fold.y_train),
        unconverged_fits=int(model.fit_status_),
    )
    return Trial(measurements, predictions, model.decision_function(fold.X_test))


def _timed(call: Callable[[], Any]) -> tuple[Any, float]:
    """Time a call. If numba compiled or loaded code during it, time a second one."""
    for _ in range(2):
        with event.install_recorder("numba:compiler_lock") as compilations:
            started = time.perf_counter()
            result = call()
            seconds = time.perf_counter() - started
        if not compilations.buffer:
            break
    return result, seconds
