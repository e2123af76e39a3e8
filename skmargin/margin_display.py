"""Draw a model's boundary, margins and support vectors in the plane."""

import copy
from itertools import combinations, cycle
from typing import Any, Self

import numpy as np
from sklearn.base import is_classifier, is_outlier_detector
from sklearn.pipeline import Pipeline
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from skmargin._inspection.plotting import COLOURS, INK, axes_or_new
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import as_dense, check_labels

_MARKERS = "os^vPX"  # one fewer than the colours, so that 42 classes look different
_BOUNDARY = {"color": INK, "linewidth": 1.5, "linestyle": "solid"}
_MARGIN = {"color": INK, "linewidth": 0.8, "linestyle": "dashed"}
_EDGE = 0.9
_ROOMY = 200  # markers that fit at full size


class MarginDisplay:
    """The points, boundary, margins and support vectors of a model of two features.

    Make one with :meth:`from_estimator`. Everything is drawn from each class's *lead*:
    its least decision value against any other class. The boundary is where a lead is
    0, and an SVM's margin is where it is 1. A one-class SVM's classes are its outliers
    and its inliers.

    Parameters
    ----------
    xx0, xx1 : ndarray of shape (grid_resolution, grid_resolution)
        The grid, as :func:`numpy.meshgrid` gives it.
    leads : ndarray of shape (n_classes, grid_resolution, grid_resolution)
        Each class's lead on the grid.
    points : ndarray of shape (n_samples, 2)
        The rows to draw.
    y : ndarray of shape (n_samples,)
        Their labels.
    classes : ndarray of shape (n_classes,)
        The labels, in the order of `leads`.
    support : ndarray of shape (n_samples,)
        Whether each row is a support vector, or is kept by a kernel perceptron.
    inside : ndarray of shape (n_samples,) or None
        Whether each row is inside its margin or beyond the boundary. None for a
        perceptron.
    feature_names : sequence of two str
        Names for the axes.
    one_class : bool, default=False
        Whether the model is a one-class SVM, which has a boundary but no margin.

    Attributes
    ----------
    ax_ : matplotlib Axes
        The axes drawn on.
    figure_ : matplotlib Figure
        Their figure.
    boundaries_, margins_ : list of matplotlib ContourSet
        The solid and the dashed lines.

    Examples
    --------
    >>> from skmargin import KernelSVC, MarginDisplay
    >>> X, y = [[0, 0], [1, 1], [3, 3], [4, 4]], [0, 0, 1, 1]
    >>> model = KernelSVC(kernel="linear").fit(X, y)
    >>> MarginDisplay.from_estimator(model, X, y).support
    array([False,  True,  True, False])
    """

    def __init__(
        self,
        *,
        xx0: Array,
        xx1: Array,
        leads: Array,
        points: Array,
        y: Array,
        classes: Array,
        support: Array,
        inside: Array | None,
        feature_names: Any,
        one_class: bool = False,
    ) -> None:
        self.xx0 = xx0
        self.xx1 = xx1
        self.leads = leads
        self.points = points
        self.y = y
        self.classes = classes
        self.support = support
        self.inside = inside
        self.feature_names = feature_names
        self.one_class = one_class

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Data,
        y: Any = None,
        *,
        grid_resolution: int = 300,
        ax: Any = None,
        legend: bool = True,
    ) -> Self:
        """Draw a fitted model over its data.

        Parameters
        ----------
        estimator : fitted estimator
            One of this package's classifiers or its one-class SVM, or a pipeline or
            search that ends in one.
        X : array-like or sparse matrix of shape (n_samples, 2)
            The rows to draw. Support vectors are marked only if these are the training
            rows, in their order. A data frame's columns name the axes.
        y : array-like of shape (n_samples,), default=None
            Their labels. For a one-class SVM they are 1 for an inlier and -1 for an
            outlier, and None takes the model's predictions.
        grid_resolution : int, default=300
            Points along each side of the grid on which the model is evaluated.
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        legend : bool, default=True
            Whether to put a legend beside the axes.

        Returns
        -------
        display : MarginDisplay
            The drawn display.
        """
        points = as_dense(check_array(X, accept_sparse=True, dtype=np.float64))
        if points.shape[1] != 2:
            raise ValueError(
                f"MarginDisplay needs exactly 2 features, and X has {points.shape[1]}. "
                "Fit a model on two columns, or on PCA(2).fit_transform(X), and pass "
                "that model with those two features."
            )
        if grid_resolution < 2:
            raise ValueError(f"grid_resolution must be >= 2; got {grid_resolution}.")
        model, rows = _through_steps(estimator, X)
        one_class = is_outlier_detector(model)
        if not (one_class or is_classifier(model)):
            raise TypeError(
                "MarginDisplay draws a classifier or a one-class SVM; got "
                f"{type(model).__name__}."
            )
        classes = np.array([-1, 1]) if one_class else model.classes_
        if one_class and y is None:
            y = model.predict(rows)
        y = check_labels(estimator, y, len(points))
        if unknown := set(y.tolist()) - set(classes.tolist()):
            raise ValueError(f"y has labels that the model does not know: {unknown}.")

        xx0, xx1 = np.meshgrid(*(_axis(values, grid_resolution) for values in points.T))
        grid = np.column_stack([xx0.ravel(), xx1.ravel()])
        columns = getattr(X, "columns", None)
        if columns is not None:  # a frame like the caller's, as steps may go by name
            grid = type(X)(dict(zip(columns, grid.T, strict=True)))
        inside = None
        if one_class:
            inside = model.predict(rows) == -1
        elif _has_margin(model):
            own = np.searchsorted(classes, y), np.arange(len(y))
            inside = _leads(model, rows)[own] < 1 - model.tol
        return cls(
            xx0=xx0,
            xx1=xx1,
            leads=_leads(*_through_steps(estimator, grid)).reshape(-1, *xx0.shape),
            points=points,
            y=y,
            classes=classes,
            support=_support_among(model, rows, len(y)),
            inside=inside,
            feature_names=("Feature 0", "Feature 1") if columns is None else columns,
            one_class=one_class,
        ).plot(ax, legend=legend)

    def plot(self, ax: Any = None, *, legend: bool = True) -> Self:
        """Draw the display, without evaluating the model again.

        Parameters
        ----------
        ax : matplotlib Axes, default=None
            Where to draw. None makes a new figure.
        legend : bool, default=True
            Whether to put a legend beside the axes.

        Returns
        -------
        display : MarginDisplay
            This display.
        """
        self.ax_ = ax = axes_or_new(ax)
        self.figure_ = ax.figure
        has_margin = self.inside is not None and not self.one_class
        names = [f"Class {label}" for label in self.classes]
        if self.one_class:
            names = ["Outlier" if label == -1 else "Inlier" for label in self.classes]
        for label, name, lead, colour, marker in zip(
            self.classes, names, self.leads, cycle(COLOURS), cycle(_MARKERS)
        ):
            for level in (0, 1) if has_margin else (0,):
                if lead.max() > level:
                    levels = [level, lead.max()]
                    ax.contourf(
                        self.xx0, self.xx1, lead, levels, colors=colour, alpha=0.11
                    )
            self._scatter(self.y == label, name, colour, "white", 30, marker)
        # Two classes share their one boundary.
        distinct = self.leads[:1] if len(self.classes) == 2 else self.leads
        self.boundaries_ = self._trace(distinct, 0, "Boundary", _BOUNDARY)
        self.margins_ = (
            self._trace(self.leads, 1, "Margin", _MARGIN) if has_margin else []
        )
        if self.inside is None:
            self._outline(self.support, "Kept row", 110, "o")
        else:
            on, past = "on the margin", "inside the margin"
            if self.one_class:
                on, past = "on the boundary", "outside it"
            self._outline(
                self.support & ~self.inside, f"Support vector\n{on}", 110, "o"
            )
            self._outline(
                self.support & self.inside, f"Support vector\n{past}", 70, "D"
            )
        ax.set(xlabel=self.feature_names[0], ylabel=self.feature_names[1])
        if legend:
            key = ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
            for handle in key.legend_handles:
                if hasattr(handle, "set_sizes"):  # full size, however crowded the plot
                    handle.set(sizes=handle.get_sizes() / self._shrink, alpha=1)
                    handle.set_linewidth(_EDGE)
        return self

    @property
    def _shrink(self) -> float:
        """The factor on every marker's area, which falls as the plot fills."""
        return min(1.0, _ROOMY / len(self.points)) ** 0.6

    def _outline(self, chosen: Array, label: str, size: int, marker: str) -> None:
        """Outline these rows, the fainter the more there are."""
        alpha = min(1.0, _ROOMY / max(chosen.sum(), 1)) ** 0.6
        self._scatter(chosen, label, "none", INK, size, marker, alpha)

    def _scatter(
        self,
        chosen: Array,
        label: str,
        face: str,
        edge: str,
        size: int,
        marker: str,
        alpha: float = 1.0,
    ) -> None:
        if chosen.any():
            self.ax_.scatter(
                *self.points[chosen].T,
                size * self._shrink,
                marker=marker,
                label=label,
                facecolors=face,
                edgecolors=edge,
                linewidths=_EDGE * self._shrink**0.5,
                alpha=alpha,
                zorder=2,
            )

    def _trace(
        self, leads: Array, level: float, label: str, style: dict[str, Any]
    ) -> list[Any]:
        from matplotlib.patheffects import withStroke

        plural = {name + "s": value for name, value in style.items()}
        contours = [
            self.ax_.contour(self.xx0, self.xx1, lead, [level], zorder=2.4, **plural)
            for lead in leads
            if lead.min() < level < lead.max()
        ]
        if self._shrink < 1:  # a white edge sets a line off from a crowd of markers
            edge = withStroke(linewidth=style["linewidth"] + 2, foreground="white")
            for contour in contours:
                contour.set_path_effects([edge])
        if contours:  # a legend cannot show a contour, so an empty line stands in
            self.ax_.plot([], [], label=label, **style)
        return contours


def _axis(values: Array, count: int) -> Array:
    padding = 0.08 * np.ptp(values) or 1.0
    return np.linspace(values.min() - padding, values.max() + padding, count)


def _through_steps(estimator: Any, X: Data) -> tuple[Any, Data]:
    """Return the model inside any pipelines and searches, and X as it sees it."""
    check_is_fitted(estimator)
    if hasattr(estimator, "cv_results_"):
        check_is_fitted(
            estimator, "best_estimator_", msg="Fit %(name)s with refit=True."
        )
        return _through_steps(estimator.best_estimator_, X)
    if not isinstance(estimator, Pipeline):
        return estimator, X
    for _, step in estimator.steps[:-1]:
        if step not in (None, "passthrough") and not hasattr(step, "fit_resample"):
            X = step.transform(X)
    return _through_steps(estimator[-1], X)


def _has_margin(model: Any) -> bool:
    return hasattr(model, "decision_function_shape")


def _leads(model: Any, X: Data) -> Array:
    """Return a row for each class: its least decision value against another."""
    if _has_margin(model):
        model = copy.copy(model).set_params(decision_function_shape="ovo")
    values = model.decision_function(X).T
    if values.ndim == 1:
        return np.array([-values, values])
    leads = np.full((len(model.classes_), values.shape[1]), np.inf)
    for pair, (i, j) in enumerate(combinations(range(len(leads)), 2)):
        value = values[pair] if _has_margin(model) else values[i] - values[j]
        if hasattr(model, "solver_") and model.solver_[pair] == "none":
            value = value * 1e6  # a class without weight is at no finite distance
        leads[i], leads[j] = np.minimum(leads[i], value), np.minimum(leads[j], -value)
    return leads


def _support_among(model: Any, rows: Data, n_rows: int) -> Array:
    """Flag the support vectors, or nothing if these are not the training rows."""
    support = getattr(model, "support_", [])
    flags = np.isin(np.arange(n_rows), support)
    trained_on = getattr(model, "shape_fit_", [n_rows])[0]
    same = trained_on == n_rows and flags.sum() == len(support)
    if same and len(support) and model.support_vectors_.shape[0]:
        given = check_array(rows, accept_sparse="csr")[support]
        same = np.allclose(as_dense(given), as_dense(model.support_vectors_))
    return flags & same
