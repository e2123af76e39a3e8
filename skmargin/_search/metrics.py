"""The commonest metrics, for many points at once.

On small data scikit-learn's checks of a metric's input take longer than a fit. These
follow its arithmetic step by step, so that ties between points stay ties, and they
leave to it any input on which it would warn or fail.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from skmargin._utils.typing import Array

# Maps a method's name to its output for each point. Classes are given by position.
type Respond = Callable[[str], Array]


def quick_scores(
    name: Any, respond: Respond, y: Any, params: dict[str, Any], classes: Array | None
) -> Array | None:
    """Return each point's score by the scorer called `name`, or None to defer to it."""
    metrics = _REGRESSION if classes is None else _CLASSIFICATION
    if (
        not isinstance(name, str)
        or name not in metrics
        or set(params) - {"sample_weight"}
    ):
        return None
    y, weights = np.asarray(y), params.get("sample_weight")
    if y.ndim != 1 or len(y) < 2:
        return None
    if weights is not None:
        weights = np.asarray(weights)
        if not (_is_plain(weights) and weights.shape == y.shape):
            return None
        if weights.min() < 0 or not weights.any():
            return None
        weights = weights.astype(np.float64)
    if classes is None:
        if not _is_plain(y):
            return None
        return _REGRESSION[name](y.astype(np.float64), respond("predict"), weights)
    positions = {label: at for at, label in enumerate(classes.tolist())}
    truth = np.array([positions.get(label, -1) for label in y.tolist()])
    if truth.min() < 0:
        return None
    if name != "accuracy" and not np.bincount(truth, weights, len(classes)).all():
        return None
    if name in ("f1", "roc_auc") and len(classes) != 2:
        return None
    if name == "f1" and positions.get(1) != 1:
        return None
    method = "decision_function" if name == "roc_auc" else "predict"
    return _CLASSIFICATION[name](truth, respond(method), weights)


def _is_plain(values: Array) -> bool:
    """Whether scikit-learn would compute with these in float64."""
    wide = values.dtype.kind in "iu" or values.dtype == np.float64
    return wide and bool(np.isfinite(values).all())


def _mean(values: Array, weights: Array | None) -> Array:
    values = np.ascontiguousarray(values)  # so that each row is summed pairwise
    if weights is None:
        return values.sum(axis=-1) / values.shape[-1]
    return (values * weights).sum(axis=-1) / weights.sum()


def _accuracy(truth: Array, predicted: Array, weights: Array | None) -> Array:
    return _mean(predicted == truth, weights)


def _class_totals(labels: Array, weights: Any, n_classes: int) -> Array:
    """Return the weight of each class in each row of `labels`."""
    keys = labels + n_classes * np.arange(len(labels))[:, None]
    weights = np.broadcast_to(1.0 if weights is None else weights, labels.shape)
    totals = np.bincount(keys.ravel(), weights.ravel(), len(labels) * n_classes)
    return totals.reshape(len(labels), n_classes)


def _hits(truth: Array, predicted: Array, weights: Array | None) -> Array:
    right = (predicted == truth) * (1.0 if weights is None else weights)
    return _class_totals(predicted, right, truth.max() + 1)


def _recalls(truth: Array, predicted: Array, weights: Array | None) -> Array:
    return _hits(truth, predicted, weights) / np.bincount(truth, weights)


def _f1s(truth: Array, predicted: Array, weights: Array | None) -> Array:
    true = np.bincount(truth, weights)
    claimed = _class_totals(predicted, weights, len(true))
    return 2 * _hits(truth, predicted, weights) / (true + claimed)


def _roc_auc(truth: Array, values: Array, weights: Array | None) -> Array:
    weights = np.ones(len(truth)) if weights is None else weights
    used = weights > 0
    gains = np.array([(1 - truth) * weights, truth * weights])[:, used]
    areas = []
    for scores in values[:, used]:
        order = np.argsort(-scores, kind="stable")
        scores = scores[order]
        ends = np.ones(len(scores), bool)
        ends[:-1] = scores[1:] != scores[:-1]
        counts = gains[:, order].cumsum(axis=1)[:, ends]
        steps = counts[:, 1:] - counts[:, :-1]
        corners = np.ones(counts.shape[1], bool)
        corners[1:-1] = (steps[:, 1:] != steps[:, :-1]).any(axis=0)
        false, true = np.hstack([_ORIGIN, counts[:, corners] / counts[:, -1:]])
        areas.append(((false[1:] - false[:-1]) * (true[1:] + true[:-1]) / 2).sum())
    return np.array(areas)


def _mean_error(power: int, y: Array, predicted: Array, weights: Array | None) -> Array:
    return _mean(np.abs(y - predicted) ** power, weights)


def _r2(y: Array, predicted: Array, weights: Array | None) -> Array | None:
    factors = 1.0 if weights is None else weights
    total = (factors * (y - _mean(y, weights)) ** 2).sum()
    errors = np.ascontiguousarray(factors * (y - predicted) ** 2).sum(axis=1)
    return 1 - errors / total if total else None


_ORIGIN = np.zeros((2, 1))
_CLASSIFICATION: dict[str, Callable[..., Array]] = {
    "accuracy": _accuracy,
    "balanced_accuracy": lambda *data: _recalls(*data).mean(axis=1),
    "f1": lambda *data: _f1s(*data)[:, 1],
    "f1_macro": lambda *data: _f1s(*data).mean(axis=1),
    "roc_auc": _roc_auc,
}
_REGRESSION: dict[str, Callable[..., Array | None]] = {
    "r2": _r2,
    "neg_mean_absolute_error": lambda *data: -_mean_error(1, *data),
    "neg_mean_squared_error": lambda *data: -_mean_error(2, *data),
    "neg_root_mean_squared_error": lambda *data: -np.sqrt(_mean_error(2, *data)),
}
