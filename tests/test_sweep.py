"""Ordinary problems that nobody chose, checked apart from the package's own code."""

import copy
import re
import sys

import numpy as np
import pytest
from optimality import kkt_violations, mispredictions
from problems import KINDS, ordinary_problem
from reference import needs_longdouble
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from skmargin import KernelSVC
from skmargin._solver.solve import solve
from skmargin._svm.formulations import nu_classification

SWEPT_KINDS = list(KINDS)


@pytest.mark.filterwarnings("ignore:.*constant:UserWarning")
@pytest.mark.parametrize("seed", range(60))
@pytest.mark.parametrize("kind", SWEPT_KINDS)
def test_models_are_optimal_and_predict_their_decisions(kind, seed):
    problem = ordinary_problem(seed, kind, max_rows=3000 if seed < 10 else 500)
    try:
        model = problem.fit()
    except ValueError as error:
        assert kind == "nu_svc"
        assert_no_margin(problem, str(error))
        return
    violations = kkt_violations(
        model, kind, problem.X, problem.y, problem.sample_weight
    )
    assert violations.max() <= model.tol, problem.description
    assert not mispredictions(model, kind, problem.X[:500]), problem.description
    if kind == "one_class":
        flagged = model.predict(problem.X) < 0
        assert np.average(flagged, weights=problem.sample_weight) <= model.nu + 1e-12


def test_a_fit_that_float32_misleads_needs_only_float64(monkeypatch):
    monkeypatch.delattr("skmargin._solver.takeover.interior_point")
    problem = ordinary_problem(100_196, "svc", 20_000)  # a cubic kernel, and -999
    model = problem.fit()
    assert kkt_violations(model, "svc", problem.X, problem.y, None).max() <= model.tol


@needs_longdouble
def test_dual_coefficients_give_the_weights_beside_huge_terms():
    problem = ordinary_problem(200_378, "svc", 20_000)  # linear, C=780, and -999
    model, X = problem.fit(), problem.X
    own = problem.y[model.support_] < 2  # the first pair
    c = model.dual_coef_[0, own].astype(np.longdouble)
    w = c @ model.support_vectors_[own]
    assert np.ptp(X @ (w - model.coef_[0])) < 1e-5


def test_the_search_for_a_margin_ends_with_its_budget(monkeypatch):
    module, limits = sys.modules[nu_classification.__module__], []
    monkeypatch.setattr(module, "searching_steps", lambda sizes: 5 * sizes)
    monkeypatch.setattr(
        module, "solve", lambda *given: limits.append(given[1]) or solve(*given)
    )
    problem = ordinary_problem(100_035, "nu_svc", 20_000)  # 40% noise, nu=0.024
    with pytest.raises(ValueError, match="no margin"):
        problem.fit()
    assert len(limits) == 2 and 0 < limits[1].max_steps <= 5 * len(problem.y)


def assert_no_margin(problem, message):
    """Check the refusal against a C-SVC of that pair, which the sweep also checks.

    Its share of margin errors falls as C grows. If that is still above nu at a C that
    leaves the kernel's values few digits, then nu's own margin is narrower yet.
    """
    assert "no margin at this nu" in message
    pair = list(map(int, re.search(r"classes (\d+) and (\d+)", message).groups()))
    if problem.options["kernel"] == "sigmoid":  # indefinite, so its optima are local
        return
    X, y, weights = problem.X, problem.y, problem.sample_weight
    weights = np.ones(len(y)) if weights is None else weights
    options = dict(problem.options)
    nu = options.pop("nu")
    if options.pop("class_weight", None):
        weights = weights * weights.mean() / np.bincount(y, weights)[y] * len(y)
    if options.get("gamma") == "scale":
        options["gamma"] = KernelSVC(C=1e-3, **options).fit(X, y, weights).gamma_
    own = np.isin(y, pair)
    X, y, weights = X[own], y[own], weights[own] / weights[own].mean()
    model = KernelSVC(C=1e6, **options).fit(X, y, weights)
    assert abs(model.dual_coef_).sum() / (model.C * weights.sum()) > 0.999 * nu


@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_always_gives_the_same_problem(kind):
    first, again, other = (ordinary_problem(seed, kind, 200) for seed in (1, 1, 2))
    assert abs(first.X - again.X).max() == 0
    assert first.description == again.description != other.description


def tight_reference(kind, kernel, n_classes=3):
    """Return scikit-learn's model of a benign weighted problem, and its data."""
    rng = np.random.RandomState(0)
    y, weights = np.arange(120) % n_classes, rng.uniform(0.5, 2, 120)
    X = rng.randn(120, 4) + 2 * y[:, None] / n_classes + 0.5
    y = 5 * np.sin(X[:, 0]) + X[:, 1] ** 2 if kind.endswith("svr") else y
    options = {"kernel": kernel.removeprefix("sparse "), "gamma": 0.2, "coef0": 1}
    options |= {"C": 2} if kind in ("svc", "svr", "nu_svr") else {}
    options |= {"nu": 0.8 if kind == "nu_svc" else 0.3} if "C" not in options else {}
    if kernel.startswith("sparse"):
        X = sparse.hstack([X, sparse.random(120, 600, 0.02, random_state=0)], "csr")
    if kernel == "precomputed":
        X = (1 + X @ X.T / 4) ** 2
    model = getattr(svm, KINDS[kind])(tol=1e-6, max_iter=10**6, **options)
    return model.fit(X, y, weights), (kind, X, y, weights)


@pytest.mark.parametrize(
    "kernel", ["rbf", "poly", "linear", "precomputed", "sparse rbf", "sparse linear"]
)
@pytest.mark.parametrize(
    ("kind", "n_classes"),
    [*((kind, 3) for kind in KINDS), ("svc", 2), ("svc", 20), ("nu_svc", 2)],
)
def test_the_check_tells_optimal_models_from_others(kind, n_classes, kernel):
    model, data = tight_reference(kind, kernel, n_classes)
    # LIBSVM keeps its kernel in float32, which is as close as it gets.
    assert kkt_violations(model, *data).max() < 1e-4

    def worst_after(**changes):
        changed = copy.copy(model)
        vars(changed).update(changes)
        return kkt_violations(changed, *data).max()

    assert worst_after(intercept_=model.intercept_ + 0.05) > 5e-3
    assert worst_after(dual_coef_=model.dual_coef_ * 0.95) > 5e-3
    assert worst_after(dual_coef_=-model.dual_coef_) > 5e-3
    with pytest.warns(ConvergenceWarning):
        unfinished = clone(model).set_params(max_iter=1).fit(*data[1:])
    assert kkt_violations(unfinished, *data).max() > 5e-3


def test_a_contradicting_prediction_is_counted():
    model, (kind, X, _, _) = tight_reference("svc", "rbf")
    assert mispredictions(model, kind, X) == 0
    honest = model.predict
    model.predict = lambda rows: (honest(rows) + (len(rows) == 1)) % 3
    assert mispredictions(model, kind, X, singly=7) == 7
