"""Hard and soft margins, each linear and kernelised, and what C does."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs, make_moons

from skmargin import KernelSVC, MarginDisplay

data = {
    "linear": make_blobs(80, centers=[[0, 0], [4, 3]], cluster_std=1.0, random_state=0),
    "rbf": make_moons(80, noise=0.18, random_state=0),
}
# C is the cost of a point inside the margin. An infinite cost forbids it.
costs = {"linear": [np.inf, 0.5, 0.02], "rbf": [np.inf, 10, 1]}

widths, inside = {}, {}
figure, axes = plt.subplots(2, 3, figsize=(12, 7), layout="constrained")
for (kernel, (X, y)), row in zip(data.items(), axes, strict=True):
    for C, ax in zip(costs[kernel], row, strict=True):
        model = KernelSVC(kernel=kernel, C=C).fit(X, y)
        display = MarginDisplay.from_estimator(model, X, y, ax=ax, legend=False)
        widths[kernel, C], inside[kernel, C] = model.margin_[0], display.inside.sum()
        name = f"{'Hard' if np.isinf(C) else 'Soft'} margin, {kernel}, C={C:g}"
        ax.set_title(name)
        print(
            f"{name:<28} width {widths[kernel, C]:.3f}, "
            f"{len(model.support_):2} support vectors, {inside[kernel, C]:2} inside"
        )
print("A lower C buys a wider margin by letting more points inside it.")
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=6)
plt.show()
