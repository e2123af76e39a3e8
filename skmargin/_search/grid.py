"""The grid of KernelSVCCV: the user's values, or defaults scaled to the data."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from skmargin._kernels.kernel import WITH_DEGREE, WITH_GAMMA
from skmargin._utils.parameters import Rule, check_value
from skmargin._utils.typing import Array, Data

_DEFAULT_COUNT = 5
_DEFAULT_DEGREES = (2, 3, 4)
_BY_DOT_PRODUCT = (*WITH_DEGREE, "sigmoid")


def make_grid(
    search: Any, rules: dict[str, Rule], X: Data, weights: Array
) -> dict[str, list[Any]]:
    """Return the values of each parameter that the kernel uses."""
    kind = search.kernel

    def axis(name: str, default: Any) -> list[Any]:
        given = getattr(search, name + "s")
        if given is None or (isinstance(given, Integral) and name != "degree"):
            count = _DEFAULT_COUNT if given is None else max(int(given), 0)
            values = list(default(count))
        elif isinstance(given, Iterable) and not isinstance(given, str):
            values = list(given)
        else:
            values = [given]
        if not values:
            raise ValueError(f"The grid is empty: {name}s={given!r} holds no value.")
        for value in values:
            check_value(search, name + "s", value, rules[name])
        return [
            value.item() if isinstance(value, np.generic) else value for value in values
        ]

    def default_Cs(count: int) -> Iterable[float]:
        # The linear kernel has no gamma to take up the scale of the data.
        scale = 1 / _mean_square(X, weights, True) if kind == "linear" else 1
        return _spaced(0.1, 1000, count) * scale

    def default_gammas(count: int) -> Iterable[float]:
        if kind in _BY_DOT_PRODUCT:
            return _spaced(1 / 8, 2, count) / _mean_square(X, weights, False)
        size = _mean_square(X, weights, True)
        if kind != "rbf":  # laplacian and chi2 distances grow like the features
            size = math.sqrt(size * X.shape[1])
        return _spaced(1 / 16, 16, count) / size

    grid = {"C": axis("C", default_Cs)}
    if kind in WITH_DEGREE:
        grid["degree"] = axis("degree", lambda count: _DEFAULT_DEGREES)
    if kind in WITH_GAMMA:
        grid["gamma"] = axis("gamma", default_gammas)
    return grid


def parameters_on_edge(grid: dict[str, list[Any]], best: dict[str, Any]) -> list[str]:
    """Name the parameters whose best value is the least or greatest of several."""
    edges = []
    for name, values in grid.items():
        numbers = sorted({value for value in values if not isinstance(value, str)})
        end_of_range = best[name] == math.inf or (name == "degree" and best[name] <= 1)
        if (
            len(numbers) > 1
            and best[name] in (numbers[0], numbers[-1])
            and not end_of_range
        ):
            edges.append(name)
    return edges


def _spaced(low: float, high: float, count: int) -> Any:
    if count == 1:
        return np.array([math.sqrt(low * high)])
    return np.geomspace(low, high, count)


def _mean_square(X: Data, weights: Array, centred: bool) -> float:
    """Return the rows' weighted mean squared distance from their mean, or from 0."""
    used = np.flatnonzero(weights)
    shares = weights[used] / weights.sum()
    if sparse.issparse(X):
        rows = X[used].tocoo()
        columns = np.unique(rows.col, return_inverse=True)[1]
        values, entry_shares = rows.data.astype(np.float64), shares[rows.row]
        means = np.bincount(columns, entry_shares * values) * centred
        zero_shares = np.maximum(1 - np.bincount(columns, entry_shares), 0)
        zero_shares[np.bincount(columns) == len(used)] = 0
        size = entry_shares @ (values - means[columns]) ** 2 + zero_shares @ means**2
    else:
        rows = X[used].astype(np.float64, copy=False)
        if centred:
            rows -= rows[0].copy()  # so that a constant column is exactly 0
            rows -= shares @ rows
        size = shares @ np.einsum("ij,ij->i", rows, rows)
    return float(size) if size > 0 else 1.0
