"""A one-class SVM learns from ordinary rows alone, and flags what is unlike them."""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_moons

from skmargin import KernelOneClassSVM, MarginDisplay

rows, _ = make_moons(2200, noise=0.08, random_state=0)
training, ordinary = rows[:200], rows[200:]
# Some of these land on the moons, where nothing could tell them from ordinary rows.
novel = np.random.default_rng(0).uniform([-1.5, -1], [2.5, 1.5], (2000, 2))
samples = {"training": training, "new ordinary": ordinary, "novel": novel}

flagged = {}
figure, axes = plt.subplots(1, 3, figsize=(13, 3.8), layout="constrained")
for (nu, gamma), ax in zip([(0.05, 0.5), (0.05, 4), (0.3, 4)], axes, strict=True):
    model = KernelOneClassSVM(nu=nu, gamma=gamma).fit(training)
    flagged[nu, gamma] = {
        name: np.mean(model.predict(X) == -1) for name, X in samples.items()
    }
    shares = [f"{share:.0%} of {name}" for name, share in flagged[nu, gamma].items()]
    print(f"nu={nu}, gamma={gamma} flags {', '.join(shares)} rows")
    MarginDisplay.from_estimator(model, training, ax=ax, legend=ax is axes[-1])
    ax.set(title=f"nu={nu}, gamma={gamma}\nflags {shares[-1]} rows")
plt.show()
