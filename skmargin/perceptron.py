"""The linear perceptron."""

import warnings
import zlib
from collections.abc import Callable
from functools import lru_cache
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from skmargin._perceptron.passes import Update
from skmargin._perceptron.scaling import Scaling, Statistics, measure
from skmargin._perceptron.training import Outcome, Problem, Stopping, train
from skmargin._utils import parameters as rules
from skmargin._utils.distinct import distinct_rows
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import (
    all_or_nothing,
    as_dense,
    check_features,
    check_labels,
    check_weights,
    class_multipliers,
    encode_labels,
    forget_fit,
    require_two_classes,
)

_RULES = {
    "penalty": rules.NONE | rules.one_of("l2", "l1", "elasticnet"),
    "alpha": rules.real(0, ends="[)"),
    "l1_ratio": rules.real(0, 1, "[]"),
    "fit_intercept": rules.BOOLEAN,
    "max_iter": rules.integer(1),
    "tol": rules.NONE | rules.real(0, ends="[)"),
    "shuffle": rules.BOOLEAN,
    "verbose": rules.VERBOSE,
    "eta0": rules.real(0),
    "n_jobs": rules.N_JOBS,
    "random_state": rules.RANDOM_STATE,
    "early_stopping": rules.BOOLEAN,
    "validation_fraction": rules.real(0, 1),
    "n_iter_no_change": rules.integer(1),
    "class_weight": rules.CLASS_WEIGHT,
    "warm_start": rules.BOOLEAN,
    "average": rules.BOOLEAN,
    "standardize": rules.BOOLEAN,
}
_TIE = 1e-11
_FLOAT32 = np.finfo(np.float32)
_NEVER = float(_FLOAT32.min)  # the intercept of a class without weight


class PerceptronClassifier(ClassifierMixin, BaseEstimator):
    """Linear classifier trained by the perceptron learning algorithm.

    A row on the wrong side, ``y * (w @ x + b) <= 0``, moves the boundary by
    ``w += y * x`` and ``b += y``. An epoch without a mistake ends the fit. More than
    two classes are learned one against the rest.

    Parameters
    ----------
    penalty : {"l2", "l1", "elasticnet"} or None, default=None
        Shrinks the weights at each row visit; with `standardize`, the scaled weights.
    alpha : float, default=0.0001
        Strength of the penalty.
    l1_ratio : float, default=0.15
        The L1 share of ``penalty="elasticnet"``.
    fit_intercept : bool, default=True
        Whether to learn `b`. Without it, features are scaled but not centred.
    max_iter : int, default=1000
        The most epochs that `fit` runs.
    tol : float or None, default=0.001
        After 100,000 row visits, stop once the mean loss has not fallen by `tol` for
        `n_iter_no_change` epochs. None turns this rule off.
    shuffle : bool, default=True
        Whether each epoch takes the rows in a new random order. If so, `fit` merges
        equal rows and does not depend on the order in which rows are given.
    verbose : int, default=0
        If true, long fits show a progress bar.
    eta0 : float, default=1.0
        Size of a step.
    n_jobs : int or None, default=None
        Threads, which share out the classes. None uses the available cores.
    random_state : int, RandomState or None, default=0
        Seeds the shuffling and the held-out split.
    early_stopping : bool, default=False
        Whether `tol` applies, from the first epoch, to accuracy on held-out rows.
    validation_fraction : float, default=0.1
        The share of rows that `early_stopping` holds out.
    n_iter_no_change : int, default=5
        Epochs in a row without improvement that end the fit.
    class_weight : dict, "balanced" or None, default=None
        Factors on the step size. "balanced" counts rows by their weights.
    warm_start : bool, default=False
        Whether `fit` starts from the current `coef_` and `intercept_`.
    average : bool, default=True
        Whether a fit that does not separate the rows returns the mean of the weights
        over all row visits, rather than the last weights.
    standardize : bool, default=True
        Whether to step as if each feature were centred and divided by its range.
        `coef_` is in the features' own units either way.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The sorted labels.
    coef_ : ndarray of shape (1, n_features) or (n_classes, n_features)
        The weights; one row for two classes.
    intercept_ : ndarray of shape (1,) or (n_classes,)
        The bias, which is minus the decision threshold.
    converged_ : bool
        Whether every class had an epoch without a mistake, so that the model
        separates the training rows. After `partial_fit`, those of the last batch.
    mistakes_ : ndarray of shape (`n_iter_`,)
        The mistakes in each epoch of the last call, summed over the classes.
    n_iter_ : int
        Epochs run by the last call; the most that any class took.
    t_ : float
        One more than the epochs times the rows given, summed over `partial_fit` calls.
    n_features_in_ : int
        The number of features seen in training.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Their names, if X had string column names.

    Examples
    --------
    >>> from skmargin.perceptron import PerceptronClassifier
    >>> X, y = [[7], [8], [9], [11], [12], [13]], [0, 0, 0, 1, 1, 1]
    >>> model = PerceptronClassifier().fit(X, y)
    >>> model.converged_
    True
    >>> model.predict([[6], [14]])
    array([0, 1])
    """

    classes_: Array
    coef_: Data
    intercept_: Array
    mistakes_: Array
    n_iter_: int

    def __init__(
        self,
        *,
        penalty: str | None = None,
        alpha: float = 0.0001,
        l1_ratio: float = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        verbose: int = 0,
        eta0: float = 1.0,
        n_jobs: int | None = None,
        random_state: int | np.random.RandomState | None = 0,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: dict[Any, float] | str | None = None,
        warm_start: bool = False,
        average: bool = True,
        standardize: bool = True,
    ) -> None:
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.shuffle = shuffle
        self.verbose = verbose
        self.eta0 = eta0
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.average = average
        self.standardize = standardize

    @all_or_nothing
    @np.errstate(all="ignore")  # _publish reports an overflow
    def fit(
        self,
        X: Data,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Learn the weights from a whole training set.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Training rows.
        y : array-like of shape (n_samples,)
            Their labels.
        coef_init : array-like shaped as `coef_`, default=None
            Weights to start from.
        intercept_init : array-like shaped as `intercept_`, default=None
            Bias to start from.
        sample_weight : array-like of shape (n_samples,), default=None
            Factors on the rows' steps. A row of weight 0 is as if absent.

        Returns
        -------
        self : PerceptronClassifier
            The fitted estimator.
        """
        rules.check_parameters(self, _RULES)
        if self.warm_start and hasattr(self, "coef_"):
            coef_init = self.coef_ if coef_init is None else coef_init
            if intercept_init is None:
                intercept_init = self.intercept_
        forget_fit(self)
        X = check_features(self, X, reset=True)
        self.classes_, labels = encode_labels(check_labels(self, y, X.shape[0]))
        weights = check_weights(sample_weight, len(labels))
        factors = class_multipliers(self.class_weight, self.classes_, labels, weights)
        weighted = weights * factors[labels]
        require_two_classes(labels, weighted)

        order = np.flatnonzero(weights)
        held_out = order[:0]
        if self.early_stopping:
            order, held_out = self._split(order, labels)
        held_out_weights = weights[held_out]
        if self.shuffle:
            weights[held_out] = 0
            order, _, weights, _ = distinct_rows(X, labels, weights)
        else:
            weights = weights[order]
        problem = self._pose(X, order, labels, weights, factors, None)
        stopping = Stopping(
            int(self.max_iter),
            self.tol,
            self.n_iter_no_change,
            _error_rates(problem, held_out, held_out_weights),
        )
        start = self._start(problem, coef_init, intercept_init)
        outcome = self._train(problem, start, stopping, visited=0)

        self.t_ = 1.0 + self.n_iter_ * len(labels)
        self.converged_ = bool(outcome.converged.all())
        self._last, self._visits = outcome.last, outcome.visits
        self._mean = np.where(outcome.converged[:, None], outcome.last, outcome.mean)
        absent = np.bincount(labels, weighted)[problem.targets] == 0
        self._publish(problem, X.dtype, absent)
        if self.tol is not None and not (outcome.converged | outcome.plateaued).all():
            warnings.warn(
                "Maximum number of iteration reached before convergence: the last of "
                f"{self.n_iter_} epochs made {self.mistakes_[-1]} mistakes. Consider "
                "increasing max_iter to improve the fit.",
                ConvergenceWarning,
                stacklevel=4,
            )
        return self

    @all_or_nothing
    @np.errstate(all="ignore")
    def partial_fit(
        self, X: Data, y: Any, classes: Any = None, sample_weight: Any = None
    ) -> Self:
        """Run one epoch over a batch, going on from the current model.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The batch's rows.
        y : array-like of shape (n_samples,)
            Their labels.
        classes : array-like of shape (n_classes,), default=None
            Every label that the stream will hold. The first call needs it.
        sample_weight : array-like of shape (n_samples,), default=None
            Factors on the rows' steps. A batch without weight changes nothing.

        Returns
        -------
        self : PerceptronClassifier
            The updated estimator.
        """
        rules.check_parameters(self, _RULES)
        if self.early_stopping:
            raise ValueError("early_stopping should be False with partial_fit")
        if self.class_weight == "balanced":
            raise ValueError(
                "class_weight 'balanced' is not supported for partial_fit, since one "
                "batch does not show the class frequencies. Pass a dict, such as one "
                "made with sklearn.utils.class_weight.compute_class_weight."
            )
        first = not hasattr(self, "classes_")
        X = check_features(self, X, reset=first)
        labels = self._declared_labels(check_labels(self, y, X.shape[0]), classes)
        weights = check_weights(sample_weight, len(labels))
        factors = class_multipliers(self.class_weight, self.classes_, labels, weights)
        if not hasattr(self, "coef_"):
            n_units = len(self._targets())
            self.coef_ = np.zeros((n_units, X.shape[1]), X.dtype)
            self.intercept_ = np.zeros(n_units, X.dtype)
            self.n_iter_, self.mistakes_ = 0, np.zeros(0, dtype=int)
            self.converged_ = False
        self.t_ = getattr(self, "t_", 1.0)
        order = np.flatnonzero(weights)
        if not len(order):
            return self

        resumes = getattr(self, "_checksum", None) == self._current_checksum()
        seen = None
        if getattr(self, "_summary", None) is not None:
            seen = Statistics(self._summary, self._mass)
        problem = self._pose(X, order, labels, weights[order], factors, seen)
        start = self._last if resumes else self._start(problem, *self._model())
        outcome = self._train(problem, start, Stopping(1), visited=int(self.t_) - 1)

        mean, visits = outcome.mean, outcome.visits
        if resumes and self.average:
            visits = visits + self._visits
            mean = self._mean + (outcome.visits / visits)[:, None] * (mean - self._mean)
        self._last, self._mean, self._visits = outcome.last, mean, visits
        self.t_ += len(labels)
        self._publish(problem, X.dtype)
        self.converged_ = not self.mistakes_[0] and bool(
            (_winners(self._scores(X)) == labels)[order].all()
        )
        return self

    def decision_function(self, X: Data) -> Array:
        """Return ``X @ coef_.T + intercept_``.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to score.

        Returns
        -------
        scores : ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, a positive score means ``classes_[1]``.
        """
        check_is_fitted(self, "coef_")
        return self._scores(check_features(self, X, reset=False))

    def predict(self, X: Data) -> Array:
        """Return the class with the highest score.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            Rows to classify.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            One of `classes_` for each row.
        """
        winners = _winners(self.decision_function(X))
        return self.classes_[winners]

    def sparsify(self) -> Self:
        """Store `coef_` as a CSR matrix.

        Returns
        -------
        self : PerceptronClassifier
            The same estimator.
        """
        check_is_fitted(self, "coef_")
        self.coef_ = sparse.csr_matrix(self.coef_)
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array, which undoes `sparsify`.

        Returns
        -------
        self : PerceptronClassifier
            The same estimator.
        """
        check_is_fitted(self, "coef_")
        self.coef_ = as_dense(self.coef_)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _model(self) -> tuple[Array, Array]:
        return as_dense(self.coef_), self.intercept_

    def _scores(self, X: Data) -> Array:
        scores = as_dense(X @ self.coef_.T) + self.intercept_
        return scores.ravel() if scores.shape[1] == 1 else scores

    def _targets(self) -> Array:
        """Return the positive label of each binary problem."""
        count = len(self.classes_)
        return np.arange(count) if count > 2 else np.array([1])

    def _declared_labels(self, y: Array, classes: Any) -> Array:
        """Settle a stream's classes, and return each label's position among them."""
        if classes is not None:
            declared, _ = encode_labels(check_labels(self, classes, len(classes)))
            if not hasattr(self, "classes_"):
                self.classes_ = declared
            elif not np.array_equal(declared, self.classes_):
                raise ValueError(
                    f"`classes={classes!r}` is not the same as on last call to "
                    f"partial_fit, was: {self.classes_!r}"
                )
        elif not hasattr(self, "classes_"):
            raise ValueError("classes must be passed on the first call to partial_fit.")
        positions = {name: at for at, name in enumerate(self.classes_.tolist())}
        present = np.unique(y)
        names = present.tolist()
        if unknown := [name for name in names if name not in positions]:
            raise ValueError(
                f"y holds the labels {unknown}, which are not among the declared "
                f"classes {list(positions)}."
            )
        return np.array([positions[name] for name in names])[present.searchsorted(y)]

    def _split(self, order: Array, labels: Array) -> tuple[Array, Array]:
        """Return the rows to train on, in their given order, and the held-out rows."""
        kept, held_out = train_test_split(
            order,
            test_size=float(self.validation_fraction),
            random_state=self.random_state,
            stratify=labels[order],
        )
        return np.sort(kept), held_out

    def _pose(
        self,
        X: Data,
        order: Array,
        labels: Array,
        weights: Array,
        factors: Array,
        seen: Statistics | None,
    ) -> Problem:
        """Update the feature statistics, and lay out the binary problems."""
        statistics, wild = None, order[:0]
        if self.standardize:
            statistics, wild = measure(X, order, weights)
            if seen is not None:
                statistics = seen.merged(statistics)
        self._summary: Any
        self._summary, self._mass = statistics or (None, 0.0)
        scaling = Scaling(statistics, X.shape[1], bool(self.fit_intercept))
        if len(wild):
            weights = weights * scaling.damping(X, wild)[order]
        targets = self._targets()
        steps = np.full((len(targets), 2), float(self.eta0))
        steps[:, 0] *= factors[targets]
        if len(targets) == 1:
            steps[:, 1] *= factors[0]
        return Problem(X, order, labels, weights, targets, steps, scaling)

    def _start(self, problem: Problem, coef: Any, intercept: Any) -> Array:
        """Return the scaled model for starting values in the user's units."""
        shape = len(problem.targets), problem.X.shape[1]
        if coef is None and intercept is None:
            return np.zeros((shape[0], shape[1] + 1))
        coef = _initial(coef, "coef_init", shape)
        intercept = _initial(intercept, "intercept_init", shape[:1])
        intercept = np.where(intercept == _NEVER, 0.0, intercept)
        return problem.scaling.to_scaled(coef, intercept)

    def _train(
        self, problem: Problem, start: Array, stopping: Stopping, visited: int
    ) -> Outcome:
        strength = float(self.eta0 * self.alpha) if self.penalty else 0.0
        l1_share = float({"l1": 1, "l2": 0}.get(str(self.penalty), self.l1_ratio))
        update = Update(
            l2_keep=max(0.0, 1 - (1 - l1_share) * strength),
            l1_cut=l1_share * strength,
            # Scaling turns exact ties into rounding noise, which must not pass.
            tie=_TIE if self.standardize else 0.0,
            fit_intercept=bool(self.fit_intercept),
            average=bool(self.average),
            shuffle=bool(self.shuffle),
        )
        outcome = train(
            problem,
            start,
            update,
            stopping,
            seed=_seed(self.random_state) + visited if self.shuffle else 0,
            n_jobs=self.n_jobs,
            verbose=self.verbose,
        )
        self.mistakes_ = outcome.mistakes.sum(axis=0)
        self.n_iter_ = len(self.mistakes_)
        return outcome

    def _publish(
        self, problem: Problem, dtype: Any, absent: Array | None = None
    ) -> None:
        """Set `coef_` and `intercept_` from the scaled model."""
        coef, intercept = problem.scaling.to_user(self._mean)
        if not np.isfinite(intercept).all():  # any weight that is not finite spoils it
            raise ValueError(
                "Floating-point under-/overflow occurred. Lower eta0 or the weights, "
                "or scale the features (standardize=True does)."
            )
        if dtype == np.float32 and not len(problem.scaling.far):
            sizes = np.abs(np.append(coef, intercept))
            if ((sizes < 1e30) & ((sizes > _FLOAT32.tiny) | (sizes == 0))).all():
                coef, intercept = coef.astype(dtype), intercept.astype(dtype)
        if absent is not None:
            coef[absent], intercept[absent] = 0.0, _NEVER
        coef += 0.0  # no negative zero, which sparsify would not keep
        self.coef_, self.intercept_ = coef, intercept
        self._checksum = self._current_checksum()

    def _current_checksum(self) -> int:
        """Return a number that changes if the caller edits the model or its scaling."""
        checksum = 2 * bool(self.standardize) + bool(self.fit_intercept)
        for part in self._model():
            checksum = zlib.crc32(np.ascontiguousarray(part).data, checksum)
        return checksum


def _winners(scores: Array) -> Array:
    return (scores > 0).astype(np.intp) if scores.ndim == 1 else scores.argmax(axis=1)


def _draw_seed(random_state: Any) -> int:
    return int(check_random_state(random_state).randint(2**62, dtype=np.int64))


# Building a RandomState takes as long as a small batch does.
_seed_of_integer = lru_cache(_draw_seed)


def _seed(random_state: Any) -> int:
    fixed = isinstance(random_state, Integral)
    return _seed_of_integer(random_state) if fixed else _draw_seed(random_state)


def _initial(given: Any, name: str, shape: tuple[int, ...]) -> Array:
    """Return starting values as a finite array of this shape, zeros by default."""
    if given is None:
        return np.zeros(shape)
    values = np.atleast_1d(as_dense(given))
    values = check_array(values, ensure_2d=False, dtype=np.float64, input_name=name)
    if values.shape != shape and (shape[0] > 1 or values.size != shape[-1]):
        raise ValueError(
            f"Provided {name} does not match dataset: its shape is {values.shape}, "
            f"not {shape}."
        )
    return values.reshape(shape)


def _error_rates(
    problem: Problem, rows: Array, weights: Array
) -> Callable[[Array, Array], Array] | None:
    """Return the function that scores binary models on held-out rows, if any."""
    if not len(rows):
        return None
    X, labels = problem.X[rows], problem.labels[rows, None]

    def error_rates(model: Array, targets: Array) -> Array:
        coef, intercept = problem.scaling.to_user(model)
        wrong = (X @ coef.T + intercept > 0) != (labels == targets)
        return weights @ wrong / weights.sum()

    return error_rates
