"""Solve many fits on one kernel together."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from skmargin._kernels.gram import Gram
from skmargin._kernels.kernel import Kernel
from skmargin._search.table import Table
from skmargin._solver.precision import ON_BOUND
from skmargin._solver.problem import Limits
from skmargin._svm import formulations as duals
from skmargin._svm.formulations import Machines, TrainingSets
from skmargin._svm.one_vs_one import Pairs, pair_sizes
from skmargin._svm.regressor import in_units
from skmargin._utils.rows import ranges, spans_by_cost
from skmargin._utils.typing import Array
from skmargin.nu_svc import KernelNuSVC
from skmargin.nu_svr import KernelNuSVR
from skmargin.one_class import KernelOneClassSVM
from skmargin.svc import KernelSVC
from skmargin.svr import DEFAULT_TUBE, KernelSVR

# Each estimator's dual, and the parameters that pose it.
FORMULATIONS: dict[type, tuple[Callable[..., Machines], tuple[str, ...]]] = {
    KernelSVC: (duals.c_classification, ("C",)),
    KernelNuSVC: (duals.nu_classification, ("nu",)),
    KernelSVR: (duals.epsilon_regression, ("C", "epsilon")),
    KernelNuSVR: (duals.nu_regression, ("C", "nu")),
    KernelOneClassSVM: (duals.one_class, ("nu",)),
}
_SCALE_SHARES = {"C": 1.0, "epsilon": DEFAULT_TUBE, "nu": 0.0}
_VARIABLES_AT_ONCE = 1 << 17  # the solver holds some 30 numbers for each
_CLEAR = 30  # times the violation
_MANY_PAIRS = 20  # then some are easily separated, and alike for all large values of C


class Fit(NamedTuple):
    """One point on one fold."""

    point: int
    fold: int
    model: Any
    kernel: Kernel
    weights: Array  # of the table's distinct rows, times their classes'


class Batch:
    """The solutions of some fits that share a Gram matrix.

    A fit has an output for each pair of classes, or just one. `machines` holds what is
    known of each, shaped (fits, outputs); its `sums` are their range, and `entries` has
    the coefficients. `offsets` says where each fit's rows start in the Gram matrix.
    """

    def __init__(
        self, table: Table, gram: Gram, fits: list[Fit], offsets: Array, limits: Limits
    ) -> None:
        self.table, self.gram, self.fits, self.offsets = table, gram, fits, offsets
        self.limits = limits
        self._formulation, names = FORMULATIONS[type(fits[0].model)]
        weights = np.array([fit.weights for fit in fits])
        used = np.flatnonzero(weights.any(axis=0))
        self._weights, self._ids = weights[:, used], table.distinct.rows[used]
        self.parameters = _parameters(names, fits, table.y[self._ids], self._weights)
        parts, entries, first = [], [], 0
        for outputs in _outputs(table, used, len(fits)):
            machines, coefficients = self._solve_all(outputs)
            at, owners = np.ascontiguousarray(coefficients.T).nonzero()
            numbers = first - 1 + outputs.edges.searchsorted(at, "right")
            rows = used[outputs.members[at]]
            entries.append((coefficients[owners, at], rows, owners, numbers))
            parts.append(machines)
            first += len(outputs.edges) - 1
        self.machines = Machines(*map(np.hstack, zip(*parts, strict=True)))
        self._entries = [np.concatenate(one) for one in zip(*entries, strict=True)]
        if first > 1:
            order = self._entries[1].argsort(kind="stable")
            self._entries = [column[order] for column in self._entries]

    def _solve_all(self, outputs: _Outputs) -> tuple[Machines, Array]:
        """Return these outputs of every fit, and a row of coefficients for each fit."""
        count, sizes = len(self.fits), outputs.edges[1:] - outputs.edges[:-1]
        coefficients = np.zeros((count, len(outputs.members)))
        leaders = self._leaders() if len(sizes) >= _MANY_PAIRS else np.arange(count)
        leads = np.repeat((leaders == np.arange(count))[:, None], len(sizes), axis=1)
        machines = self._solve(outputs, leads, coefficients, None)
        if leads.all():
            return machines, coefficients
        # A solution that stays inside a lower C's bounds is that C's solution too.
        coefficients, weights = coefficients[leaders], self._weights[:, outputs.members]
        shares = np.abs(coefficients) / np.where(weights > 0, weights, 1)
        needed = np.maximum.reduceat(shares, outputs.edges[:-1], axis=1)
        left = ~leads & ~(needed < (1 - ON_BOUND) * self.parameters["C"][:, None])
        machines = Machines(*(column[leaders] for column in machines))
        left |= ~leads & machines.impossible
        if left.any():
            self._solve(outputs, left, coefficients, machines)
        return machines, coefficients

    def _leaders(self) -> Array:
        """Return, for each fit, the one with the largest C that is otherwise alike."""
        if "C" not in self.parameters:
            return np.arange(len(self.fits))
        keys = [(id(fit.weights), fit.kernel.gamma) for fit in self.fits]
        largest = {keys[at]: at for at in self.parameters["C"].argsort().tolist()}
        return np.array([largest[key] for key in keys])

    def _solve(
        self, outputs: _Outputs, wanted: Array, coefficients: Array, into: Any
    ) -> Machines:
        """Fill in the wanted (fit, output) pairs of `coefficients` and of `into`."""
        # An output's fits are neighbours, so that they share its kernel rows.
        numbers, fits = wanted.T.nonzero()
        sizes = outputs.edges[numbers + 1] - outputs.edges[numbers]
        places, owners = ranges(outputs.edges[numbers], sizes), fits.repeat(sizes)
        ids = self._ids[outputs.members].take(places) + self.offsets[fits].repeat(sizes)
        cells = owners * len(outputs.members) + places
        weights = self._weights[:, outputs.members].take(cells)
        edges = np.append(0, sizes.cumsum())
        sets = TrainingSets(self.gram, ids, outputs.y.take(places), weights, edges)
        settings = (values[fits] for values in self.parameters.values())
        found = self._formulation(sets, *settings, self.limits)
        coefficients.put(cells, found.coefficients)
        most, least = (
            f.reduceat(found.sums, edges[:-1]) for f in (np.maximum, np.minimum)
        )
        found = found._replace(coefficients=fits, sums=most - least)
        into = into or Machines(*(np.zeros(wanted.shape, one.dtype) for one in found))
        for column, values in zip(into, found, strict=True):
            column[fits, numbers] = values
        return into

    def settled(self) -> Array:
        """Say which fits are as good as an ordinary one, up to `tol`.

        Where the values span little more than the violation, they rank the rows by
        chance. Only an exact fit tells such a model from a constant one.
        """
        machines, is_one_class = self.machines, not self.table.is_centred
        noise = machines.violations * (1 if is_one_class else machines.units)
        resolved = np.where(
            machines.squared_norms == 0,
            not is_one_class,
            machines.sums > _CLEAR * noise,
        )
        met = (machines.violations <= self.limits.tol) & ~machines.impossible
        return (met & resolved).all(axis=1)

    def entries(self, fits: Array) -> tuple[Array, Array, Array]:
        """Return some fits' coefficients, their ascending distinct rows, and outputs.

        The outputs are numbered fit after fit.
        """
        values, rows, owners, numbers = self._entries
        places = np.full(len(self.fits), -1)
        places[fits] = np.arange(len(fits))
        owners = places[owners]
        own = (owners >= 0).nonzero()[0]
        outputs = owners[own] * self.machines.steps.shape[1] + numbers[own]
        return values[own], rows[own], outputs


class _Outputs(NamedTuple):
    """Some outputs' members among the rows in use, one output after another."""

    members: Array
    y: Array
    edges: Array


def _parameters(
    names: tuple[str, ...], fits: list[Fit], y: Array, weights: Array
) -> dict[str, Array]:
    """Return each fit's parameters as numbers."""
    given = {name: [getattr(fit.model, name) for fit in fits] for name in names}
    deviations = np.ones(len(fits))
    if any(isinstance(value, str) for values in given.values() for value in values):
        edges = np.arange(len(fits) + 1) * len(y)
        targets, unused = np.tile(y, len(fits)), cast(Any, None)
        sets = TrainingSets(unused, unused, targets, weights.ravel(), edges)
        deviations = duals.location_and_scale(sets)[1]
    return {
        name: np.array(
            [
                in_units(value, _SCALE_SHARES[name], deviation)
                for value, deviation in zip(values, deviations, strict=True)
            ]
        )
        for name, values in given.items()
    }


def _outputs(table: Table, used: Array, n_fits: int) -> Iterator[_Outputs]:
    """Yield as many outputs at a time as the solver should hold for so many fits."""
    if table.classes is None:
        y = table.y[table.distinct.rows[used]]
        yield _Outputs(np.arange(len(used)), y, np.array([0, len(used)]))
        return
    class_edges = used.searchsorted(table.class_edges)
    for numbers in spans_by_cost(pair_sizes(class_edges), _VARIABLES_AT_ONCE / n_fits):
        pairs = Pairs.numbered(numbers, class_edges)
        yield _Outputs(pairs.members, pairs.signs, pairs.edges)
