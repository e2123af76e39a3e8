"""What a perceptron keeps between batches, updated only in the columns of each batch.

A column outside the batch changes by rule alone: the penalty shrinks its weight, and
the average goes on counting it. So it is left as it is, with the time of its last
update, and `caught_up` applies the rows since then in closed form.
"""

from typing import Any, NamedTuple

import numpy as np

from skmargin._perceptron.scaling import Scaling
from skmargin._perceptron.statistics import RowSizes
from skmargin._perceptron.training import Outcome
from skmargin._utils.jit import jit
from skmargin._utils.typing import Array

Shrinkage = tuple[float, float, bool]  # l2_keep, l1_cut and average
_BY_COLUMN = ("last", "mean", "gain", "origin", "updated", "summary")


class Stream(NamedTuple):
    """The state of learning. Weights are in the user's units, a row for each unit."""

    last: Array
    mean: Array  # what the model predicts with; equal to `last` without averaging
    gain: Array  # the scale that a column's weights were learned in; 0 if none
    origin: Array
    updated: Array  # the clock at a column's last update
    summary: Array  # has no rows without standardisation
    common: Array  # the columns that every batch must update
    bias: Array  # the origin's score under `last`, and under `mean`
    visits: Array  # the rows that each unit's average spans
    clock: float  # the rows streamed
    sizes: tuple[float, ...]  # RowSizes
    shrinkage: Shrinkage  # what the rows since `updated` did to every weight

    def take(self, columns: Array) -> Stream:
        """Return a copy that has only these ascending columns."""
        parts: dict[str, Any] = {
            name: getattr(self, name).take(columns, axis=-1) for name in _BY_COLUMN
        }
        return self._replace(**parts)

    def put(self, columns: Array, new: Stream, old: Stream) -> Stream:
        """Write `new` into these columns in place, or leave them as `old` has them."""
        # A sparse fit leaves its summary in Fortran order, which `take` would copy.
        whole: dict[str, Any] = {
            name: np.ascontiguousarray(getattr(self, name)) for name in _BY_COLUMN
        }
        try:
            for name, array in whole.items():
                array[..., columns] = getattr(new, name)
        except BaseException:
            for name, array in whole.items():
                array[..., columns] = getattr(old, name)
            raise
        return new._replace(common=columns[new.common], **whole)

    def caught_up(self) -> Stream:
        """Return the state with new weight arrays, every column up to date."""
        last, mean = np.array(self.last, order="C"), np.array(self.mean, order="C")
        missed = self.clock - self.updated
        if missed.any():
            gain, visits = np.array(self.gain), np.array(self.visits)
            _catch_up(last, mean, missed, gain, visits, *self.shrinkage)
        updated = np.full(len(missed), self.clock)
        return self._replace(last=last, mean=mean, updated=updated)

    def rescaled(self, scaling: Scaling) -> Stream:
        """Move to another scaling, keeping the scaled weights. It edits the weights.

        Where a column's scale or origin is new, or has ceased, the scores are kept.
        """
        bias, origin, gain = np.array(self.bias), self.origin, self.gain
        switched = np.flatnonzero((origin == 0) != (scaling.origin == 0))
        if len(switched):
            shift = (scaling.origin - origin)[switched]
            bias += [(part[:, switched] * shift).sum(axis=1) for part in self[:2]]
        growth = np.ones(len(gain))
        np.divide(scaling.gain, gain, growth, where=(gain > 0) & (scaling.gain > 0))
        for weights in (self.last, self.mean):
            weights *= growth
        return self._replace(
            gain=scaling.gain, origin=scaling.origin, common=scaling.common, bias=bias
        )

    def after(self, outcome: Outcome, rows: int) -> Stream:
        """Return the state after one epoch over so many rows."""
        mean, bias, visits = outcome.mean, outcome.bias, outcome.visits
        *_, average = self.shrinkage
        if average:
            visits = visits + self.visits
            share = outcome.visits / visits
            mean -= self.mean
            mean *= share[:, None]
            mean += self.mean
            bias[1] = self.bias[1] + share * (bias[1] - self.bias[1])
        clock = self.clock + rows
        return self._replace(
            last=outcome.last,
            mean=mean,
            updated=np.full(mean.shape[1], clock),
            bias=bias,
            visits=visits,
            clock=clock,
        )

    def packed(self) -> dict[str, Any]:
        """Return plain values that leave out the columns never used; see `unpacked`."""
        used = np.zeros(len(self.gain), dtype=bool)
        for array in (self.last, self.mean, self.summary):
            used |= array.any(axis=0)
        used[self.common] = True
        columns = np.flatnonzero(used)
        part = self.take(columns)._replace(common=columns.searchsorted(self.common))
        return part._asdict() | {"columns": columns, "width": len(used)}

    def essentials(self) -> dict[str, Any]:
        """Return the little that `resumed` cannot do without."""
        return {
            "summary": self.summary[:, self.common],
            "common": self.common,
            "visits": self.visits,
            "sizes": self.sizes,
        }


def resumed(
    coef: Array,
    intercept: Array,
    standardize: bool,
    shrinkage: Shrinkage,
    summary: Array | None = None,
    common: Array | None = None,
    visits: Array | None = None,
    sizes: tuple[float, ...] = tuple(RowSizes()),
) -> Stream:
    """Return a state that goes on from a model, given any `essentials` of its past."""
    width = coef.shape[1]
    whole = np.zeros((4 * standardize, width))
    common = np.zeros(0, dtype=np.intp) if common is None else common
    if summary is not None:
        whole[:, common] = summary
    mean = np.zeros(coef.shape)  # pages that nothing writes to take no memory
    if coef.any():
        mean[:] = coef
    return Stream(
        last=coef,
        mean=mean,
        gain=np.zeros(width) if standardize else np.ones(width),
        origin=np.zeros(width),
        updated=np.zeros(width),
        summary=whole,
        common=common,
        bias=np.array([intercept, intercept]),
        visits=np.zeros(len(coef)) if visits is None else visits,
        clock=0.0,
        sizes=sizes,
        shrinkage=shrinkage,
    )


def unpacked(columns: Array, width: int, **fields: Any) -> Stream:
    """Return the stream that `packed` gave these values for."""
    part = Stream(**fields)
    zeros = np.zeros((len(part.last), width))
    blank = resumed(zeros, part.bias[0], len(part.summary) > 0, part.shrinkage)
    return blank.put(columns, part, part)


@jit()
def _shrink(size: float, rows: float, keep: float, cut: float) -> tuple[float, float]:
    """Return the end and the sum of `rows` steps size = max(0, keep * size - cut)."""
    if keep == 0:
        return 0.0, 0.0
    if keep == 1:
        steps = min(rows, np.floor(size / cut)) if cut > 0 else rows
        end, total = size - cut * steps, steps * (size - cut * (steps + 1) / 2)
    else:
        rate, floor = -np.log(keep), cut / (1 - keep)  # size + floor decays by `keep`
        steps = min(rows, np.floor(np.log1p(size / floor) / rate)) if cut > 0 else rows
        lost = -np.expm1(-rate * steps)
        end = size * np.exp(-rate * steps) - floor * lost
        total = (size + floor) * keep * lost / (1 - keep) - floor * steps
    return (max(end, 0.0) if steps == rows else 0.0), total


@jit()
def _catch_up(
    last: Array,
    mean: Array,
    missed: Array,
    gain: Array,
    visits: Array,
    l2_keep: float,
    l1_cut: float,
    average: bool,
) -> None:
    for unit in range(len(last)):
        for column in range(len(missed)):
            weight, rows = last[unit, column], missed[column]
            if rows == 0 or (weight == 0 and mean[unit, column] == 0):
                continue
            end, total = _shrink(abs(weight), rows, l2_keep, l1_cut * gain[column])
            sign = 1.0 if weight >= 0 else -1.0
            last[unit, column] = sign * end + 0.0
            if average:
                mean[unit, column] += (
                    sign * total - rows * mean[unit, column]
                ) / visits[unit]
            else:
                mean[unit, column] = last[unit, column]
