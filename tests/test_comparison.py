import subprocess
import sys
import time
import tracemalloc
from dataclasses import replace

import numba
import numpy as np
import pandas as pd
import polars as pl
import pytest
from reference import KERNELS, blobs, column, kkt_violations, pair_duals
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.metrics import fbeta_score, make_scorer
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

from skmargin import (
    KernelNuSVC,
    KernelNuSVR,
    KernelOneClassSVM,
    KernelSVC,
    KernelSVCCV,
    KernelSVR,
    compare_with_svc,
)
from skmargin._inspection import trial
from skmargin._inspection.optimality import kernel_blocks, objective_and_violation
from skmargin._inspection.trial import Stopwatch, take_turns

pytestmark = pytest.mark.filterwarnings("error::FutureWarning")

X, y = blobs(classes=3)
R, R_LABELS = np.random.RandomState(0).randn(30, 2), np.arange(30) % 2


@pytest.fixture(autouse=True)
def single_timings(monkeypatch):
    monkeypatch.setattr(trial, "_MOST_RUNS", 1)


def all_rows(labels):
    return [(np.arange(len(labels)),) * 2]


def power(left, right, exponent):
    return (1 + left @ right.T / 10) ** exponent


def shared_letters(left, right):
    return np.array([[len(set(a) & set(b)) for b in right] for a in left], dtype=float)


def assert_agreement(result):
    assert result.equal_predictions == 1
    assert result.largest_difference < 0.02
    assert result.kernel_svc.dual_objective == pytest.approx(
        result.svc.dual_objective, rel=1e-5
    )
    assert result.kernel_svc.kkt_violation <= 1e-3
    assert result.svc.kkt_violation < 2e-3


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("classes", [2, 3])
def test_both_models_are_measured_as_the_reference_measures_them(kernel, classes):
    X, y = blobs(classes=classes)
    settings = {"kernel": kernel, "C": 2, "coef0": 0.5, "class_weight": "balanced"}
    result = compare_with_svc(KernelSVC(**settings), X, y, all_rows(y))
    ours, theirs = KernelSVC(**settings).fit(X, y), SVC(**settings).fit(X, y)
    theirs.gamma_ = ours.gamma_
    for model, figures in (ours, result.kernel_svc), (theirs, result.svc):
        objective = sum(
            alpha.sum() - (alpha * t) @ K @ (alpha * t) / 2
            for K, t, alpha, _ in pair_duals(model, X, y)
        )
        violation = kkt_violations(model, X, y).max()
        assert figures.dual_objective == pytest.approx(objective, rel=1e-9)
        assert figures.kkt_violation == pytest.approx(violation, abs=1e-9)
        assert figures.n_support == len(model.support_)
        assert figures.score == model.score(X, y)


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (KernelSVC(), X.tolist()),
        (KernelSVC(), X.astype(np.float32)),
        (KernelSVC(), X + 1e4),
        (KernelSVC(), sparse.coo_array(X)),
        (KernelSVC(), pl.DataFrame(X)),
        (KernelSVC(class_weight={0: 3, 2: 0.5}), X),
        (KernelSVC(kernel="polynomial", degree=2), X),
        (KernelSVC(kernel="precomputed"), power(X, X, 2)),
        (make_pipeline(KernelSVC(kernel="precomputed")), power(X, X, 2)),
        (make_pipeline(StandardScaler(), make_pipeline(KernelSVC())), X),
        (
            make_pipeline(
                make_column_transformer((StandardScaler(), ["a", "c"])), KernelSVC()
            ),
            pd.DataFrame(X, columns=list("abcde")),
        ),
    ],
)
def test_every_kind_of_input_gives_the_cross_validated_score(model, rows):
    labels = pd.Series(y, index=np.arange(len(y))[::-1])
    result = compare_with_svc(model, rows, labels, cv=3)
    assert_agreement(result)
    assert result.notes == ()
    expected = cross_val_score(model, rows, labels, cv=3).mean()
    assert result.kernel_svc.score == pytest.approx(expected)


TARGET = 1e4 * (np.sin(X[:, 0]) + X[:, 1] / 2) + 3e5


@pytest.mark.parametrize("kernel", ["rbf", "linear", "laplacian"])
@pytest.mark.parametrize(
    ("model", "rival", "target"),
    [
        (KernelNuSVC(nu=0.6), NuSVC, y),
        (KernelNuSVC(nu=0.5, class_weight={0: 2}), NuSVC, y),
        (KernelSVR(), SVR, TARGET),
        (KernelSVR(C=3000, epsilon=0), SVR, TARGET),
        (KernelNuSVR(), NuSVR, TARGET),
        (KernelNuSVR(nu=1), NuSVR, TARGET),
        (KernelOneClassSVM(nu=0.2), OneClassSVM, None),
    ],
)
def test_each_svm_meets_its_counterpart_on_one_problem(model, rival, target, kernel):
    model = clone(model).set_params(kernel=kernel, tol=1e-6)
    result = compare_with_svc(model, X + 3, target, all_rows(y))
    ours, theirs = result.kernel_svc, result.svc
    assert repr(result).split()[:2] == [type(model).__name__, rival.__name__]
    assert ours.dual_objective == pytest.approx(theirs.dual_objective, rel=1e-5)
    assert ours.kkt_violation <= 1e-6
    assert result.largest_difference < 0.01 * (TARGET.std() if target is TARGET else 1)
    assert ("Equal predictions" in repr(result)) == (target is not TARGET)
    if target is None:
        assert 0.8 <= ours.score < 0.9
    else:
        assert ours.score == model.fit(X + 3, target).score(X + 3, target)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(
    ("model", "target"),
    [
        (KernelNuSVC(), y),
        (KernelSVR(), TARGET),
        (KernelNuSVR(), TARGET),
        (KernelOneClassSVM(), None),
    ],
)
def test_the_violation_of_a_rough_fit_is_the_one_it_reports(model, target):
    model = clone(model).set_params(solver="smo", tol=0.02).fit(X, target)
    _, violation = objective_and_violation(model, kernel_blocks(model, X), target)
    assert violation > 1e-4
    assert violation == pytest.approx(model.kkt_violation_.max(), rel=0.01)


@pytest.mark.parametrize(
    ("model", "target", "objective"),
    [
        # With rows 1 and 3, c @ K @ c is (c[0] + 3 c[1]) ** 2.
        (KernelNuSVC(nu=0.5), [0, 1], -0.5),  # c = (1/2, -1/2)
        (KernelSVR(C=10, epsilon=1), [0, 6], 2),  # c = (-1, 1): 6 - 2 - 2
        (KernelNuSVR(C=1, nu=0.5), [0, 6], 2.5),  # c = (-1/2, 1/2): 3 - 1/2
        (KernelOneClassSVM(nu=0.75), None, -3.125),  # c = (1, 1/2)
    ],
)
def test_objectives_by_hand(model, target, objective):
    model = clone(model).set_params(kernel="linear")
    result = compare_with_svc(model, column([1, 3]), target, all_rows([0, 1]))
    for figures in result.kernel_svc, result.svc:
        assert figures.dual_objective == pytest.approx(objective)


def test_scoring_a_one_class_model_needs_labels():
    model, inliers = KernelOneClassSVM(nu=0.2), np.where(abs(X[:, 0]) < 2, 1, -1)
    result = compare_with_svc(model, X, inliers, 2, scoring="roc_auc")
    expected = cross_val_score(model, X, inliers, cv=2, scoring="roc_auc").mean()
    assert result.kernel_svc.score == pytest.approx(expected)
    with pytest.raises(ValueError, match="requires y"):
        compare_with_svc(model, X, scoring="roc_auc")


def test_nusvc_is_not_trusted_with_a_class_of_no_weight():
    result = compare_with_svc(KernelNuSVC(class_weight={0: 0}), X, y, 2)
    assert result.svc is None
    assert result.notes[-1].startswith("NuSVC failed")


def test_strings_and_groups():
    words = ["ab", "abc", "bc", "ca", "xy", "xyz", "yz", "zx"]
    model, labels = KernelSVC(kernel=shared_letters), ["early"] * 4 + ["late"] * 4
    result = compare_with_svc(model, words, labels, GroupKFold(2), groups=[0, 1] * 4)
    assert_agreement(result)
    assert (result.n_splits, result.svc.score) == (2, 1)
    assert not hasattr(model, "classes_")


@pytest.mark.parametrize(
    "settings",
    [
        {"solver": "cvxopt", "max_iter": 60},
        {"n_jobs": 2},
        {"warm_start": True},
        {"probability": True},
        {"kernel": "laplacian"},
        {"kernel_params": {"exponent": 2}},
    ],
)
def test_settings_without_a_counterpart_are_named(settings):
    kernel = {"kernel": power} if "kernel_params" in settings else {}
    result = compare_with_svc(KernelSVC(**settings, **kernel), X.tolist(), y, cv=2)
    assert_agreement(result)
    for note, (name, value) in zip(result.notes, settings.items(), strict=True):
        assert note.startswith(f"SVC has no counterpart for {name}={value!r}")


def test_svc_is_stopped_where_it_would_spin():
    model = KernelSVC(kernel="linear")
    result = compare_with_svc(model, R * [1, 3000], R_LABELS, all_rows(R_LABELS))
    assert result.kernel_svc.dual_objective == pytest.approx(24.477450)
    assert result.svc.kkt_violation > 1e-3
    assert "SVC was stopped at max_iter=1000000 in 1 of 1 folds" in str(result)


def test_an_ill_conditioned_kernel_ends():
    model = KernelSVC(kernel="poly", degree=4, gamma=1, C=10)
    result = compare_with_svc(model, R + 12, R_LABELS, all_rows(R_LABELS))
    assert result.kernel_svc.kkt_violation < result.svc.kkt_violation


def test_limits_on_steps_are_reported_for_either_model():
    result = compare_with_svc(KernelSVC(max_iter=3), X, y, cv=2)
    assert result.kernel_svc.unconverged_fits == result.svc.unconverged_fits == 2
    assert "KernelSVC did not converge in 2 of 2" in result.notes[0]
    assert "max_iter=3 in" in result.notes[1]
    (note,) = compare_with_svc(KernelSVC(), X, y, cv=2, svc_max_iter=4).notes
    assert "max_iter=4 in" in note


def test_hard_margin():
    model = KernelSVC(kernel="linear", C=np.inf)
    result = compare_with_svc(model, column([1, 3]), [0, 1], all_rows([0, 1]))
    assert result.svc.dual_objective == result.kernel_svc.dual_objective == 0.5
    with pytest.raises(ValueError, match="not separable"):
        compare_with_svc(model, column([0, 1, 3]), [0, 1, 0], all_rows([0, 1, 0]))


def test_an_error_in_svc_is_reported():
    model = KernelSVC(kernel="poly", gamma=1)
    result = compare_with_svc(model, column([-1e8, 1e8]), [0, 1], all_rows([0, 1]))
    assert (result.svc, result.kernel_svc.score) == (None, 1)
    assert "not finite" in result.notes[0]
    assert "<td>failed</td>" in result._repr_html_()


def test_the_table_reports_a_loss_as_plainly_as_a_win():
    result = compare_with_svc(KernelSVC(), X, y, cv=2)
    result = replace(
        result,
        kernel_svc=result.kernel_svc._replace(score=0.5, fit_time=3, predict_time=1),
        svc=result.svc._replace(score=0.6, fit_time=1, predict_time=2),
        equal_predictions=0.999999,
        notes=("<lambda>",),
    )
    for text in repr(result), result._repr_html_():
        for words in "3.00x slower", "2.00x faster", "99.99%":
            assert words in text
    assert repr(result).splitlines()[1].split()[1:] == ["0.5000", "0.6000", "lower"]
    assert "&lt;lambda&gt;" in result._repr_html_()


def test_a_call_that_compiles_is_timed_again():
    calls, compiled = [], numba.njit(lambda: 1)
    watch = Stopwatch(lambda: calls.append(compiled()))
    watch.run()
    assert len(calls) == 2
    watch.run()
    assert len(calls) == 3


def test_short_calls_take_turns_and_keep_their_best_time(monkeypatch):
    monkeypatch.undo()
    clock, order = [0.0], []

    def watch(name, durations):
        def call():
            clock[0] += durations[order.count(name)]
            order.append(name)

        return Stopwatch(call)

    watches = [
        watch("a", [0.02] * 4 + [0.01] + [0.02] * 4),
        watch("b", [0.2, 0.15]),
        watch("c", [3]),
    ]
    with monkeypatch.context() as patch:
        patch.setattr(time, "perf_counter", lambda: clock[0])
        take_turns(watches)
    assert "".join(order) == "abcabaaaaaaa"
    assert [one.best for one in watches] == pytest.approx([0.01, 0.15, 3])


@pytest.mark.parametrize("seconds", [0.9, 1, 1.1])
def test_close_times_get_no_verdict(seconds):
    result = compare_with_svc(KernelSVC(), X, y, all_rows(y))
    result = replace(
        result,
        kernel_svc=result.kernel_svc._replace(fit_time=seconds),
        svc=result.svc._replace(fit_time=1),
    )
    assert repr(result).splitlines()[2].endswith("about the same")


@pytest.mark.parametrize("scoring", ["roc_auc", make_scorer(fbeta_score, beta=2)])
def test_scoring(scoring):
    X, y = blobs()
    result = compare_with_svc(KernelSVC(), X, y, cv=2, scoring=scoring)
    for model, figures in (KernelSVC(), result.kernel_svc), (SVC(), result.svc):
        expected = cross_val_score(model, X, y, cv=2, scoring=scoring).mean()
        assert figures.score == pytest.approx(expected)
    label = repr(result).splitlines()[1].split()[0]
    assert label == ("roc_auc" if scoring == "roc_auc" else "Score")


def test_a_scorer_of_probabilities():
    options = {"cv": 2, "scoring": "neg_log_loss"}
    ours = KernelSVC(probability=True)
    theirs = CalibratedClassifierCV(SVC(), ensemble=False)
    result = compare_with_svc(ours, X, y, **options)
    for model, figures in (ours, result.kernel_svc), (theirs, result.svc):
        expected = cross_val_score(model, X, y, **options).mean()
        assert figures.score == pytest.approx(expected, rel=0.02)
    with pytest.raises(AttributeError, match="predict_proba"):
        compare_with_svc(KernelSVC(), X, y, **options)


def test_a_number_of_folds_keeps_groups_together():
    rows, labels = np.tile(R, (3, 1)), np.tile(R_LABELS, 3)
    groups, model = np.arange(90) % 30, KernelSVC(C=100, gamma=50)
    assert compare_with_svc(model, rows, labels, 3).kernel_svc.score == 1
    result = compare_with_svc(model, rows, labels, 3, groups=groups)
    folds = StratifiedGroupKFold(3)
    expected = cross_val_score(model, rows, labels, cv=folds, groups=groups).mean()
    assert result.kernel_svc.score == pytest.approx(expected)
    assert expected < 0.8


def test_only_the_training_rows_are_resampled():
    SMOTE = pytest.importorskip("imblearn.over_sampling").SMOTE
    pipeline = pytest.importorskip("imblearn.pipeline")
    rare = (y == 0) & (np.arange(len(y)) % 2 == 0)
    steps = StandardScaler(), SMOTE(random_state=0), "passthrough", KernelSVC()
    model, options = pipeline.make_pipeline(*steps), {"cv": 3, "scoring": "f1"}
    result = compare_with_svc(model, X, rare, **options)
    assert_agreement(result)
    expected = cross_val_score(model, X, rare, **options).mean()
    assert result.kernel_svc.score == pytest.approx(expected)


@pytest.mark.parametrize("kernel", ["chi2", "laplacian", "cosine", "rbf"])
def test_library_kernels_on_sparse_rows_with_wide_indices(kernel):
    rows = sparse.csr_array(abs(X))
    rows.indices, rows.indptr = rows.indices.astype("i8"), rows.indptr.astype("i8")
    assert_agreement(compare_with_svc(KernelSVC(kernel=kernel), rows, y, cv=2))


def test_measuring_never_holds_the_whole_gram_matrix():
    X, y = blobs(4000)
    model = KernelSVC(C=0.01).fit(X, y)
    tracemalloc.start()
    objective_and_violation(model, kernel_blocks(model, X), y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40e6 < 8 * len(X) * len(model.support_)


@pytest.mark.parametrize("model", [SVC(), KernelSVCCV(), make_pipeline(SVC())])
def test_other_estimators_are_refused(model):
    with pytest.raises(TypeError, match="takes a KernelSVC"):
        compare_with_svc(model, X, y)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": y[1:]}, "inconsistent numbers"),
        ({"y": y, "cv": []}, "no folds"),
        ({}, "requires y"),
        ({"y": y, "scoring": ["f1"]}, "one name or callable"),
        ({"y": y, "svc_max_iter": 0.5}, "svc_max_iter"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        compare_with_svc(KernelSVC(), X, **arguments)


def test_importing_the_package_adds_no_plotting_or_frame_library():
    # scikit-learn itself imports pandas in some releases.
    code = (
        "import sys, sklearn.svm; before = set(sys.modules); import skmargin;"
        "print(*set(sys.modules) - before)"
    )
    added = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "skmargin" in added
    assert not {"matplotlib", "pandas", "sklearn.inspection"} & set(added)
