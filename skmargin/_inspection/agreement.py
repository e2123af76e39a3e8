"""Check that a converted model answers as its source does."""

import copy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import is_regressor

from skmargin._utils.rows import count_rows, take_rows
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import as_dense

_ROWS = 16
_TOLERANCE = 1e-6  # as a share of the values' range
_PROBABILITY_TOLERANCE = 0.01  # LIBSVM stops its coupling early, even for two classes


def check_agreement(
    source: Any, result: Any, vectors: Data | None, probabilities: bool = True
) -> None:
    """Raise unless both give the same answers, near the support vectors if any."""
    rows = _probes(source, vectors)
    source, result = _plain(source), _plain(result)
    expected, found = _values(source, rows), _values(result, rows)
    # Values can all be near 0, as at a one-class boundary, and still carry rounding.
    floor = min(1.0, abs(as_dense(getattr(source, "dual_coef_", 0))).sum())
    allowed = _TOLERANCE * (np.ptp(expected, axis=0) + floor) + 1e-12 * abs(expected)
    gaps = abs(found - expected)
    differs = None
    if not (gaps <= allowed).all():
        differs = f"values differ by up to {gaps.max():.2g}"
    elif not is_regressor(source):
        clear = (abs(expected) > allowed).all(axis=1)
        if (source.predict(rows) != result.predict(rows))[clear].any():
            differs = "labels differ"
    if probabilities and hasattr(result, "predict_proba") and not differs:
        both = np.array([model.predict_proba(rows) for model in (source, result)])
        # Ours may raise the predicted class until it ties with the likeliest.
        tied = (np.diff(np.sort(both)[..., -2:]) < _TOLERANCE).any(axis=(0, 2))
        gap = abs(both[0] - both[1])[~tied].max(initial=0)
        if not gap <= _PROBABILITY_TOLERANCE:
            differs = f"probabilities differ by up to {gap:.2g}"
    if differs:
        raise ValueError(
            f"A {type(result).__name__} cannot reproduce this {type(source).__name__}: "
            f"on test rows their {differs}. Either the model was changed after its "
            "fit, or scikit-learn's sums lose their precision on features far from "
            "zero; then fit again with a StandardScaler in front."
        )


def _probes(source: Any, vectors: Data | None) -> Data:
    """Return a few support vectors and points between them, or else random rows."""
    if vectors is None or not (count := count_rows(vectors)):
        return np.random.default_rng(0).random((_ROWS, source.n_features_in_))
    rows = take_rows(vectors, np.linspace(0, count - 1, min(count, _ROWS), dtype=int))
    if callable(source.kernel):  # only the kernel knows what else is a valid row
        return rows
    between = (rows + 2 * rows[::-1]) / 3
    if sparse.issparse(rows):
        return sparse.vstack([rows, between], format="csr")
    return np.vstack([rows, between])


def _plain(model: Any) -> Any:
    """Return a shallow copy that takes unnamed columns and gives each pair's value."""
    model = copy.copy(model)
    vars(model).pop("feature_names_in_", None)
    if hasattr(model, "decision_function_shape"):
        model.set_params(decision_function_shape="ovo", break_ties=False)
    return model


def _values(model: Any, rows: Data) -> Array:
    method = model.predict if is_regressor(model) else model.decision_function
    return as_dense(method(rows)).reshape(count_rows(rows), -1)
