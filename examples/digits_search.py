"""Tune an SVM on handwritten digits, beside scikit-learn's GridSearchCV and SVC."""

import time
from importlib.util import find_spec

from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, ParameterGrid, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from skmargin import KernelGridSearchCV, KernelSVC, SearchDisplay, compare_with_svc

GRID = {"svc__C": [0.1, 1, 10, 100], "svc__gamma": [0.001, 0.003, 0.01, 0.03]}
FOLDS = 5


def scaled(classifier):
    return Pipeline([("scale", StandardScaler()), ("svc", classifier)])


X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
ours = KernelGridSearchCV(scaled(KernelSVC()), GRID, cv=FOLDS)
theirs = GridSearchCV(scaled(SVC()), GRID, cv=FOLDS, n_jobs=-1)
searches = {"KernelGridSearchCV(KernelSVC)": ours, "GridSearchCV(SVC)": theirs}

print(
    "Warming up, off the clock: numba compiles on first use, and GridSearchCV starts "
    "its workers.",
    flush=True,
)
ours.fit(X, y)
theirs.fit(X[:200], y[:200])

print(
    f"\nscikit-learn's digits (UCI): {len(X):,} rows of {X.shape[1]} pixels to search "
    f"on, {len(X_test)} to test.\nStandardScaler and the RBF kernel, "
    f"{len(ParameterGrid(GRID))} grid points, {FOLDS} folds, all cores.\n"
)
print(f"{'':<30}{'CV score':>9}{'Test score':>12}{'Seconds':>9}  Best point")
for name, search in searches.items():
    started = time.perf_counter()
    search.fit(X, y)
    seconds = time.perf_counter() - started
    best = ", ".join(
        f"{parameter.removeprefix('svc__')}={value}"
        for parameter, value in search.best_params_.items()
    )
    print(
        f"{name:<30}{search.best_score_:>9.4f}{search.score(X_test, y_test):>12.4f}"
        f"{seconds:>9.2f}  {best}",
        flush=True,
    )

print("\nThe best pipeline, fold by fold against SVC:")
comparison = compare_with_svc(ours.best_estimator_, X, y)
print(comparison, flush=True)

if find_spec("matplotlib"):
    import matplotlib.pyplot as plt

    display = SearchDisplay.from_estimator(ours)
    plt.show()
else:
    print("\nInstall matplotlib to see the heat map.")
