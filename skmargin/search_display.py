"""Draw a search's scores as a heat map."""

from numbers import Real
from typing import Any, Self

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skmargin._inspection.plotting import INK, axes_or_new
from skmargin._utils.typing import Array

_MOST_NUMBERED = 10  # cells along a side; beyond this the numbers would overlap


class SearchDisplay:
    """A heat map of a search's mean test scores over two parameters.

    Make one with :meth:`from_estimator`.

    Parameters
    ----------
    scores : ndarray of shape (n_y_values, n_x_values)
        The score of each cell. NaN where nothing was tried, or every fit failed.
    x_name, y_name : str
        The parameters along the axes.
    x_values, y_values : list
        Their values.
    best : tuple of int
        Row and column of the best point.
    best_label : str
        What the legend says of it.
    score_label : str
        What the colour bar says.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.
    im_ : matplotlib AxesImage
        The heat map.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skmargin import KernelSVCCV, SearchDisplay
    >>> search = KernelSVCCV().fit(*load_iris(return_X_y=True))
    >>> display = SearchDisplay.from_estimator(search)
    >>> display.x_name, display.y_name, display.scores.shape
    ('gamma', 'C', (5, 5))
    """

    def __init__(
        self,
        *,
        scores: Array,
        x_name: str,
        y_name: str,
        x_values: list[Any],
        y_values: list[Any],
        best: tuple[int, int],
        best_label: str = "Best",
        score_label: str = "Mean test score",
    ) -> None:
        self.scores = scores
        self.x_name = x_name
        self.y_name = y_name
        self.x_values = x_values
        self.y_values = y_values
        self.best = best
        self.best_label = best_label
        self.score_label = score_label

    @classmethod
    def from_estimator(
        cls,
        search: Any,
        *,
        x: str | None = None,
        y: str | None = None,
        metric: str | None = None,
        ax: Any = None,
    ) -> Self:
        """Draw a fitted search. A cell shows the best score over any other parameters.

        Parameters
        ----------
        search : KernelSVCCV or GridSearchCV, or a pipeline that ends in one
            The fitted search.
        x, y : str, default=None
            The parameters along the axes, with or without a pipeline's prefix. By
            default, those with the most values.
        metric : str, default=None
            Which of several scorers to draw. By default, the one that `refit` names.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : SearchDisplay
            The drawn display.
        """
        while isinstance(search, Pipeline):
            search = search[-1]
        check_is_fitted(
            search,
            "cv_results_",
            msg="SearchDisplay needs a fitted KernelSVCCV or GridSearchCV, and this "
            "%(name)s has no cv_results_.",
        )
        metric, means, best = _scores(search, metric)
        points = search.cv_results_["params"]
        names = _short_names(points)
        columns = {
            short: [point.get(name, "unset") for point in points]
            for name, short in names.items()
        }
        x, y = _choose_axes(columns, names.get(x, x), names.get(y, y))
        x_values, across = _positions(columns.get(x, [""] * len(points)))
        y_values, up = _positions(columns.get(y, [""] * len(points)))
        scores = np.full((len(y_values), len(x_values)), np.nan)
        np.fmax.at(scores, (up, across), means)

        varied = [name for name in columns if _count(columns[name]) > 1]
        hidden = ", ".join(name for name in varied if name not in (x, y))
        where = ", ".join(
            f"{name}={_text(value)}"
            for full, value in points[best].items()
            if (name := names[full]) in varied
        )
        return cls(
            scores=scores,
            x_name=x,
            y_name=y,
            x_values=x_values,
            y_values=y_values,
            best=(up[best], across[best]),
            best_label=f"Best: {means[best]:.4g}" + (f" at {where}" if where else ""),
            score_label=f"Mean test {metric}"
            + (f", best over {hidden}" if hidden else ""),
        ).plot(ax)

    def plot(self, ax: Any = None) -> Self:
        """Draw the display.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.

        Returns
        -------
        display : SearchDisplay
            This display.
        """
        self.ax_ = ax = axes_or_new(ax)
        self.figure_ = ax.figure
        # A few poor cells would otherwise leave all the good ones the same colour.
        floor = np.nanquantile(self.scores, 0.2)
        floor = floor if floor < np.nanmax(self.scores) else None
        self.im_ = ax.imshow(
            self.scores, "viridis", origin="lower", aspect="auto", vmin=floor
        )
        self.figure_.colorbar(self.im_, ax=ax, label=self.score_label, extend="min")
        ax.set(xlabel=self.x_name, ylabel=self.y_name)
        for axis, values in (ax.xaxis, self.x_values), (ax.yaxis, self.y_values):
            ticks = range(0, len(values), -(-len(values) // _MOST_NUMBERED))
            axis.set_ticks(ticks, [_text(values[at]) for at in ticks])
        if sum(len(label.get_text()) for label in ax.get_xticklabels()) > 40:
            ax.tick_params("x", labelrotation=45)
        if max(self.scores.shape) <= _MOST_NUMBERED:
            for row, column in np.argwhere(np.isfinite(self.scores)):
                score = self.scores[row, column]
                colour = INK if self.im_.norm(score) > 0.5 else "white"
                ax.text(column, row, f"{score:.3f}", c=colour, ha="center", va="center")
        row, column = self.best
        ax.bar(  # a frame around the best cell
            column,
            height=0.9,
            width=0.9,
            bottom=row - 0.45,
            fill=False,
            edgecolor=INK,
            linewidth=2.5,
            label=self.best_label,
        )
        ax.set(xlim=self.im_.get_extent()[:2], ylim=self.im_.get_extent()[2:])
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
        return self


def _scores(search: Any, metric: str | None) -> tuple[str, Array, int]:
    """Return the metric's name, its mean scores and the best point's position."""
    results, prefix = search.cv_results_, "mean_test_"
    metrics = [key.removeprefix(prefix) for key in results if key.startswith(prefix)]
    chosen_by = metrics[0] if len(metrics) == 1 else search.refit
    metric = metric or chosen_by
    if metric not in metrics:
        raise ValueError(f"Pass one of this search's scorers as metric: {metrics}.")
    best = results[f"rank_test_{metric}"].argmin()
    if metric == chosen_by:  # a callable refit may choose another point
        best = search.best_index_ if hasattr(search, "best_index_") else best
    return metric, results[prefix + metric], int(best)


def _short_names(points: list[dict[str, Any]]) -> dict[Any, str]:
    """Map each parameter to its name without a step's prefix, where that is unique."""
    ends = {name: name.split("__")[-1] for point in points for name in point}
    taken = list(ends.values())
    return {name: end if taken.count(end) == 1 else name for name, end in ends.items()}


def _choose_axes(
    columns: dict[str, list[Any]], x: str | None, y: str | None
) -> tuple[str, str]:
    given = [name for name in (x, y) if name is not None]
    if len(set(given) & set(columns)) < len(given):
        raise ValueError(
            f"x and y must be two different parameters out of {list(columns)}; "
            f"got {x!r} and {y!r}."
        )
    spare = [name for name in columns if name not in given]
    spare.sort(key=lambda name: (-_count(columns[name]), name == "degree"))
    spare = sorted(spare[: 2 - len(given)])  # C goes up, and gamma across
    x = x or (spare.pop() if spare else "")
    return x, y or (spare.pop() if spare else "")


def _positions(column: list[Any]) -> tuple[list[Any], list[int]]:
    """Return the distinct values, numbers first and sorted, and each entry's place."""
    # Values may be dictionaries or arrays, which can be neither hashed nor compared.
    keys = [value if isinstance(value, Real) else repr(value) for value in column]
    distinct: dict[Any, Any] = dict(zip(keys, column, strict=True))
    order = sorted(distinct, key=lambda key: np.inf if isinstance(key, str) else key)
    return [distinct[key] for key in order], [order.index(key) for key in keys]


def _count(column: list[Any]) -> int:
    return len(_positions(column)[0])


def _text(value: Any) -> str:
    if isinstance(value, (float, np.floating)):
        return f"{float(f'{value:.3g}'):g}"  # three digits, yet 1000 and not 1e+03
    return getattr(value, "__name__", str(value))
