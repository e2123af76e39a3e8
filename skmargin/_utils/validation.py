"""Turn the caller's X, y and weights into clean arrays, leaving theirs untouched."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from skmargin._utils.typing import Array, Data

Method = TypeVar("Method", bound=Callable[..., Any])

_FLOATS = [np.float64, np.float32]


def all_or_nothing(fit: Method) -> Method:
    """Put the old model back if `fit` fails. It must replace arrays, not edit them."""

    @wraps(fit)
    def guarded(self: Any, *args: Any, **kwargs: Any) -> Any:
        before = self.__dict__.copy()
        try:
            return fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__ = before
            raise

    return cast(Method, guarded)


def forget_fit(estimator: Any) -> None:
    """Drop the public fitted attributes, so that none survives from an older fit."""
    for name in [name for name in vars(estimator) if name.endswith("_")]:
        delattr(estimator, name)


def check_features(estimator: Any, X: Data, *, reset: bool) -> Data:
    """Return X as a finite C-ordered array or canonical CSR, in float64 or float32.

    The result may be the caller's own object, so it is never written to.
    """
    if _is_clean(X) and not hasattr(estimator, "feature_names_in_"):
        # scikit-learn's checks take longer than a small fit or prediction does.
        if reset:
            estimator.n_features_in_ = X.shape[1]
        if X.shape[1] == estimator.n_features_in_:
            return X
    X = validate_data(
        estimator, X, reset=reset, accept_sparse="csr", dtype=_FLOATS, order="C"
    )
    if not sparse.issparse(X):
        return np.asarray(X)
    if not X.has_canonical_format:
        X = X.astype(np.float64)
        X.sum_duplicates()
    return X


def _is_clean(X: Data) -> bool:
    return (
        type(X) is np.ndarray
        and X.ndim == 2
        and X.size > 0
        and X.dtype in _FLOATS
        and X.flags.c_contiguous
        and bool(np.isfinite(np.einsum("ij->", X)))
    )


def as_dense(matrix: Data) -> Array:
    """Return a sparse or dense matrix as an array."""
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def check_labels(estimator: Any, y: Any, n_rows: int) -> Array:
    """Return y as a flat array of class labels, one for each row."""
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, "
            "but the target y is None."
        )
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biuU"):
        y = column_or_1d(y, warn=True)
        y = check_array(y, ensure_2d=False, dtype=None, input_name="y")
        check_classification_targets(y)
    if len(y) != n_rows:
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: "
            f"{[n_rows, len(y)]}"
        )
    return y


def encode_labels(y: Array) -> tuple[Array, Array]:
    """Return the sorted classes and each row's position among them."""
    classes = np.unique(y)
    if len(classes) < 2:
        raise ValueError(
            "The number of classes has to be greater than one; got 1 class."
        )
    return classes, np.searchsorted(classes, y)


def check_weights(sample_weight: Any, n_rows: int) -> Array:
    """Return a new float64 weight for each row. Negative weights count as zero."""
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(
        sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight"
    )
    if weights.shape != (n_rows,):
        raise ValueError(
            f"sample_weight.shape == {weights.shape}, expected {(n_rows,)}."
        )
    return np.maximum(weights, 0.0)


def class_multipliers(
    class_weight: Any, classes: Array, labels: Array, weights: Array
) -> Array:
    """Return each class's factor on the row weights. "balanced" counts by weight."""
    if class_weight is None:
        return np.ones(len(classes))
    if not isinstance(class_weight, Mapping):
        totals = np.bincount(labels, weights, len(classes))
        present = totals > 0
        factors = np.ones(len(classes))
        factors[present] = totals.sum() / (present.sum() * totals[present])
        return factors
    names = classes.tolist()
    unnamed = [name for name in names if name not in class_weight]
    # A fold may lack a class, so a spare key is a typo only if a class has no key.
    if unnamed and len(names) - len(unnamed) != len(class_weight):
        raise ValueError(f"The classes, {unnamed}, are not in class_weight.")
    factors = np.array([class_weight.get(name, 1.0) for name in names], dtype=float)
    if not (np.isfinite(factors) & (factors >= 0)).all():
        raise ValueError(
            f"class_weight must hold finite weights of at least 0; got {class_weight}."
        )
    return factors


def require_two_classes(labels: Array, weights: Array) -> None:
    """Refuse weights that leave fewer than two classes."""
    left = np.count_nonzero(np.bincount(labels, weights))
    if left == 0:
        raise ValueError(
            "Invalid input - all samples have zero or negative weights. "
            "At least two classes need a weight above zero."
        )
    if left == 1:
        raise ValueError(
            "Invalid input - all samples with positive weights belong to the same "
            "class. At least two classes need a weight above zero."
        )
