"""The compiled epochs of the linear perceptron.

With z = (x - mean) * gain, a mistake adds step * z to the scaled weights and step to
the bias. So that a step touches only the row's stored entries, a unit (one binary
perceptron) holds its weights, in the user's units, as

    w = decay * (v - pull * drift),  where drift = mean * gain**2,

and scores a row as decay * (v.x - pull * drift.x - at_mean) + bias. The sum of w over
all visits is kept lazily: a change of v adds elapsed * change to `lag`, where elapsed
sums decay over the visits, and the sum of v is then elapsed * v - lag.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import uint64

from skmargin._perceptron.rows import (
    ROWS_AHEAD,
    WORK_PER_CALL,
    Rows,
    entry,
    inlined,
    look_ahead,
    span,
)
from skmargin._utils.jit import jit, prefetch
from skmargin._utils.typing import Array

_NEAR_TIE = 1e-9  # well above what the order of a sum can change, relative to its terms
_SMALLEST_DECAY = 1e-6
_SIGNS = np.array([-1.0, 1.0])
_BLOCK_ENTRIES = 1 << 14  # the units take turns on rows that stay in the cache
_SHORT_ROW = 12  # entries; too few for vector instructions to pay


ROW = np.dtype([("label", "i8"), ("weight", "f8"), ("drift", "f8")])
UNIT = np.dtype(
    [("steps", "2f8")]  # signed: for the other labels, and for its own
    + [(name, "i8") for name in ("label", "active", "resting", "mistakes")]
    + [
        (name, "f8")
        for name in (
            *("loss", "stepped", "visits", "bias", "bias_sum", "pull", "pull_lag"),
            *("at_mean", "decay", "elapsed", "l1_due"),
        )
    ],
    align=True,
)
CURSOR = np.dtype([("position", "i8"), ("random", "u8")])


class Columns(NamedTuple):
    """What a step needs to know of each feature."""

    mean: Array
    gain: Array
    drift: Array
    drift_at_mean: float


class Units(NamedTuple):
    """Binary perceptrons that learn side by side, one to a row of each array."""

    state: Array  # of UNIT
    v: Array
    lag: Array
    l1_paid: Array


class Update(NamedTuple):
    """The learning rule's settings. The penalties are amounts per row visit."""

    l2_keep: float
    l1_cut: float
    tie: float  # a score this close to zero, relative to its terms, is a mistake
    fit_intercept: bool
    average: bool
    shuffle: bool

    @property
    def shrinkage(self) -> tuple[float, float, bool]:
        """The settings that act on a weight whatever the row holds."""
        return self.l2_keep, self.l1_cut, self.average


@jit(forceinline=True, no_cpython_wrapper=True, fastmath={"reassoc"})
def _quick_dot(
    rows: Rows, start: Any, length: Any, vector: Array
) -> tuple[float, float]:
    """Return a row's product with `vector`, and the summed size of its terms."""
    total = size = 0.0
    for offset in range(length):
        column, value = entry(rows, start, offset)
        term = value * vector[column]
        total += term
        size += abs(term)
    return total, size


@inlined
def _ordered_dot(
    rows: Rows, start: Any, length: Any, vector: Array
) -> tuple[float, float]:
    """Return the same, summed from left to right: the same bits in any storage."""
    total = size = 0.0
    for offset in range(length):
        column, value = entry(rows, start, offset)
        term = value * vector[column]
        total += term
        size += abs(term)
    return total, size


@jit()
def project(rows: Rows, first: int, last: int, drift: Array, facts: Array) -> None:
    """Record drift.x for a range of rows."""
    for row in range(first, last):
        start, length = span(rows, row)
        facts[row].drift = _ordered_dot(rows, start, length, drift)[0]


@inlined
def _shuffle(order: Array, cursor: Any) -> None:
    """Fisher-Yates, drawing from SplitMix64."""
    state = cursor.random
    for last in range(len(order) - 1, 0, -1):
        state += uint64(0x9E3779B97F4A7C15)
        bits = (state ^ (state >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)
        other = ((bits >> uint64(32)) * uint64(last + 1)) >> uint64(32)
        order[last], order[other] = order[other], order[last]
    cursor.random = state


@inlined
def _truncate(units: Units, index: int, columns: Columns, column: Any) -> None:
    """Take from one scaled weight the L1 penalty that it owes (Tsuruoka et al.)."""
    unit, gain = units.state[index], columns.gain[column]
    zero = unit.pull * columns.drift[column]
    old = units.v[index, column]
    if gain == 0 or old == zero:
        return
    weight = (old - zero) * unit.decay / gain
    sign = 1.0 if weight > 0 else -1.0
    owed = unit.l1_due + sign * units.l1_paid[index, column]
    cut = sign * max(0.0, sign * weight - owed)
    new = zero + cut * gain / unit.decay
    units.l1_paid[index, column] += cut - weight
    units.v[index, column] = new
    units.lag[index, column] += unit.elapsed * (new - old)
    unit.at_mean += (new - old) * columns.mean[column]


@inlined
def _absorb_decay(units: Units, index: int) -> None:
    """Multiply the decay into v, before dividing by it costs precision."""
    unit, v, lag = units.state[index], units.v[index], units.lag[index]
    for column in range(len(v)):
        lag[column] -= unit.elapsed * v[column]
        v[column] *= unit.decay
    unit.pull_lag -= unit.elapsed * unit.pull
    unit.pull *= unit.decay
    unit.at_mean *= unit.decay
    unit.decay, unit.elapsed = 1.0, 0.0


@inlined
def _gather_cost(indices: Array | None) -> int:
    """Return how many times longer a row must be for vector instructions to pay."""
    return 1 if indices is None else 6


@inlined
def _learn(
    rows: Rows,
    order: Array,
    first: int,
    last: int,
    facts: Array,
    columns: Columns,
    units: Units,
    index: int,
    update: Update,
    uncached: bool,
    penalised: bool,
) -> int:
    """Show a run of rows to one unit. Return the work done beyond their entries."""
    unit, v, lag = units.state[index], units.v[index], units.lag[index]
    vectorises = len(rows.data) > _SHORT_ROW * len(facts) * _gather_cost(rows.indices)
    # Local, so that they stay in registers; only the penalties read them from `unit`.
    label, bias, pull, at_mean = unit.label, unit.bias, unit.pull, unit.at_mean
    decay = unit.decay if penalised else 1.0
    elapsed, bias_sum = unit.elapsed, unit.bias_sum
    work: Any = 0
    for position in range(first, last):
        if uncached:
            look_ahead(rows, order, position)
            prefetch(facts, order[min(position + ROWS_AHEAD, len(order) - 1)])
        row = order[uint64(position)]
        fact = facts[uint64(row)]
        start, length = span(rows, row)
        if penalised and update.l1_cut > 0 and not unit.resting:
            unit.pull, unit.at_mean, unit.elapsed = pull, at_mean, elapsed
            for offset in range(length):
                column, value = entry(rows, start, offset)
                if value != 0:
                    _truncate(units, index, columns, column)
            unit.l1_due += update.l1_cut
            at_mean = unit.at_mean
            work += 8 * np.int64(length)

        if vectorises:
            product, size = _quick_dot(rows, start, length, v)
        else:
            product, size = _ordered_dot(rows, start, length, v)
        centring = pull * fact.drift + at_mean
        score = decay * (product - centring) + bias
        size = decay * (size + abs(centring)) + abs(bias)
        # Dense and sparse must fall on the same side.
        if vectorises and abs(score) < _NEAR_TIE * size:
            product, _ = _ordered_dot(rows, start, length, v)
            score = decay * (product - centring) + bias

        if penalised and update.l2_keep < 1 and not unit.resting:
            unit.decay *= update.l2_keep
            if unit.decay < _SMALLEST_DECAY:
                unit.pull, unit.at_mean, unit.elapsed = pull, at_mean, elapsed
                _absorb_decay(units, index)
                pull, at_mean, elapsed = unit.pull, unit.at_mean, unit.elapsed
                work += rows.width
            decay = unit.decay

        # A look-up, since a branch on the label would be mispredicted half the time.
        own = uint64(fact.label == label)
        margin = _SIGNS[own] * score
        if not margin > update.tie * size:
            step = fact.weight * unit.steps[own]
            if step != 0:
                unit.mistakes += 1
                unit.stepped += abs(step)
                unit.loss -= abs(step) * margin
                if update.fit_intercept:
                    bias += step
                step /= decay
                for offset in range(length):
                    column, value = entry(rows, start, offset)
                    gain = columns.gain[column]
                    change = value * gain * gain * step
                    v[column] += change
                    lag[column] += elapsed * change
                pull += step
                unit.pull_lag += elapsed * step
                at_mean += step * (fact.drift - columns.drift_at_mean)
        elapsed += decay
        bias_sum += bias
    unit.bias, unit.pull, unit.at_mean = bias, pull, at_mean
    unit.elapsed, unit.bias_sum = elapsed, bias_sum
    return work


@jit()
def run_epochs(
    rows: Rows,
    order: Array,
    facts: Array,
    columns: Columns,
    units: Units,
    update: Update,
    cursors: Array,
    history: Array,
) -> int:
    """Go on from the cursor for a bounded time, and return the epochs completed.

    Each fills history[epoch, unit] with its mistakes and loss. A unit leaves after an
    epoch in which it did not change.
    """
    cursor, count = cursors[0], len(units.state)
    penalised = update.l1_cut > 0 or update.l2_keep < 1
    row_work = 8 + len(rows.data) // len(facts)
    block = 1 + min(_BLOCK_ENTRIES, WORK_PER_CALL // (8 * count)) // row_work
    work: Any = 0
    for epoch in range(len(history)):
        if cursor.position == 0 and update.shuffle:
            _shuffle(order, cursor)
        for first in range(cursor.position, len(order), block):
            last, uncached = min(first + block, len(order)), rows.reach > 0
            for index in range(count):
                if units.state[index].active:
                    run = rows, order, first, last, facts, columns, units, index, update
                    if penalised:  # a constant, so that each case is compiled apart
                        work += _learn(*run, uncached, True)
                    else:
                        work += _learn(*run, uncached, False)
                    work += (last - first) * row_work
                    uncached = False
            if work > WORK_PER_CALL:
                cursor.position = last
                return epoch

        cursor.position = remaining = 0
        for index in range(count):
            unit = units.state[index]
            if not unit.active:
                continue
            if update.l1_cut > 0 and not unit.resting:
                for column in range(rows.width):
                    _truncate(units, index, columns, uint64(column))
                work += rows.width
            history[epoch, index, 0] = unit.mistakes
            history[epoch, index, 1] = unit.loss
            # A penalty moves the weights, so it rests while an epoch confirms them.
            unit.active = unit.mistakes > 0 or (penalised and not unit.resting)
            unit.resting = unit.mistakes == 0
            unit.visits += len(order)
            unit.mistakes, unit.loss = 0, 0.0
            remaining += unit.active
        if not remaining:
            return epoch + 1
    return len(history)


@jit()
def read_out(units: Units, drift: Array, last: Array, mean: Array, bias: Array) -> None:
    """Write the last and mean weights and biases; `v` and `lag` may receive them."""
    for index in range(len(units.state)):
        unit, v, lag = units.state[index], units.v[index], units.lag[index]
        elapsed, pull, decay = unit.elapsed, unit.pull, unit.decay
        pull_sum, share = elapsed * pull - unit.pull_lag, 1 / unit.visits
        last_row, mean_row = last[index], mean[index]
        for column in range(len(v)):
            total = elapsed * v[column] - lag[column] - pull_sum * drift[column]
            last_row[column] = (v[column] - pull * drift[column]) * decay
            mean_row[column] = total * share
        bias[0, index], bias[1, index] = unit.bias, unit.bias_sum * share


@jit()
def bound_margins(units: Units, columns: Columns, margins: Array) -> None:
    """Write |w| / (sum of the steps), over the scaled weights and the bias.

    Each step gains at least its size times the margin along any separating direction.
    So for weights that began at zero, no line has a wider margin than this.
    """
    for index in range(len(margins)):
        unit, v = units.state[index], units.v[index]
        square = unit.bias**2
        for column in range(len(v)):
            if columns.gain[column] > 0:
                weight = v[column] - unit.pull * columns.drift[column]
                square += (weight / columns.gain[column]) ** 2
        margins[index] = np.sqrt(square) / unit.stepped
