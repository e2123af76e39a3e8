"""The grid of a search: the user's values, or defaults scaled to the data."""

import math
from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np

from skmargin._kernels.kernel import WITH_DEGREE, WITH_GAMMA
from skmargin._kernels.points import Layout, Points
from skmargin._utils.distinct import Distinct
from skmargin._utils.parameters import Rule, check_value
from skmargin._utils.typing import Data

_DEFAULT_COUNT = 5
_DEFAULT_DEGREES = (2, 3, 4)
_BY_DOT_PRODUCT = (*WITH_DEGREE, "sigmoid")


def make_grid(
    search: Any, rules: dict[str, Rule], X: Data, distinct: Distinct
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
        scale = 1 / _mean_square(X, distinct, True) if kind == "linear" else 1
        return _spaced(0.1, 1000, count) * scale

    def default_gammas(count: int) -> Iterable[float]:
        if kind in _BY_DOT_PRODUCT:
            return _spaced(1 / 8, 2, count) / _mean_square(X, distinct, False)
        size = _mean_square(X, distinct, True)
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


def _mean_square(X: Data, distinct: Distinct, centred: bool) -> float:
    """Return the rows' weighted mean squared distance from their mean, or from 0."""
    points = Points(X, Layout.choose(X, distinct.rows, centred))
    shares = distinct.weights / distinct.weights.sum()
    size = shares @ points.norms[distinct.rows]
    if centred:
        mean = points.combine(distinct.rows, shares, np.float64)
        size -= mean @ mean
    return float(size) if size > 0 else 1.0
