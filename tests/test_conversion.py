"""Models keep their answers on the way to scikit-learn and back."""

import pickle
import re
import subprocess
import sys
import warnings
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_classification
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import LogisticRegression, Perceptron
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from sklearn.utils.extmath import safe_sparse_dot

from skmargin import (
    KernelNuSVC,
    KernelNuSVR,
    KernelOneClassSVM,
    KernelPerceptronClassifier,
    KernelSVC,
    KernelSVCCV,
    KernelSVR,
    PerceptronClassifier,
    from_sklearn,
    to_sklearn,
)

pytestmark = pytest.mark.filterwarnings("ignore::skmargin.GridEdgeWarning")

ROWS, LABELS = make_classification(
    160, 5, n_informative=5, n_redundant=0, n_classes=4, random_state=0
)
ROWS = np.where(abs(ROWS) < 0.4, 0, ROWS)
X, QUERIES = ROWS[:90], ROWS[90:]
y = np.array(["a", "b", "c", "d"])[LABELS[:90]]
BINARY = np.where(y < "c", "early", "late")
TARGET = 100 * np.sin(X[:, 0]) + 30 * X[:, 1]
KERNELS = ["linear", "poly", "rbf", "sigmoid", "precomputed"]
# Ours, scikit-learn's, and what they learn.
SVMS = [
    pytest.param(KernelSVC, SVC, BINARY, id="SVC-2"),
    pytest.param(KernelSVC, SVC, y, id="SVC-4"),
    pytest.param(KernelNuSVC, NuSVC, BINARY, id="NuSVC-2"),
    pytest.param(KernelNuSVC, NuSVC, y, id="NuSVC-4"),
    pytest.param(KernelSVR, SVR, TARGET, id="SVR"),
    pytest.param(KernelNuSVR, NuSVR, TARGET, id="NuSVR"),
    pytest.param(KernelOneClassSVM, OneClassSVM, None, id="OneClassSVM"),
]


def quadratic(left, right, offset=1):
    return (offset + safe_sparse_dot(left, right.T, dense_output=True) / 5) ** 2


def shared_letters(left, right):
    return np.array([[len(set(a) & set(b)) for b in right] for a in left], dtype=float)


def with_a_margin(model):
    return model.set_params(nu=0.8) if "nu" in model.get_params() else model


def data_for(kernel, form=np.asarray):
    if kernel == "precomputed":
        return quadratic(X, X), quadratic(QUERIES, X)
    if kernel == "chi2":
        return form(abs(X)), abs(QUERIES)
    shift = kernel == "linear"  # or the rows surround a one-class model's origin
    return form(X + 3 * shift), form(QUERIES + 3 * shift)


def assert_same_answers(source, converted, rows=QUERIES):
    if not hasattr(source, "decision_function"):
        assert_allclose(converted.predict(rows), source.predict(rows), atol=1e-8)
        return
    expected = source.decision_function(rows)
    assert np.ptp(expected) > 0.01
    assert_allclose(converted.decision_function(rows), expected, atol=1e-8)
    assert_array_equal(converted.predict(rows), source.predict(rows))


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("kernel", [*KERNELS, quadratic, "laplacian", "chi2"])
@pytest.mark.parametrize(("ours", "theirs", "target"), SVMS)
def test_to_sklearn(ours, theirs, target, kernel, form):
    rows, queries = data_for(kernel, form)
    model = with_a_margin(ours(kernel=kernel, coef0=0.5)).fit(rows, target)
    before = pickle.dumps(model)
    pickled = pickle.dumps(to_sklearn(model))
    assert b"skmargin" not in pickled
    assert type(pickle.loads(pickled)) is theirs
    assert_same_answers(model, pickle.loads(pickled), queries)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("kernel", [*KERNELS, quadratic])
@pytest.mark.parametrize(("ours", "theirs", "target"), SVMS)
def test_from_sklearn_and_back(ours, theirs, target, kernel, form):
    rows, queries = data_for(kernel, form)
    source = with_a_margin(theirs(kernel=kernel, coef0=0.5)).fit(rows, target)
    model = pickle.loads(pickle.dumps(from_sklearn(source)))
    assert type(model) is ours
    assert_same_answers(source, model, queries)
    assert_array_equal(model.n_support_, source.n_support_)
    assert_same_answers(source, to_sklearn(model), queries)


@pytest.mark.parametrize(("ours", "theirs", "target"), SVMS)
def test_converted_models_have_the_state_of_fitted_ones(ours, theirs, target):
    frame = pd.DataFrame(X + 2, columns=list("vwxyz"))
    fitted = [
        with_a_margin(kind(kernel="linear")).fit(frame, target)
        for kind in (ours, theirs)
    ]
    with warnings.catch_warnings(action="error"):
        converted = from_sklearn(fitted[1]), to_sklearn(fitted[0])
    for source, real, made in zip(fitted[::-1], fitted, converted, strict=True):
        assert_allclose(made.coef_, source.coef_, atol=1e-9)
        state, expected = made.__getstate__(), real.__getstate__()
        assert state.keys() - {"_effective_probability"} <= expected.keys()
        for name in expected.keys() - {"_weights"}:
            value = expected[name]
            assert np.ndim(state[name]) == np.ndim(value), name
        with pytest.raises(ValueError, match="same order"):
            made.predict(frame[list("zyxwv")])
        assert_same_answers(
            clone(made).fit(frame, target), made.fit(frame, target), frame
        )


@settings(max_examples=25)
@given(
    seed=st.integers(0, 1000),
    kernel=st.sampled_from(KERNELS),
    absent=st.sampled_from(["", "a", "c", "d"]),
    break_ties=st.booleans(),
)
def test_zero_weights_and_absent_classes_reach_sklearn(
    seed, kernel, absent, break_ties
):
    weights = np.random.RandomState(seed).randint(0, 3, len(y)) * (y != absent)
    rows, queries = data_for(kernel)
    model = KernelSVC(kernel=kernel, break_ties=break_ties).fit(rows, y, weights)
    converted = to_sklearn(model)
    assert_same_answers(model, converted, queries)
    assert absent not in converted.predict(queries)


def test_an_svc_that_lost_a_class_is_refused():
    with pytest.raises(ValueError, match="which class is which"):
        from_sklearn(SVC().fit(X, y, sample_weight=y != "a"))


def test_kernels_on_strings_and_with_parameters():
    words, labels = ["ab", "abc", "bc", "xy", "xyz", "yz"], [0, 0, 0, 1, 1, 1]
    for kind, convert in (KernelSVC, to_sklearn), (SVC, from_sklearn):
        model = kind(kernel=shared_letters).fit(words, labels)
        assert_same_answers(model, convert(model), ["ca", "zx", "az"])
    model = KernelSVC(kernel=quadratic, kernel_params={"offset": 3}).fit(X, y)
    assert_same_answers(model, to_sklearn(model))


def test_a_kernel_that_depends_on_all_the_training_rows():
    def standardised(left, right):
        return left @ right.T / right.var()

    for kind, convert in (KernelSVC, to_sklearn), (SVC, from_sklearn):
        model = kind(kernel=standardised).fit(X, y)
        assert_same_answers(model, convert(model))


def test_sparse_rows_with_wide_indices():
    rows = sparse.csr_array(X)
    rows.indices, rows.indptr = rows.indices.astype("i8"), rows.indptr.astype("i8")
    model = KernelSVC().fit(rows, y)
    assert_same_answers(model, to_sklearn(model))


def test_a_memory_mapped_model(tmp_path):
    joblib.dump(KernelSVC().fit(X, y), tmp_path / "model")
    model = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_same_answers(model, to_sklearn(model))


@pytest.mark.parametrize(("ours", "theirs", "target"), SVMS[:4])
def test_sklearns_probabilities_carry_over_and_back(ours, theirs, target):
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        source = theirs(probability=True, random_state=0).fit(X, target)
    model = from_sklearn(source)
    expected = source.predict_proba(QUERIES)
    assert_allclose(model.predict_proba(QUERIES), expected, atol=0.005)
    assert_array_equal(to_sklearn(model).predict_proba(QUERIES), expected)


@pytest.mark.parametrize(
    ("labels", "has_offsets"), [(BINARY, False), (y == "a", True), (y, True)]
)
def test_our_probabilities_reach_sklearn(labels, has_offsets):
    model = KernelSVC(probability=True).fit(X, labels)
    model.probB_ = np.full(len(model.probA_), 0.4 * has_offsets)
    found = to_sklearn(model).predict_proba(QUERIES)
    assert_allclose(found, model.predict_proba(QUERIES), atol=0.005)


@pytest.mark.parametrize("reason", ["no weight", "0.1.0", "in the lead"])
def test_other_probabilities_are_refused_with_two_remedies(reason):
    weights = y != "a" if reason == "no weight" else None
    model = KernelSVC(probability=True).fit(X, y, weights)
    model.probB_ = np.zeros(6)
    if reason == "0.1.0":
        del model._closed_form
    with pytest.raises(ValueError, match=f"{reason}.*'approximate'.*probability=False"):
        to_sklearn(model)
    without = to_sklearn(model, probability=False)
    assert not hasattr(without, "predict_proba")
    assert_same_answers(model, without)
    rough = to_sklearn(model, probability="approximate")
    gaps = abs(rough.predict_proba(QUERIES) - model.predict_proba(QUERIES))
    assert np.median(gaps) < (0.005 if reason == "in the lead" else 0.1)
    with pytest.raises(ValueError, match="probability must be"):
        to_sklearn(model, probability="roughly")


def test_models_stored_by_each_release_convert():
    converted = 0
    for release in Path(__file__).with_name("stored").glob("*.pickle"):
        for model, rows, _ in pickle.loads(release.read_bytes()):
            if rows.min() > 1e5:  # scikit-learn's own sums cancel there
                with pytest.raises(ValueError, match="far from zero"):
                    to_sklearn(model)
            elif not isinstance(model, KernelPerceptronClassifier):
                assert_same_answers(model, to_sklearn(model, probability=False), rows)
                converted += 1
    assert converted > 2


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
def test_a_regression_without_support_vectors(form):
    for kind, convert in (KernelSVR, to_sklearn), (SVR, from_sklearn):
        model = kind().fit(form(X), np.full(len(X), 7.0))
        assert len(model.support_) == 0
        assert_allclose(convert(model).predict(QUERIES), 7)


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_check_is_in_the_targets_units(unit):
    model = KernelSVR().fit(X, unit * (TARGET + 1e5))
    assert_allclose(to_sklearn(model).predict(QUERIES), model.predict(QUERIES), 1e-12)
    source = to_sklearn(model)
    source.intercept_ = source.intercept_ + unit
    with pytest.raises(ValueError, match="values differ"):
        from_sklearn(source)


@pytest.mark.parametrize("nu", [1e-6, 0.05, 0.5])
@pytest.mark.parametrize("rows", [X, np.ones((5, 2))])
def test_rows_on_a_one_class_boundary_stay_inliers(rows, nu):
    model = KernelOneClassSVM(nu=nu).fit(rows)
    labels = to_sklearn(model).predict(rows)
    assert_array_equal(labels, model.predict(rows))
    assert np.mean(labels == -1) <= nu


def test_constant_models_stay_constant():
    rows = 1e6 * np.vstack([X, -X])
    with pytest.warns(UserWarning, match="w = 0"):
        one_class = KernelOneClassSVM(kernel="linear").fit(rows)
    assert (to_sklearn(one_class).predict(rows) == 1).all()
    labels = np.tile(np.arange(len(X)) % 3, 2)
    with pytest.warns(UserWarning, match="w = 0"):
        model = KernelSVC(kernel="linear", decision_function_shape="ovo")
        model.fit(rows / 1000, labels)
    assert (to_sklearn(model).decision_function(rows) == model.intercept_).all()


def test_an_offset_that_svc_cannot_sum_is_caught():
    model = KernelSVC(kernel="linear").fit(X + 1e8, BINARY)
    with pytest.raises(ValueError, match=r"values differ.*StandardScaler"):
        to_sklearn(model)
    model = KernelSVC(gamma=0.2).fit(X + 1e6, BINARY)
    assert_same_answers(model, to_sklearn(model), QUERIES + 1e6)


def test_a_model_that_was_tampered_with_is_caught():
    class Contrary(SVC):
        def predict(self, X):
            return super().predict(X)[::-1]

    with pytest.raises(ValueError, match="labels differ"):
        from_sklearn(Contrary().fit(X, y))
    source = SVC().fit(X, y)
    source.intercept_ = source.intercept_ + 0.001
    with pytest.raises(ValueError, match=r"values differ by up to 0\.001"):
        from_sklearn(source)


@pytest.mark.parametrize("labels", [BINARY, y])
@pytest.mark.parametrize("form", [np.asarray, np.float32, sparse.csr_matrix])
def test_perceptrons(labels, form):
    for kind, convert in (PerceptronClassifier, to_sklearn), (Perceptron, from_sklearn):
        model = kind(penalty="l1", eta0=0.5).fit(form(X), labels)
        converted, coef = convert(model), model.coef_.copy()
        assert {type(model), type(converted)} == {Perceptron, PerceptronClassifier}
        assert (converted.penalty, converted.eta0) == ("l1", 0.5)
        assert_same_answers(model, converted)
        converted.partial_fit(form(X), labels)
        assert (converted.coef_ != coef).any()
        assert_array_equal(model.coef_, coef)
        assert_same_answers(model, convert(model.sparsify()))


def test_pipelines_and_searches():
    inner = make_pipeline("passthrough", KernelSVCCV(Cs=2, gammas=2, cv=2))
    pipeline = make_pipeline(StandardScaler(), inner).fit(X, y)
    converted = to_sklearn(pipeline)
    assert type(converted[-1][-1]) is SVC
    assert type(pipeline[-1][-1]) is KernelSVCCV
    assert converted[0] is not pipeline[0]
    assert_same_answers(pipeline, converted)
    steps = make_pipeline(StandardScaler(), SVC())
    search = GridSearchCV(steps, {"svc__C": [1, 5]}, cv=2).fit(X, y)
    assert search.best_params_["svc__C"] == from_sklearn(search)[-1].C
    assert_same_answers(search, from_sklearn(search))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (KernelPerceptronClassifier(), "no counterpart for KernelPerceptron"),
        (LogisticRegression(), "nothing to convert"),
        (CalibratedClassifierCV(KernelSVC()), "KernelSVC inside a Calibrated"),
        (
            make_pipeline(SelectFromModel(PerceptronClassifier()), KernelSVC()),
            "inside a SelectFromModel",
        ),
    ],
)
def test_models_without_a_counterpart_are_refused(model, message):
    with warnings.catch_warnings(action="ignore"):
        model.fit(X, BINARY)
    with pytest.raises(TypeError, match=message):
        to_sklearn(model)


def test_unfitted_models_are_refused():
    without_refit = GridSearchCV(KernelSVC(), {}, cv=2, refit=False).fit(X, y)
    for model in KernelSVC(), make_pipeline(KernelSVC()), KernelSVCCV(), without_refit:
        with pytest.raises(NotFittedError):
            to_sklearn(model)
    with pytest.raises(NotFittedError):
        from_sklearn(SVC())


def test_a_converted_pickle_opens_without_this_package():
    models = [ours().fit(X, target) for ours, _, target in (one.values for one in SVMS)]
    models += [
        make_pipeline(StandardScaler(), KernelSVC(kernel="laplacian")).fit(X, y),
        PerceptronClassifier().fit(X, y),
    ]
    code = """
import pickle, sys
sys.modules.update(dict.fromkeys(["skmargin", "numba", "cvxopt"]))
models, rows = pickle.load(sys.stdin.buffer)
pickle.dump([model.predict(rows).tolist() for model in models], sys.stdout.buffer)
"""
    given = pickle.dumps(([to_sklearn(model) for model in models], QUERIES))
    answers = subprocess.check_output([sys.executable, "-c", code], input=given)
    for model, answer in zip(models, pickle.loads(answers), strict=True):
        assert answer == pytest.approx(model.predict(QUERIES).tolist())


@pytest.mark.parametrize(
    ("model", "target"),
    [
        *[(ours(), target) for ours, _, target in (one.values for one in SVMS)],
        (KernelSVC(kernel="poly", degree=2, coef0=1), y),
        (KernelSVC(probability=True), BINARY),
        (PerceptronClassifier(), y),
    ],
)
def test_a_pipeline_runs_in_onnxruntime(model, target):
    skl2onnx = pytest.importorskip("skl2onnx")
    onnxruntime = pytest.importorskip("onnxruntime")
    pipeline = make_pipeline(StandardScaler(), model).fit(X, target)
    rows = QUERIES.astype(np.float32)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        graph = skl2onnx.to_onnx(to_sklearn(pipeline), rows[:1])
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    outputs = session.run(None, {"X": rows})
    expected = pipeline.predict(rows).tolist()
    assert np.ravel(outputs[0]).tolist() == pytest.approx(expected, abs=1e-3)
    if hasattr(model, "predict_proba"):
        found = pd.DataFrame(outputs[1])[model.classes_]
        assert_allclose(found, pipeline.predict_proba(rows), atol=0.005)


@pytest.mark.parametrize(("ours", "theirs", "target"), SVMS)
def test_skops_needs_to_trust_one_type_or_none(ours, theirs, target):
    model = ours().fit(X, target)
    name = f"{ours.__module__}.{ours.__name__}"
    for stored, trusted in (model, [name]), (to_sklearn(model), []):
        data = skops.io.dumps(stored)
        assert skops.io.get_untrusted_types(data=data) == trusted
        assert_same_answers(model, skops.io.loads(data, trusted))


def test_the_manuals_onnx_example(tmp_path, monkeypatch):
    pytest.importorskip("skl2onnx")
    page = (Path(__file__).parents[1] / "docs" / "deployment.md").read_text("utf-8")
    blocks = re.findall(r"```py(?:thon)?\n(.*?)```", page, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(block for block in blocks if "mlflow" not in block), names)
    assert_array_equal(names["labels"], names["model"].predict(names["X"]))
