"""Time and measure one model on one fold."""

import math
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import event
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import NuSVC

from skmargin._inspection.counterpart import counterpart
from skmargin._inspection.folds import Fold
from skmargin._inspection.optimality import (
    Blocks,
    kernel_blocks,
    objective_and_violation,
    target_scale,
)
from skmargin._inspection.result import Measurements
from skmargin._utils.typing import Array

_MOST_RUNS = 9
_ENOUGH_SECONDS = 0.25


class Stopwatch:
    """The best time of a call, which is due again until its runs add up to enough."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self._call = call
        self._times: list[float] = []

    def run(self) -> None:
        """Time the call. If numba compiled or loaded code in it, time a second one."""
        for _ in range(2):
            with (
                warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
                event.install_recorder("numba:compiler_lock") as compilations,
            ):
                started = time.perf_counter()
                self._call()
                seconds = time.perf_counter() - started
            if not compilations.buffer:
                break
        self._times.append(seconds)

    @property
    def best(self) -> float:
        return min(self._times, default=math.inf)

    @property
    def due(self) -> bool:
        runs = len(self._times)
        return not runs or (runs < _MOST_RUNS and runs * self.best < _ENOUGH_SECONDS)


def take_turns(watches: list[Stopwatch]) -> None:
    """Run the calls in turn while any is due, so that a busy spell slows them alike."""
    while due := [watch for watch in watches if watch.due]:
        for watch in due:
            watch.run()


class Trial:
    """A model that has been fitted on a fold, with a stopwatch for each of its jobs."""

    predictions: Array
    values: Array

    def __init__(self, model: Any, fold: Fold, **fit_params: Any) -> None:
        self.model, self._fold, self._fit_params = model, fold, fit_params
        self.fitting = Stopwatch(lambda: self._fit(model))
        self.predicting = Stopwatch(lambda: model.predict(fold.X_test))
        self.fitting.run()

    def _fit(self, model: Any) -> Any:
        return model.fit(self._fold.X_train, self._fold.y_train, **self._fit_params)

    def rival(self, max_iter: int | None) -> Trial:
        """Fit scikit-learn's model to the same problem, with a bound on its steps."""
        ours, fold = self.model, self._fold
        if max_iter is None:
            max_iter = max(1_000_000, 100 * ours.shape_fit_[0])
            if ours.max_iter >= 0 and ours.solver != "cvxopt":
                max_iter = min(max_iter, ours.max_iter)
        theirs = counterpart(ours).set_params(
            max_iter=max_iter, tol=ours.tol * target_scale(ours, fold.y_train)
        )
        if not isinstance(theirs, NuSVC) or ours.class_weight is None:
            return Trial(theirs, fold)
        if not ours.class_weight_.all():
            raise ValueError("it confuses the classes when one has no weight.")
        weights = ours.class_weight_[np.searchsorted(ours.classes_, fold.y_train)]
        return Trial(theirs, fold, sample_weight=weights)

    def blocks(self) -> Blocks:
        """Return the training rows' kernel values, for either model's measurement."""
        return kernel_blocks(self.model, self._fold.X_train)

    def measure(self, scorer: Any, block: Blocks, probability: bool) -> Measurements:
        """Return the figures, and keep the test rows' predictions and values."""
        model, fold = self.model, self._fold
        score = self._score(scorer, probability)
        self.values = self.predictions = model.predict(fold.X_test)
        if is_classifier(model):  # one-vs-rest scores jump by 1 where a vote changes
            model.set_params(decision_function_shape="ovo")
        if not is_regressor(model):
            self.values = model.decision_function(fold.X_test)
        return Measurements(
            float(score),
            self.fitting.best,
            self.predicting.best,
            len(model.support_),
            *objective_and_violation(model, block, fold.y_train),
            unconverged_fits=int(model.fit_status_),
        )

    def _score(self, scorer: Any, probability: bool) -> float:
        test = self._fold.X_test, self._fold.y_test
        try:
            return scorer(self.model, *test)
        except AttributeError as error:
            if not (probability and "predict_proba" in str(error)):
                raise
        if hasattr(self.model, "solver_"):
            calibrated = clone(self.model).set_params(probability=True)
        else:
            calibrated = CalibratedClassifierCV(self.model, ensemble=False)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return scorer(self._fit(calibrated), *test)
