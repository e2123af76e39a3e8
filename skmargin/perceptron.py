"""The linear perceptron."""

import warnings
from functools import cached_property, lru_cache
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted

from skmargin._perceptron.learning import NEVER, Learned, Learner, scores, winners
from skmargin._perceptron.migration import take_old_stream
from skmargin._perceptron.passes import Update
from skmargin._perceptron.rows import without_empty_columns
from skmargin._perceptron.stream import Stream, resumed, unpacked
from skmargin._perceptron.training import Stopping
from skmargin._utils import parameters as rules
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
        Stop once the mean loss has not fallen by `tol` for `n_iter_no_change` epochs.
        Rows that may yet be separated get 100,000 visits first. None turns this off.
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
        Rows that are mostly zero, such as text, are divided by their usual length.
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
    intercept_: Array
    mistakes_: Array
    n_iter_: int
    _stream: dict[str, Any]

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
        if self.warm_start and self.__sklearn_is_fitted__():
            coef_init = self.coef_ if coef_init is None else coef_init
            if intercept_init is None:
                intercept_init = self.intercept_
        forget_fit(self)
        X = check_features(self, X, reset=True)
        self.classes_, labels = encode_labels(check_labels(self, y, X.shape[0]))
        weights = check_weights(sample_weight, len(labels))
        learner = self._learner(labels, weights, visited=0)
        require_two_classes(labels, weights * learner.class_weights[labels])
        held_out = self._held_out(labels, weights)
        start = self._start(coef_init, intercept_init)
        stopping = Stopping(
            int(self.max_iter),
            self.tol,
            self.n_iter_no_change,
            from_zero=coef_init is None and intercept_init is None,
        )
        with np.errstate(all="ignore"):  # an overflow is reported at the end
            learned = learner.fit(X, labels, weights, held_out, start, stopping)
        self._adopt(learned)
        self.t_ = 1.0 + self.n_iter_ * len(labels)
        if self.tol is not None and learned.cut_short:
            warnings.warn(
                "Maximum number of iteration reached before convergence: the last of "
                f"{self.n_iter_} epochs made {self.mistakes_[-1]} mistakes. Consider "
                "increasing max_iter to improve the fit.",
                ConvergenceWarning,
                stacklevel=3,
            )
        return self

    @all_or_nothing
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
        self.t_ = getattr(self, "t_", 1.0)
        learner = self._learner(labels, weights, visited=int(self.t_) - 1)
        if not self.__sklearn_is_fitted__():
            blank = self._resumed(None, None)
            intercept = np.zeros(len(learner.targets), X.dtype)
            self._adopt(Learned(None, intercept, blank, np.zeros(0, dtype=int), False))
        if weights.any():
            single = self._dtype() == np.float32
            with np.errstate(all="ignore"):
                stream = self._current_stream(learner.update)
                self._adopt(learner.partial_fit(X, labels, weights, stream, single))
            self.t_ += len(labels)
        return self

    @cached_property
    def coef_(self) -> Data:
        """The weights, which a stream works out only when they are asked for."""
        if "_stream" not in vars(self):
            raise AttributeError(f"{type(self).__name__} has no coef_ before a fit.")
        return self._coef_of(Stream(**self._stream))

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
        check_is_fitted(self)
        X = check_features(self, X, reset=False)
        if "coef_" in vars(self) or X.size >= X.shape[1]:
            return scores(X, self.coef_, self.intercept_)
        X, columns = without_empty_columns(X, np.zeros(0, dtype=np.intp))
        coef = self._coef_of(Stream(**self._stream).take(columns))
        return scores(X, coef, self.intercept_)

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
        labels = winners(self.decision_function(X))
        return self.classes_[labels]

    def sparsify(self) -> Self:
        """Store `coef_` as a CSR matrix, and drop the last weights behind the average.

        `partial_fit` can still go on, from `coef_`.

        Returns
        -------
        self : PerceptronClassifier
            The same estimator.
        """
        check_is_fitted(self)
        self.coef_ = sparse.csr_matrix(self.coef_)
        if "_stream" in vars(self):
            self._essentials = Stream(**self.__dict__.pop("_stream")).essentials()
        return self

    def densify(self) -> Self:
        """Store `coef_` as an array, which undoes `sparsify`.

        Returns
        -------
        self : PerceptronClassifier
            The same estimator.
        """
        check_is_fitted(self)
        self.coef_ = as_dense(self.coef_)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "coef_" in vars(self) or "_stream" in vars(self)

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        if "_stream" in state:  # also keeps a shallow copy from sharing its arrays
            state["_stream"] = Stream(**self._stream).packed()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "_stream" in state:
            self._stream = unpacked(**self._stream)._asdict()
        elif "_last" in state:
            stream, edited = take_old_stream(self.__dict__, self._update().shrinkage)
            if edited:
                self._essentials = stream.essentials()
            else:
                self._keep(stream)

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

    def _held_out(self, labels: Array, weights: Array) -> Array:
        """Return the rows that `early_stopping` keeps from training."""
        if not self.early_stopping:
            return np.zeros(0, dtype=np.intp)
        rows = np.flatnonzero(weights)
        _, held_out = train_test_split(
            rows,
            test_size=float(self.validation_fraction),
            random_state=self.random_state,
            stratify=labels[rows],
        )
        return held_out

    def _start(self, coef: Any, intercept: Any) -> tuple[Array, Array]:
        """Return checked copies of the starting values."""
        shape = len(self._targets()), self.n_features_in_
        coef = _initial(coef, "coef_init", shape)
        intercept = _initial(intercept, "intercept_init", shape[:1])
        intercept[intercept == NEVER] = 0.0
        return coef, intercept

    def _update(self) -> Update:
        strength = float(self.eta0 * self.alpha) if self.penalty else 0.0
        l1_share = float({"l1": 1, "l2": 0}.get(str(self.penalty), self.l1_ratio))
        return Update(
            l2_keep=max(0.0, 1 - (1 - l1_share) * strength),
            l1_cut=l1_share * strength,
            # Scaling turns exact ties into rounding noise, which must not pass.
            tie=_TIE if self.standardize else 0.0,
            fit_intercept=bool(self.fit_intercept),
            average=bool(self.average),
            shuffle=bool(self.shuffle),
        )

    def _learner(self, labels: Array, weights: Array, visited: int) -> Learner:
        return Learner(
            self._targets(),
            class_multipliers(self.class_weight, self.classes_, labels, weights),
            float(self.eta0),
            self._update(),
            bool(self.standardize),
            _seed(self.random_state) + visited if self.shuffle else 0,
            self.n_jobs,
            self.verbose,
        )

    def _adopt(self, learned: Learned) -> None:
        """Set the fitted attributes."""
        self.__dict__.pop("coef_", None)
        if learned.coef is not None:
            self.coef_ = learned.coef
        self.intercept_, self.converged_ = learned.intercept, learned.converged
        self.mistakes_, self.n_iter_ = learned.mistakes, len(learned.mistakes)
        self._keep(learned.stream)

    def _keep(self, stream: Stream) -> None:
        """Store the stream as plain values, with what shows an edit of the model."""
        self.__dict__.pop("_essentials", None)
        self._stream = stream._asdict()
        self._kept_intercept = np.array(self.intercept_)
        self._kept_options = bool(self.standardize), bool(self.fit_intercept)

    def _dtype(self) -> Any:
        return getattr(self, "_kept_intercept", np.zeros(0)).dtype

    def _coef_of(self, stream: Stream) -> Array:
        return stream.caught_up().mean.astype(self._dtype(), copy=False)

    def _current_stream(self, update: Update) -> Stream:
        """Return the stream to go on with, which follows any edit of the model."""
        essentials = getattr(self, "_essentials", {})
        if "_stream" in vars(self):
            stream = Stream(**self._stream)
            if self._is_edited(stream):
                essentials = stream.essentials() | {"visits": None}
            elif stream.shrinkage == update.shrinkage:
                return stream
            else:
                return stream.caught_up()._replace(shrinkage=update.shrinkage)
        if essentials and bool(len(essentials["summary"])) != bool(self.standardize):
            essentials = {}
        return self._resumed(self.coef_, self.intercept_, **essentials)

    def _is_edited(self, stream: Stream) -> bool:
        return (
            self._kept_options != (self.standardize, self.fit_intercept)
            or not np.array_equal(self._kept_intercept, self.intercept_)
            or (
                "coef_" in vars(self)
                and not np.array_equal(as_dense(self.coef_), self._coef_of(stream))
            )
        )

    def _resumed(self, coef: Any, intercept: Any, **essentials: Any) -> Stream:
        start, shrinkage = self._start(coef, intercept), self._update().shrinkage
        return resumed(*start, bool(self.standardize), shrinkage, **essentials)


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
    values = check_array(
        values, ensure_2d=False, dtype=np.float64, order="C", copy=True, input_name=name
    )
    if values.shape != shape and (shape[0] > 1 or values.size != shape[-1]):
        raise ValueError(
            f"Provided {name} does not match dataset: its shape is {values.shape}, "
            f"not {shape}."
        )
    return values.reshape(shape)
