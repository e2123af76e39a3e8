"""Classify strings with a kernel of your own, and tune its parameter by a search.

The DNA is synthetic. Half of the strings hide a motif among random letters.
"""

import matplotlib.pyplot as plt
import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.model_selection import GridSearchCV, train_test_split

from skmargin import KernelSVC, SearchDisplay

MOTIF = "GATTACAG"


def spectrum_kernel(left, right, length):
    """Measure how many substrings of this length two strings share."""
    counter = HashingVectorizer(
        analyzer="char", ngram_range=(length, length), alternate_sign=False
    )
    return counter.transform(left) @ counter.transform(right).T


def strand(has_motif, random):
    letters = "".join(random.choice(list("ACGT"), 40))
    at = random.randint(len(letters) - len(MOTIF))
    return letters[:at] + MOTIF + letters[at + len(MOTIF) :] if has_motif else letters


random = np.random.RandomState(0)
labels = np.arange(240) % 2
strands = [strand(label, random) for label in labels]
X, X_test, y, y_test = train_test_split(strands, labels, random_state=0)

grid = {"C": [0.1, 1, 10], "kernel_params": [{"length": n} for n in (1, 2, 4, 6)]}
search = GridSearchCV(KernelSVC(kernel=spectrum_kernel), grid, cv=3).fit(X, y)
accuracy = search.score(X_test, y_test)
print(f"Best: {search.best_params_}")
print(f"Accuracy on new strings: {accuracy:.3f}")

SearchDisplay.from_estimator(search)
plt.show()
