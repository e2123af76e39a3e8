"""What the two support vector classifiers share: pairs, votes and probabilities."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils.metaestimators import available_if

from skmargin._kernels.coefficients import Coefficients
from skmargin._kernels.kernel import merge_equal_rows
from skmargin._svm.kernel_model import KernelClassifier
from skmargin._svm.machine import MACHINE_RULES, SupportVectorMachine, warn
from skmargin._svm.one_vs_one import (
    Calibration,
    OneVsOne,
    class_edges_of,
    pair_coefficients,
    pair_sizes,
)
from skmargin._svm.probability import (
    FOLDS,
    assign_folds,
    calibration_weights,
    log_probabilities,
)
from skmargin._svm.voting import UNSURE, class_pairs, decisions, winners
from skmargin._utils import parameters as rules
from skmargin._utils.distinct import Distinct, share_among_rows
from skmargin._utils.rows import take_rows
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import (
    all_or_nothing,
    as_dense,
    class_multipliers,
    require_two_classes,
)

CLASSIFIER_RULES = MACHINE_RULES | {
    "class_weight": rules.CLASS_WEIGHT,
    "random_state": rules.RANDOM_STATE,
    "probability": rules.BOOLEAN | rules.one_of("deprecated"),  # SVC's word for False
    "decision_function_shape": rules.one_of("ovr", "ovo"),
    "break_ties": rules.BOOLEAN,
}


def is_calibrated(estimator: Any) -> bool:
    """Say whether the estimator's `probability` asks for probabilities."""
    return bool(estimator.probability) and estimator.probability != "deprecated"


def wants_probabilities(estimator: Any) -> bool:
    """Hide `predict_proba` unless `probability` is set."""
    if not is_calibrated(estimator):
        raise AttributeError("predict_proba is not available when probability=False")
    return True


class SupportVectorClassifier(KernelClassifier, SupportVectorMachine):
    """A machine for each pair of classes, and their votes."""

    class_weight: Any
    random_state: Any
    decision_function_shape: str
    break_ties: bool
    _rules: dict[str, rules.Rule]
    _closed_form = True  # the coupling of a model fitted by 0.1.0
    _repeats_by_class_weight = False  # whether gamma="scale" counts class weights

    def _check_class_totals(self, totals: Array) -> None:
        """Refuse classes of these total weights, if the model cannot fit them."""

    def _why_impossible(self, first: object, second: object) -> str:
        """Say why these two classes have no model."""
        raise NotImplementedError

    @all_or_nothing
    def fit(self, X: Data, y: Any, sample_weight: Any = None) -> Self:
        """Fit a support vector machine to each pair of classes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Training rows, or their square Gram matrix for ``kernel="precomputed"``.
        y : array-like of shape (n_samples,)
            Class labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Each row's weight. A weight of 0 is as if the row were absent, and
            an integer as if it were repeated.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        rules.check_parameters(self, self._rules)
        last_fit = self._last_fit()
        X, labels, weights = self._check_training_set(X, y, sample_weight)
        n_classes = len(self.classes_)
        self.class_weight_ = class_multipliers(
            self.class_weight, self.classes_, labels, weights
        )
        require_two_classes(labels, weights * self.class_weight_[labels])
        distinct = merge_equal_rows(self.kernel, X, labels, weights)
        row_weights = distinct.weights * self.class_weight_[distinct.labels]
        totals = np.bincount(distinct.labels, row_weights, n_classes)
        self._present = totals > 0
        self._check_class_totals(totals[self._present])

        guess = None
        if last_fit and np.array_equal(last_fit["classes_"], self.classes_):
            guess = self._sign * self._guess(last_fit, distinct)
        calibration = self._calibration(X, distinct, weights)
        edges = class_edges_of(distinct, n_classes)
        counts = row_weights if self._repeats_by_class_weight else distinct.weights
        shape = pair_sizes(edges), n_classes, 1 + FOLDS * bool(calibration)
        with self._solving(X, distinct.rows, counts, *shape) as (gram, limits):
            pairs = OneVsOne(
                self._formulate,
                gram,
                distinct.rows,
                edges,
                row_weights,
                guess,
                calibration,
            )
            machines, (slopes, offsets) = pairs.fit(limits)
        earlier, later = class_pairs(n_classes)
        if machines.impossible.any():
            p = machines.impossible.argmax()
            raise ValueError(
                self._why_impossible(*self.classes_[[earlier[p], later[p]]].tolist())
            )

        support, shares = share_among_rows(machines.coefficients, distinct, weights)
        by_class = labels[support].argsort(kind="stable")
        self._class_sizes = np.bincount(labels[support], minlength=n_classes)
        with np.errstate(divide="ignore", invalid="ignore"):
            self.margin_ = 2 / np.sqrt(machines.squared_norms + 0.0)
        self.n_iter_ = machines.steps.astype(np.int32)
        self.probA_, self.probB_ = -slopes, 0.0 - offsets
        self._closed_form = False
        self._record(
            X,
            gram,
            machines,
            support[by_class],
            shares.take(by_class, axis=1),
            self._sign,
        )
        contested = self._present[earlier] & self._present[later]
        self.solver_[~contested] = "none"
        constant = contested & (machines.squared_norms == 0)
        if self.max_iter and constant.any():
            _warn_of_constant_pairs(int(constant.sum()), int(contested.sum()))
        return self

    def _calibration(
        self, X: Data, distinct: Distinct, weights: Array
    ) -> Calibration | None:
        if not is_calibrated(self):
            return None
        one_label = np.zeros(len(weights), np.intp)
        identities = merge_equal_rows(self.kernel, X, one_label, weights).group
        folds = assign_folds(
            identities[distinct.rows], distinct.labels, self.random_state
        )
        return Calibration(folds, calibration_weights(distinct.weights))

    @property
    def _sign(self) -> int:
        """With two classes, SVC's public values favour the later class."""
        return -1 if len(self.classes_) == 2 else 1

    def _coefficients(self) -> Coefficients:
        W = pair_coefficients(as_dense(self.dual_coef_), self._class_sizes)
        vanishes = np.isinf(self.margin_)
        return W.without(vanishes) if vanishes.any() else W

    def decision_function(self, X: Data) -> Array:
        """Return the decision values, in float64.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows to score. For ``kernel="precomputed"``, their kernel values against
            every training row.

        Returns
        -------
        values : ndarray
            With two classes, shape (n_samples,), and positive for ``classes_[1]``.
            Otherwise a column for each class ("ovr") or each pair ("ovo"), where a
            positive value favours the pair's earlier class.
        """
        X = self._check_query(X)
        layout = len(self.classes_), self.decision_function_shape
        return self._in_chunks(
            X, lambda rows: decisions(self._pair_values(rows), *layout)
        )

    def predict(self, X: Data) -> Array:
        """Return the class with the most votes.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows to classify, as for :meth:`decision_function`.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            The predicted labels.
        """
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError(
                "break_ties must be False when decision_function_shape is 'ovo'"
            )
        X = self._check_query(X)
        return self.classes_.take(self._in_chunks(X, self._classify))

    @available_if(wants_probabilities)
    def predict_log_proba(self, X: Data) -> Array:
        """Return the logarithm of :meth:`predict_proba`.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows to classify, as for :meth:`decision_function`.

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        X = self._check_query(X)
        if not len(self.probA_):
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False"
            )

        def estimate(rows: Data) -> Array:
            values = self._pair_values(rows)
            predicted = winners(values, len(self.classes_), self.break_ties)
            return log_probabilities(
                -(self.probA_ * values + self.probB_),
                predicted,
                self._present,
                has_offsets=bool(self.probB_.any()),
                closed_form=self._closed_form,
            )

        return self._in_chunks(X, estimate)

    @available_if(wants_probabilities)
    def predict_proba(self, X: Data) -> Array:
        """Return class probabilities.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows to classify, as for :meth:`decision_function`.

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        return np.exp(self.predict_log_proba(X))

    def _in_chunks(self, X: Data, finish: Callable[[Data], Array]) -> Array:
        return self._expansion.map(X, finish, self.n_jobs)

    def _pair_values(self, X: Data) -> Array:
        """Return each pair's exact values, positive for its earlier class."""
        return self._with_intercepts(self._expansion.sums(X))

    def _with_intercepts(self, sums: Array) -> Array:
        values = np.add(sums, self.intercept_, order="C")
        return -values if len(self.classes_) == 2 else values

    def _classify(self, X: Data) -> Array:
        """Vote in float32, and again in float64 for the rows too close to call."""
        n_classes = len(self.classes_)
        sums, doubt = self._expansion.quick_sums(X)
        chosen = winners(self._with_intercepts(sums), n_classes, self.break_ties, doubt)
        if len(close := (chosen == UNSURE).nonzero()[0]):
            exact = self._pair_values(take_rows(X, close))
            chosen[close] = winners(exact, n_classes, self.break_ties)
        return chosen


def _warn_of_constant_pairs(count: int, n_pairs: int) -> None:
    where = (
        "" if count == n_pairs else f" for {count} of the {n_pairs} pairs of classes"
    )
    warn(
        f"The optimum is w = 0, so the model is constant{where}: no boundary does "
        "better than always answering the heavier class. class_weight='balanced' or "
        "another kernel may help.",
        UserWarning,
    )
