"""One-vs-one training: a training set for each pair of classes, solved in batches."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skmargin._kernels.coefficients import Coefficients
from skmargin._kernels.gram import Gram
from skmargin._solver.problem import Limits
from skmargin._svm.formulations import Machines, TrainingSets
from skmargin._svm.probability import (
    FOLDS,
    fit_sigmoids,
    fold_tolerance,
    held_out_values,
)
from skmargin._svm.voting import class_pairs
from skmargin._utils.distinct import Distinct
from skmargin._utils.rows import ranges, spans_by_cost
from skmargin._utils.typing import Array

type Formulation = Callable[[TrainingSets, Limits], Machines]

_BATCH_ROWS = 1 << 18  # of all a batch's sets; the solver holds some 30 numbers each
_SMALL_PAIR = 100  # rows; posing such pairs is itself worth threads
_WARM_FOLDS_FROM = 5000  # rows; smaller folds share their kernel rows instead
_CLEAR_GAIN = 0.01  # of a pair's weight; less may be only a fit to its noise
_SIDES = np.array([1.0, -1.0])


class Pairs(NamedTuple):
    """Some pairs of classes, and their members among the distinct rows."""

    members: Array  # pair after pair, the earlier class's first
    signs: Array
    layout_rows: Array  # where each member's coefficient goes in SVC's `dual_coef_`
    edges: Array

    @classmethod
    def numbered(cls, numbers: Array | slice, class_edges: Array) -> Pairs:
        """Return the pairs with these numbers in SVC's order. Numbers may repeat."""
        earlier, later = (side[numbers] for side in class_pairs(len(class_edges) - 1))
        classes, layout_rows = np.empty((2, len(earlier), 2), np.intp)
        classes[:, 0], classes[:, 1] = earlier, later
        layout_rows[:, 0], layout_rows[:, 1] = later - 1, earlier
        starts = class_edges[classes.ravel()]
        sizes = class_edges[classes.ravel() + 1] - starts
        edges = np.zeros(len(earlier) + 1, np.intp)
        edges[1:] = sizes.cumsum()[1::2]
        signs = _SIDES[np.arange(len(sizes)) & 1].repeat(sizes)
        return cls(ranges(starts, sizes), signs, layout_rows.repeat(sizes), edges)


def class_edges_of(distinct: Distinct, n_classes: int) -> Array:
    """Return where each class starts among the distinct rows, and the last ends."""
    return distinct.labels.searchsorted(np.arange(n_classes + 1))


def pair_sizes(class_edges: Array) -> Array:
    """Return the number of rows of each pair."""
    sizes = class_edges[1:] - class_edges[:-1]
    earlier, later = class_pairs(len(sizes))
    return sizes[earlier] + sizes[later]


def pair_coefficients(layout: Array, class_sizes: Array) -> Coefficients:
    """Return coefficients in SVC's layout as a column for each pair."""
    entries, n_classes = Coefficients.of_matrix(layout.T), len(class_sizes)
    own = np.arange(n_classes).repeat(class_sizes)[entries.rows]
    other = entries.outputs + (entries.outputs >= own)
    earlier = np.minimum(own, other)
    pairs = earlier * (2 * n_classes - earlier - 3) // 2 + np.maximum(own, other) - 1
    shape = entries.n_rows, n_classes * (n_classes - 1) // 2
    return Coefficients(entries.values, entries.rows, pairs, shape)


def _recentre_unfinished(
    machines: Machines, sets: TrainingSets, limits: Limits
) -> None:
    """Move a stopped pair's intercept to where it makes clearly fewer training errors.

    After a few steps the sums rank the rows well, but span far less than the margin.
    The hinge loss is then least with all rows on one side.
    """
    owners = sets.by_row(np.arange(len(machines.steps)))
    order = np.lexsort((machines.sums, owners))
    sums, signed = machines.sums[order], (sets.y * sets.weights)[order]
    # Raising the boundary past a row adds its signed weight to the errors.
    errors = signed.cumsum()
    errors -= np.append(0, errors)[sets.edges[owners]]
    errors[:-1][sums[:-1] == sums[1:]] = errors[sets.edges[1:] - 1] = np.inf
    last_below = np.lexsort((errors, owners))[sets.edges[:-1].clip(max=len(sums) - 1)]
    at_present = sets.totals(signed * (sums + machines.intercepts[owners] <= 0))
    moves = (
        (machines.steps >= limits.max_steps)
        & (machines.violations > limits.tol)
        & (at_present - errors[last_below] > _CLEAR_GAIN * sets.totals(sets.weights))
    )
    below = last_below[moves]
    machines.intercepts[moves] = -(sums[below] + sums[below + 1]) / 2


class Calibration(NamedTuple):
    """What probabilities need to know of each distinct row."""

    folds: Array
    weights: Array


class OneVsOne(NamedTuple):
    """Everything that the pairs of one fit share."""

    formulation: Formulation
    gram: Gram
    ids: Array  # of the distinct rows
    class_edges: Array
    weights: Array  # the rows' times their classes'
    guess: Array | None  # coefficients in SVC's layout
    calibration: Calibration | None

    def fit(self, limits: Limits) -> tuple[Machines, Array]:
        """Return the pairs' models, with the coefficients in SVC's layout.

        Also return the slopes and the offsets of their probabilities, if wanted.
        """
        sizes, team = pair_sizes(self.class_edges), limits.team
        layout = np.zeros((len(self.class_edges) - 2, len(self.ids)))
        small = len(sizes) * _SMALL_PAIR > len(self.ids) * len(layout)
        rows = _BATCH_ROWS / (FOLDS if self.calibration else 1)
        batches = spans_by_cost(sizes, rows / max(team.size, 4) if small else rows)
        if small and len(batches) > 1:
            limits = limits._replace(
                memory=limits.memory / min(len(batches), team.size)
            )

        def fit_batch(numbers: slice) -> tuple[Machines, Array]:
            pairs = Pairs.numbered(numbers, self.class_edges)
            places = pairs.layout_rows, pairs.members
            guess = None if self.guess is None else self.guess[places]
            machines = self.formulation(sets := self._sets(pairs, 1.0, guess), limits)
            if 0 < limits.max_steps <= machines.steps.max():
                _recentre_unfinished(machines, sets, limits)
            layout[places] = machines.coefficients
            sigmoids = np.empty((2, 0))
            if self.calibration and not machines.impossible.any():
                sigmoids = self._calibrate(
                    numbers, pairs, machines, self.calibration, limits
                )
            nothing = np.empty(0)  # for each row; over all pairs that would be much
            return machines._replace(coefficients=nothing, sums=nothing), sigmoids

        done = list((team.map if small else map)(fit_batch, batches))
        machines, sigmoids = done[0]
        if len(done) > 1:
            parts, all_sigmoids = zip(*done, strict=True)
            machines = Machines(*map(np.concatenate, zip(*parts, strict=True)))
            sigmoids = np.hstack(all_sigmoids)
        return machines._replace(coefficients=layout), sigmoids

    def _sets(
        self, pairs: Pairs, factors: Array | float, guess: Array | None
    ) -> TrainingSets:
        weights = self.weights[pairs.members] * factors
        return TrainingSets(
            self.gram, self.ids[pairs.members], pairs.signs, weights, pairs.edges, guess
        )

    def _calibrate(
        self,
        numbers: slice,
        pairs: Pairs,
        machines: Machines,
        calibration: Calibration,
        limits: Limits,
    ) -> Array:
        """Fit each pair's sigmoid to decision values from cross-validation."""
        sizes = pairs.edges[1:] - pairs.edges[:-1]
        folds, weights = (values[pairs.members] for values in calibration)
        owners = np.arange(len(sizes)).repeat(sizes)
        cells = (2 * owners + (pairs.signs < 0)) * (FOLDS + 1) + folds
        counts = np.bincount(
            cells, self.weights[pairs.members] > 0, 2 * len(sizes) * (FOLDS + 1)
        ).reshape(len(sizes), 2, FOLDS + 1)
        # The final model stands in for a fold that holds no row, or all of a class.
        left = counts.sum(axis=2, keepdims=True) - counts
        wanted = (counts.any(axis=1) & left.all(axis=1))[:, :FOLDS]
        values = np.tile(machines.sums, (FOLDS, 1))
        if wanted.any():
            pair, fold = wanted.nonzero()
            copies = Pairs.numbered(numbers.start + pair, self.class_edges)
            originals = ranges(pairs.edges[pair], sizes[pair])
            fold, is_warm = fold.repeat(sizes[pair]), sizes.min() > _WARM_FOLDS_FROM
            guess = machines.coefficients[originals] if is_warm else None
            sets = self._sets(copies, folds[originals] != fold, guess)
            mean, square = (
                np.bincount(owners, machines.sums**k, len(sizes)) / np.maximum(sizes, 1)
                for k in (1, 2)
            )
            tol = fold_tolerance(limits.tol, np.sqrt(np.abs(square - mean**2))[pair])
            found = self.formulation(
                sets, limits._replace(tol=tol, solver="auto", exact=False)
            )
            usable = ~found.impossible.repeat(sizes[pair])
            values[fold[usable], originals[usable]] = found.sums[usable]
        fitted = machines.sums + machines.intercepts[owners]
        values = held_out_values(values, fitted, folds, weights, pairs.edges)
        return np.array(fit_sigmoids(values, pairs.signs, weights, pairs.edges))
