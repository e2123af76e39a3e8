"""Approve credit with a perceptron, and read its rule in the applicant's terms.

The applicants are synthetic: drawn at random, and labelled by an invented noisy rule.
"""

import matplotlib.pyplot as plt
import numpy as np

from skmargin import PerceptronClassifier

FEATURES = ["thousand of income", "thousand of debt", "year in work", "missed payment"]
MOST_APPROVALS = 50


def applicants(count, random):
    X = np.column_stack(
        [
            random.uniform(15, 120, count),
            random.uniform(0, 60, count),
            random.uniform(0, 30, count),
            random.poisson(1, count),
        ]
    )
    standing = X @ [1, -1.5, 1, -12] + random.normal(0, 6, count)
    return X, np.where(standing > 25, "repaid", "defaulted")


random = np.random.RandomState(0)
X, y = applicants(1000, random)
X_new, y_new = applicants(200, random)
model = PerceptronClassifier().fit(X, y)

# Only ratios matter, so count in points: one for each thousand of income.
unit = model.coef_[0, 0]
weights, threshold = model.coef_[0] / unit, -model.intercept_[0] / unit
print("The applicants are synthetic.")
for weight, feature in zip(weights, FEATURES, strict=True):
    print(f"{weight:+6.1f} points for each {feature}")
print(f"Approve above {threshold:.1f} points.")
print(f"Accuracy on new applicants: {model.score(X_new, y_new):.3f}")
print(f"Mistakes in the first epochs: {model.mistakes_[:8].tolist()}")

# To stay above the best applicant without a place keeps ties from passing the limit.
points = X_new @ weights
raised = max(threshold, np.sort(points)[-MOST_APPROVALS - 1])
for bar in threshold, raised:
    approved = points > bar
    print(
        f"Above {bar:.1f} points: {approved.sum()} of {len(points)} approved, "
        f"of whom {np.sum(y_new[approved] == 'defaulted')} default."
    )

figure, (left, right) = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
figure.suptitle("Credit approval on synthetic applicants")
left.plot(np.arange(model.n_iter_) + 1, model.mistakes_, color="#0072B2")
left.set(xlabel="Epoch", ylabel="Mistakes", ylim=(0, None))
right.hist(
    [points[y_new == outcome] for outcome in model.classes_],
    bins=25,
    stacked=True,
    color=["#0072B2", "#E69F00"],
    label=model.classes_,
)
right.axvline(threshold, color="black", label="Learned threshold")
right.axvline(raised, color="black", ls="--", label=f"At most {MOST_APPROVALS}")
right.set(xlabel="Points", ylabel="New applicants")
right.legend(loc="upper left")
plt.show()
