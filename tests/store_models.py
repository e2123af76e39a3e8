"""Pickle this release's fitted models, which every later release must open."""

import pickle
import warnings
from importlib.metadata import version
from pathlib import Path

import numpy as np
from reference import blobs
from scipy import sparse
from sklearn.metrics.pairwise import rbf_kernel

from skmargin import (
    KernelNuSVC,
    KernelNuSVR,
    KernelOneClassSVM,
    KernelPerceptronClassifier,
    KernelSVC,
    KernelSVCCV,
    KernelSVR,
    PerceptronClassifier,
)

X, y = blobs(24, 3, classes=3)
stored = []
warnings.simplefilter("ignore")
for model, rows, labels in [
    (KernelSVC(probability=True), X, y),
    (KernelSVC(kernel="poly"), sparse.csr_matrix(X), y > 0),
    (KernelSVC(kernel="linear"), X, y),
    (KernelSVC(kernel="linear"), sparse.csr_matrix(X), y > 0),
    (KernelSVC(kernel="precomputed"), rbf_kernel(X), y),
    (KernelSVC(kernel=rbf_kernel, kernel_params={"gamma": 0.5}), X, y),
    (KernelNuSVC(probability=True), X, y),
    (KernelSVR(), X, 100 * X[:, 0] ** 2),
    (KernelSVR(kernel="linear"), X + 1e6, X[:, 0] ** 2),
    (KernelNuSVR(kernel="poly"), sparse.csr_matrix(X), X[:, 0] ** 2),
    (KernelOneClassSVM(nu=0.2), X, y),
    (KernelOneClassSVM(kernel="linear"), sparse.csr_matrix(X + 3), y),
    (KernelSVCCV(Cs=2, gammas=2, cv=2), X, y),
    (KernelPerceptronClassifier(), X, y),
    (PerceptronClassifier(max_iter=5), X, y),
]:
    model.fit(rows, np.asarray(labels))
    methods = [
        name
        for name in ("predict", "decision_function", "predict_proba", "score_samples")
        if hasattr(model, name)
    ]
    stored.append((model, rows, {name: getattr(model, name)(rows) for name in methods}))
path = Path(__file__).with_name("stored") / f"{version('skmargin')}.pickle"
path.parent.mkdir(exist_ok=True)
with path.open("xb") as file:  # a release's file never changes
    pickle.dump(stored, file, protocol=5)
