"""Run the units' epochs on threads, and decide when each unit stops."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from skmargin._perceptron import passes
from skmargin._perceptron.rows import as_rows, rows_per_call
from skmargin._perceptron.scaling import Scaling, row_sums
from skmargin._utils.progress import progress
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array, Data

# On separable rows the loss can stay flat for long before it reaches zero. So a flat
# loss stops a unit only after this many visits, or once the margin is known to be so
# thin that Novikoff's bound on the mistakes, at least 1 / margin**2, is beyond them.
GRACE_VISITS = 100_000
_THIN_MARGIN = GRACE_VISITS**-0.5
_FIRST_REVIEW = 4000  # visits; a review costs about as much
_EPOCHS_PER_CALL = 1024
_THREADED_WORK = 1 << 24


class Problem(NamedTuple):
    """The rows to learn from, and what each unit is to tell apart."""

    X: Data
    order: Array  # the rows that take part
    labels: Array  # for each row of X
    weights: Array  # for each row in `order`
    targets: Array  # each unit's positive label
    steps: Array  # each unit's signed step for the other labels, and for that one
    scaling: Scaling


class Stopping(NamedTuple):
    """When a unit that still makes mistakes gives up."""

    max_iter: int
    tol: float | None = None
    patience: int = 1
    # Maps weights, biases and their positive labels to their held-out error rates.
    held_out_error: Callable[[Array, Array, Array], Array] | None = None
    from_zero: bool = False  # whether the weights and biases begin at zero


class Outcome(NamedTuple):
    """What training left. Weights are in the user's units, a row for each unit."""

    last: Array
    mean: Array  # averaged over this run's visits, if that was asked for
    bias: Array  # the origin's score under `last`, and under `mean`
    visits: Array
    converged: Array
    plateaued: Array  # whether the loss was ever flat for long enough to stop
    mistakes: Array  # for each epoch, summed over the units


def train(
    problem: Problem,
    coef: Array,
    bias: Array,
    update: passes.Update,
    stopping: Stopping,
    *,
    seed: int,
    n_jobs: int | None,
    verbose: int,
) -> Outcome:
    """Train from `coef`, which it overwrites. The threads do not affect the result."""
    X, columns = problem.scaling.near_origin(problem.X)
    rows, n_rows, step = as_rows(X), X.shape[0], rows_per_call(X) // 8 + 1
    facts = np.zeros(n_rows, passes.ROW)
    facts["label"] = problem.labels
    facts["weight"][problem.order] = problem.weights

    count = len(coef)
    state = np.zeros(count, passes.UNIT)
    state["label"] = problem.targets
    state["steps"] = problem.steps
    state["active"] = state["decay"] = 1
    state["bias"] = bias
    state["at_mean"] = row_sums(coef, columns.mean, problem.scaling.common)
    l1_paid = np.zeros(coef.shape if update.l1_cut else (count, 0))
    lag = np.zeros(coef.shape)

    def project(at: int) -> None:
        passes.project(rows, at, min(at + step, n_rows), columns.drift, facts)

    def run(chosen: slice) -> _Group:
        # Its own copy of the counters, so that no cache line passes between threads.
        parts = state[chosen].copy(), coef[chosen], lag[chosen], l1_paid[chosen]
        group = _Group(problem, columns, passes.Units(*parts), update, stopping)
        order = problem.order.copy()
        cursor = np.array([(0, seed)], passes.CURSOR)
        while wanted := group.epochs_wanted():
            team.checkpoint()
            history = np.zeros((wanted, len(group.state), 2))
            done = passes.run_epochs(
                rows, order, facts, columns, group.units, update, cursor, history
            )
            if done:
                group.review(history[:done])
                advance(done * len(group.state))
        group.finish()
        return group

    work = (X.size + 8 * n_rows) * count * min(stopping.max_iter, 10)
    uses_blas = stopping.held_out_error is not None
    with (
        Team(n_jobs if work > _THREADED_WORK else 1, uses_blas) as team,
        progress(verbose, "PerceptronClassifier", stopping.max_iter * count) as advance,
    ):
        if columns.drift_at_mean:
            team.map(project, range(0, n_rows, step))
        size = min(team.size, count)
        edges = [count * part // size for part in range(size + 1)]
        groups = team.map(run, [slice(*ends) for ends in pairwise(edges)])
    mistakes = np.zeros(max(group.epochs for group in groups), dtype=int)
    for group in groups:
        mistakes[: group.epochs] += np.concatenate(group.mistakes).astype(int)
    return Outcome(
        coef,
        lag,
        np.concatenate([group.bias for group in groups], axis=1),
        np.concatenate([group.state["visits"] for group in groups]),
        np.concatenate([group.converged() for group in groups]),
        np.concatenate([group.plateaued for group in groups]),
        mistakes,
    )


class _Group:
    """The units that one thread trains, and the record of their epochs."""

    def __init__(
        self,
        problem: Problem,
        columns: passes.Columns,
        units: passes.Units,
        update: passes.Update,
        stopping: Stopping,
    ) -> None:
        self.columns, self.units, self.state = columns, units, units.state
        self.update, self.stopping = update, stopping
        count = len(self.state)
        largest_step = np.abs(self.state["steps"]).max(axis=1)
        self.full_step = problem.weights.sum() * largest_step
        self.epochs = 0
        self.grace = -(-GRACE_VISITS // len(problem.order))
        if stopping.held_out_error is not None:
            self.grace = 0
        self.first_review = -(-_FIRST_REVIEW // len(problem.order))
        self.bounds_margin = (
            stopping.from_zero
            and update.fit_intercept
            and (update.l2_keep, update.l1_cut) == (1, 0)
        )
        self.mistakes: list[Array] = []
        self.bias = np.zeros((2, count))
        self.best = np.full((1, count), np.inf)
        self.improved_at = np.zeros(count, dtype=int)
        self.plateaued = np.zeros(count, dtype=bool)
        self.gave_up = np.zeros(count, dtype=bool)

    def epochs_wanted(self) -> int:
        """Return how many epochs may run before the stop rule could apply."""
        if not self.state["active"].any():
            return 0
        left = min(self.stopping.max_iter - self.epochs, _EPOCHS_PER_CALL)
        if self.stopping.tol is None:
            return left
        if self.bounds_margin:
            left = min(left, max(self.first_review, 3 * self.epochs))
        return min(left, max(1, self.grace - self.epochs))

    def review(self, history: Array) -> None:
        """Record finished epochs, and retire the units that no longer improve."""
        mistakes, losses = history[..., 0], history[..., 1]
        self.mistakes.append(mistakes.sum(axis=1))
        numbers = self.epochs + 1 + np.arange(len(history))[:, None]
        self.epochs += len(history)
        _, tol, patience, held_out_error, _ = self.stopping
        if tol is None:
            return
        if held_out_error is None:
            losses = losses / self.full_step
        else:
            last, mean = np.empty((2, *self.units.v.shape))
            self._read_out(last, mean)
            losses = held_out_error(mean, self.bias[1], self.state["label"])[None]
        best = np.minimum.accumulate(np.concatenate([self.best, losses]))
        improved = losses <= best[:-1] - tol
        self.best = best[-1:]
        latest = np.maximum.accumulate(np.maximum(numbers * improved, self.improved_at))
        self.improved_at = latest[-1]
        flat = numbers - latest >= patience
        self.plateaued |= flat.any(axis=0)
        leaving = flat[-1] & (mistakes[-1] > 0)
        if self.epochs < self.grace:
            if not (self.bounds_margin and leaving.any()):
                return
            margins = np.empty(len(leaving))
            passes.bound_margins(self.units, self.columns, margins)
            leaving &= margins < _THIN_MARGIN
        self.gave_up |= leaving
        self.state["active"][leaving] = 0

    def converged(self) -> Array:
        """Return whether each unit left after an epoch without a mistake."""
        return (self.state["active"] == 0) & ~self.gave_up

    def finish(self) -> None:
        """Turn `v` into the last weights, and `lag` into the mean weights."""
        self._read_out(self.units.v, self.units.lag)

    def _read_out(self, last: Array, mean: Array) -> None:
        passes.read_out(self.units, self.columns.drift, last, mean, self.bias)
        if not self.update.average:
            mean[:], self.bias[1] = last, self.bias[0]
