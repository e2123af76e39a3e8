import sys
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.stats import loguniform, uniform
from sklearn.base import BaseEstimator
from sklearn.datasets import make_blobs, make_moons
from sklearn.exceptions import NotFittedError
from sklearn.experimental import enable_halving_search_cv  # noqa: F401
from sklearn.model_selection import (
    GridSearchCV,
    HalvingGridSearchCV,
    RandomizedSearchCV,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skmargin import (
    KernelGridSearchCV,
    KernelNuSVC,
    KernelOneClassSVM,
    KernelPerceptronClassifier,
    KernelRandomizedSearchCV,
    KernelSVC,
    KernelSVCCV,
    KernelSVR,
    MarginDisplay,
    PerceptronClassifier,
    SearchDisplay,
)

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning", "ignore::skmargin.GridEdgeWarning"
)

X, y = make_moons(80, noise=0.25, random_state=0)
X3, y3 = make_blobs(60, centers=[[0, 0], [9, 0], [4, 8]], random_state=0)


@pytest.fixture(autouse=True)
def headless():
    plt.switch_backend("agg")
    yield
    plt.close("all")


def margins(model, X, y, **options):
    return MarginDisplay.from_estimator(model, X, y, grid_resolution=80, **options)


def legend(display):
    return [text.get_text() for text in display.ax_.get_legend().get_texts()]


def vertices(contour):
    return np.concatenate([path.vertices for path in contour.get_paths()])


def marked(display, label):
    (dots,) = (one for one in display.ax_.collections if label in one.get_label())
    return {tuple(point) for point in dots.get_offsets()}


def test_lines_lie_where_the_decision_is_zero_and_one():
    model = make_pipeline(StandardScaler(), KernelSVC(C=5)).fit(X * 100, y)
    display = margins(model, X * 100, y)
    lines = display.boundaries_ + display.margins_
    for contour, level in zip(lines, (0, -1, 1), strict=True):
        values = model.decision_function(vertices(contour))
        np.testing.assert_allclose(values, level, atol=0.01)
    assert legend(display)[:4] == ["Class 0", "Class 1", "Boundary", "Margin"]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, np.ndarray.tolist])
def test_support_vectors_inside_the_margin_are_those_at_the_bound(form):
    model = KernelSVC(C=5).fit(form(X), y)
    display = margins(model, form(X), y)
    at_bound = abs(sparse.csr_array(model.dual_coef_).toarray()[0]) == 5
    for label, chosen in ("inside the", at_bound), ("on the", ~at_bound):
        assert marked(display, label) == set(map(tuple, X[model.support_[chosen]]))


@pytest.mark.parametrize("rows", [slice(40), slice(None, None, -1)])
def test_other_rows_get_no_support_vectors(rows):
    display = margins(KernelSVC().fit(X, y), X[rows], y[rows])
    assert legend(display) == ["Class 0", "Class 1", "Boundary", "Margin"]


@pytest.mark.parametrize(
    ("model", "last_entry"),
    [
        (KernelSVC(C=100), "Support vector\non the margin"),
        (KernelSVC(kernel=lambda a, b: a @ b.T), "Support vector\non the margin"),
        (KernelNuSVC(nu=0.01), "Support vector\non the margin"),
        (KernelSVCCV(Cs=[100], gammas=1), "Support vector\non the margin"),
        (PerceptronClassifier(), "Boundary"),
        (KernelPerceptronClassifier(), "Kept row"),
    ],
)
@pytest.mark.parametrize("classes", [2, 3])
def test_each_region_is_where_its_class_is_predicted(model, last_entry, classes):
    rows, labels = X3[y3 < classes], np.array(["a", "b", "c"])[y3[y3 < classes]]
    display = margins(model.fit(rows, labels), rows, labels)
    for label, lead in zip(model.classes_, display.leads, strict=True):
        region = np.column_stack([display.xx0[lead > 0], display.xx1[lead > 0]])
        assert set(model.predict(region)) == {label}
    assert legend(display)[-1] == last_entry
    assert getattr(model, "decision_function_shape", "ovr") == "ovr"


def test_a_one_class_boundary():
    model = make_pipeline(StandardScaler(), KernelOneClassSVM(nu=0.2)).fit(X)
    display = margins(model, X, None)
    (boundary,) = display.boundaries_
    np.testing.assert_allclose(
        model.decision_function(vertices(boundary)), 0, atol=0.01
    )
    assert display.margins_ == []
    outliers = set(map(tuple, X[model.predict(X) == -1]))
    assert marked(display, "Outlier") == marked(display, "outside") == outliers
    assert (
        marked(display, "on the") == set(map(tuple, X[model[-1].support_])) - outliers
    )
    assert marked(margins(model, X, 2 * y - 1), "Outlier") == set(map(tuple, X[y == 0]))


def test_a_class_without_weight_leaves_the_others_margins_alone():
    model = KernelSVC(kernel="linear").fit(X3, y3, sample_weight=y3 < 2)
    two = KernelSVC(kernel="linear").fit(X3[y3 < 2], y3[y3 < 2])
    lines = margins(model, X3, y3).margins_
    for contour, level in zip(lines, (-1, 1), strict=True):
        np.testing.assert_allclose(two.decision_function(vertices(contour)), level)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_names_the_axes(library):
    frame = library.DataFrame({"width": X[:, 0], "height": X[:, 1]})
    display = margins(KernelSVC().fit(frame, y), frame, y)
    assert (display.ax_.get_xlabel(), display.ax_.get_ylabel()) == ("width", "height")
    assert display.support.any()


def test_thousands_of_support_vectors_leave_the_boundary_in_sight():
    rows, labels = make_moons(4000, noise=0.7, random_state=0)
    display = margins(KernelSVC(C=0.1).fit(rows, labels), rows, labels, legend=False)
    assert display.support.sum() > 2000
    display.figure_.canvas.draw()
    pixels = np.asarray(display.figure_.canvas.buffer_rgba())[::-1, :, :3].mean(axis=2)
    line = vertices(display.boundaries_[0])
    line = line[abs(line[:, 0] - 0.5) < 1]  # where the rows are thickest
    across, up = display.ax_.transData.transform(line).astype(int).T
    assert np.median(pixels[up, across]) < 60
    assert np.median([pixels[up + 8, across], pixels[up - 8, across]]) > 150


def test_a_resampling_pipeline_is_drawn_over_the_given_rows():
    SMOTE = pytest.importorskip("imblearn.over_sampling").SMOTE
    pipeline = pytest.importorskip("imblearn.pipeline")
    model = pipeline.make_pipeline(SMOTE(random_state=0), KernelSVC()).fit(X3, y3 == 0)
    display = margins(model, X3, y3 == 0)
    values = model.decision_function(vertices(display.boundaries_[0]))
    np.testing.assert_allclose(values, 0, atol=0.01)
    assert not display.support.any()


def test_a_display_is_drawn_again_on_given_axes():
    figure, ax = plt.subplots()
    display = margins(KernelSVC().fit(X, y), X, y)
    assert display.plot(ax, legend=False) is display
    assert (display.ax_, display.figure_, ax.get_legend()) == (ax, figure, None)


def test_margin_display_refuses_what_it_cannot_draw():
    wide = np.hstack([X, X])
    with pytest.raises(ValueError, match=r"2 features, and X has 4.*PCA"):
        margins(KernelSVC().fit(wide, y), wide, y)
    with pytest.raises(ValueError, match=r"does not know: \{2\}"):
        margins(KernelSVC().fit(X, y), X, y + 1)
    with pytest.raises(TypeError, match="got KernelSVR"):
        margins(KernelSVR().fit(X, y), X, y)
    with pytest.raises(NotFittedError):
        margins(KernelSVC(), X, y)
    with pytest.raises(NotFittedError, match="refit=True"):
        margins(KernelSVCCV(Cs=1, gammas=1, refit=False).fit(X, y), X, y)
    assert not plt.get_fignums()


def test_missing_matplotlib_is_explained(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "matplotlib", None)
        with pytest.raises(ImportError, match="pip install matplotlib"):
            margins(KernelSVC().fit(X, y), X, y)


def test_heat_map_sorts_the_values_and_frames_the_best():
    search = KernelSVCCV(Cs=[1000, 0.1], gammas=["scale", 2, 0.01]).fit(X, y)
    display = SearchDisplay.from_estimator(make_pipeline(search))
    assert (display.x_values, display.y_values) == ([0.01, 2, "scale"], [0.1, 1000])
    expected = search.cv_results_["mean_test_score"].reshape(2, 3)[::-1, ::-1]
    np.testing.assert_array_equal(display.im_.get_array(), expected)
    column, row = np.round(display.ax_.patches[0].get_center()).astype(int)
    best = {"C": display.y_values[row], "gamma": display.x_values[column]}
    assert best == search.best_params_
    assert [tick.get_text() for tick in display.ax_.get_yticklabels()] == [
        "0.1",
        "1000",
    ]


def test_a_third_parameter_is_maximised_over():
    values = {"C": [0.1, 1], "degree": [1, 3], "gamma": [0.1, 1]}
    grid = {f"kernelsvc__{name}": value for name, value in values.items()}
    search = GridSearchCV(make_pipeline(KernelSVC(kernel="poly")), grid, cv=2).fit(X, y)
    scores = search.cv_results_["mean_test_score"].reshape(2, 2, 2)
    display = SearchDisplay.from_estimator(search)
    np.testing.assert_array_equal(display.scores, scores.max(axis=1))
    assert display.score_label.endswith("best over degree")
    display = SearchDisplay.from_estimator(search, x="kernelsvc__C", y="degree")
    np.testing.assert_array_equal(display.scores, scores.max(axis=2).T)
    for names in {"x": "coef0"}, {"x": "C", "y": "C"}:
        with pytest.raises(ValueError, match="two different parameters"):
            SearchDisplay.from_estimator(search, **names)


def test_one_parameter_gives_one_row():
    search = KernelSVCCV(kernel="linear", Cs=12).fit(X, y)
    display = SearchDisplay.from_estimator(search)
    assert (display.scores.shape, display.x_name) == ((1, 12), "C")


@pytest.mark.parametrize("kind", [GridSearchCV, KernelGridSearchCV])
def test_several_grids_and_scorers(kind):
    grids = [{"C": [1, 2], "gamma": [1, 2]}, {"C": [3]}]
    scoring = ["accuracy", "f1"]
    search = kind(KernelSVC(), grids, scoring=scoring, refit=False).fit(X, y)
    with pytest.raises(ValueError, match=r"metric: \['accuracy', 'f1'\]"):
        SearchDisplay.from_estimator(search)
    display = SearchDisplay.from_estimator(search, metric="f1")
    assert display.x_values == [1, 2, "unset"]
    assert np.isnan(display.scores).sum() == 4
    assert display.scores[display.best] == search.cv_results_["mean_test_f1"].max()


def sampled(distributions, kind=RandomizedSearchCV, **options):
    options = {"n_iter": 12, "cv": 2, "random_state": 0} | options
    return kind(KernelSVC(), distributions, **options).fit(X, y)


@pytest.mark.parametrize("kind", [RandomizedSearchCV, KernelRandomizedSearchCV])
def test_a_randomised_search_is_drawn_as_points_on_true_axes(kind):
    distributions = {"C": uniform(0.1, 10), "gamma": loguniform(1e-3, 1e2)}
    search = sampled(distributions, kind, scoring=["accuracy", "f1"], refit="f1")
    results, display = search.cv_results_, SearchDisplay.from_estimator(search)
    drawn = np.column_stack([display.im_.get_offsets(), display.im_.get_array()])
    tried = zip(
        *map(results.get, ["param_gamma", "param_C", "mean_test_f1"]), strict=True
    )
    assert set(map(tuple, drawn.tolist())) == set(tried)
    assert (display.ax_.get_xscale(), display.ax_.get_yscale()) == ("log", "linear")
    best = search.best_params_
    assert marked(display, "Best") == {(best["gamma"], best["C"])}


def test_one_sampled_parameter_is_drawn_against_the_score():
    search = sampled({"C": loguniform(0.01, 100)})
    display = SearchDisplay.from_estimator(search)
    assert marked(display, "Best") == {(search.best_params_["C"], search.best_score_)}


def test_words_and_failures_among_sampled_numbers():
    with warnings.catch_warnings(action="ignore"):
        search = sampled({"C": [-1, 1, 2], "gamma": [0.01, 0.1, 10, "scale"]})
    display = SearchDisplay.from_estimator(search)
    ticks = {
        tick.get_text(): tick.get_position()[0]
        for tick in display.ax_.get_xticklabels()
    }
    assert list(ticks) == ["0.01", "0.1", "10", "scale"]
    assert ticks["scale"] > ticks["10"] == 10
    assert marked(display, "Failed") == {(at, -1) for at in ticks.values()}
    assert len(display.im_.get_offsets()) == 8


def test_any_object_with_results_will_do():
    search = BaseEstimator()
    search.fit = None
    points = [{"a": at, "b": at**2} for at in range(6)]
    search.cv_results_ = {"params": points, "mean_test_score": [1, 2, 9, 3, 4, 5]}
    assert marked(SearchDisplay.from_estimator(search), "Best: 9") == {(4, 2)}
    search.cv_results_["mean_test_score"] = [np.nan] * 6
    with pytest.raises(ValueError, match="nothing to draw"):
        SearchDisplay.from_estimator(search)


@pytest.mark.parametrize("resource", ["n_samples", "cache_size"])
def test_a_halving_search_is_drawn_one_round_at_a_time(resource):
    grid = {"C": [0.1, 1, 10], "gamma": [0.1, 1, 10]}
    budget = {"resource": resource, "min_resources": 24, "max_resources": 80}
    search = HalvingGridSearchCV(KernelSVC(), grid, cv=2, random_state=0, **budget)
    search.fit(X, y)
    means = getattr(search, "all_cv_results_", search.cv_results_)["mean_test_score"]
    first = SearchDisplay.from_estimator(search)
    np.testing.assert_array_equal(first.scores.ravel(), means[:9])
    assert first.score_label == f"Mean test score in round 0 ({resource}=24)"
    last = SearchDisplay.from_estimator(search, iteration=-1)
    assert sorted(last.scores[np.isfinite(last.scores)]) == sorted(means[9:])
    for display in first, last:
        row, column = display.best
        best = {"C": display.y_values[row], "gamma": display.x_values[column]}
        assert best.items() <= search.best_params_.items()
    with pytest.raises(ValueError, match="iteration must be one of"):
        SearchDisplay.from_estimator(search, iteration=2)
    with pytest.raises(ValueError, match="only a halving search"):
        SearchDisplay.from_estimator(sampled(grid, n_iter=2), iteration=0)


@pytest.mark.parametrize("model", [KernelSVCCV(), KernelSVC()])
def test_search_display_needs_a_fitted_search(model):
    with pytest.raises(NotFittedError, match="no cv_results_"):
        SearchDisplay.from_estimator(model)
