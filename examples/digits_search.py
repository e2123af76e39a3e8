"""Digits end to end: a search over C, gamma and degree, beside scikit-learn's SVC."""

import time
from importlib.util import find_spec

from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from skmargin import KernelSVC, KernelSVCCV, SearchDisplay, compare_with_svc

Cs, gammas, degrees = [0.1, 1, 10], [0.002, 0.02, 0.2], [2, 3, 4]
SETTINGS = {"kernel": "poly", "coef0": 1}
FOLDS = 3


def scaled(classifier):
    return Pipeline([("scale", StandardScaler()), ("svc", classifier)])


def grid_search(classifier):
    grid = {"svc__C": Cs, "svc__gamma": gammas, "svc__degree": degrees}
    return GridSearchCV(scaled(classifier), grid, cv=FOLDS)


X, X_test, y, y_test = train_test_split(*load_digits(return_X_y=True), random_state=0)
searches = {
    "GridSearchCV(KernelSVC)": grid_search(KernelSVC(**SETTINGS)),
    "GridSearchCV(SVC)": grid_search(SVC(**SETTINGS)),
    "KernelSVCCV": scaled(
        KernelSVCCV(Cs=Cs, gammas=gammas, degrees=degrees, cv=FOLDS, **SETTINGS)
    ),
}

print("Warming up, off the clock: numba compiles on first use.", flush=True)
searches["KernelSVCCV"].fit(X, y)
for C, gamma in (Cs[0], gammas[0]), (Cs[-1], gammas[-1]):
    scaled(KernelSVC(C=C, gamma=gamma, **SETTINGS)).fit(X, y).predict(X_test)

points = len(Cs) * len(gammas) * len(degrees)
print(f"\n{len(X)} digits, polynomial kernel, {points} grid points, {FOLDS} folds")
print(f"{'':<24}{'CV score':>9}{'Test score':>12}{'Seconds':>9}  Best point")
for name, model in searches.items():
    started = time.perf_counter()
    model.fit(X, y)
    seconds = time.perf_counter() - started
    search = model[-1] if isinstance(model, Pipeline) else model
    best = ", ".join(
        f"{parameter.removeprefix('svc__')}={value}"
        for parameter, value in search.best_params_.items()
    )
    print(
        f"{name:<24}{search.best_score_:>9.4f}{model.score(X_test, y_test):>12.4f}"
        f"{seconds:>9.2f}  {best}",
        flush=True,
    )
print(
    "KernelSVCCV's rows are scaled once and not for each fold, so its score may differ."
)

print("\nThe best pipeline, fold by fold against SVC:")
comparison = compare_with_svc(searches["GridSearchCV(KernelSVC)"].best_estimator_, X, y)
print(comparison, flush=True)

if find_spec("matplotlib"):
    import matplotlib.pyplot as plt

    display = SearchDisplay.from_estimator(searches["KernelSVCCV"])
    plt.show()
else:
    print("\nInstall matplotlib to see the heat map.")
