"""Support vector regression ignores errors inside a tube, whose width nu can find."""

import matplotlib.pyplot as plt
import numpy as np

from skmargin import KernelNuSVR, KernelSVR

NOISE = 1500


def demand(hours):
    """Return a made-up day's demand for power, in kilowatts."""
    morning, evening = (np.exp(-(((hours - peak) / 3) ** 2)) for peak in (8, 18))
    return 20_000 + 9000 * morning + 14_000 * evening


rng = np.random.default_rng(0)
hours, day = rng.uniform(0, 24, 150), np.linspace(0, 24, 300)
y = demand(hours) + NOISE * rng.normal(size=len(hours))

# The targets stay in their own units: C="scale" and epsilon="scale" follow them.
models = {
    "KernelSVR": KernelSVR(gamma=0.08),
    "KernelSVR(epsilon=1500)": KernelSVR(gamma=0.08, epsilon=NOISE),
    "KernelNuSVR(nu=0.15)": KernelNuSVR(gamma=0.08, nu=0.15),
}

errors, outside = {}, {}
figure, axes = plt.subplots(1, 3, figsize=(12, 4), sharey=True, layout="constrained")
for (name, model), ax in zip(models.items(), axes, strict=True):
    model.fit(hours[:, None], y)
    curve, half_width, support = (
        model.predict(day[:, None]),
        model.epsilon_,
        model.support_,
    )
    errors[name] = np.sqrt(np.mean((curve - demand(day)) ** 2))
    outside[name] = np.mean(abs(y - model.predict(hours[:, None])) > 1.001 * half_width)
    print(
        f"{name}: tube ±{half_width:,.0f} kW with {outside[name]:.0%} of rows outside, "
        f"{len(support)} support vectors, {errors[name]:,.0f} kW from the true curve"
    )
    ax.fill_between(
        day, curve - half_width, curve + half_width, alpha=0.2, label="Tube"
    )
    ax.plot(day, curve, label="Prediction")
    ax.scatter(hours, y, s=8, color="dimgrey")
    rings = {"s": 45, "facecolors": "none", "edgecolors": "tab:orange"}
    ax.scatter(hours[support], y[support], label="Support vectors", **rings)
    ax.set(
        title=f"{name}: ±{half_width:,.0f} kW", xlabel="Hour", xticks=range(0, 25, 6)
    )
axes[0].set_ylabel("Synthetic demand (kW)")
axes[0].legend(loc="upper left")
plt.show()
