"""Cross-validate every value of C for some kernel settings, sharing the kernel work."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone

from skmargin._kernels.called import take_rows
from skmargin._kernels.gram import Gram
from skmargin._kernels.kernel import Kernel, settle_gamma, team_for
from skmargin._kernels.shared import SharedGrams
from skmargin._search.scoring import FoldModel
from skmargin._solvers.dual import Limits
from skmargin._solvers.family import Family, solve_family
from skmargin._solvers.whole import check_size
from skmargin._svm.pairs import Pair, alpha_bounds, make_pairs, map_pairs
from skmargin._svm.voting import pair_sums, winners
from skmargin._utils.distinct import Distinct
from skmargin._utils.typing import Array, Data

_NUMBERS_AT_ONCE = 1 << 20  # multipliers or decision values, over folds and Cs


class Fold(NamedTuple):
    """A split, and the weight that it gives each distinct row."""

    train: Array
    test: Array
    sample_weights: Array
    row_weights: Array  # times the class weights


class Trial(NamedTuple):
    """The outcome of one kernel setting; arrays are shaped (folds, Cs)."""

    scores: Array
    steps: Array  # the most of any pair
    violations: Array
    fit_times: Array
    score_times: Array


@dataclass(eq=False)
class Study:
    """The data and folds of a search. This is all that a remote worker receives."""

    model: Any  # an unfitted KernelSVC
    X: Data
    labels: Array
    classes: Array
    weights: Array
    distinct: Distinct
    folds: list[Fold]
    Cs: list[float]  # ascending
    scorer: Any
    weighs_scores: bool
    given: tuple[Data, Any] | None  # the caller's X and y, for a scorer

    def __sizeof__(self) -> int:
        """Tell joblib that this is large enough to send to each Dask worker once."""
        values = self.X.data if sparse.issparse(self.X) else self.X
        return (
            10_000 + getattr(values, "nbytes", 0) + self.labels.nbytes * len(self.folds)
        )

    def run(
        self,
        settings: list[dict[str, Any]],
        advance: Callable[[float], None] = lambda amount: None,
    ) -> list[Trial]:
        """Try each setting of gamma and degree."""
        model, distinct = self.model, self.distinct
        grams = SharedGrams(self.X, distinct.rows, model.cache_size * 2**20)
        pairs = make_pairs(distinct, np.ones(len(self.classes), dtype=bool))
        if model.solver == "cvxopt":
            used = (
                np.count_nonzero(fold.row_weights[pair.members])
                for pair in pairs
                for fold in self.folds
            )
            check_size(int(max(used)))
        trials = []
        for setting in settings:
            trial = Trial(*np.zeros((5, len(self.folds), len(self.Cs))))
            for kernel, batch in self._batches(setting):
                gram = grams.get(kernel, model.n_jobs)
                with team_for(gram, model.n_jobs) as team:
                    limits = Limits(
                        float(model.tol),
                        int(model.max_iter),
                        grams.memory_left(gram),
                        model.shrinking,
                        team,
                    )
                    self._try(gram, pairs, limits, setting, batch, trial)
                advance(len(batch) / len(self.folds))
            trials.append(trial)
        return trials

    def _batches(self, setting: dict[str, Any]) -> list[tuple[Kernel, list[int]]]:
        """Group the folds that have one kernel. gamma="scale" gives each its own."""
        model, by_gamma = self.model, dict[float, list[int]]()
        for number, fold in enumerate(self.folds):
            used = fold.sample_weights > 0
            rows, weights = self.distinct.rows[used], fold.sample_weights[used]
            gamma = settle_gamma(
                model.kernel, setting.get("gamma", 0.0), self.X, rows, weights
            )
            by_gamma.setdefault(gamma, []).append(number)
        per_fold = len(self.labels) * len(self.Cs) * (len(self.classes) - 1)
        most = _NUMBERS_AT_ONCE // per_fold + 1
        degree = setting.get("degree", model.degree)
        return [
            (
                Kernel(model.kernel, gamma, model.coef0, degree, model.kernel_params),
                numbers[at : at + most],
            )
            for gamma, numbers in by_gamma.items()
            for at in range(0, len(numbers), most)
        ]

    def _try(
        self,
        gram: Gram,
        pairs: list[Pair],
        limits: Limits,
        setting: dict[str, Any],
        batch: list[int],
        trial: Trial,
    ) -> None:
        started = time.perf_counter()
        rows = self.distinct.rows
        bounds = np.array(
            [
                [alpha_bounds(C, self.folds[k].row_weights) for C in self.Cs]
                for k in batch
            ]
        )
        coefficients = np.zeros(
            (len(batch), len(self.Cs), len(self.classes) - 1, len(rows))
        )

        def solve_pair(pair: Pair, share: Limits) -> Family:
            family = solve_family(
                pair.problem(gram, rows, bounds), share, self.model.solver
            )
            pair.place(family.c, coefficients)
            return family._replace(c=np.empty(0))

        families = map_pairs(
            solve_pair, pairs, limits, self.classes, len(batch) * len(self.Cs)
        )
        intercepts = np.stack([family.intercepts for family in families], axis=-1)
        trial.steps[batch] = np.max([family.steps for family in families], axis=0)
        trial.violations[batch] = np.max(
            [family.violations for family in families], axis=0
        )
        fitted = time.perf_counter()

        def test_values(at: int) -> Array:
            sums = self._test_sums(
                gram, self.folds[batch[at]], coefficients[at], limits
            )
            return sums + intercepts[at][:, None]

        by_fold = limits.team.map(test_values, range(len(batch)))
        for number, values in zip(batch, by_fold, strict=True):
            trial.scores[number] = self._scores(self.folds[number], values, setting)
        count = len(batch) * len(self.Cs)
        trial.fit_times[batch] = (fitted - started) / count
        trial.score_times[batch] = (time.perf_counter() - fitted) / count

    def _test_sums(
        self, gram: Gram, fold: Fold, coefficients: Array, limits: Limits
    ) -> Array:
        """Return the kernel sums of the test rows, shaped (Cs, rows, pairs)."""
        n_Cs, n_others, _ = coefficients.shape
        sums = np.empty((n_Cs, len(fold.test), n_others + 1, n_others))
        supporting = coefficients.any(axis=(0, 1))
        for label in range(n_others + 1):
            own = (supporting & (self.distinct.labels == label)).nonzero()[0]
            weights = coefficients[:, :, own].reshape(n_Cs * n_others, len(own)).T
            part = gram.product(
                fold.test, self.distinct.rows[own], weights, np.float64, limits.team
            )
            sums[:, :, label] = part.reshape(-1, n_Cs, n_others).swapaxes(0, 1)
        return np.array([pair_sums(one) for one in sums])

    def _scores(
        self, fold: Fold, values: Array, setting: dict[str, Any]
    ) -> list[float]:
        weights = self.weights[fold.test] if self.weighs_scores else None
        if self.given is None:
            truth, n_classes = self.labels[fold.test], len(self.classes)
            hits = [
                winners(one, n_classes, self.model.break_ties) == truth
                for one in values
            ]
            return list(np.average(hits, axis=1, weights=weights))
        X_test, y_test = self._given_rows(fold.test, fold)
        extra = {} if weights is None else {"sample_weight": weights}
        has_every_class = len(np.unique(self.labels[fold.train])) == len(self.classes)

        def score(C: float, pair_values: Array) -> float:
            def fit() -> Any:
                model = clone(self.model).set_params(C=C, **setting)
                return model.fit(
                    *self._given_rows(fold.train, fold), self.weights[fold.train]
                )

            model = (
                FoldModel(self.model, fit, X_test, pair_values, self.classes)
                if has_every_class
                else fit()
            )
            return float(self.scorer(model, X_test, y_test, **extra))

        return [score(C, one) for C, one in zip(self.Cs, values, strict=True)]

    def _given_rows(self, rows: Array, fold: Fold) -> tuple[Data, Any]:
        assert self.given is not None
        X, y = self.given
        if self.model.kernel == "precomputed":
            return self.X[np.ix_(rows, fold.train)], take_rows(y, rows)
        return take_rows(X, rows), take_rows(y, rows)
