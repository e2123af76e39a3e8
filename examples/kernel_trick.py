"""A kernel is a dot product of features never built, and its choice matters."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_circles
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skmargin import KernelSVC, MarginDisplay


def quadratic_features(X):
    """Map rows so that their dot product is (x . z + 1) ** 2."""
    a, b = X.T
    root = np.sqrt(2)
    return np.column_stack([a * a, b * b, root * a * b, root * a, root * b, a**0])


def rings(count, seed):
    """Four rings of alternating class. No cubic changes sign six times on a line."""
    random = np.random.RandomState(seed)
    ring, angle = np.arange(count) % 4, random.uniform(0, 2 * np.pi, count)
    radius = ring + 0.6 + random.normal(0, 0.08, count)
    return radius[:, None] * np.column_stack([np.cos(angle), np.sin(angle)]), ring % 2


figure, axes = plt.subplots(2, 2, figsize=(9, 9), layout="constrained")


def draw(model, X, y, ax, title):
    MarginDisplay.from_estimator(model, X, y, ax=ax, legend=False)
    ax.set(title=title, aspect="equal")


X, y = make_circles(100, noise=0.12, factor=0.4, random_state=0)
mapped = make_pipeline(
    FunctionTransformer(quadratic_features), KernelSVC(kernel="linear", C=5)
).fit(X, y)
implicit = KernelSVC(kernel="poly", degree=2, gamma=1, coef0=1, C=5).fit(X, y)
difference = abs(mapped.decision_function(X) - implicit.decision_function(X)).max()
print(f"Feature map and quadratic kernel: decision values differ by {difference:.1e}")
draw(mapped, X, y, axes[0, 0], "Linear SVM on quadratic features")
draw(implicit, X, y, axes[0, 1], "Quadratic kernel: the same model")

X, y = rings(300, seed=0)
models = {
    "Cubic": KernelSVC(kernel="poly", degree=3, coef0=1, C=10),
    "RBF": KernelSVC(kernel="rbf", gamma=1, C=10),
}
scores = {}
for (name, model), ax in zip(models.items(), axes[1], strict=True):
    scores[name] = model.fit(X, y).score(*rings(1000, seed=1))
    print(f"{name} kernel on four rings: test accuracy {scores[name]:.3f}")
    draw(model, X, y, ax, f"{name} kernel: {scores[name]:.0%} of new points right")
legend = axes[0, 0].get_legend_handles_labels()
figure.legend(*legend, loc="outside lower center", ncols=6)
plt.show()
