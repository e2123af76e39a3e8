"""Turn fitted models into scikit-learn's and back, without fitting again.

This is the one module that touches scikit-learn's private attributes.
"""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.linear_model import Perceptron
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skmargin._inspection.agreement import check_agreement
from skmargin._inspection.counterpart import (
    COUNTERPARTS,
    DENSE_KERNELS,
    counterpart,
    look_up,
    with_shared_parameters,
)
from skmargin._utils.rows import take_rows
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import as_dense
from skmargin.perceptron import PerceptronClassifier

_THEIRS: dict[type, type] = COUNTERPARTS | {PerceptronClassifier: Perceptron}
_OURS = {theirs: ours for ours, theirs in _THEIRS.items()}

# Fitted attributes that mean the same on both sides, wherever a model has them.
_SHARED = (
    "class_weight_",
    "classes_",
    "feature_names_in_",
    "fit_status_",
    "intercept_",
    "n_features_in_",
    "n_iter_",
    "offset_",
    "shape_fit_",
    "support_",
    "t_",
)


def to_sklearn(model: Any, *, probability: bool = True) -> Any:
    """Return the fitted scikit-learn counterpart of one of this package's models.

    The result needs nothing of this package, and exporters such as skl2onnx take it.
    It is checked against `model` on a few rows.

    Parameters
    ----------
    model : fitted estimator
        An SVM, a `PerceptronClassifier`, a pipeline that holds any, or a search, whose
        best model is converted. It is left as it is.
    probability : bool, default=True
        Whether to carry `predict_proba` over, if the model has it. scikit-learn can
        hold it for two classes, where it evaluates the same sigmoid to within 0.005.

    Returns
    -------
    converted : fitted estimator
        An `SVC`, `NuSVC`, `SVR`, `NuSVR`, `OneClassSVM` or `Perceptron`, or a pipeline.

    Raises
    ------
    TypeError
        If the model has no counterpart.
    ValueError
        If the counterpart cannot hold the probabilities, or gives other values.

    Examples
    --------
    >>> from skmargin import KernelSVC, to_sklearn
    >>> svc = to_sklearn(KernelSVC(gamma=0.5).fit([[1], [3]], ["low", "high"]))
    >>> svc, svc.predict([[0]]).tolist()
    (SVC(gamma=0.5), ['low'])
    """
    return _convert(model, _THEIRS, partial(_export, probability=probability))


def from_sklearn(model: Any, *, probability: bool = True) -> Any:
    """Return a fitted scikit-learn model as one of this package's, to predict faster.

    The result is checked against `model` on a few rows. Its `kkt_violation_` and
    `margin_` are NaN and its `solver_` is "libsvm", since nothing is solved here.

    Parameters
    ----------
    model : fitted estimator
        An `SVC`, `NuSVC`, `SVR`, `NuSVR`, `OneClassSVM` or `Perceptron`, a pipeline
        that holds any, or a search, whose best model is converted. It is left as it is.
    probability : bool, default=True
        Whether to carry `predict_proba` over, if the model has it. Ours never
        contradicts `predict`, so it cannot hold a calibration that does.

    Returns
    -------
    converted : fitted estimator
        This package's counterpart, or a pipeline.

    Raises
    ------
    TypeError
        If the model has no counterpart.
    ValueError
        If the counterpart cannot hold the probabilities, or gives other values.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> from skmargin import from_sklearn
    >>> model = from_sklearn(SVC(C=10).fit([[1], [3]], ["low", "high"]))
    >>> model, model.predict([[0]]).tolist()
    (KernelSVC(C=10), ['low'])
    """
    return _convert(model, _OURS, partial(_import, probability=probability))


def _convert(model: Any, table: dict[type, type], swap: Callable[[Any], Any]) -> Any:
    """Swap each model that the table names, inside any pipelines and searches."""
    swapped = []

    def visit(part: Any) -> Any:
        if look_up(table, part):
            check_is_fitted(part)
            swapped.append(part)
            return swap(part)
        if isinstance(part, Pipeline):
            pipeline = copy.copy(part)
            pipeline.steps = [(name, visit(step)) for name, step in part.steps]
            return pipeline
        if hasattr(part, "refit"):  # an unfitted search has no results to know it by
            check_is_fitted(part)
        if hasattr(part, "cv_results_"):
            message = "Fit %(name)s with refit=True."
            check_is_fitted(part, "best_estimator_", msg=message)
            return visit(part.best_estimator_)
        if table is _THEIRS:
            _refuse_if_ours(part)
        return copy.deepcopy(part)

    converted = visit(model)
    if not swapped:
        raise TypeError(
            f"This {type(model).__name__} has nothing to convert. Pass one of "
            f"{', '.join(kind.__name__ for kind in table)}, alone or in a pipeline or "
            "search."
        )
    return converted


def _refuse_if_ours(step: Any) -> None:
    """Refuse a step whose copy would still need this package."""
    inner = step.get_params().values() if hasattr(step, "get_params") else ()
    for part in step, *inner:
        if any(kind.__module__.startswith("skmargin.") for kind in type(part).__mro__):
            name = type(part).__name__
            raise TypeError(
                f"scikit-learn has no counterpart for {name}."
                if part is step
                else f"A {name} inside a {type(step).__name__} cannot be converted; "
                "only pipelines and searches are opened."
            )


def _export(ours: Any, probability: bool) -> Any:
    if isinstance(ours, PerceptronClassifier):
        return _perceptron(ours, Perceptron)
    theirs = counterpart(ours)
    if ours.solver == "cvxopt":  # ours counts interior-point steps
        theirs.max_iter = -1
    vars(theirs).update(_shared_state(ours))
    vectors = _support_rows(ours)
    theirs.support_vectors_ = _plain_copy(ours.support_vectors_)
    if callable(theirs.kernel):  # it is called on all the training rows: these alone
        vectors = as_dense(vectors) if ours.kernel in DENSE_KERNELS else vectors
        theirs._BaseLibSVM__Xfit = copy.deepcopy(vectors)
        theirs.support_ = np.arange(len(ours.support_), dtype=np.int32)
        theirs.support_vectors_ = np.empty((0, 0))
        theirs.shape_fit_ = (len(ours.support_), *ours.shape_fit_[1:])
    theirs._sparse = sparse.issparse(theirs.support_vectors_)
    theirs._gamma = float(ours.gamma_)
    theirs._num_iter = np.array(ours.n_iter_, np.int32, ndmin=1)
    # LIBSVM takes a model without classes to have two, each with every support vector.
    counts = ours.n_support_ if is_classifier(ours) else [len(ours.support_)] * 2
    theirs._n_support = np.array(counts, np.int32)

    theirs.dual_coef_ = np.array(as_dense(ours.dual_coef_), order="C")
    if theirs._sparse:
        theirs.dual_coef_ = _with_zeros_stored(theirs.dual_coef_)
        theirs.support_vectors_ = _as_libsvm_rows(theirs.support_vectors_)
    sign = -1 if len(getattr(ours, "classes_", ())) == 2 else 1
    theirs._dual_coef_ = sign * theirs.dual_coef_
    theirs._intercept_ = sign * theirs.intercept_

    theirs._probA, theirs._probB = np.empty(0), np.empty(0)
    if probability and hasattr(ours, "predict_proba") and len(ours.probA_):
        if len(ours.classes_) > 2:
            raise _no_probabilities(
                theirs, "it couples three or more classes otherwise"
            )
        if "probability" not in theirs.get_params():
            raise _no_probabilities(theirs, "this scikit-learn has removed them")
        theirs.probability = True
        theirs._probA, theirs._probB = ours.probA_.copy(), ours.probB_.copy()
    theirs._effective_probability = bool(len(theirs._probA))
    check_agreement(ours, theirs, vectors)
    return theirs


def _import(theirs: Any, probability: bool) -> Any:
    if isinstance(theirs, Perceptron):
        return _perceptron(theirs, PerceptronClassifier)
    ours = with_shared_parameters(look_up(_OURS, theirs), theirs)
    kernel, n_problems = theirs.kernel, len(theirs.intercept_)
    vectors = None if kernel == "precomputed" else theirs.support_vectors_
    if callable(kernel):
        vectors = take_rows(theirs._BaseLibSVM__Xfit, theirs.support_)
    state = _shared_state(theirs) | {
        "dual_coef_": _plain_copy(theirs.dual_coef_),
        "support_vectors_": _plain_copy(theirs.support_vectors_),
        "gamma_": float(theirs._gamma),
        "kkt_violation_": np.full(n_problems, np.nan),
        "solver_": np.full(n_problems, "libsvm"),
        "_kernel_settings": {
            "kind": kernel,
            "coef0": theirs.coef0,
            "degree": theirs.degree,
            "params": None,
        },
        "_support_rows": copy.deepcopy(vectors) if callable(kernel) else None,
        "_weights": None,
    }
    if len(theirs.shape_fit_) == 2:  # with a callable kernel, it has not recorded this
        state["n_features_in_"] = theirs.shape_fit_[1]
    if is_classifier(theirs):
        state |= _classifier_state(theirs, ours, probability)
    elif is_regressor(theirs):
        state |= {"C_": float(theirs.C), "epsilon_": float(theirs.epsilon)}
    if kernel == "linear":
        state["_weights"] = _plain_copy(theirs.coef_.T)
    ours.__setstate__(state)
    check_agreement(theirs, ours, vectors)
    return ours


def _classifier_state(theirs: Any, ours: Any, probability: bool) -> dict[str, Any]:
    if len(theirs.n_support_) != len(theirs.classes_):
        raise ValueError(
            f"This {type(theirs).__name__} was fitted with no weight on some class, so "
            "it does not know which class is which. Fit a "
            f"{type(ours).__name__} to that data instead."
        )
    slopes, offsets = np.empty(0), np.empty(0)
    if probability and hasattr(theirs, "predict_proba") and len(theirs._probA):
        slopes, offsets = theirs._probA.copy(), theirs._probB.copy()
        if len(theirs.classes_) > 2:
            raise _no_probabilities(ours, "it couples three or more classes otherwise")
        if offsets.any() or (slopes >= 0).any():
            raise _no_probabilities(ours, "they contradict predict for some rows")
    return {
        "probability": bool(len(slopes)),
        "probA_": slopes,
        "probB_": offsets,
        "margin_": np.full(len(theirs.intercept_), np.nan),
        "_class_sizes": theirs.n_support_.astype(np.intp),
        "_present": np.ones(len(theirs.classes_), bool),
    }


def _perceptron(source: Any, kind: type) -> Any:
    result = with_shared_parameters(kind, source)
    vars(result).update(_shared_state(source), coef_=_plain_copy(source.coef_))
    if kind is PerceptronClassifier:  # scikit-learn keeps no record of its mistakes
        result.converged_, result.mistakes_ = False, np.zeros(0, dtype=int)
    check_agreement(source, result, None)
    return result


def _no_probabilities(target: Any, reason: str) -> ValueError:
    return ValueError(
        f"{type(target).__name__} cannot hold this model's probabilities: {reason}. "
        "Convert with probability=False to keep the labels and decision values, and "
        "calibrate the result on held-out rows with "
        "CalibratedClassifierCV(FrozenEstimator(converted))."
    )


def _shared_state(model: Any) -> dict[str, Any]:
    names = [name for name in _SHARED if hasattr(model, name)]
    return {name: _plain_copy(getattr(model, name)) for name in names}


def _support_rows(ours: Any) -> Data | None:
    if callable(ours.kernel):
        return ours._support_rows
    return None if ours.kernel == "precomputed" else ours.support_vectors_


def _plain_copy(value: Any) -> Any:
    """Copy a memory map to an array, and any sparse format to a CSR matrix."""
    if sparse.issparse(value):
        return sparse.csr_matrix(value, copy=True)
    return np.array(value, order="C") if isinstance(value, np.ndarray) else value


def _as_libsvm_rows(rows: Data) -> Data:
    """Return sparse rows with sorted 32-bit indices."""
    parts = rows.data, rows.indices, rows.indptr
    return sparse.csr_matrix(parts, rows.shape).sorted_indices()


def _with_zeros_stored(table: Array) -> Data:
    """Return a CSR matrix whose `data` is the whole table, as LIBSVM reads it."""
    matrix = sparse.csr_matrix(np.ones_like(table))
    matrix.data = table.ravel()
    return matrix
