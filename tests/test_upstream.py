"""scikit-learn's own SVM and Perceptron tests, and stand-ins for the exceptions."""

import os
import pickle
import re
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_classification
from sklearn.linear_model.tests import test_perceptron as upstream

from skmargin import KernelNuSVC, KernelSVC, KernelSVR, PerceptronClassifier

X = np.array([[-2, -1], [-1, -1], [-1, -2], [1, 1], [1, 2], [2, 1]], dtype=float)
Y = [1, 1, 1, 2, 2, 2]


def test_scikit_learns_own_tests_pass(tmp_path):
    modules = [
        "svm.tests.test_svm",
        "svm.tests.test_sparse",
        "linear_model.tests.test_perceptron",
    ]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "swap_in_skmargin",
        "-p",
        "no:cacheprovider",
        "--pyargs",
    ]
    paths = [str(Path(__file__).with_name("upstream")), *sys.path]
    run = subprocess.run(
        command + [f"sklearn.{module}" for module in modules],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTEST_ADDOPTS": ""},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-8000:] + run.stderr
    assert int(re.search(r"(\d+) passed", run.stdout)[1]) > 200


def test_public_attributes_are_the_whole_model():
    model = KernelSVC(gamma=0.5).fit(X, Y)
    model.dual_coef_, model.intercept_ = -model.dual_coef_, -model.intercept_
    assert_array_equal(pickle.loads(pickle.dumps(model)).predict(X), Y[::-1])


def test_gamma_scale():
    assert KernelSVC().fit([[0.0], [1.0]], [0, 1]).gamma_ == 4


def test_support_counts_cannot_be_corrupted():
    model = KernelSVC().fit(X, Y)
    model.n_support_[0] = 1_000_000
    assert model.n_support_.sum() == len(model.support_)
    assert_array_equal(model.predict(X), Y)


def test_probability_is_not_deprecated():
    with warnings.catch_warnings(action="error"):
        model = KernelSVC(probability=True).fit(X, Y)
        assert model.probA_ < 0
        assert model.probB_ == 0


def test_bad_input():
    with pytest.raises(ValueError, match="square"):
        KernelSVC(kernel="precomputed").fit(X, Y)
    model = KernelSVC().fit(X, Y)
    assert_array_equal(model.predict(sparse.lil_array(X)), Y)
    with pytest.raises(ValueError, match="6 features"):
        model.predict(X.T)


def test_string_kernel_matches_its_counts():
    def counts(texts):
        return np.array([[text.count("A"), text.count("B")] for text in texts])

    texts, y = ["A A", "A", "B", "B B", "A B"], [1, 1, 2, 2, 1]
    on_strings = KernelSVC(kernel=lambda a, b: counts(a) @ counts(b).T).fit(texts, y)
    on_counts = KernelSVC(kernel="linear").fit(counts(texts), y)
    assert_allclose(
        on_strings.decision_function(texts), on_counts.decision_function(counts(texts))
    )


def test_a_kernel_of_the_wrong_shape_is_refused_at_once():
    with pytest.raises(ValueError, match=r"shape \(6, 6\)"):
        KernelSVR(kernel=lambda a, b: np.ones((1, 1))).fit(X, Y)


def test_a_sparse_fit_without_support_vectors():
    model = KernelSVR(kernel="linear", epsilon=0.5).fit(sparse.csr_array(X), Y)
    assert model.support_vectors_.shape == (0, 2)
    assert model.dual_coef_.shape == (1, 0)
    assert_allclose(model.predict(X), 1.5)


def test_weights_that_leave_nu_svc_one_class_or_none():
    with pytest.raises(ValueError, match="zero or negative weights"):
        KernelNuSVC().fit(X, Y, np.zeros(6))
    with pytest.raises(ValueError, match="belong to the same class"):
        KernelNuSVC().fit(X, Y, [0, -0.5, 0, 1, 1, 1])


def test_steps_of_four_classes_at_a_nu_that_leaves_a_margin():
    data = make_classification(n_classes=4, n_informative=4, random_state=42)
    assert KernelNuSVC(kernel="linear", nu=0.8).fit(*data).n_iter_.shape == (6,)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("test", "options"),
    [
        ("test_perceptron_correctness", {"standardize": False, "average": False}),
        ("test_perceptron_l1_ratio", {"average": False}),
    ],
)
def test_perceptron_exceptions_pass_with_these_options(test, options, monkeypatch):
    monkeypatch.setattr(
        upstream, "Perceptron", partial(PerceptronClassifier, **options)
    )
    getattr(upstream, test)()
