"""A seeded generator of ordinary problems: tables as people really hold them.

Tests take seeds under 1,000 and tuning those under 100,000, so that the benchmark's
seeds, from 100,000 up, are ones that nothing was tuned on.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn import svm
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.preprocessing import normalize

import skmargin

# Each kind's class in scikit-learn. Ours has "Kernel" in front.
KINDS = {
    "svc": "SVC",
    "nu_svc": "NuSVC",
    "svr": "SVR",
    "nu_svr": "NuSVR",
    "one_class": "OneClassSVM",
}
_KERNELS = {"rbf": 55, "linear": 21, "poly": 16, "sigmoid": 4, "precomputed": 4}
_MOST_PRECOMPUTED_ROWS = 3000


class Problem(NamedTuple):
    seed: int
    kind: str
    X: Any
    y: np.ndarray | None
    sample_weight: np.ndarray | None
    options: dict
    description: str

    def fit(self, **options):
        """Return our fitted estimator."""
        model = getattr(skmargin, "Kernel" + KINDS[self.kind])(**self.options | options)
        return model.fit(self.X, self.y, sample_weight=self.sample_weight)

    def peer(self, ours=None, **options):
        """Return scikit-learn's estimator for the same dual, and its `fit` arguments.

        It leaves the weights out of gamma and "balanced", so it is handed the values
        from `ours`, a fitted model. `NuSVC` ignores class weights altogether.
        """
        settings, weights = dict(self.options), self.sample_weight
        if ours is not None and weights is not None and "gamma" in settings:
            settings["gamma"] = ours.gamma_
        if ours is not None and "class_weight" in settings:
            settings["class_weight"] = dict(enumerate(ours.class_weight_))
            if self.kind == "nu_svc":
                del settings["class_weight"]
                factors = ours.class_weight_[self.y]
                weights = factors if weights is None else factors * weights
        if self.kind in ("svr", "nu_svr"):  # its tol is in the targets' units
            settings["tol"] = 1e-3 * deviation(self.y, weights)
        peer = getattr(svm, KINDS[self.kind])(**settings | options)
        return peer, (self.X, self.y, weights)


def deviation(y, weights):
    """Return the weighted standard deviation."""
    centred = y - np.average(y, weights=weights)
    return float(np.sqrt(np.average(centred**2, weights=weights)))


def ordinary_problem(seed, kind="svc", max_rows=20_000):
    """Return the problem with this seed. Its rows are log-uniform, from 100 up."""
    rng = np.random.default_rng([seed, list(KINDS).index(kind)])
    kernel = _pick(rng, _KERNELS)
    is_text = rng.random() < (0.25 if kernel == "linear" else 0.05)
    if kernel == "precomputed":
        max_rows = min(max_rows, _MOST_PRECOMPUTED_ROWS)
    n_rows = round(_log_uniform(rng, min(100, max_rows), max_rows))
    notes = []

    labels = _labels(rng, n_rows, notes) if kind.endswith("svc") else None
    clusters = rng.integers(rng.integers(1, 6), size=n_rows)
    groups = clusters if labels is None else labels
    X, latent = (_text if is_text else _table)(rng, groups, notes)
    y = _targets(rng, latent, notes) if kind.endswith("svr") else labels
    if labels is not None:
        y = _mislabel(rng, labels, notes)
    if rng.random() < 0.15:
        X, y = _repeat_rows(rng, X, y, labels is not None, notes)
    X = _store(rng, X, notes)
    weights = _weights(rng, n_rows, None if labels is None else y, notes)

    options = _kernel_options(rng, kernel, X) | _model_options(rng, kind, y, weights)
    shape = f"{n_rows}x{X.shape[1]}"
    if kernel == "precomputed":
        X = rbf_kernel(X.astype(np.float64), gamma=_scale_gamma(X))
    settings = [f"{name}={_short(value)}" for name, value in options.items()][1:]
    description = f"{shape} {kernel} {' '.join(settings)}; {', '.join(notes)}"
    return Problem(seed, kind, X, y, weights, options, description)


def _labels(rng, n_rows, notes):
    """Return two to hundreds of classes, each with at least two rows."""
    most = _pick(rng, {2: 60, 12: 28, 400: 12})
    n_classes = 2 if most == 2 else round(_log_uniform(rng, 3 + 9 * (most > 12), most))
    n_classes = min(n_classes, n_rows // 3)
    skew = _log_uniform(rng, 1.5, 100) if rng.random() < 0.5 else 1
    shares = rng.permutation(np.geomspace(1, skew, n_classes))
    labels = rng.choice(n_classes, n_rows, p=shares / shares.sum())
    labels[: 2 * n_classes] = np.arange(2 * n_classes) % n_classes
    notes.append(f"{n_classes} classes" + f" skewed {skew:.0f}:1" * (skew > 1))
    return np.sort(labels) if rng.random() < 0.2 else rng.permutation(labels)


def _mislabel(rng, labels, notes):
    """Shuffle the labels among some rows, which keeps the classes' sizes."""
    share = _pick(rng, {0: 4, 0.02: 2, 0.1: 2, 0.4: 1})
    chosen = np.flatnonzero(rng.random(len(labels)) < share)
    noisy = labels.copy()
    noisy[chosen] = rng.permutation(labels[chosen])
    notes += [f"{share:.0%} noise"] * (share > 0)
    return noisy


def _targets(rng, latent, notes):
    """Return a smooth function of the rows, with noise, in units of its own."""
    first, second = (_standard(latent @ rng.normal(size=(latent.shape[1], 2)))).T
    y = _standard(first + rng.choice([0, 1, 2]) * np.sin(2 * second))
    noise = _log_uniform(rng, 0.01, 1.5)
    y = y + noise * rng.standard_t(rng.choice([3, 30]), len(y))
    form = _pick(rng, {"standard": 4, "prices": 2, "counts": 1, "tiny": 1})
    notes.append(f"{form} targets with noise {noise:.2g}")
    if form == "prices":
        return np.round(2e5 * np.exp(0.5 * _standard(y)), -2)
    if form == "counts":
        return np.maximum(np.round(2 + 2 * y), 0)
    return 1e-3 * y if form == "tiny" else _standard(y)


def _table(rng, groups, notes):
    """Return columns with the quirks of real ones, and the clean values behind them."""
    n_rows, n_groups = len(groups), groups.max() + 1
    width = round(_log_uniform(rng, 2, 300 if n_rows < 5000 else 60))
    informative, blobs = rng.integers(1, min(width, 20) + 1), rng.integers(1, 4)
    separation = _log_uniform(rng, 0.5, 6) * np.log2(max(n_groups, 2)) ** 0.5
    centres = rng.normal(size=(n_groups, blobs, informative))
    X = rng.normal(size=(n_rows, width))
    own = centres[groups, rng.integers(blobs, size=n_rows)]
    X[:, :informative] += separation / np.sqrt(informative) * own
    latent = X[:, :informative].copy()
    if rng.random() < 0.4:
        X = X @ (rng.normal(size=(width, width)) * np.geomspace(0.1, 1, width)).T
        notes.append("correlated")
    X = _standard(X)
    for quirk, (chance, apply) in _QUIRKS.items():
        if rng.random() < chance:
            some = rng.permutation(width)[: rng.integers(1, width + 1)]
            apply(rng, X, some)
            notes.append(quirk)
    if rng.random() < 0.3:
        X = _standard(X)
        notes.append("standardised")
    return X, latent


def _heavy_tails(rng, X, some):
    X[:, some] = np.exp(rng.uniform(0.5, 1.5) * X[:, some])


def _few_levels(rng, X, some):
    some = some if rng.random() < 0.7 else slice(None)
    X[:, some] = np.clip(np.round(X[:, some]), 0, rng.choice([1, 1, 2, 4]))


def _mixed_units(rng, X, some):
    X[:, some] *= 10 ** rng.uniform(-2, 2.5, len(some))


def _distant_groups(rng, X, some):
    X[:, some[0]] += _log_uniform(rng, 10, 300) * rng.integers(3, size=len(X))


def _years(rng, X, some):
    X[:, some[0]] = np.round(2010 + 6 * np.tanh(_standard(X[:, some[0]])))


def _missing(rng, X, some):
    for column in some[:3]:
        X[rng.random(len(X)) < rng.uniform(0.01, 0.2), column] = -999


_QUIRKS = {
    "heavy tails": (0.2, _heavy_tails),
    "few levels": (0.3, _few_levels),
    "mixed units": (0.2, _mixed_units),
    "distant groups": (0.1, _distant_groups),
    "years": (0.12, _years),
    "-999": (0.1, _missing),
}


def _text(rng, groups, notes):
    """Return counts of Zipf-distributed words, some of them each group's own."""
    n_rows, words = len(groups), round(_log_uniform(rng, 500, 50_000))
    lengths = 1 + rng.poisson(_log_uniform(rng, 5, 60), n_rows)
    rows = np.arange(n_rows).repeat(lengths)
    tokens = (words ** rng.random(len(rows))).astype(int)
    topical = rng.random(len(rows)) < _log_uniform(rng, 0.05, 0.5)
    tokens = (tokens + topical * 37 * (1 + groups[rows])) % words
    if hashed := rng.random() < 0.3:
        tokens, words = tokens * 2654435761 % 2**20, 2**20
    X = sparse.csr_matrix((np.ones(len(rows)), (rows, tokens)), (n_rows, words))
    if unit := rng.random() < 0.7:
        X = normalize(X)
    notes.append("hashed " * hashed + ("unit-length text" if unit else "word counts"))
    return X, np.column_stack([groups, X @ rng.normal(size=words)])


def _repeat_rows(rng, X, y, are_labels, notes):
    """Make some rows copies of others. Labels stay, so a few copies contradict."""
    source = np.arange(X.shape[0])
    copies = np.flatnonzero(rng.random(len(source)) < rng.uniform(0.1, 0.8))
    if are_labels:
        by_class = np.argsort(y, kind="stable")
        first, sizes = np.searchsorted(y[by_class], y[copies]), np.bincount(y)
        source[copies] = by_class[first + rng.integers(1 + sizes[y[copies]] // 5)]
        source[copies[::30]] = rng.integers(len(source), size=len(copies[::30]))
    else:
        source[copies] = rng.integers(len(source) // 5, size=len(copies))
    notes.append("repeated rows")
    return X[source], y if are_labels or y is None else y[source]


def _store(rng, X, notes):
    if rng.random() < 0.2:
        X = X.astype(np.float32)
        notes.append("float32")
    if not sparse.issparse(X) and rng.random() < (0.4 if (X == 0).any() else 0.04):
        X = sparse.csr_matrix(X)
        notes.append("sparse")
    return X


def _weights(rng, n_rows, labels, notes):
    form = _pick(rng, {"": 75, "counts": 10, "lognormal": 10, "normalised": 5})
    if not form:
        return None
    notes.append(f"{form} weights")
    if form == "counts":
        weights = rng.poisson(2, n_rows).astype(float)
        if labels is not None:  # no class is left without weight
            weights[np.unique(labels, return_index=True)[1]] += 1
        return weights
    weights = rng.lognormal(size=n_rows)
    return weights / weights.mean() if form == "normalised" else weights


def _kernel_options(rng, kernel, X):
    options = {"kernel": kernel}
    if kernel in ("linear", "precomputed"):
        return options
    options["gamma"] = "scale"
    if rng.random() < 0.45:
        factor = _log_uniform(rng, 0.01, 30 if kernel == "rbf" else 2)
        options["gamma"] = _rounded(factor * _scale_gamma(X))
    elif kernel == "rbf" and rng.random() < 0.1:
        options["gamma"] = "auto"
    if kernel == "poly":
        options["degree"] = _pick(rng, {2: 4, 3: 5, 4: 1})
        options["coef0"] = _pick(rng, {0: 1, 1: 1})
    return options


def _model_options(rng, kind, y, weights):
    C = 1.0 if rng.random() < 0.35 else _rounded(_log_uniform(rng, 0.01, 1000))
    nu = 0.5 if rng.random() < 0.3 else _rounded(_log_uniform(rng, 0.02, 0.9))
    if kind == "one_class":
        return {"nu": nu}
    if kind.endswith("svr"):
        unit = deviation(y, weights)
        epsilon = _pick(rng, {0.1: 5, 0.01: 2, 0.5: 2, 0: 1}) * unit
        tube = {"nu": nu} if kind == "nu_svr" else {"epsilon": _rounded(epsilon)}
        return {"C": _rounded(C * unit)} | tube
    balanced = rng.random() < 0.2
    options = {"class_weight": "balanced"} if balanced else {}
    if kind == "svc":
        return {"C": C} | options
    totals = np.bincount(y, weights)
    feasible = 1 if balanced else 2 * totals.min() / (totals.min() + totals.max())
    return {"nu": _rounded(feasible * rng.uniform(0.3, 0.9))} | options


def _scale_gamma(X):
    X = X.astype(np.float64)
    squares = X.multiply(X) if sparse.issparse(X) else X**2
    return 1 / (X.shape[1] * (squares.mean() - X.mean() ** 2) or 1)


def _standard(X):
    spread = X.std(axis=0)
    return (X - X.mean(axis=0)) / np.where(spread > 0, spread, 1)


def _pick(rng, odds):
    chances = np.array(list(odds.values()), dtype=float)
    return list(odds)[rng.choice(len(odds), p=chances / chances.sum())]


def _log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _rounded(value):
    return float(f"{value:.2g}")


def _short(value):
    return f"{value:g}" if isinstance(value, float) else value
