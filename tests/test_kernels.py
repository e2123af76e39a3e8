"""Gram matrices, expansions and their worst-case error bounds, against longdouble."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import KERNELS, extended_gram, needs_longdouble
from scipy import sparse
from sklearn.metrics.pairwise import linear_kernel, pairwise_kernels, rbf_kernel

from skmargin._kernels.cache import ColumnCache
from skmargin._kernels.called import CalledGram
from skmargin._kernels.coefficients import Coefficients
from skmargin._kernels.expansion import expansion_of
from skmargin._kernels.gram import ROUNDOFF, Runs
from skmargin._kernels.kernel import Kernel, settle_gamma
from skmargin._kernels.simd import EXP2_ROUNDINGS, exp2
from skmargin._kernels.sparse import SparseGram
from skmargin._kernels.stored import MemoisedGram, given_gram
from skmargin._utils.distinct import wide_row_identities
from skmargin._utils.threads import Team

ALONE, MEMORY = Team(1, limit_blas=False), 2**30
PRECISIONS = [np.float32, np.float64]
SIZE = 70  # not a whole number of tiles or lanes


def normal(*shape):
    return np.random.RandomState(0).randn(*shape)


def scattered(width=600, density=0.03):
    return sparse.random(SIZE, width, density, format="csr", random_state=0)


def with_column(X, values):
    return sparse.hstack([X, values[:, None]], format="csr")


def in_few_rows(value):
    return (value + normal(SIZE)) * (np.arange(SIZE) % 10 == 0)


# Rows, with their gamma. Equal terms round alike, so their errors add up.
ROWS = {
    "plain": (normal(SIZE, 5), "scale"),
    "float32": (np.add(normal(SIZE, 3), [0, 101.37, 2020]).astype(np.float32), 1.0),
    "repeated": (np.sign(normal(SIZE, 3)) / 3, "scale"),
    "equal columns": (normal(SIZE, 1).repeat(700, axis=1), "scale"),
    "far": (normal(SIZE, 3) + 1.7e9, 0.5),
    "two clusters": (normal(SIZE, 2) + 200 * (np.arange(SIZE) % 2)[:, None], 1.0),
    "unequal rows": (normal(SIZE, 4) * np.logspace(-9, 3, SIZE)[:, None], "scale"),
    "flat": (normal(SIZE, 5), 1e-6),
    "tiny": (normal(SIZE, 5) * 1e-25, "scale"),
    "huge": (normal(SIZE, 5) * 1e25, "scale"),
    "sparse": (scattered(), "scale"),
    "sparse, steep": (scattered()[np.arange(SIZE) // 2] * 30, 1.0),
    "sparse, a year": (with_column(scattered(), 2020 + normal(SIZE)), 0.5),
    "sparse, a few timestamps": (with_column(scattered(), in_few_rows(1.7e9)), 0.5),
    "sparse, empty rows": (scattered(density=0.001), 1.0),
}
every_kernel = pytest.mark.parametrize("kind", KERNELS)
all_rows = pytest.mark.parametrize("rows", ROWS)


def settled(kind, X, gamma, degree=3):
    ids = np.arange(X.shape[0])
    gamma = settle_gamma(kind, gamma, X, ids, np.ones(len(ids)))
    return Kernel(
        kind, gamma, {"poly": 1.0, "sigmoid": -0.3}.get(kind, 0), degree, None
    )


def gram_and_truth(kernel, X):
    gram = kernel.gram(X, np.arange(X.shape[0]), MEMORY, ALONE, centred=False)
    return gram, extended_gram(kernel, X, X)


def assert_within(values, truth, bound):
    errors = np.abs(values - truth)
    assert np.isfinite(bound).all()
    assert (errors <= bound).all(), f"{np.nanmax(errors / bound):.3g} times the bound"


def assert_bounds_hold(gram, truth):
    """Check `reach`, `entry_error` and `product_error`, by each way to the values."""
    ids = np.arange(len(truth))
    assert_within(truth, 0, (1 + 1e-12) * np.outer(gram.reach, gram.reach))
    assert_allclose(gram.diagonal, truth.diagonal().astype(float), rtol=1e-12)
    for dtype in PRECISIONS[not gram.suits_float32 :]:
        bound = np.outer(gram.entry_error(dtype), gram.reach)
        gram.against(ids, dtype)(ids, tile := np.empty(truth.shape, dtype))
        assert_within(tile, truth, bound)
        assert_within(gram.block(ids, dtype, ALONE), truth, bound)
    for weights in normal(len(ids)), np.full(len(ids), 0.1):
        mass, exact = gram.reach @ np.abs(weights), truth @ weights
        for dtype in PRECISIONS[not gram.suits_float32 :]:
            bound = mass * gram.product_error(ids, len(ids), dtype)
            assert_within(gram.product(ids, ids, weights, dtype, ALONE), exact, bound)
        if (extended := gram.extended_product(ids, ids, weights)) is not None:
            # The truth is no more precise, so each of the two gets the bound.
            bound = 2 * mass * gram.product_error(ids, len(ids), np.longdouble)
            assert_within(extended, exact, bound)


@needs_longdouble
@pytest.mark.parametrize("dtype", PRECISIONS)
def test_exp2_is_within_its_roundings(dtype):
    x = -np.append(np.linspace(0, 3, 100_001), np.geomspace(1e-30, 99, 9999))
    values = numba.njit(lambda x: [exp2(one) for one in x])(x := x.astype(dtype))
    truth = np.exp2(x.astype(np.longdouble))
    assert_within(np.array(values), truth, EXP2_ROUNDINGS * ROUNDOFF[dtype] * truth)


@needs_longdouble
@all_rows
@every_kernel
def test_computed_values_are_within_their_bounds(kind, rows):
    X, gamma = ROWS[rows]
    gram, truth = gram_and_truth(settled(kind, X, gamma), X)
    assert isinstance(gram, SparseGram) == sparse.issparse(X)
    assert_bounds_hold(gram, truth)
    assert_bounds_hold(MemoisedGram(gram, ALONE), truth)


@needs_longdouble
@pytest.mark.parametrize("degree", [0, 1, 2, 4, 7, 8, 13])
def test_every_degree_is_within_its_bounds(degree):
    X = normal(SIZE, 5)
    assert_bounds_hold(*gram_and_truth(settled("poly", X, "scale", degree), X))


@needs_longdouble
@pytest.mark.parametrize("rows", ["far", "float32", "sparse, a year"])
def test_the_centred_linear_kernel_is_within_its_bounds(rows):
    X, _ = ROWS[rows]
    kernel = settled("linear", X, 1.0)
    gram = kernel.gram(X, np.arange(SIZE), MEMORY, ALONE)
    far = X.toarray() if sparse.issparse(X) else X
    centre = np.zeros(X.shape[1], np.longdouble)
    centre[-len(gram.centre) :] = gram.centre
    assert gram.reach.max() < 10
    assert_bounds_hold(gram, extended_gram(kernel, far - centre, far - centre))


@pytest.mark.parametrize("kind", ["linear", "rbf"])
def test_the_bounds_are_tight_enough_to_use(kind):
    X = normal(SIZE, 20)
    gram, _ = gram_and_truth(settled(kind, X, "scale"), X)
    for dtype in PRECISIONS:
        assert (gram.entry_error(dtype) < 30 * ROUNDOFF[dtype] * gram.reach).all()


@needs_longdouble
@pytest.mark.parametrize("dtype", PRECISIONS)
def test_a_given_matrix_is_within_its_bounds(dtype):
    X, _ = ROWS["unequal rows"]
    K = (X @ X.T - 0.5).astype(dtype)  # indefinite, so its diagonal bounds nothing
    assert_bounds_hold(given_gram(K, np.arange(SIZE), ALONE), K.astype(np.longdouble))


@pytest.mark.parametrize("dtype", PRECISIONS)
def test_a_given_matrix_allows_for_rows_taken_as_columns(dtype):
    X, _ = ROWS["plain"]
    K = X @ X.T + 1e-4 * normal(SIZE, SIZE)
    gram = given_gram(K, np.arange(SIZE), ALONE)
    assert_within(K.T.astype(dtype), K, np.outer(gram.entry_error(dtype), gram.reach))


def test_a_functions_reach_covers_every_value_so_far():
    X = normal(500, 3) * np.linspace(0, 1, 500)[:, None]
    gram = CalledGram(lambda left, right: left @ right.T, X, np.arange(500))
    K = gram.block(np.arange(500), np.float64, ALONE)
    assert_allclose(K, X @ X.T, atol=1e-14)
    assert_within(K, 0, (1 + 1e-12) * np.outer(gram.reach, gram.reach))


@needs_longdouble
@pytest.mark.parametrize("outputs", [1, 3])
@all_rows
@every_kernel
def test_quick_sums_are_within_their_doubt(kind, rows, outputs):
    X, gamma = ROWS[rows]
    kernel, W = settled(kind, X, gamma), normal(SIZE, outputs)
    W[:, 0] = 0.1
    expansion = expansion_of(kernel, X, None, Coefficients.of_matrix(W), MEMORY)
    factors = np.resize([1, 1, 1 + 1e-6, 0, 1e-30, -1, 30, 1e4], (SIZE, 1))
    queries = X.multiply(factors).tocsr() if sparse.issparse(X) else X * factors
    K = extended_gram(kernel, queries, X)
    sizes = K * 0 + 1 if kind == "rbf" else extended_gram(kernel, abs(queries), abs(X))
    for part in slice(None), slice(3, 8):  # a few rows go another way
        truth, exact = K[part] @ W, expansion.sums(queries[part])
        if kind != "sigmoid":
            assert_within(exact, truth, 1e-12 * (sizes[part] + 1e-200) @ np.abs(W))
        quick, doubt = expansion.quick_sums(queries[part])
        if doubt is None:
            assert_array_equal(quick, exact)
        else:
            known = np.isfinite(doubt)
            for expected in truth, exact:
                assert_within(quick[known], expected[known], doubt[known, None])


@pytest.mark.parametrize("kind", KERNELS)
@pytest.mark.parametrize("size", [1e19, 1e39])
def test_float32_vouches_for_nothing_that_overflows_it(kind, size):
    X = normal(SIZE, 5)
    W = Coefficients.of_vector(normal(SIZE))
    expansion = expansion_of(settled(kind, X, "scale"), X, None, W, MEMORY)
    quick, doubt = expansion.quick_sums(X * size)
    errors = np.abs(quick - expansion.sums(X * size))[:, 0]
    assert (np.isinf(doubt) | (errors <= doubt)).all()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("form", ["dense", "sparse", "linear", "given"])
def test_batches_of_blocks_and_products(form, threads):
    X = sparse.random(1300, 80, 0.05, format="csr", random_state=0)
    K = linear_kernel(X) if form == "linear" else rbf_kernel(X, gamma=0.5)
    X = X if form == "sparse" else X.toarray()
    kernel = settled("linear" if form == "linear" else "rbf", X, 0.5)
    rng = np.random.RandomState(0)
    runs = Runs(rng.randint(1300, size=1500), np.array([0, 1, 1, 34, 1200, 1500]))
    others = Runs(rng.randint(1300, size=900), np.array([0, 300, 310, 310, 897, 900]))
    weights = rng.randn(900)
    with Team(threads) as team:
        gram = kernel.gram(X, np.arange(1300), MEMORY, team)
        gram = given_gram(K, np.arange(1300), team) if form == "given" else gram
        blocks = gram.blocks(runs, np.float64, team)
        products = gram.products(runs, others, weights, np.float64, team)
    expected = [K[np.ix_(runs.ids[run], runs.ids[run])] for run in runs.slices()]
    assert_allclose(blocks, np.concatenate(expected, axis=None), atol=1e-12)
    for own, other in zip(runs.slices(), others.slices(), strict=True):
        expected = K[np.ix_(runs.ids[own], others.ids[other])] @ weights[other]
        assert_allclose(products[own], expected, atol=1e-11)


@pytest.mark.parametrize("count", [1, 5, 20, SIZE])
def test_a_few_columns_of_wide_sparse_rows(count):
    X, ids = scattered(3000, 0.02), np.arange(SIZE)
    gram, truth = gram_and_truth(settled("poly", X, 1.0), X)
    gram.against(ids[-count:], np.float64)(ids, tile := np.empty((SIZE, count)))
    assert_allclose(tile, truth[:, -count:].astype(float), rtol=1e-13)


@pytest.mark.parametrize("name", ["laplacian", "chi2"])
def test_a_library_kernel_goes_a_tile_at_a_time(name, monkeypatch):
    monkeypatch.setattr("skmargin._kernels.kernel._LARGEST_TILE", 30)
    X, function = scattered(), Kernel(name, 0.1, 0, 3, None).function
    expected = pairwise_kernels(X.toarray(), metric=name, gamma=0.1)
    assert_allclose(function(X, X), expected)
    assert_allclose(function(X[:2].toarray(), X), expected[:2])


@pytest.mark.parametrize("dtype", PRECISIONS)
@pytest.mark.parametrize("step", [1, 3, 50])
def test_a_cache_reads_a_stored_matrix_in_place(dtype, step):
    K, ids = rbf_kernel(normal(600, 3)).astype(dtype), np.arange(600)
    cache = ColumnCache(given_gram(K, ids, ALONE), ids, np.float32, 0, ALONE)
    rows, columns, weights = ids[::-step].copy(), ids[::7].copy(), normal(86)
    expected = K[np.ix_(rows, columns)] @ weights
    assert_allclose(cache.product(rows, columns, weights), expected, atol=1e-5)


class TestColumnCache:
    """A cache of 300 of the 600 columns, whose computed values are counted."""

    @pytest.fixture(autouse=True)
    def make_cache(self):
        X, self.ids, self.computed = normal(600, 3), np.arange(600), 0
        self.K = X @ X.T

        def counted(left, right):
            self.computed += len(left) * len(right)
            return left @ right.T

        gram = CalledGram(counted, X, self.ids)
        self.cache = ColumnCache(gram, self.ids, np.float64, 8 * 600 * 300, ALONE)

    def cost_of(self, columns, rows=None):
        """Check a product, and return how many values it computed."""
        rows, before = self.ids if rows is None else rows, self.computed
        product = self.cache.product(rows, columns, weights := normal(len(columns)))
        assert_allclose(product, self.K[np.ix_(rows, columns)] @ weights, atol=1e-11)
        return self.computed - before

    def test_evicts_the_least_recently_used(self):
        first, second, third, fourth = self.ids[:400].reshape(4, 100)
        costs = map(self.cost_of, [first, second, third, first, fourth])
        assert list(costs) == [60_000, 60_000, 60_000, 0, 60_000]
        assert list(map(self.cost_of, [first, third, second])) == [0, 0, 60_000]

    def test_takes_repeats_and_more_columns_than_it_holds(self):
        assert self.cost_of(np.array([5, 5, 7]), np.array([1, 1, 0])) == 2 * 600
        assert self.cost_of(self.ids[::-1]) == 600 * 600

    def test_a_focus_keeps_its_columns_and_makes_room(self):
        self.cost_of(self.ids[:300])
        self.cache.focus(inner := self.ids[::2], 200)
        assert self.cost_of(inner[:150], inner) == 0
        assert self.cost_of(inner, inner) == 150 * 300
        assert_allclose(self.cache.block(inner[::-1]), self.K[-2::-2, -2::-2])
        assert self.cost_of(inner[:10], self.ids[1::2]) == 10 * 300

    def test_any_sequence_of_calls(self):
        rng = np.random.RandomState(0)
        for _ in range(30):
            rows = rng.choice(600, rng.randint(50, 600), replace=False)
            self.cache.focus(rows, 300) if rng.rand() < 0.5 else self.cache.cover(rows)
            for _ in range(3):
                self.cost_of(rng.choice(rows, rng.randint(1, 400)), rows)
            if (block := self.cache.block(rows[:40])) is not None:
                assert_allclose(block, self.K[np.ix_(rows[:40], rows[:40])], atol=1e-13)


def test_wide_rows_are_alike_only_where_every_column_is():
    X = np.vstack([np.eye(200), normal(50, 200)])[np.arange(300) * 7 % 250]
    weights = np.arange(300) % 11
    found = wide_row_identities(X, weights)[weights > 0]
    expected = np.unique(X[weights > 0], axis=0, return_inverse=True)[1].ravel()
    assert_array_equal(found[:, None] == found, expected[:, None] == expected)
