"""Draw a search's scores over two of its parameters."""

from typing import Any, Self

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from skmargin._inspection.axes import MOST_LABELS, as_text, label_ranks, place, ranked
from skmargin._inspection.plotting import INK, axes_or_new
from skmargin._inspection.search_results import UNSET, read_results
from skmargin._utils.typing import Array

_SPARSEST_GRID = 4  # cells for each candidate


class SearchDisplay:
    """A search's mean test scores over two parameters.

    Make one with :meth:`from_estimator`. A grid is drawn as a heat map, and a
    randomised search as points.

    Parameters
    ----------
    scores : ndarray of shape (n_y_values, n_x_values) or (n_candidates,)
        The score of each cell or point. NaN where nothing was tried, or a fit failed.
    x_name, y_name : str
        The parameters along the axes.
    x_values, y_values : list
        Their values: one for each column and row, or for each point.
    best : tuple of int
        Index of the best candidate in `scores`.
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
    im_ : matplotlib AxesImage or PathCollection
        The heat map, or the points.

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
        best: tuple[int, ...],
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
        iteration: int | None = None,
        ax: Any = None,
    ) -> Self:
        """Draw a fitted search. A cell shows the best score over any other parameters.

        Parameters
        ----------
        search : fitted search, or a pipeline that ends in one
            Any search with `cv_results_`.
        x, y : str, default=None
            The parameters along the axes, with or without a pipeline's prefix. By
            default, those with the most values.
        metric : str, default=None
            Which of several scorers to draw. By default, the one that `refit` names.
        iteration : int, default=None
            Which round of a halving search to draw, counted from 0, or from -1 for the
            last. By default the first, which has every candidate.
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
            msg="SearchDisplay needs a fitted search, and this %(name)s has no "
            "cv_results_.",
        )
        tried = read_results(search, metric, iteration)
        columns, means = tried.columns, tried.means
        x, y = _choose_axes(columns, tried.names.get(x, x), tried.names.get(y, y))
        varied = [name for name in columns if _count(columns[name]) > 1]
        hidden = ", ".join(name for name in varied if name not in (x, y))
        where = ", ".join(
            f"{name}={as_text(columns[name][tried.best])}"
            for name in varied
            if columns[name][tried.best] is not UNSET
        )
        score_label = f"Mean test {tried.metric}"
        blank = [""] * len(means)
        x_values, y_values = columns.get(x, blank), columns.get(y, blank)
        scores = means
        best: tuple[int, ...] = (tried.best,)
        # A grid of mostly blank cells is a sample, whichever search drew it.
        is_grid = _count(x_values) * _count(y_values) <= _SPARSEST_GRID * len(means)
        if is_grid and not hasattr(search, "param_distributions"):
            (x_values, across), (y_values, up) = ranked(x_values), ranked(y_values)
            scores = np.full((len(y_values), len(x_values)), np.nan)
            np.fmax.at(scores, (up, across), means)
            best = (up[tried.best], across[tried.best])
            score_label += f", best over {hidden}" if hidden else ""
        return cls(
            scores=scores,
            x_name=x,
            y_name=y,
            x_values=x_values,
            y_values=y_values,
            best=best,
            best_label=tried.verdict + (f" at {where}" if where else ""),
            score_label=score_label + tried.round_label,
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
        # A few poor scores would otherwise leave all the good ones the same colour.
        floor = np.nanquantile(self.scores, 0.2)
        floor = floor if floor < np.nanmax(self.scores) else None
        ax.set(xlabel=self.x_name, ylabel=self.y_name)
        draw = self._draw_cells if self.scores.ndim == 2 else self._draw_points
        self.im_ = draw(ax, floor)
        self.figure_.colorbar(self.im_, ax=ax, label=self.score_label, extend="min")
        if sum(len(label.get_text()) for label in ax.get_xticklabels()) > 50:
            ax.tick_params("x", labelrotation=45)
        ax.legend(loc="lower left", bbox_to_anchor=(0, 1), frameon=False)
        return self

    def _draw_cells(self, ax: Any, floor: float | None) -> Any:
        image = ax.imshow(
            self.scores, "viridis", origin="lower", aspect="auto", vmin=floor
        )
        label_ranks(ax.xaxis, self.x_values)
        label_ranks(ax.yaxis, self.y_values)
        if max(self.scores.shape) <= MOST_LABELS:
            for row, column in np.argwhere(np.isfinite(self.scores)):
                score = self.scores[row, column]
                colour = INK if image.norm(score) > 0.5 else "white"
                text = f"{score:.3f}" if 0.01 <= abs(score) < 10 else f"{score:.3g}"
                ax.text(column, row, text, c=colour, ha="center", va="center")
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
        ax.set(xlim=image.get_extent()[:2], ylim=image.get_extent()[2:])
        return image

    def _draw_points(self, ax: Any, floor: float | None) -> Any:
        across = place(ax, "x", self.x_values)
        if self.y_name:
            up = place(ax, "y", self.y_values)
        else:
            up = self.scores
            ax.set_ylabel(self.score_label)
        failed = np.isnan(self.scores)
        order = np.argsort(self.scores)[: np.count_nonzero(~failed)]  # the best on top
        dots = ax.scatter(
            across[order],
            up[order],
            70 * min(1, 100 / len(order)) ** 0.5,
            self.scores[order],
            cmap="viridis",
            vmin=floor,
            edgecolors=INK,
            linewidths=0.4,
        )
        ring = {"facecolors": "none", "edgecolors": INK, "linewidths": 2}
        ax.scatter(across[self.best], up[self.best], 260, label=self.best_label, **ring)
        if failed.any() and self.y_name:
            ax.scatter(across[failed], up[failed], c="grey", marker="x", label="Failed")
        return dots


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


def _count(column: list[Any]) -> int:
    return len(ranked(column)[0])
