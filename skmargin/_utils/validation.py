"""Turn the caller's X, y and weights into clean arrays, leaving theirs untouched.

scikit-learn's checks take longer than a small fit or prediction does. So input that is
plainly valid goes past them, and they word the errors for all the rest.
"""

import math
import sys
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, cast

import numpy as np
from scipy import sparse
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d, validate_data

from skmargin._utils.sparse_structure import check_structure
from skmargin._utils.typing import Array, Data

_FLOATS = [np.float64, np.float32]


def all_or_nothing[Method: Callable[..., Any]](fit: Method) -> Method:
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
    if sparse.issparse(X):
        check_structure(X)
    table, names = _plain_table(X)
    if table is not None:
        if reset:
            _record_columns(estimator, table.shape[1], names)
            return table
        known = getattr(estimator, "feature_names_in_", None)
        if table.shape[1] == estimator.n_features_in_ and names == (
            None if known is None else known.tolist()
        ):
            return table
    X = validate_data(
        estimator, X, reset=reset, accept_sparse="csr", dtype=_FLOATS, order="C"
    )
    if not sparse.issparse(X):
        return np.asarray(X)
    if not _is_canonical(X):
        X = X.astype(np.float64)
        X.prune()
        X.sum_duplicates()
    return X


def _plain_table(X: Data) -> tuple[Data | None, list[str] | None]:
    """Return X in its clean form and its column names, or None if in any doubt."""
    names = None
    if type(X) is not np.ndarray:
        if sparse.issparse(X):
            plain = X.format == "csr" and X.dtype in _FLOATS and min(X.shape) > 0
            return X if plain and _is_canonical(X) and _finite(X.data) else None, None
        if type(X) is not getattr(sys.modules.get("pandas"), "DataFrame", None):
            return None, None
        X, names = _plain_frame(X)
    if X is None or X.ndim != 2 or not X.size or not _is_numeric(X.dtype):
        return None, None
    X = np.ascontiguousarray(X, np.float32 if X.dtype == np.float32 else np.float64)
    return X if _finite(X) else None, names


def _plain_frame(frame: Any) -> tuple[Array | None, list[str] | None]:
    dtypes, names = set(frame.dtypes.tolist()), frame.columns.tolist()
    name_types = set(map(type, names))
    if not (
        name_types in ({str}, {int})
        and len(set(names)) == len(names)
        and all(map(_is_numeric, dtypes))
    ):
        return None, None
    values = frame.to_numpy(np.result_type(*dtypes))
    return values, names if str in name_types else None


def _record_columns(estimator: Any, count: int, names: list[str] | None) -> None:
    estimator.n_features_in_ = count
    if names is None:
        vars(estimator).pop("feature_names_in_", None)
    else:
        estimator.feature_names_in_ = np.array(names, dtype=object)


def _is_numeric(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "fiub" and dtype.itemsize <= 8


def _is_canonical(X: Data) -> bool:
    return X.indptr[-1] == len(X.data) and X.has_canonical_format


def _finite(values: Array) -> bool:
    """Whether the sum is finite. Unlike `sum`, `einsum` overflows in silence."""
    return math.isfinite(np.einsum("i->", values.ravel()))


def as_dense(matrix: Data) -> Array:
    """Return a sparse or dense matrix as an array."""
    return matrix.toarray() if sparse.issparse(matrix) else np.asarray(matrix)


def check_labels(estimator: Any, y: Any, n_rows: int) -> Array:
    """Return y as a flat array of class labels, one for each row."""
    labels = _required(estimator, y)
    if not (labels.shape == (n_rows,) and _are_plain_labels(labels)):
        labels = _checked_column(y, n_rows, None)
        check_classification_targets(labels)
    return labels


def _are_plain_labels(y: Array) -> bool:
    if y.dtype.kind == "f":
        return bool(((np.rint(y) == y) & (np.abs(y) < np.float64(2**53))).all())
    if y.dtype.kind == "O":
        return set(map(type, y.tolist())) == {str}
    return y.dtype.kind in "biuU"


def check_targets(estimator: Any, y: Any, n_rows: int) -> Array:
    """Return y as a flat, finite float64 array of regression targets.

    The result may be the caller's own array, so it is never written to.
    """
    targets = _plain_column(_required(estimator, y), n_rows)
    return _checked_column(y, n_rows, np.float64) if targets is None else targets


def _required(estimator: Any, y: Any) -> Array:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, "
            "but the target y is None."
        )
    return np.asarray(y)


def _plain_column(values: Array, n_rows: int) -> Array | None:
    """Return a finite float64 for each row, or None if in any doubt."""
    if values.shape != (n_rows,) or not _is_numeric(values.dtype):
        return None
    values = np.ascontiguousarray(values, np.float64)
    return values if _finite(values) else None


def _checked_column(y: Any, n_rows: int, dtype: type | None) -> Array:
    y = column_or_1d(y, warn=True)
    y = check_array(y, ensure_2d=False, dtype=dtype, order="C", input_name="y")
    if len(y) != n_rows:
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: "
            f"{[n_rows, len(y)]}"
        )
    return y


def encode_labels(y: Array) -> tuple[Array, Array]:
    """Return the sorted classes and each row's position among them."""
    if y.dtype.kind in "OU":  # strings are far quicker to hash than to sort
        classes = np.array(sorted(set(y.tolist())), dtype=y.dtype)
    else:
        ordered = np.sort(y)
        classes = np.concatenate(
            [ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]]
        )
    if len(classes) < 2:
        raise ValueError(
            "The number of classes has to be greater than one; got 1 class."
        )
    return classes, classes.searchsorted(y)


def check_weights(sample_weight: Any, n_rows: int) -> Array:
    """Return a new float64 weight for each row. Negative weights count as zero."""
    if sample_weight is None:
        return np.ones(n_rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    weights = _plain_column(np.asarray(sample_weight), n_rows)
    if weights is None:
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
