"""Turn fitted models into scikit-learn's and back, without fitting again.

This is the one module that touches scikit-learn's private attributes.
"""

import copy
from collections.abc import Callable
from functools import partial
from itertools import combinations, compress
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_outlier_detector, is_regressor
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
from skmargin._utils import parameters as rules
from skmargin._utils.rows import rows_for_callable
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


def to_sklearn(model: Any, *, probability: bool | str = True) -> Any:
    """Return the fitted scikit-learn counterpart of one of this package's models.

    The result needs nothing of this package, and exporters such as skl2onnx take it.
    It is checked against `model` on a few rows.

    Parameters
    ----------
    model : fitted estimator
        An SVM, a `PerceptronClassifier`, a pipeline that holds any, or a search, whose
        best model is converted. It is left as it is.
    probability : bool or "approximate", default=True
        Whether to carry `predict_proba` over, if the model has it. True asks for the
        same probabilities, up to LIBSVM's precision of about 0.005. With three or more
        classes scikit-learn cannot always hold them, and "approximate" then lets it
        couple the same sigmoids in its own way.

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
    rule = rules.BOOLEAN | rules.one_of("approximate")
    if not rule.accepts(probability):
        raise ValueError(f"probability must be {rule.wording}; got {probability!r}.")
    return _convert(model, _THEIRS, partial(_export, probability=probability))


def from_sklearn(model: Any) -> Any:
    """Return a fitted scikit-learn model as one of this package's, to predict faster.

    The result is checked against `model` on a few rows. Its `kkt_violation_` and
    `margin_` are NaN and its `solver_` is "libsvm", since nothing is solved here.

    Parameters
    ----------
    model : fitted estimator
        An `SVC`, `NuSVC`, `SVR`, `NuSVR`, `OneClassSVM` or `Perceptron`, a pipeline
        that holds any, or a search, whose best model is converted. It is left as it is.

    Returns
    -------
    converted : fitted estimator
        This package's counterpart, or a pipeline.

    Raises
    ------
    TypeError
        If the model has no counterpart.
    ValueError
        If the counterpart gives other values, or a class had no weight in the fit.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> from skmargin import from_sklearn
    >>> model = from_sklearn(SVC(C=10).fit([[1], [3]], ["low", "high"]))
    >>> model, model.predict([[0]]).tolist()
    (KernelSVC(C=10), ['low'])
    """
    return _convert(model, _OURS, _import)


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


def _export(ours: Any, probability: bool | str) -> Any:
    if isinstance(ours, PerceptronClassifier):
        return _perceptron(ours, Perceptron)
    theirs = counterpart(ours)
    if ours.solver == "cvxopt":  # ours counts interior-point steps
        theirs.max_iter = -1
    vars(theirs).update(_shared_state(ours))
    theirs._gamma = float(ours.gamma_)
    theirs._num_iter = np.array(ours.n_iter_, np.int32, ndmin=1)
    vectors = _export_vectors(ours, theirs)
    _export_coefficients(ours, theirs)
    _export_sigmoids(ours, theirs, probability)
    check_agreement(ours, theirs, vectors, probability != "approximate")
    return theirs


def _export_vectors(ours: Any, theirs: Any) -> Data | None:
    """Hand over the support vectors, and return rows that the kernel takes, if any."""
    rows = ours._support_rows if callable(ours.kernel) else ours.support_vectors_
    theirs.support_vectors_ = np.empty((0, 0))
    if callable(theirs.kernel):
        rows = as_dense(rows) if ours.kernel in DENSE_KERNELS else rows
        theirs._BaseLibSVM__Xfit = copy.deepcopy(rows)
        if not ours._kernel_settings.get("needs_all_rows"):  # they stand in for all
            theirs.support_ = np.arange(len(ours.support_), dtype=np.int32)
            theirs.shape_fit_ = (len(ours.support_), *ours.shape_fit_[1:])
    elif sparse.issparse(rows):  # with sorted 32-bit indices
        parts = rows.data, rows.indices, rows.indptr
        theirs.support_vectors_ = sparse.csr_matrix(parts, rows.shape).sorted_indices()
    else:
        theirs.support_vectors_ = _plain_copy(rows)
    theirs._sparse = sparse.issparse(theirs.support_vectors_)
    # LIBSVM takes a model without classes to have two, each with every support vector.
    counts = ours.n_support_ if is_classifier(ours) else [len(ours.support_)] * 2
    theirs._n_support = np.array(counts, np.int32)
    return None if ours.kernel == "precomputed" else rows


def _export_coefficients(ours: Any, theirs: Any) -> None:
    table = _plain_copy(as_dense(ours.dual_coef_))
    # Where w = 0, the kernel sums are mere rounding, which our models drop.
    if is_classifier(ours):
        labels = np.arange(len(ours.classes_)).repeat(ours.n_support_)
        pairs = combinations(range(len(ours.classes_)), 2)
        for i, j in compress(pairs, np.isinf(ours.margin_)):
            table[j - 1, labels == i] = table[i, labels == j] = 0
    elif ours._vanishes[0]:
        table[:] = 0
    if is_outlier_detector(ours) and not ours.intercept_[0]:  # LIBSVM flags a zero
        theirs.intercept_[0] = np.finfo(np.float32).tiny
    theirs.dual_coef_ = _with_zeros_stored(table) if theirs._sparse else table
    sign = -1 if len(getattr(ours, "classes_", ())) == 2 else 1
    theirs._dual_coef_ = sign * theirs.dual_coef_
    theirs._intercept_ = sign * theirs.intercept_


def _export_sigmoids(ours: Any, theirs: Any, probability: bool | str) -> None:
    theirs._probA, theirs._probB = np.empty(0), np.empty(0)
    theirs._effective_probability = False
    if not (probability and hasattr(ours, "predict_proba") and len(ours.probA_)):
        return
    problem = f"{type(theirs).__name__} cannot hold this model's probabilities"
    remedy = "probability=False to keep only the labels and decision values."
    if "probability" not in theirs.get_params():
        raise ValueError(f"{problem} in this scikit-learn. Pass {remedy}")
    if probability != "approximate" and (reason := _coupling_difference(ours)):
        raise ValueError(
            f"{problem}: {reason}. Pass probability='approximate' to let it couple the "
            f"same sigmoids in its own way, or {remedy}"
        )
    theirs.probability = theirs._effective_probability = True
    theirs._probA, theirs._probB = _plain_copy(ours.probA_), _plain_copy(ours.probB_)


def _coupling_difference(ours: Any) -> str | None:
    """Say how LIBSVM would turn the same sigmoids into other probabilities."""
    if len(ours.classes_) == 2:
        return None
    if not ours._present.all():
        return "it would give a share to the class that had no weight"
    if ours._closed_form:
        return "they are coupled by the formula of skmargin 0.1.0"
    return (
        None if ours.probB_.any() else "it cannot keep the predicted class in the lead"
    )


def _import(theirs: Any) -> Any:
    if isinstance(theirs, Perceptron):
        return _perceptron(theirs, PerceptronClassifier)
    ours = with_shared_parameters(look_up(_OURS, theirs), theirs)
    kernel, n_problems = theirs.kernel, len(theirs.intercept_)
    vectors = None if kernel == "precomputed" else theirs.support_vectors_
    if callable(kernel):
        vectors = rows_for_callable(theirs._BaseLibSVM__Xfit)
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
            "needs_all_rows": callable(kernel),  # as scikit-learn calls it
        },
        "_support_rows": copy.deepcopy(vectors) if callable(kernel) else None,
        "_weights": None,
    }
    if len(theirs.shape_fit_) == 2:  # with a callable kernel, it has not recorded this
        state["n_features_in_"] = theirs.shape_fit_[1]
    if is_classifier(theirs):
        state |= _classifier_state(theirs)
    else:
        state["_vanishes"] = np.zeros(1, bool)
    if is_regressor(theirs):  # NuSVR does not keep the width that it found
        epsilon = theirs.get_params().get("epsilon", np.nan)
        state |= {"C_": float(theirs.C), "epsilon_": float(epsilon)}
    ours.__setstate__(state)
    check_agreement(theirs, ours, vectors)
    return ours


def _classifier_state(theirs: Any) -> dict[str, Any]:
    if len(theirs.n_support_) != len(theirs.classes_):
        raise ValueError(
            f"This {type(theirs).__name__} was fitted with no weight on some class, so "
            "it does not know which class is which. Fit a "
            f"{look_up(_OURS, theirs).__name__} to that data instead."
        )
    calibrated = hasattr(theirs, "predict_proba")
    return {
        "probability": calibrated,
        "probA_": _plain_copy(theirs._probA) if calibrated else np.empty(0),
        "probB_": _plain_copy(theirs._probB) if calibrated else np.empty(0),
        "margin_": np.full(len(theirs.intercept_), np.nan),
        "_class_sizes": theirs.n_support_.astype(np.intp),
        "_present": np.ones(len(theirs.classes_), bool),
        "_closed_form": False,
    }


def _perceptron(source: Any, kind: type) -> Any:
    result = with_shared_parameters(kind, source)
    vars(result).update(_shared_state(source), coef_=_plain_copy(source.coef_))
    if kind is PerceptronClassifier:  # scikit-learn keeps no record of its mistakes
        result.converged_, result.mistakes_ = False, np.zeros(0, dtype=int)
    check_agreement(source, result, None)
    return result


def _shared_state(model: Any) -> dict[str, Any]:
    names = [name for name in _SHARED if hasattr(model, name)]
    return {name: _plain_copy(getattr(model, name)) for name in names}


def _plain_copy(value: Any) -> Any:
    """Copy a memory map to an array, and any sparse format to a CSR matrix."""
    if sparse.issparse(value):
        return sparse.csr_matrix(value, copy=True)
    return np.array(value, order="C") if isinstance(value, np.ndarray) else value


def _with_zeros_stored(table: Array) -> Data:
    """Return a CSR matrix whose `data` is the whole table, as LIBSVM reads it."""
    matrix = sparse.csr_matrix(np.ones_like(table))
    matrix.data = table.ravel()
    return matrix
