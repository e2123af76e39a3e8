"""Input checks: the short cuts agree with scikit-learn, and bad input never crashes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import validate_data

from skmargin import KernelSVC, PerceptronClassifier
from skmargin._utils.validation import (
    as_dense,
    check_features,
    check_labels,
    check_targets,
    encode_labels,
)

X = np.arange(1.0, 25).reshape(6, 4)
Y = np.arange(6) % 2
FRAME = pd.DataFrame(X, columns=list("abcd"))
FORMATS = ["csr", "csc", "bsr", "coo", "dia", "lil", "dok"]


def edited(form, edit):
    matrix = sparse.csr_array(X).asformat(form)
    edit(matrix)
    return matrix


def put(name, position, value):
    return lambda matrix: getattr(matrix, name).__setitem__(position, value)


def shorten(name):
    return lambda matrix: setattr(matrix, name, getattr(matrix, name)[:-1])


COMPRESSED_FAULTS = [
    put("indices", -1, 10**9),
    put("indices", 0, -1),
    put("indptr", 0, -5),
    put("indptr", 1, 10**9),
    put("indptr", -1, 10**9),
    shorten("indptr"),
    shorten("indices"),
    shorten("data"),
]
MALFORMED = [
    *((form, fault) for form in FORMATS[:3] for fault in COMPRESSED_FAULTS),
    ("csr", put("indices", -1, 4)),
    ("csc", put("indices", -1, 6)),
    ("coo", put("row", 0, 6)),
    ("coo", put("col", 0, -1)),
    ("coo", shorten("data")),
    ("dia", shorten("offsets")),
    ("lil", put("rows", 0, [0, 1, 2, 4])),
    ("lil", put("data", 0, [1.0] * 1000)),
]


@pytest.mark.parametrize(("form", "fault"), MALFORMED)
def test_malformed_sparse_matrices_are_refused(form, fault):
    with pytest.raises(ValueError, match="malformed"):
        check_features(KernelSVC(), edited(form, fault), reset=True)


@pytest.mark.parametrize("model", [PerceptronClassifier(), KernelSVC(kernel="linear")])
def test_estimators_refuse_a_column_past_the_shape(model):
    bad = edited("csr", put("indices", -1, 10**9))
    with pytest.raises(ValueError, match="column 1000000000 is outside"):
        model.fit(bad, Y)
    with pytest.raises(ValueError, match="column 1000000000 is outside"):
        model.fit(X, Y).predict(bad)


def test_spare_storage_after_the_last_row_is_dropped():
    padded = edited("csr", put("indptr", -1, 23))
    padded.indices[-1] = 10**9
    clean = check_features(KernelSVC(), padded, reset=True)
    assert_array_equal(clean.data, X.ravel()[:-1])
    assert len(padded.data) == 24


@pytest.mark.parametrize(
    "table",
    [
        *(X.astype(kind) for kind in ["f2", "f4", ">f8", "i1", "u8", bool, object]),
        np.asfortranarray(X),
        np.full((2, 2), 3e38, np.float32),
        FRAME,
        pd.DataFrame(X),
        FRAME.astype("f4"),
        FRAME.astype("f4").astype({"a": bool, "b": "i2"}),
        FRAME.astype({"a": bool, "b": int, "c": "f4"}),
        FRAME.astype({"a": "Int64", "b": "category"}),
        *(sparse.csr_array(X).asformat(form) for form in FORMATS),
        sparse.csr_matrix(X.astype(int)),
        sparse.csr_matrix((3, 2), dtype=np.float32),
    ],
    ids=lambda table: type(table).__name__,
)
@pytest.mark.filterwarnings("ignore:overflow", "ignore:invalid value")
def test_features_are_what_scikit_learn_makes_of_them(table):
    ours, theirs = KernelSVC(), KernelSVC()
    ours.feature_names_in_ = theirs.feature_names_in_ = np.array(["stale"])
    expected = validate_data(
        theirs, table, accept_sparse="csr", dtype=[np.float64, np.float32]
    )
    for reset in (True, False):
        clean = check_features(ours, table, reset=reset)
        assert clean.dtype == expected.dtype
        assert clean.format == "csr" if sparse.issparse(table) else clean.flags["C"]
        assert_array_equal(as_dense(clean), as_dense(expected))
        np.testing.assert_equal(vars(ours), vars(theirs))


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame, sparse.csr_array])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_values_must_be_finite(convert, value, word):
    with pytest.raises(ValueError, match=word):
        check_features(KernelSVC(), convert(np.where(X == 7, value, X)), reset=True)


def test_column_names_are_compared():
    model = KernelSVC()
    check_features(model, FRAME, reset=True)
    with pytest.raises(ValueError, match="same order"):
        check_features(model, FRAME[list("bacd")], reset=False)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        check_features(model, X, reset=False)
    check_features(model, X, reset=True)
    with pytest.warns(UserWarning, match="has feature names"):
        check_features(model, FRAME, reset=False)


@pytest.mark.parametrize("convert", [list, np.array, pd.Series, pd.Categorical])
@pytest.mark.parametrize(
    "labels", [[3, -1, 3], [2.0, 0.0, 2.0], [True, False, True], ["é", "Z", "é"]]
)
def test_labels_are_sorted_and_encoded(convert, labels):
    classes, codes = encode_labels(check_labels(KernelSVC(), convert(labels), 3))
    assert (classes.tolist(), codes.tolist()) == (labels[1:], [1, 0, 1])


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0.5, 1], "continuous"),
        ([np.inf, 1], "infinity"),
        (pd.Series(["a", np.nan]), "NaN"),
        (np.array([0, 1], dtype=object), "Unknown label type"),
        ([0, 1, 1], "inconsistent numbers"),
    ],
)
def test_bad_labels_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        check_labels(KernelSVC(), labels, 2)


@pytest.mark.parametrize(
    "y", [[1, 2], pd.Series([1, 2], dtype="Int64"), np.array([1, 2], dtype=object)]
)
def test_targets_become_float64(y):
    assert_array_equal(check_targets(KernelSVC(), y, 2), [1.0, 2.0], strict=True)


def test_a_column_of_targets_is_flattened_with_a_warning():
    with pytest.warns(DataConversionWarning, match="column-vector y"):
        assert_array_equal(check_targets(KernelSVC(), [[1], [2]], 2), [1, 2])


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (None, "requires y to be passed"),
        ([1, np.nan], "Input y contains NaN"),
        ([1, None], "Input y contains NaN"),
        ([1, np.inf], "Input y contains infinity"),
        ([1, 1j], "Complex data"),
        (["a", "b"], "could not convert"),
        (np.eye(2), "1d array"),
        ([1, 2, 3], "inconsistent numbers"),
    ],
)
def test_bad_targets_are_refused(y, message):
    with pytest.raises(ValueError, match=message):
        check_targets(KernelSVC(), y, 2)
