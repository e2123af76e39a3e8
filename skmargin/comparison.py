"""Compare a KernelSVC with scikit-learn's SVC on the caller's data."""

from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import indexable

from skmargin._inspection.counterpart import kernel_of, matching_svc, unmatched_settings
from skmargin._inspection.optimality import kernel_blocks
from skmargin._inspection.result import SVCComparison, over_folds
from skmargin._inspection.trial import Trial, cut_fold, measure, timed_fit
from skmargin._kernels.called import count_rows
from skmargin._utils.typing import Data
from skmargin._utils.validation import check_labels
from skmargin.svc import KernelSVC


def compare_with_svc(
    estimator: Any,
    X: Data,
    y: Any,
    cv: Any = 5,
    *,
    groups: Any = None,
    svc_max_iter: int | None = None,
) -> SVCComparison:
    """Cross-validate a KernelSVC beside the matching :class:`~sklearn.svm.SVC`.

    The same code measures both, from their public attributes. Compilation and a
    pipeline's preprocessing are off the clock.

    Parameters
    ----------
    estimator : KernelSVC, or a pipeline that ends in one
        The model to compare. It is cloned, so it is left as it is.
    X : array-like or sparse matrix of shape (n_samples, n_features)
        Whatever `estimator` is fitted on.
    y : array-like of shape (n_samples,)
        Class labels.
    cv : int, splitter or iterable, default=5
        The folds. An integer gives unshuffled stratified ones.
    groups : array-like of shape (n_samples,), default=None
        Groups for the splitter.
    svc_max_iter : int, default=None
        Most steps that SVC may take for a pair of classes. None is a million or 100 for
        each training row, whichever is more, but no more than the estimator's own limit
        on SMO steps. -1 sets no limit, and SVC may then never end.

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
    classifier = _final_classifier(estimator)
    if not (
        svc_max_iter is None
        or (isinstance(svc_max_iter, Integral) and svc_max_iter >= -1)
    ):
        raise ValueError(
            f"svc_max_iter must be None or an integer >= -1; got {svc_max_iter!r}."
        )
    (X,) = indexable(X)
    y = check_labels(classifier, y, count_rows(X))
    splits = list(check_cv(cv, y, classifier=True).split(X, y, groups))
    if not splits:
        raise ValueError(f"cv={cv!r} gave no folds. Is it a spent generator?")

    ours: list[Trial] = []
    theirs: list[Trial] = []
    svc_error, svc_limit = None, 0
    for train, test in splits:
        fold = cut_fold(estimator, X, y, train, test)
        model = clone(classifier).set_params(
            probability=False, warm_start=False, verbose=False
        )
        fit_time = timed_fit(model, fold)
        block = kernel_blocks(kernel_of(model), fold.X_train)
        svc = matching_svc(model, svc_max_iter)
        svc_limit = max(svc_limit, svc.max_iter)
        ours.append(measure(model, fit_time, fold, block))
        if svc_error is None:
            try:
                theirs.append(measure(svc, timed_fit(svc, fold), fold, block))
            except ValueError as error:
                svc_error = f"SVC failed: {error}"

    notes = unmatched_settings(classifier)
    our_figures = over_folds([trial.measurements for trial in ours])
    if count := our_figures.unconverged_fits:
        notes.append(
            f"KernelSVC did not converge in {count} of {len(splits)} folds. Fit it "
            "alone to see its ConvergenceWarning, which gives the remedy."
        )
    if svc_error:
        return SVCComparison(
            our_figures, None, np.nan, np.nan, len(splits), (*notes, svc_error)
        )
    their_figures = over_folds([trial.measurements for trial in theirs])
    if count := their_figures.unconverged_fits:
        notes.append(
            f"SVC was stopped at max_iter={svc_limit} in {count} of {len(splits)} "
            "folds, so its figures are those of unfinished fits. svc_max_iter sets "
            "that limit."
        )
    return SVCComparison(
        our_figures, their_figures, *_agreement(ours, theirs), len(splits), tuple(notes)
    )


def _final_classifier(estimator: Any) -> KernelSVC:
    while isinstance(estimator, Pipeline):
        estimator = estimator[-1]
    if not isinstance(estimator, KernelSVC):
        raise TypeError(
            "compare_with_svc takes a KernelSVC, or a pipeline that ends in one; got "
            f"{type(estimator).__name__}. From a search, pass its best_estimator_."
        )
    return estimator


def _agreement(ours: list[Trial], theirs: list[Trial]) -> tuple[float, float]:
    """Return the share of equal predictions, and the largest gap in decision values."""
    both = list(zip(ours, theirs, strict=True))
    equal = np.concatenate([a.predictions == b.predictions for a, b in both])
    gaps = [abs(a.pair_values - b.pair_values).max() for a, b in both]
    return float(equal.mean()), float(np.max(gaps))
