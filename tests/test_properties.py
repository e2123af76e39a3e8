"""Seeded random problems: optimality, and what must make no difference."""

import numpy as np
import optimality
import reference
from hypothesis import assume, given, reject, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import SOLVERS, kkt_violations
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.metrics.pairwise import rbf_kernel

from skmargin import KernelNuSVC, KernelNuSVR, KernelOneClassSVM, KernelSVC, KernelSVR

KINDS = {
    KernelNuSVC: "nu_svc",
    KernelSVR: "svr",
    KernelNuSVR: "nu_svr",
    KernelOneClassSVM: "one_class",
}


@st.composite
def problems(draw, kernels=("linear", "poly", "rbf")):
    rng = np.random.RandomState(draw(st.integers(0, 10**6)))
    classes, rows = draw(st.integers(2, 4)), draw(st.integers(4, 80))
    X = rng.randn(rows, draw(st.integers(1, 6)))
    if draw(st.booleans()):  # ties, equal rows and zeros
        X = X.round()
    y = rng.permutation(np.arange(rows) % classes)
    model = KernelSVC(
        kernel=draw(st.sampled_from(kernels)),
        C=draw(st.sampled_from([0.01, 1, 100])),
        degree=draw(st.integers(0, 3)),
        coef0=draw(st.sampled_from([0, 1])),
        class_weight=draw(st.sampled_from([None, "balanced"])),
        decision_function_shape="ovo",
    )
    return model, X, y, rng


@st.composite
def other_problems(draw, **choices):
    """Draw one of the other four machines, with the kernel and rows of a C-SVC."""
    svc, X, y, rng = draw(problems(**choices))
    model, settings = draw(st.sampled_from(list(KINDS)))(), svc.get_params()
    settings["nu"] = draw(st.sampled_from([0.01, 0.3, 0.5, 0.9, 1]))
    settings["epsilon"] = draw(st.sampled_from(["scale", 0, 0.5]))
    settings["class_weight"] = "balanced"  # so that every nu is feasible
    model.set_params(**{name: settings[name] for name in model.get_params()})
    if isinstance(model, KernelOneClassSVM):
        X = X + 2  # around the origin, a linear model would be constant
    if is_regressor(model) and draw(st.booleans()):
        y = X[:, 0] + rng.randn(len(y))
    return model, X, y, rng


def any_problems(**choices):
    return problems(**choices) | other_problems(**choices)


def fitted(model, X, y, weights=None):
    """Fit a copy. Skip a nu with no margin, or one so narrow that rounding shows."""
    try:
        model = clone(model).fit(X, y, weights)
    except ValueError as error:
        if "no margin at this nu" in str(error):
            reject()
        raise
    assume(not isinstance(model, KernelNuSVC) or abs(model.dual_coef_).max() < 1e5)
    return model


def values(model, X, y, queries, weights=None):
    return reference.values(fitted(model, X, y, weights), queries)


@given(other_problems(), st.sampled_from(SOLVERS))
@settings(max_examples=300)
def test_the_other_machines_solutions_are_optimal(problem, solver):
    model, X, y, rng = problem
    weights = rng.uniform(0.1, 3, len(y))
    model = fitted(model.set_params(solver=solver), X, y, weights)
    truth = optimality.kkt_violations(model, KINDS[type(model)], X, y, weights)
    assert truth.max() <= model.tol
    assert (truth <= model.kkt_violation_ + 1e-6).all()


@given(problems(), st.sampled_from(SOLVERS))
@settings(max_examples=200)
def test_solutions_are_optimal(problem, solver):
    model, X, y, rng = problem
    weights = rng.uniform(0.1, 3, len(y))
    model.set_params(solver=solver).fit(X, y, weights)
    truth = kkt_violations(model, X, y, weights)
    assert truth.max() <= (1e-3 if solver == "smo" else 1e-7)
    assert_allclose(model.kkt_violation_, truth, atol=1e-8)


@given(any_problems())
@settings(max_examples=200)
def test_the_solvers_agree(problem):
    model, X, y, _ = problem
    auto, whole, smo = (
        values(model.set_params(solver=name, tol=1e-8), X, y, X) for name in SOLVERS
    )
    assert_allclose(whole, auto, atol=1e-5)
    assert_allclose(smo, auto, atol=1e-5)


@given(any_problems())
@settings(max_examples=200)
def test_row_order_and_storage_make_no_difference(problem):
    model, X, y, rng = problem
    order = rng.permutation(len(y))
    shuffled = values(model, sparse.csr_array(X[order]), y[order], sparse.coo_array(X))
    assert_allclose(shuffled, values(model, X, y, X), atol=1e-7)


@given(problems())
def test_reversing_the_labels_mirrors_the_values(problem):
    model, X, y, _ = problem
    pairs = list(zip(*np.triu_indices(y.max() + 1, 1), strict=True))
    mirrored = [pairs.index((y.max() - j, y.max() - i)) for i, j in pairs]
    forward, backward = (
        values(model, X, labels, X).reshape(len(y), -1) for labels in (y, -y)
    )
    assert_allclose(forward, -backward[:, mirrored], atol=1e-6)


@given(problems(kernels=("linear", "rbf")), st.sampled_from([10, 1e4, 1.7e9]))
def test_shifting_a_column_makes_no_difference(problem, offset):
    model, X, y, _ = problem
    X = (X * 64).round() / 64  # so that the shift itself is exact
    shifted = X + np.eye(X.shape[1])[0] * offset
    model.set_params(gamma=0.5)
    assert_allclose(
        values(model, shifted, y, shifted), values(model, X, y, X), atol=1e-5
    )


@given(
    any_problems(kernels=("linear", "poly", "rbf", "precomputed")),
    st.sampled_from(SOLVERS),
)
@settings(max_examples=200)
def test_integer_weights_are_repeats(problem, solver):
    model, X, y, rng = problem
    model.set_params(solver=solver)
    if solver == "smo" and not isinstance(model, KernelSVC):
        model.set_params(tol=1e-10)  # their starting sums round with the number of rows
    weights = rng.randint(0, 4, len(y))
    weights[np.unique(y, return_index=True)[1]] = 2
    repeats = np.arange(len(y)).repeat(weights)
    rows, queries = X[repeats], X
    if model.kernel == "precomputed":
        X = rbf_kernel(X, np.array(X))
        rows, queries = X[np.ix_(repeats, repeats)], X[:, repeats]
    assert_allclose(
        values(model, rows, y[repeats], queries),
        values(model, X, y, X, weights),
        atol=1e-7,
    )
