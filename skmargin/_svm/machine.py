"""What the five support vector machines share: the course of a fit, and its record."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from skmargin._kernels import hyperplanes
from skmargin._kernels.coefficients import Coefficients
from skmargin._kernels.expansion import Expansion
from skmargin._kernels.gram import Gram
from skmargin._kernels.kernel import memoised_if_cheaper, merge_equal_rows, settle_gamma
from skmargin._solver import cost, precision
from skmargin._solver.problem import Limits
from skmargin._svm.formulations import Machines, TrainingSets
from skmargin._svm.kernel_model import KERNEL_RULES, KernelModel
from skmargin._utils import parameters as rules
from skmargin._utils.distinct import Distinct, share_among_rows
from skmargin._utils.progress import progress
from skmargin._utils.rows import count_rows
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import as_dense

MACHINE_RULES = KERNEL_RULES | {
    "shrinking": rules.BOOLEAN,
    "tol": rules.real(0),
    "max_iter": rules.integer(-1),
    "solver": rules.one_of("auto", "cvxopt", "smo"),
    "warm_start": rules.BOOLEAN,
}
NU = rules.real(0, 1, "(]")
_FEWEST_TO_ESTIMATE = 10  # problems of the largest one's size, for a progress bar
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)  # so that unequal targets stay unequal
_SOLVER_NAMES = np.array(["smo", "cvxopt"])


class SupportVectorMachine(KernelModel):
    """A kernel model whose coefficients solve a dual.

    The linear kernel's `_weights`, shaped (features, outputs), are kept only where the
    support vectors and `dual_coef_` would give them less exactly.
    """

    gamma: Any
    shrinking: bool
    tol: float
    max_iter: int
    solver: str
    warm_start: bool
    verbose: bool
    intercept_: Array
    _weights: Any
    _is_centred = True  # whether the coefficients add up to zero
    _vanishes: Any = np.zeros(1, bool)  # for each output, whether w = 0

    def _formulate(self, sets: TrainingSets, limits: Limits) -> Machines:
        """Solve this model's dual on each training set."""
        raise NotImplementedError

    def _last_fit(self) -> dict[str, Any]:
        """Return the fitted state that a warm start begins from."""
        return vars(self).copy() if self.warm_start and "support_" in vars(self) else {}

    @staticmethod
    def _guess(last_fit: dict[str, Any], distinct: Distinct) -> Array:
        """Return the last coefficients for the distinct rows, matched by row number."""
        support, coefficients = last_fit["support_"], as_dense(last_fit["dual_coef_"]).T
        known = support < len(distinct.group)
        guess = np.zeros((len(distinct.rows) + 1, coefficients.shape[1]))
        np.add.at(guess, distinct.group[support[known]], coefficients[known])
        return guess[:-1].T

    @contextmanager
    def _solving(
        self,
        X: Data,
        ids: Array,
        weights: Array,
        sizes: Array,
        n_sets: int = 1,
        passes: int = 1,
    ) -> Iterator[tuple[Gram, Limits]]:
        """Give the Gram matrix and the limits for problems of these sizes.

        The problems draw on `n_sets` sets of rows, and each is solved `passes` times.
        """
        kernel = self._settle_kernel(
            settle_gamma(self.kernel, self.gamma, X, ids, weights)
        )
        memory = self.cache_size * 2**20
        with self._team(X) as team:
            gram = kernel.gram(X, ids, memory, team, self._is_centred)
            if self.solver != "cvxopt":
                gram = memoised_if_cheaper(gram, n_sets, memory, team)
            stages = int(self.max_iter), self.solver, self.shrinking
            limits = Limits(float(self.tol), team, memory - gram.nbytes, *stages)
            if not self.verbose:
                yield gram, limits
                return
            work = cost.screening_work(sizes, gram.entry_work)
            estimate = work.sum() > _FEWEST_TO_ESTIMATE * work.max()
            name, total = type(self).__name__, passes * work.sum()
            with progress(True, name, total, estimate=estimate) as advance:
                if estimate:
                    yield gram, limits._replace(report_solved=advance)
                else:
                    yield gram, limits._replace(report=advance)

    def _fit_one_machine(
        self, X: Data, y: Array, weights: Array, last_fit: dict[str, Any]
    ) -> Machines:
        """Fit a model that has a single output."""
        if not weights.any():
            raise ValueError(
                "Invalid input - all samples have zero or negative weights."
            )
        # Rows sorted by target would give a fit cut short a lopsided start.
        scrambled = (y + 0.0).view(np.uint64).byteswap() * _ODD_MULTIPLIER
        labels = np.unique(scrambled, return_inverse=True)[1]
        distinct = merge_equal_rows(self.kernel, X, labels, weights)
        guess = self._guess(last_fit, distinct)[0].copy() if last_fit else None
        ids, edges = distinct.rows, np.array([0, len(distinct.rows)])
        with self._solving(X, ids, distinct.weights, edges[1:]) as (gram, limits):
            sets = TrainingSets(gram, ids, y[ids], distinct.weights, edges, guess)
            machines = self._formulate(sets, limits)
        self._vanishes = machines.squared_norms == 0
        support, shares = share_among_rows(
            machines.coefficients[None], distinct, weights
        )
        self._record(X, gram, machines, support, shares)
        self.n_iter_: Any = max(int(machines.steps[0]), int(self.max_iter != 0))
        return machines

    def _record(
        self,
        X: Data,
        gram: Gram,
        machines: Machines,
        support: Array,
        shares: Array,
        sign: int = 1,
    ) -> None:
        """Turn solutions, and the support's shares of them, into fitted attributes."""
        shares = sign * shares + 0.0  # adding zero turns -0.0 into 0.0
        as_sparse = sparse.issparse(X) and not callable(self.kernel)
        self.dual_coef_ = sparse.csr_matrix(shares) if as_sparse else shares
        self.intercept_ = sign * machines.intercepts + 0.0
        self.kkt_violation_ = machines.violations
        self.solver_ = _SOLVER_NAMES.take(machines.by_cvxopt)
        self.shape_fit_ = getattr(X, "shape", (count_rows(X),))
        self._weights = None
        if self.kernel == "linear":
            self._keep_weights(
                getattr(gram, "origin", gram), machines, support, sign, as_sparse
            )
        self._keep_support(X, support, gram.needs_all_rows)
        self.fit_status_ = int(
            warn_if_unconverged(
                machines.violations,
                machines.steps,
                self.tol,
                self.max_iter,
                self.solver,
            )
        )

    def _keep_weights(
        self, gram: Any, machines: Machines, support: Array, sign: int, as_sparse: bool
    ) -> None:
        """Keep the weights if the points were centred, or float64 sums blur them."""
        reach = gram.reach[support]
        blurs = precision.EPSILON * reach.max(initial=0) / (self.tol * precision.SHARP)
        blurs /= machines.units.min()
        if not (
            gram.centre.any()
            or (np.abs(as_dense(self.dual_coef_)) @ reach).max() * blurs > 1
        ):
            return
        W, known = self._coefficients(), {}
        for p in np.flatnonzero(W.masses(reach) * blurs > 1).tolist():
            if (w := machines.weights[p]) is None:
                values, rows, starts = W.by_output
                own = slice(starts[p], starts[p + 1])
                w = gram.weights(support[rows[own]], values[own], np.longdouble)
                known[p] = sparse.csr_array(w.astype(float)[None])
            else:
                known[p] = sign * w
        self._weights, at_origin = hyperplanes.exact_weights(
            gram, support, W, known, as_sparse
        )
        self.intercept_ += at_origin

    def _coefficients(self) -> Coefficients:
        return Coefficients.of_matrix(as_dense(self.dual_coef_).T * ~self._vanishes)

    def _expand(self) -> Expansion:
        if self._kernel_settings["kind"] == "linear" and (
            self._weights is not None
            or hyperplanes.are_few(self.support_vectors_, self._coefficients())
        ):
            return hyperplanes.LinearExpansion(self._linear_weights())
        return super()._expand()

    def _linear_weights(self) -> Data:
        if self._weights is None:
            return hyperplanes.weights_of(self.support_vectors_, self._coefficients())
        return self._weights

    def _terms_replaced(self) -> None:
        self._weights = None
        super()._terms_replaced()

    def _values(self, X: Data) -> Array:
        """Return the float64 values of a model that has a single output."""
        return self._kernel_sums(self._check_query(X))[:, 0] + self.intercept_[0]

    @property
    def n_support_(self) -> Array:
        """Number of support vectors, for each class if there are classes."""
        check_is_fitted(self, "support_")
        return np.array(getattr(self, "_class_sizes", [len(self.support_)]), np.int32)

    @property
    def coef_(self) -> Data:
        """The linear kernel's weights, a row for each of `intercept_`. Read-only."""
        fitted = getattr(self, "_kernel_settings", {"kind": "linear"})["kind"]
        if self.kernel != "linear" or fitted != "linear":
            raise AttributeError("coef_ is only available when using a linear kernel")
        check_is_fitted(self, "support_")
        coef = self._linear_weights().T
        if sparse.issparse(coef):
            coef = sparse.csr_matrix(coef, copy=True)
        (coef.data if sparse.issparse(coef) else coef).flags.writeable = False
        return coef


def warn_if_unconverged(
    violations: Array, steps: Array, tol: float, max_iter: int, solver: str
) -> bool:
    """Keep the promise of `tol`: say how far a fit got, and what to do about it."""
    worst = float(violations.max())
    if worst <= tol and not 0 <= max_iter <= steps.max():
        return False
    reached = f"The KKT violation is {worst:.3g}, and tol is {tol:.3g}."
    if 0 <= max_iter <= steps.max():
        message = (
            f"Solver terminated early (max_iter={max_iter}).  Consider pre-processing "
            f"your data with StandardScaler or MinMaxScaler. {reached} A larger "
            "max_iter lets the fit go on."
        )
    else:
        remedy = "use solver='auto', " if solver != "auto" else ""
        message = (
            f"{reached} The problem is too badly conditioned to get closer in float64: "
            f"{remedy}scale the features (with StandardScaler, say), lower C or "
            "raise tol. A kernel matrix of your own must be as symmetric as tol asks."
        )
    warn(message, ConvergenceWarning)
    return True


def warn(message: str, category: type[Warning]) -> None:
    """Issue a warning that points to the first caller outside the package."""
    level, frame = 1, inspect.currentframe()
    while frame and frame.f_globals.get("__name__", "").startswith("skmargin."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
