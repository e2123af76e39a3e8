"""Cut the folds of a comparison, and take them through a pipeline's earlier steps."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, check_cv
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array, get_tags

from skmargin._inspection.counterpart import DENSE_KERNELS
from skmargin._utils.rows import rows_for_callable, take_rows
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import as_dense


class Fold(NamedTuple):
    """Training and test rows as the SVM sees them, after any preprocessing."""

    X_train: Data
    y_train: Any
    X_test: Data
    y_test: Any


def flat_steps(estimator: Any) -> list[Any]:
    """Return the steps of any nested pipelines in order, or the estimator alone."""
    if not isinstance(estimator, Pipeline):
        return [estimator]
    steps = [step for _, step in estimator.steps if step not in (None, "passthrough")]
    return [inner for step in steps for inner in flat_steps(step)]


def split(model: Any, X: Data, y: Any, cv: Any, groups: Any) -> list[Any]:
    """Return each fold's training and test rows. A number of folds honours groups."""
    stratify = is_classifier(model)
    if groups is not None and (cv is None or isinstance(cv, Integral)):
        cv = (StratifiedGroupKFold if stratify else GroupKFold)(5 if cv is None else cv)
    splits = list(check_cv(cv, y, classifier=stratify).split(X, y, groups))
    if not splits:
        raise ValueError(f"cv={cv!r} gave no folds. Is it a spent generator?")
    return splits


def cut_fold(steps: list[Any], X: Data, y: Any, train: Array, test: Array) -> Fold:
    """Split the rows, and take them through every step but the last."""
    if get_tags(steps[0]).input_tags.pairwise:
        X = np.asarray(X)
        X_train, X_test = X[np.ix_(train, train)], X[np.ix_(test, train)]
    else:
        X_train, X_test = take_rows(X, train), take_rows(X, test)
    y_train, y_test = (None, None) if y is None else (y[train], y[test])
    for step in map(clone, steps[:-1]):
        if hasattr(step, "fit_resample"):
            X_train, y_train = step.fit_resample(X_train, y_train)
            continue
        if hasattr(step, "fit_transform"):
            X_train = step.fit_transform(X_train, y_train)
        else:
            X_train = step.fit(X_train, y_train).transform(X_train)
        X_test = step.transform(X_test)
    kernel = steps[-1].kernel
    return Fold(_for_both(kernel, X_train), y_train, _for_both(kernel, X_test), y_test)


def _for_both(kernel: Any, X: Data) -> Data:
    """Convert the rows here, since scikit-learn takes fewer kinds than we do."""
    if callable(kernel):
        return rows_for_callable(X)
    X = check_array(X, accept_sparse="csr", dtype=[np.float64, np.float32])
    if not sparse.issparse(X) or kernel in DENSE_KERNELS:
        return as_dense(X)
    return sparse.csr_matrix((X.data, X.indices, X.indptr), X.shape)  # 32-bit indices
