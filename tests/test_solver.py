"""Each stage of the solver alone, and the whole of it, against longdouble."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import blobs, extended_gram, needs_longdouble
from scipy import sparse

from skmargin._kernels.kernel import Kernel
from skmargin._solver import cholesky, cost, kkt
from skmargin._solver.certify import certify
from skmargin._solver.finish import finish
from skmargin._solver.interior import interior_point
from skmargin._solver.iterate import Iterate
from skmargin._solver.low_rank import pivoted_factor
from skmargin._solver.problem import Limits, Problems
from skmargin._solver.screen import screen
from skmargin._solver.solve import solve
from skmargin._utils.jit import pointer
from skmargin._utils.threads import Team

pytestmark = needs_longdouble

ALONE, CHOSEN = Team(1, limit_blas=False), np.array([True])
X, Y = blobs(200, 4)
X, T = X[np.argsort(-Y, kind="stable")], np.sort(2.0 * Y - 1)[::-1].copy()
RBF, LINEAR = Kernel("rbf", 0.2, 0, 3, None), Kernel("linear", 0.0, 0, 3, None)
NOISE = np.random.RandomState(0).randn(200, 200)
SCATTERED = sparse.random(200, 200, 0.05, format="csr", random_state=0)


def computed(kernel, rows):
    gram = kernel.gram(rows, np.arange(200), 2**30, ALONE, centred=False)
    return gram, extended_gram(kernel, rows, rows)


def given(K):
    gram = Kernel("precomputed", 0.0, 0, 3, None).gram(K, np.arange(200), 0, ALONE)
    return gram, K.astype(np.longdouble)


def called():
    kernel = Kernel(lambda left, right: left @ right.T, 0.0, 0, 3, None)
    whole = np.rint(X * 64) / 256  # so that the function rounds nothing
    return kernel.gram(whole, np.arange(200), 0, ALONE), extended_gram(
        LINEAR, whole, whole
    )


GRAMS = {
    "rbf": lambda: computed(RBF, X),
    "repeated": lambda: computed(RBF, np.sign(X) / 3),
    "far": lambda: computed(RBF, X + 500 * (np.arange(200) % 2)[:, None]),
    "flat": lambda: computed(RBF._replace(gamma=1e-3), X),
    "linear": lambda: computed(LINEAR, X),
    "poly": lambda: computed(Kernel("poly", 0.2, 1, 2, None), X),
    "sparse": lambda: computed(RBF, SCATTERED),
    "given": lambda: given(computed(RBF, X)[1].astype(float)),
    "called": called,
    "sigmoid": lambda: computed(Kernel("sigmoid", 0.3, -1, 3, None), X),
    "asymmetric": lambda: given(computed(RBF, X)[1].astype(float) + 1e-5 * NOISE),
}
CONVEX = list(GRAMS)[:-2]
every_gram = pytest.mark.parametrize("name", GRAMS)
convex_grams = pytest.mark.parametrize("name", CONVEX)
every_shape = pytest.mark.parametrize("shape", ["one group", "two groups", "twins"])


def posed(gram, shape="one group", C=1.0):
    """Return a dual shaped as that of C- or nu-classification, or of regression."""
    ids, signs, t = np.arange(200), T, T
    if shape == "twins":
        ids, signs = np.tile(ids, 2), np.repeat([1.0, -1.0], 200)
        t = np.sin(X[ids, 0]) + NOISE[0, ids] / 4 - 0.1 * signs
    box = np.minimum(C * signs, 0), np.maximum(C * signs, 0)
    if shape != "two groups":
        return Problems(gram, ids, t, *box, np.array([0, len(ids)]))
    start = C * signs * ((ids < 40) | (ids >= 160))
    return Problems(gram, ids, 0 * t, *box, np.array([0, (T > 0).sum(), 200]), 2, start)


def residuals(problem, K, c):
    return problem.t - K[np.ix_(problem.ids, problem.ids)] @ c


def true_violation(problem, K, c):
    """Check that c is feasible, and return its KKT violation."""
    assert ((problem.lower <= c) & (c <= problem.upper)).all()
    start = 0 * c if problem.start is None else problem.start
    r, gaps = residuals(problem, K, c), [0]
    for own in map(slice, problem.edges[:-1], problem.edges[1:], strict=True):
        assert abs((c - start)[own].sum()) <= 1e-12 * np.abs(c).sum()
        rising, falling = (c < problem.upper)[own], (c > problem.lower)[own]
        gaps.append(r[own][rising].max() - r[own][falling].min())
    return float(max(gaps))


class Run:
    """One problem's iterate, whose claims are checked after each stage."""

    def __init__(self, name, shape="one group", C=1.0, **limits):
        gram, self.K = GRAMS[name]()
        self.problem = posed(gram, shape, C)
        self.iterate = Iterate(self.problem, Limits(1e-3, ALONE)._replace(**limits))
        self.iterate.start_from(self.problem.start, None)
        self.checked()

    def checked(self):
        """Return the true violation, which must lie within the survey's bounds."""
        iterate, survey = self.iterate, self.iterate.survey()
        errors = np.abs(iterate.r - residuals(self.problem, self.K, iterate.c))
        assert (errors <= iterate.error).all()
        truth = true_violation(self.problem, self.K, iterate.c)
        assert survey.at_least[0] - 1e-15 <= truth <= survey.at_most[0] + 1e-15
        return truth

    def screen(self, target=1e-3):
        for _ in range(30):  # it hands back whenever it seems to crawl
            screen(self.iterate, CHOSEN, np.array([target]))
            truth = self.checked()
            if self.iterate.survey().violation[0] <= target:
                return truth
        raise AssertionError(f"SMO ended at {truth}")


@pytest.fixture
def working_sets(monkeypatch):
    """Make a problem of 200 rows a large one."""
    monkeypatch.setattr(cost, "direct_size", lambda *arguments: 30)
    monkeypatch.setattr(cost, "SMALLEST_SET", 24)
    monkeypatch.setattr(cost, "LARGEST_SET", 48)


@every_shape
@every_gram
@pytest.mark.parametrize("in_float64", [False, True])
def test_smo_meets_its_target(name, shape, in_float64):
    run = Run(name, shape, solver="smo")
    run.iterate.in_float64[:] = in_float64
    assert run.screen() < 2e-3


def test_smo_in_float64_goes_far_below_float32s_reach():
    run = Run("rbf", solver="smo")
    run.iterate.in_float64[:] = True
    assert run.screen(1e-11) < 2e-11


@every_shape
@pytest.mark.parametrize("name", ["rbf", "linear", "sparse", "called", "asymmetric"])
@pytest.mark.parametrize("shrinking", [False, True])
def test_working_sets_meet_the_target(working_sets, name, shape, shrinking):
    assert Run(name, shape, solver="smo", shrinking=shrinking).screen() < 2e-3


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize("steps", [1, 17])
def test_smo_takes_exactly_the_steps_allowed(request, large, steps):
    if large:
        request.getfixturevalue("working_sets")
    run = Run("rbf", max_steps=steps)
    screen(run.iterate, CHOSEN, np.array([1e-3]))
    assert run.checked() > 1e-3
    assert run.iterate.steps[0] == steps
    assert 0 < np.count_nonzero(run.iterate.c) <= 2 * steps


@every_shape
@convex_grams
def test_the_finish_is_exact_from_a_rough_start(name, shape):
    run = Run(name, shape, solver="smo")
    run.screen(0.05)
    iterate = run.iterate
    iterate.spare_work[:] = 1e9
    for _ in range(10):  # each sees only the rows that are near the margin by then
        assert finish(iterate, CHOSEN, iterate.survey()).all()
        run.checked()
        if certify(iterate, CHOSEN).violation[0] < 1e-9:
            break
    assert run.checked() < 1e-9


@every_shape
@pytest.mark.parametrize("name", ["sigmoid", "asymmetric"])
def test_the_finish_keeps_its_bounds_without_convexity(name, shape):
    run = Run(name, shape, solver="smo")
    run.screen()
    finish(run.iterate, CHOSEN, run.iterate.survey())
    assert run.checked() < 0.05


@every_shape
@pytest.mark.parametrize(
    ("name", "form"),
    [("rbf", "dense"), ("linear", "dense"), ("linear", "features"), ("poly", "factor")],
)
def test_the_interior_point_method_alone(name, form, shape):
    run = Run(name, shape, solver="cvxopt")
    iterate, V = run.iterate, None
    if form != "dense":
        V = iterate.features() if form == "features" else pivoted_factor(iterate, 50)
        assert V.shape[1] == iterate.gram.rank
        K = run.K[np.ix_(iterate.ids, iterate.ids)]
        assert_allclose(V @ V.T, K.astype(float), atol=1e-10)
    rows = np.arange(len(iterate.c))
    assert 0 < interior_point(iterate, rows, V, np.inf, 1e-12, np.inf) < 40
    assert run.checked() < 1e-5


def test_no_factor_is_found_for_a_kernel_of_high_rank_or_an_indefinite_one():
    assert pivoted_factor(Run("rbf").iterate, 50) is None
    assert pivoted_factor(Run("sigmoid").iterate, 200) is None


@every_shape
@every_gram
def test_certifying_pins_the_violation_down(name, shape):
    run = Run(name, shape, solver="smo")
    truth = run.screen(0.01)
    survey = certify(run.iterate, CHOSEN)
    assert run.checked() == truth
    assert survey.at_most[0] - survey.at_least[0] < 1e-9


def test_certifying_turns_to_longdouble_where_float64_cannot_decide():
    run = Run("far", C=1e8)
    run.iterate.jump(
        np.arange(200), c := 1e8 * T * (np.abs(np.arange(200) - 99.5) > 60)
    )
    run.iterate.tol[:] = truth = true_violation(run.problem, run.K, c)
    before = run.iterate.survey()
    after = certify(run.iterate, CHOSEN)
    assert after.at_least[0] <= truth <= after.at_most[0]
    assert after.at_most - after.at_least < (before.at_most - before.at_least) / 2


@pytest.mark.parametrize(
    ("solver", "threads"), [("auto", 1), ("auto", 3), ("smo", 1), ("cvxopt", 3)]
)
@every_shape
def test_a_batch_equals_its_problems_solved_alone(shape, threads, solver, monkeypatch):
    monkeypatch.setattr(cost, "THREADED_WORK", 1)
    gram, K = GRAMS["rbf"]()
    alone = [posed(gram, shape, C) for C in (0.01, 1, 1, 30)]
    held_out = np.arange(len(alone[2].ids)) % 200 // 20 == 4
    alone[2].lower[held_out] = alone[2].upper[held_out] = 0
    alone[3] = alone[3]._replace(ids=199 - alone[3].ids)
    size = len(alone[0].ids)
    edges = [one.edges[1:] + size * p for p, one in enumerate(alone)]
    batch = Problems(
        gram,
        *(np.concatenate([one[field] for one in alone]) for field in range(1, 5)),
        np.append(0, edges),
        alone[0].n_groups,
        None if alone[0].start is None else np.hstack([one.start for one in alone]),
    )
    with Team(threads) as team:
        together = solve(batch, Limits(1e-9, team, solver=solver))
    for p, problem in enumerate(alone):
        single, own = (
            solve(problem, Limits(1e-9, ALONE, solver=solver)),
            slice(p * size, (p + 1) * size),
        )
        truth = true_violation(problem, K, together.c[own])
        assert truth <= 1e-9
        assert together.violations[p] == pytest.approx(truth, abs=1e-11)
        assert_allclose(together.r[own], single.r, atol=1e-4)
        assert_allclose(together.offsets[p], single.offsets[0], atol=1e-7)
        assert_allclose(together.squared_norms[p], single.squared_norms, rtol=1e-4)


@every_gram
@pytest.mark.parametrize("C", [1e-4, 1, 1e3])
@pytest.mark.parametrize("exact", [False, True])
def test_solutions_meet_tol(name, C, exact):
    gram, K = GRAMS[name]()
    found = solve(problem := posed(gram, C=C), Limits(1e-3, ALONE, exact=exact))
    truth = true_violation(problem, K, found.c)
    assert truth <= 1e-3
    assert truth <= found.violations[0] + 1e-7 <= 1e-3 + 1e-7


# Only compiled code can call these two.
@numba.njit
def append(R, stride, column, corner):
    cholesky.append(pointer(R, 0), stride, len(column), pointer(column, 0), corner, 0.0)


@numba.njit
def remove(R, stride, size, gone):
    cholesky.remove(pointer(R, 0), stride, size, gone)


def test_cholesky_updates_match_a_fresh_factor():
    M, stride = NOISE[:12] @ NOISE[:12].T, 15
    R = np.zeros((stride, stride))
    R[:8, :8] = M[:8, :8]
    assert cholesky.factorise(R.ravel(), 8, stride)
    for size in range(8, 12):
        append(R.ravel(), stride, M[size, :size].copy(), M[size, size])
    assert_allclose(np.triu(R[:12, :12]), np.linalg.cholesky(M).T, atol=1e-12)
    for gone in 4, 0, 11:
        remove(R.ravel(), stride, 12, gone)
        M[gone] = M[:, gone] = np.arange(12) == gone
        assert_allclose(np.triu(R[:12, :12]), np.linalg.cholesky(M).T, atol=1e-12)
    assert not cholesky.factorise(-M.ravel(), 12, 12)


@pytest.mark.parametrize("n_groups", [1, 2])
def test_kkt_systems_match_a_dense_solve(n_groups):
    M, groups = NOISE[:12] @ NOISE[:12].T, np.arange(12) % n_groups
    A = groups == np.arange(n_groups)[:, None]
    system = np.block([[M, A.T], [A, np.zeros((n_groups, n_groups))]])
    side = NOISE[12, : 12 + n_groups].copy()
    expected = np.linalg.solve(system, side)
    R, space = np.linalg.cholesky(M).T.ravel(), np.empty(n_groups * len(side))
    cholesky.solve_whole_kkt(R, groups, side[:12], side[12:], space)
    assert_allclose(side, expected, atol=1e-12)


@pytest.mark.parametrize("total", [-2.9, -0.1, 0.5, 1.9])
def test_rebalancing_restores_the_sum_inside_the_box(total):
    lower, upper = np.array([[0, 0, -1, -1, -1], [1, 1, 0, 0, 0]], float)
    c = kkt.rebalance(np.array([0.5, 1, 0, -0.5, -1]), lower, upper, total)
    assert c.sum() == pytest.approx(total)
    assert_array_equal(c, c.clip(lower, upper))


def test_the_best_response_offset_minimises_the_hinge_loss():
    sums, weights = NOISE[0] + T, np.exp(NOISE[1])
    box = np.minimum(T * weights, 0), np.maximum(T * weights, 0)

    def loss(offset):
        return weights @ np.maximum(1 - T * (sums + offset), 0)

    offset = kkt.best_response_offset(T - sums, np.zeros(200), *box)
    assert loss(offset) == pytest.approx(min(map(loss, T - sums)))
