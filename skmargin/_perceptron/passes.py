"""The compiled passes over the rows, each written once for dense and sparse storage.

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
from scipy import sparse

from skmargin._utils.jit import jit, prefetch, read_only
from skmargin._utils.typing import Array, Data

WORK_PER_CALL = 1 << 25  # entries; keeps Ctrl-C waiting for a fraction of a second
_ROWS_AHEAD = 8
_BYTES_AHEAD = 1024
_NEAR_TIE = 1e-9  # well above what the order of a sum can change, relative to its terms
_SMALLEST_DECAY = 1e-6

ROW = np.dtype([("label", "i8"), ("weight", "f8"), ("drift", "f8")])
UNIT = np.dtype(
    [("label", "i8"), ("active", "i8"), ("resting", "i8"), ("mistakes", "i8")]
    + [
        (name, "f8")
        for name in (
            *("own_step", "rest_step", "loss", "visits", "bias", "bias_sum"),
            *("pull", "pull_lag", "at_mean", "decay", "elapsed", "l1_due"),
        )
    ]
)
CURSOR = np.dtype([("position", "i8"), ("random", "u8")])


class Rows(NamedTuple):
    """A matrix as flat arrays. Dense storage has no `indices` and no `indptr`."""

    data: Array
    indices: Array | None
    indptr: Array | None
    width: int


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


def as_rows(X: Data) -> Rows:
    """View a C-ordered array or a CSR matrix as `Rows`."""
    if not sparse.issparse(X):
        return Rows(read_only(X.reshape(-1)), None, None, X.shape[1])
    parts = (read_only(np.ascontiguousarray(a)) for a in (X.data, X.indices, X.indptr))
    data, indices, indptr = parts
    return Rows(data, indices, indptr, X.shape[1])


# Nothing here allocates, and reference counts would cost more than a short row does.
_step = jit(forceinline=True, no_cpython_wrapper=True)


@_step
def _span(indptr: Array | None, width: int, row: int) -> tuple[Any, Any]:
    """Return the row's first position and length; unsigned indices vectorise."""
    if indptr is None:
        return uint64(row * width), uint64(width)
    return uint64(indptr[row]), uint64(indptr[row + 1] - indptr[row])


@_step
def _column(indices: Array | None, start: Any, offset: Any) -> Any:
    if indices is None:
        return offset
    return uint64(indices[start + offset])


@_step
def _prefetch_run(array: Array | None, start: Any, length: Any) -> None:
    if array is not None:
        count: Any = min(np.int64(length), _BYTES_AHEAD // array.itemsize)
        for offset in range(0, count + 64 // array.itemsize - 1, 64 // array.itemsize):
            prefetch(array, np.int64(start) + offset)


@_step
def _look_ahead(rows: Rows, order: Array, position: int) -> None:
    """Start loading a row that comes soon; in shuffled order no cache can guess it."""
    last = len(order) - 1
    _prefetch_run(rows.indptr, order[min(position + 2 * _ROWS_AHEAD, last)], 1)
    row = order[min(position + _ROWS_AHEAD, last)]
    start, length = _span(rows.indptr, rows.width, row)
    _prefetch_run(rows.data, start, length)
    _prefetch_run(rows.indices, start, length)


@jit()
def summarise(
    rows: Rows, order: Array, shares: Array, summary: Array, nonzero: Array
) -> None:
    """Fold the rows' stored entries into each column's summary and count."""
    low, high, mean = summary[0], summary[1], summary[2]
    for position in range(len(order)):
        _look_ahead(rows, order, position)
        start, length = _span(rows.indptr, rows.width, order[position])
        share = shares[position]
        for offset in range(length):
            column = _column(rows.indices, start, offset)
            value = np.float64(rows.data[start + offset])
            low[column] = min(low[column], value)
            high[column] = max(high[column], value)
            mean[column] += share * value
            nonzero[column] += value != 0


@jit(forceinline=True, no_cpython_wrapper=True, fastmath={"reassoc"})
def _quick_dot(
    rows: Rows, start: Any, length: Any, vector: Array
) -> tuple[float, float]:
    """Return a row's product with `vector`, and the summed size of its terms."""
    total = size = 0.0
    for offset in range(length):
        term = rows.data[start + offset] * vector[_column(rows.indices, start, offset)]
        total += term
        size += abs(term)
    return total, size


@_step
def _ordered_dot(rows: Rows, start: Any, length: Any, vector: Array) -> float:
    """Sum from left to right, which gives the same bits in any storage."""
    total = 0.0
    for offset in range(length):
        column = _column(rows.indices, start, offset)
        total += rows.data[start + offset] * vector[column]
    return total


@jit()
def project(rows: Rows, first: int, last: int, drift: Array, facts: Array) -> None:
    """Record drift.x for a range of rows."""
    for row in range(first, last):
        start, length = _span(rows.indptr, rows.width, row)
        facts[row].drift = _ordered_dot(rows, start, length, drift)


@_step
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


@_step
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


@_step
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


@_step
def _visit(
    rows: Rows,
    start: Any,
    length: Any,
    fact: Any,
    columns: Columns,
    units: Units,
    index: int,
    update: Update,
) -> int:
    """Show one row to one unit. Return the work done beyond the row's length."""
    unit, v = units.state[index], units.v[index]
    work: Any = 0
    if update.l1_cut > 0 and not unit.resting:
        for offset in range(length):
            if rows.data[start + offset] != 0:
                _truncate(units, index, columns, _column(rows.indices, start, offset))
        unit.l1_due += update.l1_cut
        work += 8 * np.int64(length)

    product, size = _quick_dot(rows, start, length, v)
    centring = unit.pull * fact.drift + unit.at_mean
    score = unit.decay * (product - centring) + unit.bias
    size = unit.decay * (size + abs(centring)) + abs(unit.bias)
    if abs(score) < _NEAR_TIE * size:  # dense and sparse must fall on the same side
        product = _ordered_dot(rows, start, length, v)
        score = unit.decay * (product - centring) + unit.bias

    if update.l2_keep < 1 and not unit.resting:
        unit.decay *= update.l2_keep
        if unit.decay < _SMALLEST_DECAY:
            _absorb_decay(units, index)
            work += rows.width

    # Arithmetic, since a branch on the label would be mispredicted half the time.
    own = np.float64(fact.label == unit.label)
    margin = (2 * own - 1) * score
    if not margin > update.tie * size:
        step = fact.weight * (own * unit.own_step - (1 - own) * unit.rest_step)
        if step != 0:
            unit.mistakes += 1
            unit.loss -= abs(step) * margin
            if update.fit_intercept:
                unit.bias += step
            step /= unit.decay
            lag, elapsed, average = units.lag[index], unit.elapsed, update.average
            for offset in range(length):
                column = _column(rows.indices, start, offset)
                gain = columns.gain[column]
                change = rows.data[start + offset] * gain * gain * step
                v[column] += change
                if average:
                    lag[column] += elapsed * change
            unit.pull += step
            unit.pull_lag += elapsed * step
            unit.at_mean += step * (fact.drift - columns.drift_at_mean)
    unit.elapsed += unit.decay
    unit.bias_sum += unit.bias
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
    work: Any = 0
    for epoch in range(len(history)):
        if cursor.position == 0 and update.shuffle:
            _shuffle(order, cursor)
        for position in range(cursor.position, len(order)):
            _look_ahead(rows, order, position)
            prefetch(facts, order[min(position + _ROWS_AHEAD, len(order) - 1)])
            row = order[position]
            start, length = _span(rows.indptr, rows.width, row)
            for index in range(count):
                if units.state[index].active:
                    work += _visit(
                        rows, start, length, facts[row], columns, units, index, update
                    )
            work += count * (np.int64(length) + 8)
            if work > WORK_PER_CALL:
                cursor.position = position + 1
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
