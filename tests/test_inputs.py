"""Data as people hold it, and input that has to be refused."""

import copy

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import values
from scipy import sparse
from sklearn.base import clone, is_classifier, is_outlier_detector
from sklearn.exceptions import NotFittedError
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

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::skmargin.GridEdgeWarning"
)

RNG = np.random.RandomState(0)
X = np.c_[RNG.randint(0, 200, (60, 2)), RNG.randint(0, 2, 60)].astype(float)
Y = (X[:, 0] + 50 * RNG.randn(60) > 100).astype(int)
MODELS = [
    KernelSVC(),
    KernelSVC(kernel="linear"),
    KernelSVC(kernel="laplacian"),
    KernelSVC(kernel=rbf_kernel, kernel_params={"gamma": 1e-4}),
    KernelSVCCV(Cs=[1, 10], gammas=2, cv=2),
    KernelPerceptronClassifier(max_iter=5),
    PerceptronClassifier(max_iter=5),
    KernelNuSVC(nu=0.7),
    KernelSVR(),
    KernelNuSVR(kernel="linear"),
    KernelOneClassSVM(),
]
every_model, every_classifier = (
    pytest.mark.parametrize("model", models, ids=lambda model: repr(model)[:40])
    for models in (MODELS, list(filter(is_classifier, MODELS)))
)


def frozen(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unsorted_read_only_csr(X):
    flipped = sparse.csr_array(X[:, ::-1])
    parts = flipped.data, X.shape[1] - 1 - flipped.indices, flipped.indptr
    return sparse.csr_array(tuple(map(frozen, parts)), shape=X.shape)


def wide_index_csr(X):
    matrix = sparse.csr_array(X)
    matrix.indices, matrix.indptr = (
        a.astype(np.int64) for a in (matrix.indices, matrix.indptr)
    )
    return matrix


def csr_with_repeated_entries(X):
    half = sparse.csr_array(X / 2)
    return sparse.csr_array(
        (half.data.repeat(2), half.indices.repeat(2), 2 * half.indptr), X.shape
    )


FORMS = {
    "list": np.ndarray.tolist,
    "uint8": lambda X: X.astype(np.uint8),
    "float32": lambda X: X.astype(np.float32),
    "big-endian": lambda X: X.astype(">f8"),
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=1)[:, ::2],
    "read-only": frozen,
    "pandas": lambda X: pd.DataFrame(X, columns=list("abc")).astype(
        {"a": "Int64", "b": "Float32", "c": "boolean"}
    ),
    "polars": lambda X: pl.DataFrame(
        {"a": X[:, 0].astype(int), "b": X[:, 1], "c": X[:, 2] > 0}
    ),
    "unsorted csr": unsorted_read_only_csr,
    "64-bit csr": wide_index_csr,
    "repeated csr": csr_with_repeated_entries,
    **{
        name: getattr(sparse, name)
        for name in ("csc_matrix", "coo_array", "lil_array", "dok_matrix", "bsr_array")
    },
}


@every_model
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(model, form):
    expected = values(clone(model).fit(X, Y), X)
    data = FORMS[form](X)
    before = copy.deepcopy(data)
    actual = values(clone(model).fit(data, Y), data)
    # Like scikit-learn's, the linear perceptron has float32 weights for float32 data.
    single = form == "float32" and isinstance(model, PerceptronClassifier)
    assert_allclose(actual, expected, atol=1e-5 if single else 1e-9)
    if "csr" in form:
        assert_array_equal(data.indices, before.indices)
        assert_array_equal(data.data, before.data)


@every_classifier
@pytest.mark.parametrize(
    "labels",
    [
        np.array(["no", "yes"])[Y],
        Y > 0,
        Y * 2.0 - 1,
        pd.Series(np.array(["no", "yes"])[Y], dtype="category"),
        pd.Series(np.array(["no", "yes"])[Y], dtype="string"),
        pd.Series(Y, index=np.arange(60)[::-1], dtype="Int64"),
        pl.Series(np.array(["no", "yes"])[Y]).cast(pl.Categorical),
    ],
)
def test_any_labels(model, labels):
    expected = np.unique(np.asarray(labels))[clone(model).fit(X, Y).predict(X)]
    assert_array_equal(clone(model).fit(X, labels).predict(X), expected)


@every_model
def test_changing_the_data_later_does_not_change_the_model(model):
    rows, labels, weights = X.copy(), Y.copy(), np.ones(len(Y))
    model = clone(model).fit(rows, labels, sample_weight=weights)
    before = values(model, X), model.predict(X)
    assert_array_equal(rows, X)
    rows[:], labels[:], weights[:] = 0, 7, 0
    assert_array_equal((values(model, X), model.predict(X)), before)


@every_model
def test_feature_names_are_checked(model):
    frame = pd.DataFrame(X, columns=list("abc"))
    model = clone(model).fit(frame, Y)
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame[list("bac")])
    assert not hasattr(model.fit(X, Y), "feature_names_in_")


BAD_ROWS = [
    (np.where(X > 190, np.nan, X), Y, None, "NaN"),
    (np.where(X > 190, np.inf, X), Y, None, "infinity"),
    (X, Y, np.zeros(60), "zero"),
    (X, Y, np.full(60, np.nan), "sample_weight"),
]
BAD_TARGETS = [
    (X, np.where(Y, np.nan, 0), None, "NaN"),
    (X, Y[1:], None, "inconsistent numbers"),
]
BAD_LABELS = [
    (X, np.zeros(60), None, "1 class"),
    (X, Y + 0.5, None, "continuous"),
    (X, Y, Y, "same class"),
]


@pytest.mark.parametrize(
    ("model", "rows", "labels", "weights", "cause"),
    [
        (model, *case)
        for model in MODELS
        for case in BAD_ROWS
        + BAD_TARGETS * (not is_outlier_detector(model))
        + BAD_LABELS * is_classifier(model)
    ],
)
def test_bad_data_is_named_and_leaves_the_old_model(
    model, rows, labels, weights, cause
):
    fresh, fitted = clone(model), clone(model).fit(X[:, :2], 1 - Y)
    before = values(fitted, X[:, :2])
    for estimator in (fresh, fitted):
        with pytest.raises(ValueError, match=cause):
            estimator.fit(rows, labels, sample_weight=weights)
    assert_array_equal(values(fitted, X[:, :2]), before)
    with pytest.raises(NotFittedError):
        fresh.predict(X)
    with pytest.raises(ValueError, match="3 features"):
        fitted.predict(X)


@pytest.mark.parametrize(
    "model", [KernelSVC(), KernelSVCCV(kernel="poly"), *MODELS[5:]], ids=type
)
def test_every_parameter_is_checked(model):
    for name in model.get_params():
        with pytest.raises(ValueError, match=name):
            clone(model).set_params(**{name: object()}).fit(X, Y)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("C", 0),
        ("C", np.nan),
        ("gamma", -1),
        ("degree", 2.5),
        ("kernel", "RBF"),
        ("n_jobs", 0),
        ("class_weight", {0: -1}),
        ("class_weight", {"0": 2}),
    ],
)
def test_values_out_of_range(name, value):
    with pytest.raises(ValueError, match=name):
        KernelSVC(**{name: value}).fit(X, Y)


def test_numpy_scalars_as_parameters():
    options = {
        "C": np.float32(2),
        "degree": np.int64(2),
        "max_iter": np.int64(99),
        "tol": np.float32(2**-10),
        "gamma": np.float32(2**-14),
    }
    plain = {name: value.item() for name, value in options.items()}
    first, second = (
        KernelSVC(kernel="poly", solver="cvxopt", **given).fit(X, Y)
        for given in (options, plain)
    )
    assert_array_equal(first.dual_coef_, second.dual_coef_)
