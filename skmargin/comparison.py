"""Compare one of our SVMs with scikit-learn's, on the caller's data."""

import math
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.metrics import check_scoring
from sklearn.utils import indexable

from skmargin._inspection.counterpart import COUNTERPARTS, look_up, unmatched_settings
from skmargin._inspection.folds import cut_fold, flat_steps, split
from skmargin._inspection.result import Measurements, SVCComparison, over_folds
from skmargin._inspection.trial import Trial, take_turns
from skmargin._utils import parameters as rules
from skmargin._utils.rows import count_rows
from skmargin._utils.typing import Data
from skmargin._utils.validation import check_labels, check_targets


def compare_with_svc(
    estimator: Any,
    X: Data,
    y: Any = None,
    cv: Any = 5,
    *,
    scoring: Any = None,
    groups: Any = None,
    svc_max_iter: int | None = None,
) -> SVCComparison:
    """Cross-validate one of our SVMs beside the matching model of :mod:`sklearn.svm`.

    The same code measures both, from their public attributes. Compilation and a
    pipeline's preprocessing are off the clock.

    Parameters
    ----------
    estimator : one of this package's SVMs, or a pipeline that ends in one
        The model to compare. It is cloned, so it is left as it is. A pipeline may
        resample its training rows, as imbalanced-learn's does.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        Whatever `estimator` is fitted on.
    y : array-like of shape (n_samples,), default=None
        Class labels or targets. A one-class SVM needs them only for `scoring`.
    cv : int, splitter or iterable, default=5
        The folds. An integer gives unshuffled ones, stratified for a classifier.
    scoring : str or callable, default=None
        One scorer, which is handed the SVM and the preprocessed test rows. None is
        accuracy, R² for regression, and the share of inliers for a one-class SVM.
    groups : array-like of shape (n_samples,), default=None
        Groups for the splitter. With an integer `cv`, each group stays in one fold.
    svc_max_iter : int, default=None
        Most steps that scikit-learn's model may take for one dual problem. None is a
        million or 100 for each training row, whichever is more, but no more than the
        estimator's own limit on SMO steps. -1 sets no limit, and it may then never end.

    Returns
    -------
    comparison : SVCComparison
        Both models' figures, which print as a table.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skmargin import KernelSVC, compare_with_svc
    >>> compare_with_svc(KernelSVC(), *load_iris(return_X_y=True)).equal_predictions
    1.0
    """
    steps = flat_steps(estimator)
    model = steps[-1]
    if (rival := look_up(COUNTERPARTS, model)) is None:
        raise TypeError(
            "compare_with_svc takes a KernelSVC or another of this package's SVMs, or "
            f"a pipeline that ends in one; got {type(model).__name__}. From a search, "
            "pass its best_estimator_."
        )
    if not (rules.NONE | rules.integer(-1)).accepts(svc_max_iter):
        raise ValueError(
            f"svc_max_iter must be None or an integer >= -1; got {svc_max_iter!r}."
        )
    names = type(model).__name__, rival.__name__
    scorer, score_name = _scorer(model, scoring)
    (X,) = indexable(X)
    y = _check_targets(model, X, y, scoring)
    splits = split(model, X, y, cv, groups)
    probability = hasattr(model, "predict_proba")
    switches = model.get_params().keys() & {"probability", "warm_start", "verbose"}
    plain = clone(model).set_params(**dict.fromkeys(switches, False))

    ours: list[Measurements] = []
    theirs: list[Measurements] = []
    equal, gaps, failure, limit = [], [], None, 0
    for train, test in splits:
        trial = Trial(clone(plain), cut_fold(steps, X, y, train, test))
        trials = [trial]
        if failure is None:
            try:
                trials.append(trial.rival(svc_max_iter))
            except ValueError as error:
                failure = f"{names[1]} failed: {error}"
        take_turns([one.fitting for one in trials])
        take_turns([one.predicting for one in trials])
        block = trial.blocks()
        ours.append(trial.measure(scorer, block, probability))
        for other in trials[1:]:
            theirs.append(other.measure(scorer, block, probability))
            equal.extend(trial.predictions == other.predictions)
            gaps.append(abs(trial.values - other.values).max())
            limit = max(limit, other.model.max_iter)

    our_figures = over_folds(ours)
    their_figures = None if failure else over_folds(theirs)
    notes = unmatched_settings(model)
    if count := our_figures.unconverged_fits:
        notes.append(
            f"{names[0]} did not converge in {count} of {len(splits)} folds. Fit it "
            "alone to see its ConvergenceWarning, which gives the remedy."
        )
    if failure:
        notes.append(failure)
    elif their_figures and (count := their_figures.unconverged_fits):
        notes.append(
            f"{names[1]} was stopped at max_iter={limit} in {count} of {len(splits)} "
            "folds, so its figures are those of unfinished fits. svc_max_iter sets "
            "that limit."
        )
    return SVCComparison(
        our_figures,
        their_figures,
        math.nan if failure or is_regressor(model) else float(np.mean(equal)),
        math.nan if failure else float(np.max(gaps)),
        len(splits),
        tuple(notes),
        names,
        score_name,
    )


def _scorer(model: Any, scoring: Any) -> tuple[Any, str]:
    """Return the scorer, and its name for the table."""
    if isinstance(scoring, str):
        return check_scoring(model, scoring), scoring
    if callable(scoring):
        return check_scoring(model, scoring), "Score"
    if scoring is not None:
        raise ValueError(f"scoring must be one name or callable; got {scoring!r}.")
    if hasattr(model, "score"):
        return check_scoring(model), "Accuracy" if is_classifier(model) else "R^2"
    return lambda fitted, X, y: np.mean(fitted.predict(X) == 1), "Share of inliers"


def _check_targets(model: Any, X: Data, y: Any, scoring: Any) -> Any:
    if is_regressor(model):
        return check_targets(model, y, count_rows(X))
    if y is None and not (is_classifier(model) or isinstance(scoring, str)):
        return None
    return check_labels(model, y, count_rows(X))
