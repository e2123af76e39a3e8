"""The perceptron stops at any separating line. The hard-margin SVM finds the widest."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_blobs

from skmargin import KernelSVC, MarginDisplay, PerceptronClassifier

X, y = make_blobs(60, centers=[[0, 0], [4, 3]], cluster_std=0.9, random_state=0)
models = {
    "Perceptron, seed 0": PerceptronClassifier(random_state=0),
    "Perceptron, seed 1": PerceptronClassifier(random_state=1),
    "Hard-margin SVM": KernelSVC(kernel="linear", C=np.inf),
}

clearances = {}
figure, axes = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
for (name, model), ax in zip(models.items(), axes, strict=True):
    model.fit(X, y)
    distances = abs(model.decision_function(X)) / np.linalg.norm(model.coef_)
    clearances[name] = distances.min()
    print(
        f"{name}: accuracy {model.score(X, y):.0%}, "
        f"nearest point {clearances[name]:.3f} from the line"
    )
    MarginDisplay.from_estimator(model, X, y, ax=ax, legend=ax is axes[-1])
    ax.set(title=f"{name}: clears {clearances[name]:.2f}", aspect="equal")
print(f"The SVM's margin_ spans both sides: {models['Hard-margin SVM'].margin_[0]:.3f}")
plt.show()
