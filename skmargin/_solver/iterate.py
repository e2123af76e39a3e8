"""The state of a batch's solution. Nothing else changes multipliers or residuals."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from skmargin._kernels.gram import Runs
from skmargin._solver import cost, kkt, updates
from skmargin._solver.precision import EPSILON, RESOLUTION, SINGLE_RESOLUTION
from skmargin._solver.problem import Limits, Problems
from skmargin._utils.typing import Array

_BY_VARIABLE = (
    *("ids", "t", "lower", "upper", "reach", "rounding"),
    *("c", "r", "error", "inexact"),
)
_BY_PROBLEM = (
    *("sizes", "tol", "spare_work", "strain", "ceiling", "in_float64"),
    *(
        "steps",
        "work",
        "finishing_work",
        "work_past_tol",
        "by_cvxopt",
        "weights",
        "holds_weights",
    ),
)


class Variables(NamedTuple):
    """What screening works on, in the form that compiled code takes it."""

    ids: Array
    t: Array
    lower: Array
    upper: Array
    reach: Array
    diagonal: Array
    c: Array
    r: Array
    travel: Array  # the sum of reach * |change| that each residual has followed
    edges: Array

    def take(self, rows: Array) -> Variables:
        """Return a copy of these variables, in ascending order, of a single problem."""
        arrays = (array.take(rows) for array in self[:-1])
        return Variables._make((*arrays, rows.searchsorted(self.edges)))

    def problems(self, first: int, last: int, n_groups: int) -> Variables:
        """Return a view of this range of problems."""
        edges = self.edges[first * n_groups : last * n_groups + 1]
        arrays = (array[edges[0] : edges[-1]] for array in self[:-1])
        return Variables._make((*arrays, edges - edges[0]))


class Iterate:
    """Feasible multipliers c and residuals r, with a worst-case bound on r's error.

    `inexact` marks the residuals that a float64 product would know better.
    """

    def __init__(self, problems: Problems, limits: Limits) -> None:
        self.gram, self.ids, self.t, self.lower, self.upper = problems[:5]
        self.n_groups, self.limits, self.team = problems.n_groups, limits, limits.team
        self.sizes = problems.starts[1:] - problems.starts[:-1]
        self._index(problems.edges)
        size, count = len(self.t), len(self.sizes)
        self.c, self.r = np.zeros(size), self.t.copy()
        self.error, self.inexact = np.zeros(size), np.zeros(size, bool)
        self.reach = self.gram.reach[self.ids]
        self.rounding = self.gram.product_error(self.ids, self.longest, np.float64)
        self.steps, self.work, self.finishing_work, self.work_past_tol = np.zeros(
            (4, count)
        )
        self.tol = self.steps + limits.tol
        self.spare_work, self.ceiling = (
            self.steps + cost.SPARE_WORK / count,
            self.steps + np.inf,
        )
        self.by_cvxopt, self.holds_weights = np.zeros((2, count), bool)
        self.weights = np.empty(count, object)
        self.is_alone = count == 1
        # How large the terms of a residual may get, whose sum is about 1.
        with np.errstate(over="ignore"):
            terms = (self.upper - self.lower) * (self.reach * self.reach + 1e-300)
        self.strain = self.totals(terms) / np.maximum(self.sizes, 1)
        self.in_float64 = self.strain > SINGLE_RESOLUTION * self.gram.suits_float32
        self.has_ceiling = np.count_nonzero(self.strain > RESOLUTION / 100) > 0
        if self.has_ceiling:
            self.lower, self.upper = self.lower.copy(), self.upper.copy()
            for p in np.flatnonzero(self.strain > RESOLUTION / 100):
                self[p]._lower_the_ceiling()

    def _index(self, edges: Array) -> None:
        self.edges, self.starts = edges, edges[:: self.n_groups].copy()
        self.longest = int(self.sizes[self.sizes.argmax()])
        self.owner = np.arange(len(self.sizes)).repeat(self.sizes)

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, which: Any) -> Self:
        """Return a view of one problem, or of a slice of them."""
        first, last = (
            (which.start, which.stop)
            if isinstance(which, slice)
            else (which, which + 1)
        )
        if last - first == len(self):
            return self
        view, variables = copy.copy(self), self.span(first, last)
        for names, part in (_BY_VARIABLE, variables), (_BY_PROBLEM, slice(first, last)):
            for name in names:
                setattr(view, name, getattr(self, name)[part])
        view._index(
            self.edges[first * self.n_groups : last * self.n_groups + 1]
            - variables.start
        )
        return view

    def span(self, first: int, last: int) -> slice:
        """Return the variables of this range of problems."""
        return slice(self.starts[first], self.starts[last])

    @property
    def groups(self) -> list[slice]:
        """The variables of each group."""
        return [slice(*ends) for ends in pairwise(self.edges.tolist())]

    def group_of(self, rows: Array) -> Array:
        """Return these variables' group numbers within their problems."""
        if self.n_groups == 1:
            return np.zeros(len(rows), np.intp)
        return (self.edges.searchsorted(rows, "right") - 1) % self.n_groups

    def totals(self, values: Array, rows: Any = slice(None)) -> Array:
        """Add up values of these variables by problem."""
        return np.bincount(self.owner[rows], values, len(self))

    def runs(self, rows: Array) -> Runs:
        """Return the Gram rows of these ascending variables, by problem."""
        return Runs(self.ids[rows], rows.searchsorted(self.starts))

    @property
    def free(self) -> Array:
        """Which multipliers lie strictly between their bounds."""
        return (self.c > self.lower) & (self.c < self.upper)

    @property
    def steps_left(self) -> Array:
        """How many more steps each problem may take."""
        if self.limits.max_steps >= 0:
            return self.limits.max_steps - self.steps
        return (
            np.maximum(cost.STEP_CEILING, cost.STEP_CEILING_PER_VARIABLE * self.sizes)
            - self.steps
        )

    @property
    def _state(self) -> tuple[Array, ...]:
        return self.t, self.r, self.error, self.c, self.lower, self.upper

    def survey(self) -> kkt.Survey:
        """Return each problem's violation, offsets and so on."""
        out, offsets = np.zeros((5, len(self))), np.empty((len(self), self.n_groups))
        kkt.survey(self.edges, self._state, out, offsets)
        return kkt.Survey(out[0], out[1], out[2], out[3], out[4], offsets)

    def undecided(
        self, chosen: Any = True, slack: Any = 0.0, in_doubt: bool = False
    ) -> Array:
        """Return the chosen problems' variables that are free, extreme or in violation.

        `in_doubt` adds those that the residuals' errors leave room for.
        """
        slacks = np.where(chosen, slack + 0 * self.steps, -1.0)
        rows = np.empty(len(self.c), np.intp)
        return rows[
            : kkt.list_undecided(self.edges, slacks, self._state, float(in_doubt), rows)
        ]

    def at_ceiling(self) -> Array:
        """Say where the multipliers have grown past what float64 can resolve."""
        return self.totals(np.abs(self.c) > self.ceiling[self.owner] / 2) > 0

    def features(self) -> Array | None:
        """Return one problem's rows as vectors, if K holds their dot products."""
        return self.gram.features(self.ids, self.limits.memory)

    def product(
        self, rows: Array, columns: Array, weights: Array, dtype: type = np.float64
    ) -> Array:
        """Return K[rows, columns] @ weights within each problem."""
        left, right = self.runs(rows), self.runs(columns)
        if len(self) == 1 and len(self.ids) > len(self.gram.reach):  # rows repeat
            merged = np.bincount(right.ids, weights)
            (ids, places), used = (
                np.unique(left.ids, return_inverse=True),
                merged.nonzero()[0],
            )
            self.work += 2 * self.gram.product_work(len(ids), len(used))
            return self.gram.product(
                ids, used, merged[used].astype(float), dtype, self.team
            )[places]
        self.work += 2 * self.gram.product_work(
            left.sizes, right.sizes * (left.sizes > 0)
        )
        return self.gram.products(left, right, weights, dtype, self.team)

    def _bounds(self, dtype: type) -> tuple[Array, Array]:
        """Return the variables' reach, and their products' errors per unit of mass."""
        if dtype is np.float64 and self.gram.reach_is_final:
            return self.reach, self.rounding
        return self.gram.reach[self.ids], self.gram.product_error(
            self.ids, self.longest, dtype
        )

    def refresh(self, rows: Array) -> None:
        """Recompute these residuals in float64."""
        support = self.c.nonzero()[0]
        self.accept(rows, self.product(rows, support, self.c[support]))

    def accept(self, rows: Array, products: Array, dtype: type = np.float64) -> None:
        """Set these residuals from their values of Kc, computed in this precision."""
        if dtype is np.longdouble:  # subtract first, so that only the result is rounded
            state, products = (
                (0 * self.t, *self._state[1:]),
                (products - self.t[rows]).astype(float),
            )
        else:
            state = self._state
        updates.accept(self.starts, state, self._bounds(dtype), rows, products)
        self.inexact[rows] = dtype is np.float32

    def start_from(self, start: Array | None, guess: Array | None) -> None:
        """Move to the start, or to the guess made feasible if that is better."""
        if start is None and guess is None:
            return
        rows = np.arange(len(self.c))
        dtype = np.float64 if self.in_float64.any() else np.float32

        def pushed_by(c: Array) -> Array:
            return self.product(rows, support := c.nonzero()[0], c[support], dtype)

        c = np.zeros(len(rows)) if start is None else start
        pushed = pushed_by(c)
        if guess is not None:
            near = np.clip(guess, self.lower, self.upper)
            for group in self.groups:
                near[group] = kkt.rebalance(
                    near[group], self.lower[group], self.upper[group], c[group].sum()
                )
            reached = pushed_by(near)
            gain = self.totals(self.t * (near - c) - (near * reached - c * pushed) / 2)
            better = (gain > 0)[self.owner]
            c, pushed = np.where(better, near, c), np.where(better, reached, pushed)
        self.c[:] = c
        self.accept(rows, pushed, dtype)

    @contextmanager
    def screening(self, dtype: type, steps: Array) -> Iterator[Variables]:
        """Lend the variables to SMO, which counts `steps`; allow for its rounding."""
        ids, gram, travel = self.ids, self.gram, np.zeros(len(self.ids))
        box = self.t, self.lower, self.upper, self._bounds(np.float64)[0]
        yield Variables(
            ids, *box, gram.diagonal[ids], self.c, self.r, travel, self.edges
        )
        # A reach that has grown meanwhile leaves the travel unknown.
        rounding = gram.entry_error(dtype)[ids] + (0 if gram.reach_is_final else np.inf)
        bounds = self._bounds(np.float64)[0], rounding
        given = self.starts, self._state, bounds, travel, steps.copy()
        updates.follow_smo(*given, self.inexact, self.by_cvxopt)

    def move(self, rows: Array, c: Array, pushed: Array) -> None:
        """Set these multipliers, given the float64 K[rows, rows] @ their change.

        The other rows' errors widen by what the change may do to them.
        """
        given = self.starts, self._state, self._bounds(np.float64), rows, c, pushed
        updates.move(*given, self.gram.is_definite, self.inexact)

    def jump(self, rows: Array, c: Array) -> None:
        """Set these multipliers of a single problem, and bring its residuals along."""
        self.c[rows], self.weights[0], self.holds_weights[0] = c, None, False
        self.refresh(np.arange(len(self.c)))

    def hold_weights(self, V: Array, w: Array) -> None:
        """Take a single problem's residuals from w, which stands for Vᵀc."""
        self.weights[0], self.holds_weights[0] = sparse.csr_array(w[None]), True
        self.r[:], self.inexact[:] = self.t - V @ w, False
        self.error[:] = (
            EPSILON * (len(w) + 2) * (np.abs(V) @ np.abs(w) + np.abs(self.t))
        )

    def snapshot(self) -> dict[str, Array]:
        """Return a copy of the solution, for `restore`."""
        names = "c", "r", "error", "inexact", "by_cvxopt", "weights", "holds_weights"
        return {name: getattr(self, name).copy() for name in names}

    def restore(self, snapshot: dict[str, Array]) -> None:
        """Go back to an earlier solution."""
        for name, values in snapshot.items():
            getattr(self, name)[:] = values

    def _lower_the_ceiling(self) -> None:
        """Keep one problem's multipliers to what float64 can resolve the effect of."""
        if (V := self.features()) is not None:
            if self.strain[0] < RESOLUTION**3:  # the low-rank form never adds them up
                return
            variances = np.sort(V.var(axis=0))  # there each column has its own scale
            variances = variances[variances > 0]
            spread = variances[len(variances) // 4] if len(variances) else 1.0
        elif self.gram.vectors is not None:  # its heavy columns have their own scale
            spread = self.gram.vectors.spread
        else:
            K = self.gram.block(
                self.ids[:: len(self.ids) // 64 + 1].copy(), np.float64, self.team
            )
            distances = np.abs(K.diagonal() + K.diagonal()[:, None] - 2 * K)
            spread = distances.mean() or np.abs(K).max() or 1.0
        self.ceiling[0] = ceiling = RESOLUTION / spread
        np.maximum(self.lower, -ceiling, out=self.lower)
        np.minimum(self.upper, ceiling, out=self.upper)
