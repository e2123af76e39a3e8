"""Run the units' epochs on threads, and decide when each unit stops."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skmargin._perceptron import passes
from skmargin._perceptron.scaling import Scaling, row_sums, rows_per_call
from skmargin._utils.progress import progress
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array, Data

GRACE_VISITS = 100_000  # a flat training loss stops no unit before this many rows
_EPOCHS_PER_CALL = 1024
_THREADED_WORK = 1 << 24


class Problem(NamedTuple):
    """The rows to learn from, and what each unit is to tell apart."""

    X: Data
    order: Array  # the rows that take part
    labels: Array  # for each row of X
    weights: Array  # for each row in `order`
    targets: Array  # each unit's positive label
    steps: Array  # each unit's step size for that label, and for the others
    scaling: Scaling


class Stopping(NamedTuple):
    """When a unit that still makes mistakes gives up."""

    max_iter: int
    tol: float | None = None
    patience: int = 1
    # Maps scaled models and their positive labels to their held-out error rates.
    held_out_error: Callable[[Array, Array], Array] | None = None


class Outcome(NamedTuple):
    """What training left. Every field has one row for each unit."""

    last: Array  # scaled models
    mean: Array  # the same, averaged over this run's visits
    visits: Array
    converged: Array
    plateaued: Array  # whether the loss was ever flat for long enough to stop
    mistakes: Array  # for each epoch


def train(
    problem: Problem,
    start: Array,
    update: passes.Update,
    stopping: Stopping,
    *,
    seed: int,
    n_jobs: int | None,
    verbose: int,
) -> Outcome:
    """Train each unit from its row of `start`. The threads do not affect the result."""
    X, columns = problem.scaling.near_origin(problem.X)
    rows, n_rows, step = passes.as_rows(X), X.shape[0], rows_per_call(X) // 8 + 1
    facts = np.zeros(n_rows, passes.ROW)
    facts["label"] = problem.labels
    facts["weight"][problem.order] = problem.weights

    def project(at: int) -> None:
        passes.project(rows, at, min(at + step, n_rows), columns.drift, facts)

    def run(chosen: Array) -> Outcome:
        group = _Group(problem, columns, chosen, start[chosen], update, stopping)
        order = problem.order.copy()
        cursor = np.array([(0, seed)], passes.CURSOR)
        while wanted := group.epochs_wanted():
            team.checkpoint()
            history = np.zeros((wanted, len(chosen), 2))
            done = passes.run_epochs(
                rows, order, facts, columns, group.units, update, cursor, history
            )
            if done:
                group.review(history[:done])
                advance(done * len(chosen))
        return group.outcome()

    work = (X.size + 8 * n_rows) * len(start) * min(stopping.max_iter, 10)
    with (
        Team(n_jobs if work > _THREADED_WORK else 1) as team,
        progress(
            verbose, "PerceptronClassifier", stopping.max_iter * len(start)
        ) as advance,
    ):
        if columns.drift_at_mean:
            team.map(project, range(0, n_rows, step))
        everyone = np.arange(len(start))
        if team.size == 1 or len(start) == 1:
            return run(everyone)
        parts = team.map(run, np.array_split(everyone, min(team.size, len(start))))
    epochs = max(part.mistakes.shape[1] for part in parts)
    for index, part in enumerate(parts):
        padding = (0, 0), (0, epochs - part.mistakes.shape[1])
        parts[index] = part._replace(mistakes=np.pad(part.mistakes, padding))
    return Outcome(*map(np.concatenate, zip(*parts, strict=True)))


class _Group:
    """The units that one thread trains, and the record of their epochs."""

    def __init__(
        self,
        problem: Problem,
        columns: passes.Columns,
        chosen: Array,
        start: Array,
        update: passes.Update,
        stopping: Stopping,
    ) -> None:
        self.problem, self.columns = problem, columns
        self.update, self.stopping = update, stopping
        v = start[:, :-1] / problem.scaling.scale
        self.state = state = np.zeros(len(chosen), passes.UNIT)
        state["label"] = problem.targets[chosen]
        state["own_step"], state["rest_step"] = problem.steps[chosen].T
        state["active"] = state["decay"] = 1
        state["bias"] = start[:, -1]
        state["at_mean"] = row_sums(v, columns.mean)
        l1_paid = np.zeros(v.shape if update.l1_cut else (0, 0))
        self.units = passes.Units(state, v, np.zeros(v.shape), l1_paid)

        self.full_step = problem.weights.sum() * problem.steps[chosen].max(axis=1)
        self.epochs = 0
        self.grace = -(-GRACE_VISITS // len(problem.order))
        if stopping.held_out_error is not None:
            self.grace = 0
        self.mistakes: list[Array] = []
        self.best = np.full((1, len(chosen)), np.inf)
        self.improved_at = np.zeros(len(chosen), dtype=int)
        self.plateaued = np.zeros(len(chosen), dtype=bool)
        self.gave_up = np.zeros(len(chosen), dtype=bool)

    def epochs_wanted(self) -> int:
        """Return how many epochs may run before the stop rule could apply."""
        if not self.state["active"].any():
            return 0
        left = min(self.stopping.max_iter - self.epochs, _EPOCHS_PER_CALL)
        if self.stopping.tol is None:
            return left
        return min(left, max(1, self.grace - self.epochs))

    def review(self, history: Array) -> None:
        """Record finished epochs, and retire the units that no longer improve."""
        mistakes, losses = history[..., 0], history[..., 1]
        self.mistakes.append(mistakes)
        numbers = self.epochs + 1 + np.arange(len(history))[:, None]
        self.epochs += len(history)
        _, tol, patience, held_out_error = self.stopping
        if tol is None:
            return
        if held_out_error is None:
            losses = losses / self.full_step
        else:
            model = self._mean() if self.update.average else self._last()
            losses = held_out_error(model, self.state["label"])[None]
        best = np.minimum.accumulate(np.concatenate([self.best, losses]))
        improved = losses <= best[:-1] - tol
        self.best = best[-1:]
        latest = np.maximum.accumulate(np.maximum(numbers * improved, self.improved_at))
        self.improved_at = latest[-1]
        flat = numbers - latest >= patience
        self.plateaued |= flat.any(axis=0)
        if self.epochs >= self.grace:
            leaving = flat[-1] & (mistakes[-1] > 0)
            self.gave_up |= leaving
            self.state["active"][leaving] = 0

    def outcome(self) -> Outcome:
        """Return the units' models and how each came to stop."""
        last = self._last()
        return Outcome(
            last,
            self._mean() if self.update.average else last,
            self.state["visits"],
            (self.state["active"] == 0) & ~self.gave_up,
            self.plateaued,
            np.concatenate(self.mistakes).T.astype(int),
        )

    def _last(self) -> Array:
        state = self.state
        return self._scaled(self.units.v, state["pull"], state["decay"], state["bias"])

    def _mean(self) -> Array:
        state = self.state
        v = state["elapsed"][:, None] * self.units.v - self.units.lag
        pull = state["elapsed"] * state["pull"] - state["pull_lag"]
        visits = state["visits"]
        return self._scaled(v, pull, 1 / visits, state["bias_sum"] / visits)

    def _scaled(self, v: Array, pull: Array, factor: Array, bias: Array) -> Array:
        model = np.empty((len(v), v.shape[1] + 1))
        weights, model[:, -1] = model[:, :-1], bias
        np.multiply(pull[:, None], self.columns.drift, out=weights)
        np.subtract(v, weights, out=weights)
        weights *= self.problem.scaling.scale
        weights *= factor[:, None]
        return model
