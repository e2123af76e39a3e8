"""Learn from a whole training set or from one batch: measure, scale, train, publish."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skmargin._perceptron.passes import Update
from skmargin._perceptron.rows import without_empty_columns
from skmargin._perceptron.scaling import Scaling, choose_scaling, unscaled
from skmargin._perceptron.statistics import (
    RowSizes,
    add_summary,
    measure_columns,
    measure_rows,
)
from skmargin._perceptron.stream import Stream
from skmargin._perceptron.training import Outcome, Problem, Stopping, train
from skmargin._utils.distinct import distinct_rows
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import as_dense

_FLOAT32 = np.finfo(np.float32)
NEVER = float(_FLOAT32.min)  # the intercept of a class without weight


class Learned(NamedTuple):
    """A model, and how it came about."""

    coef: Array | None  # None after a batch that left some columns out
    intercept: Array
    stream: Stream
    mistakes: Array
    converged: bool
    cut_short: bool = False


class Learner(NamedTuple):
    """The settings of one call."""

    targets: Array  # each unit's positive label
    class_weights: Array
    eta0: float
    update: Update
    standardize: bool
    seed: int
    n_jobs: int | None
    verbose: int

    def fit(
        self,
        X: Data,
        labels: Array,
        weights: Array,
        held_out: Array,
        start: tuple[Array, Array],
        stopping: Stopping,
    ) -> Learned:
        """Learn from the rows not held out. It overwrites `weights` and `start`."""
        totals = np.bincount(labels, weights) * self.class_weights
        held_out_weights = weights[held_out]
        weights[held_out] = 0
        if self.update.shuffle:
            order, _, weights, _ = distinct_rows(X, labels, weights)
        else:
            order = np.flatnonzero(weights)
            weights = weights[order]
        sizes = measure_rows(X, order, weights)
        problem, summary = self._pose(X, order, labels, weights, sizes, X.shape[1])
        scaling = problem.scaling
        if len(held_out):
            errors = _error_rates(problem, held_out, held_out_weights)
            stopping = stopping._replace(held_out_error=errors)
        coef, intercept = start
        bias = intercept + scaling.at_origin(coef)
        outcome = self._train(problem, coef, bias, stopping)

        last, mean, bias, visits = outcome[:4]
        for unit in np.flatnonzero(outcome.converged):
            mean[unit], bias[1, unit] = last[unit], bias[0, unit]
        absent = totals[self.targets] == 0
        mean[absent] = bias[1, absent] = visits[absent] = 0
        stream = Stream(
            last=last,
            mean=mean,
            gain=scaling.gain,
            origin=scaling.origin,
            updated=np.zeros(X.shape[1]),
            summary=summary,
            common=scaling.common,
            bias=bias,
            visits=visits,
            clock=0.0,
            sizes=tuple(sizes),
            shrinkage=self.update.shrinkage,
        )
        converged = bool(outcome.converged.all())
        coef, intercept = _publish(stream, scaling, X.dtype == np.float32)
        if converged and coef.dtype == np.float32:
            wrong = winners(scores(X, coef, intercept)) != labels
            if wrong[order].any():  # rounding would undo the separation
                coef, intercept = _publish(stream, scaling, False)
        intercept[absent] = NEVER
        cut_short = not (outcome.converged | outcome.plateaued).all()
        return Learned(coef, intercept, stream, outcome.mistakes, converged, cut_short)

    def partial_fit(
        self, X: Data, labels: Array, weights: Array, whole: Stream, single: bool
    ) -> Learned:
        """Run an epoch on the columns that the batch can change. It may edit `whole`.

        `single` tells whether float32 holds the weights so far.
        """
        if not weights.all():
            X, labels, weights = (part[weights > 0] for part in (X, labels, weights))
        order, width = np.arange(len(labels)), X.shape[1]
        batch, before = measure_rows(X, order, weights), RowSizes(*whole.sizes)
        sizes = before.plus(batch)
        old, columns = whole, None
        if sizes.mostly_zero(width):
            X, columns = without_empty_columns(X, whole.common)
            old = whole.take(columns)
        past = (before, old.summary) if before.mass else None
        problem, summary = self._pose(X, order, labels, weights, batch, width, past)
        stream = old.caught_up().rescaled(problem.scaling)
        outcome = self._train(problem, stream.last, stream.bias[0], Stopping(1))
        stream = stream.after(outcome, len(order))
        stream = stream._replace(summary=summary, sizes=tuple(sizes))

        single = X.dtype == np.float32 and (single or columns is None)
        coef, intercept = _publish(stream, problem.scaling, single)
        converged = not outcome.mistakes[0] and bool(
            (winners(scores(X, coef, intercept)) == labels).all()
        )
        if columns is None:
            return Learned(coef, intercept, stream, outcome.mistakes, converged)
        stream = whole.put(columns, stream, old)
        return Learned(None, intercept, stream, outcome.mistakes, converged)

    def _pose(
        self,
        X: Data,
        order: Array,
        labels: Array,
        weights: Array,
        sizes: RowSizes,
        full_width: int,
        past: tuple[RowSizes, Array] | None = None,
    ) -> tuple[Problem, Array]:
        """Return the binary problems, and the columns' summary including the past."""
        if self.standardize:
            summary, wild = measure_columns(X, order, weights, sizes.mass)
            if past is not None:
                sizes = past[0].plus(sizes)
                add_summary(summary, past[1])
            scaling = choose_scaling(
                summary, sizes, sizes.mostly_zero(full_width), self.update.fit_intercept
            )
            if len(wild):
                weights = weights * scaling.damping(X, order, wild)
        else:
            summary, scaling = np.zeros((0, X.shape[1])), unscaled(X.shape[1])
        steps = np.full((len(self.targets), 2), self.eta0)
        steps[:, 0] *= -self.class_weights[0] if len(self.targets) == 1 else -1
        steps[:, 1] *= self.class_weights[self.targets]
        return Problem(X, order, labels, weights, self.targets, steps, scaling), summary

    def _train(
        self, problem: Problem, coef: Array, bias: Array, stopping: Stopping
    ) -> Outcome:
        return train(
            problem,
            coef,
            bias,
            self.update,
            stopping,
            seed=self.seed,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )


def scores(X: Data, coef: Data, intercept: Array) -> Array:
    """Return the decision values, flat for two classes."""
    values = as_dense(X @ coef.T) + intercept
    return values.ravel() if values.shape[1] == 1 else values


def winners(values: Array) -> Array:
    """Return the label that each row's decision values choose."""
    return (values > 0).astype(np.intp) if values.ndim == 1 else values.argmax(axis=1)


def _publish(stream: Stream, scaling: Scaling, single: bool) -> tuple[Array, Array]:
    """Return new coefficients and intercepts, in float32 if asked and if it is safe."""
    coef, intercept = stream.mean, stream.bias[1] - scaling.at_origin(stream.mean)
    if not (np.isfinite(intercept).all() and np.isfinite(coef).all()):
        raise ValueError(
            "Floating-point under-/overflow occurred. Lower eta0 or the weights, "
            "or scale the features (standardize=True does)."
        )
    if single and not len(scaling.far):
        sizes = np.abs(np.append(coef, intercept))
        if ((sizes < 1e30) & ((sizes > _FLOAT32.tiny) | (sizes == 0))).all():
            return coef.astype(np.float32), intercept.astype(np.float32)
    return coef.copy(), intercept


def _error_rates(
    problem: Problem, rows: Array, weights: Array
) -> Callable[[Array, Array, Array], Array]:
    """Return the function that scores binary models on held-out rows."""
    X, labels = problem.X[rows], problem.labels[rows, None]

    def error_rates(coef: Array, bias: Array, targets: Array) -> Array:
        intercept = bias - problem.scaling.at_origin(coef)
        wrong = (X @ coef.T + intercept > 0) != (labels == targets)
        return weights @ wrong / weights.sum()

    return error_rates
