"""The estimators inside scikit-learn's checks, meta-estimators and pickles."""

import pickle
import pickletools
import re
from pathlib import Path

import joblib
import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from reference import SOLVERS, blobs, values
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import BaggingClassifier, BaggingRegressor
from sklearn.feature_selection import RFE
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)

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
from skmargin._utils import progress

pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::skmargin.GridEdgeWarning"
)

X, Y = blobs(150, classes=3)
MODELS = [
    KernelSVC(probability=True),
    KernelSVC(kernel="linear"),
    KernelSVCCV(Cs=2, gammas=2),
    KernelNuSVC(probability=True),
    KernelSVR(),
    KernelSVR(kernel="linear"),
    KernelNuSVR(),
    KernelOneClassSVM(),
    KernelPerceptronClassifier(),
    PerceptronClassifier(),
]
VARIANTS = [
    *({"solver": solver} for solver in SOLVERS),
    *({"kernel": kernel} for kernel in ("linear", "poly", "precomputed")),
]
# The checks whose data makes KernelNuSVC's default nu infeasible.
INFEASIBLE_NU = {
    "check_class_weight_classifiers": "a class weighs ten million times the others",
    "check_sample_weight_equivalence_on_dense_data": "a class keeps a single row",
    "check_sample_weight_equivalence_on_sparse_data": "a class keeps a single row",
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "model",
    [
        *(
            KernelSVC(solver=solver, kernel=kernel)
            for solver in SOLVERS
            for kernel in ("rbf", "linear", "precomputed")
        ),
        KernelSVC(kernel="poly"),
        KernelSVC(probability=True),
        *(
            Model(**options)
            for Model in (KernelSVR, KernelNuSVR, KernelOneClassSVM)
            for options in VARIANTS
            if (Model, options) != (KernelOneClassSVM, {"kernel": "precomputed"})
        ),
        KernelSVCCV(),
        KernelPerceptronClassifier(),
        KernelPerceptronClassifier(kernel="precomputed"),
        PerceptronClassifier(),
    ],
    ids=repr,
)
def test_every_estimator_check_passes(model):
    assert failed_checks(model) == {}


def failed_checks(model):
    """Return the first cause of each check that fails or is skipped."""
    results = check_estimator(model, on_fail=None, on_skip=None)
    assert len(results) > 45
    errors = {}
    for result in results:
        if result["status"] != "passed":
            error = result["exception"]
            while error.__cause__ or error.__context__:
                error = error.__cause__ or error.__context__
            errors[result["check_name"]] = repr(error)
    return errors


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [*VARIANTS[:3], {"probability": True}], ids=str)
def test_nu_svc_fails_only_the_checks_where_nu_is_infeasible(options):
    errors = failed_checks(KernelNuSVC(**options))
    assert errors.keys() == INFEASIBLE_NU.keys()
    assert all("nu is infeasible above" in error for error in errors.values())


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{}, {"probability": True}], ids=str)
def test_nu_svc_passes_the_weight_checks_at_a_feasible_nu(options):
    for storage in ("dense", "sparse"):
        check = getattr(
            estimator_checks, f"check_sample_weight_equivalence_on_{storage}_data"
        )
        check("KernelNuSVC", KernelNuSVC(nu=0.3, **options))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", VARIANTS[3:], ids=str)
def test_nu_svc_with_a_kernel_of_low_rank_fails_checks_only_by_refusing_nu(options):
    """Many checks draw random labels, between which such a kernel has no margin."""
    for name, error in failed_checks(KernelNuSVC(**options)).items():
        assert "nu is infeasible" in error or "no margin at this nu" in error, name


@pytest.mark.filterwarnings("ignore")
def test_one_class_fails_only_the_checks_that_pass_a_table_as_a_kernel():
    errors = failed_checks(KernelOneClassSVM(kernel="precomputed"))
    assert errors.keys() == {"check_outliers_fit_predict", "check_outliers_train"}
    assert all("must be a square matrix" in error for error in errors.values())


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_column_names(model):
    check_dataframe_column_names_consistency(type(model).__name__, model)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: make_pipeline(StandardScaler(), model),
        lambda model: GridSearchCV(
            model, {"C": [0.1, 1], "gamma": [0.1, 1], "degree": [2, 3]}, n_jobs=2
        ),
        OneVsRestClassifier,
        lambda model: BaggingClassifier(model.set_params(gamma=0.2), random_state=0),
        lambda model: CalibratedClassifierCV(model, ensemble=False),
        lambda model: RFE(model.set_params(kernel="linear"), n_features_to_select=2),
    ],
)
def test_meta_estimators_give_svcs_result(wrap):
    ours, theirs = (wrap(kind(tol=1e-8)).fit(X, Y) for kind in (KernelSVC, SVC))
    assert_array_equal(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: GridSearchCV(model, {"C": [0.1, 1], "gamma": [0.1, 1]}),
        lambda model: TransformedTargetRegressor(model, transformer=StandardScaler()),
        lambda model: BaggingRegressor(model.set_params(gamma=0.2), random_state=0),
        lambda model: RFE(model.set_params(kernel="linear"), n_features_to_select=2),
    ],
)
def test_meta_estimators_give_svrs_result(wrap):
    ours, theirs = (
        wrap(kind(C=1, epsilon=0.1, tol=1e-8)).fit(X[:, 1:], X[:, 0]).predict(X[:, 1:])
        for kind in (KernelSVR, SVR)
    )
    assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize(
    "model", [KernelPerceptronClassifier(), PerceptronClassifier()], ids=repr
)
@pytest.mark.parametrize(
    "wrap",
    [
        OneVsRestClassifier,
        BaggingClassifier,
        CalibratedClassifierCV,
        lambda model: GridSearchCV(model, {"average": [True, False]}, n_jobs=2),
    ],
)
def test_perceptrons_in_meta_estimators(model, wrap):
    labels = X[:, 0] > 0
    rows = X + np.outer(2 * labels - 1, np.eye(5)[0])
    assert wrap(model).fit(rows, labels).score(rows, labels) > 0.95


def test_search_over_a_precomputed_kernel_and_over_kernel_params():
    K = rbf_kernel(X, gamma=0.1)
    expected = GridSearchCV(KernelSVC(gamma=0.1), {"C": [0.1, 10]}).fit(X, Y)
    precomputed = GridSearchCV(
        KernelSVC(kernel="precomputed"), {"C": [0.1, 10]}, n_jobs=2
    )
    called = GridSearchCV(
        KernelSVC(kernel=rbf_kernel),
        {"C": [0.1, 10], "kernel_params": [{"gamma": 0.1}]},
    )
    for search in (precomputed.fit(K, Y), called.fit(X, Y)):
        assert_allclose(
            *(one.cv_results_["mean_test_score"] for one in (search, expected))
        )


@pytest.mark.parametrize(
    "model",
    [*MODELS, KernelSVCCV(Cs=2, gammas=2, cv=GroupKFold(2), scoring="f1_macro")],
    ids=repr,
)
def test_metadata_routing(model):
    metadata = {"sample_weight": np.arange(len(Y)) % 3}
    if isinstance(getattr(model, "cv", None), GroupKFold):
        metadata["groups"] = np.arange(len(Y)) % 4
    expected = values(clone(model).fit(X, Y, **metadata), X)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = clone(model).set_fit_request(**dict.fromkeys(metadata, True))
        pipeline = make_pipeline("passthrough", routed).fit(X, Y, **metadata)
        assert_array_equal(values(pipeline, X), expected)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_pickles_are_plain_and_open_from_memory_maps(model, storage, tmp_path):
    model = clone(model).fit(storage(X), Y)
    strings = {
        arg
        for _, arg, _ in pickletools.genops(pickle.dumps(model))
        if isinstance(arg, str)
    }
    assert not [
        name for name in strings if name.startswith(("skmargin._", "cvxopt.", "numba"))
    ]
    joblib.dump(model, tmp_path / "model")
    loaded = joblib.load(tmp_path / "model", mmap_mode="r")
    assert_allclose(values(loaded, X), values(model, X), atol=1e-12)
    assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize(
    "release",
    sorted(Path(__file__).with_name("stored").glob("*.pickle")),
    ids=lambda path: path.stem,
)
def test_models_stored_by_each_release_still_open(release):
    for model, rows, answers in pickle.loads(release.read_bytes()):
        for method, expected in answers.items():
            assert_allclose(getattr(model, method)(rows), expected, atol=1e-10)
        assert clone(model).get_params() == model.get_params()


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_only_verbose_shows_a_bar(model, monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    clone(model).fit(X, Y)
    assert capsys.readouterr() == ("", "")
    clone(model).set_params(verbose=True).fit(X, Y)
    # A few large problems have no honest estimate, so they show a count of steps.
    counts = hasattr(model, "solver") and not isinstance(model, KernelSVCCV)
    shown = capsys.readouterr().err
    amount = r"[\d,]+ done" if counts else "100%"
    assert re.search(f"{type(model).__name__}: {amount}", shown)
    assert ("%" in shown) != counts


@pytest.mark.parametrize("probability", [False, True])
@pytest.mark.parametrize("Model", [KernelSVC, KernelNuSVC])
def test_many_classes_show_a_percentage(Model, probability, monkeypatch, capsys):
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    Model(verbose=True, probability=probability).fit(X, np.arange(len(X)) % 10)
    assert f"{Model.__name__}: 100%" in capsys.readouterr().err
