"""The suites that show how time and memory grow. The quick mode leaves them out."""

import re
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import cases
import numpy as np
from datasets import synthetic, text
from joblib import cpu_count
from measure import Table, checked_violation, duration, race, shape
from scipy import sparse
from sklearn.base import clone
from sklearn.svm import LinearSVC
from speed import CONTENDERS, fits

from skmargin import GridEdgeWarning, KernelSVC, KernelSVCCV, KernelSVR
from skmargin._kernels.kernel import Kernel
from skmargin._utils.threads import Team

PLOT = Path(__file__).parents[1] / "docs" / "images" / "time-against-rows.png"


def rows(quick):
    from matplotlib.figure import Figure

    table = Table("Time against rows", counted_from=0)
    sizes, curves = (500, 1500, 5000, 15_000, 30_000), []
    for size in sizes:
        X, y = synthetic(size, 20)
        times, models = race(fits(CONTENDERS, X, y, {}))
        table.timed(
            {"Rows": f"{size:,}"},
            times,
            {"KKT": checked_violation(models["skmargin"], X, y)},
        )
        curves.append(times)
    figure = Figure(figsize=(6, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, style in zip(
        CONTENDERS, ["o-#0072B2", "s-#E69F00", "^-#009E73"], strict=False
    ):
        axes.loglog(
            sizes,
            [times[name] for times in curves],
            style[:2],
            color=style[2:],
            label=name,
        )
    axes.set(
        xlabel="Training rows", ylabel="Seconds to fit", title="RBF kernel, 20 features"
    )
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(PLOT, dpi=110)


def linear(quick):
    table = Table("The linear kernel, 10 features")
    for size in (10_000, 100_000, 1_000_000):
        X, y = synthetic(size, 10)
        kinds = {
            "skmargin": lambda: KernelSVC(kernel="linear"),
            "LinearSVC": LinearSVC,
            "with hinge loss": lambda: LinearSVC(loss="hinge"),
        }
        times, models = race(fits(kinds, X, y, {}))
        model, t = models["skmargin"], 2 * y - 1
        w = model.dual_coef_[0] @ model.support_vectors_
        primal = w @ w / 2 + (1 - t * (X @ w + model.intercept_)).clip(0).sum()
        gap = 1 - (abs(model.dual_coef_).sum() - w @ w / 2) / primal
        assert abs(gap) < 1e-4, f"The duality gap is {gap}."
        shown = {name: duration(seconds) for name, seconds in times.items()}
        table.row(
            {"Rows": f"{size:,}"}
            | shown
            | {
                "Ours per row": duration(times["skmargin"] / size),
                "Duality gap": f"{abs(gap):.0e}",
            }
        )


def _product_time(model, X):
    """Return the time of one float32 K(X, support vectors), scaled up from a sample."""
    rows = np.arange(0, len(X), len(X) // 20_000 + 1)
    support, weights = model.support_.astype(np.intp), np.ones(len(model.support_))
    with Team(None) as team:
        gram = Kernel(model.kernel, model.gamma_, 0, 3, None).gram(X, support, 0, team)
        product = partial(gram.product, rows, support, weights, np.float32, team)
        return race({"product": product}, 1, 3)[0]["product"] * len(X) / len(rows)


def large(quick):
    """Large RBF fits, against the one product that any exact fit must compute."""
    table = Table("Large fits")
    for name, data, options, has_peer in [
        ("letter A-M", cases.letter_halves, {"C": 10, "gamma": 0.2}, False),
        ("fashion 0 v 6", cases.fashion_shirts, {"C": 10}, False),
        ("fashion", lambda: cases.plain("fashion", 60_000), {"C": 10}, False),
        ("synthetic", lambda: synthetic(200_000, 10), {}, True),
        ("synthetic", lambda: synthetic(1_000_000, 10), {}, False),
    ]:
        X, y = data()
        kinds = {
            name: CONTENDERS[name]
            for name in CONTENDERS
            if name == "skmargin" or (has_peer and name != "SVC")
        }
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = _megabytes("VmRSS")
        ours, models = race(
            fits({"skmargin": kinds.pop("skmargin")}, X, y, options), rounds=1
        )
        peak, model = _megabytes("VmHWM") - before, models["skmargin"]
        peers = race(fits(kinds, X, y, options), rounds=1)[0]
        table.row(
            {
                "Data": name,
                "Shape, classes": shape(X, y),
                "skmargin": duration(ours["skmargin"]),
                "sklearnex": duration(peers["sklearnex"]) if peers else "not run",
                "Products": f"{ours['skmargin'] / _product_time(model, X):.1f}",
                "Certified KKT": f"{model.kkt_violation_.max():.0e}",
                "Peak MB": f"{peak:.0f}",
            }
        )
        assert model.kkt_violation_.max() <= model.tol


def _megabytes(field):
    return (
        int(re.search(field + r":\s*(\d+)", Path("/proc/self/status").read_text())[1])
        / 1024
    )


def _clusters(rows, features, classes):
    rng, y = np.random.default_rng(0), np.arange(rows) % classes
    centres = rng.standard_normal((classes, features))
    return rng.standard_normal((rows, features)) + centres[y], y


def _hashed(rows, classes=2):
    """Return text whose words are spread over 2**26 columns."""
    X, y = text(rows, length=40, classes=classes)
    columns = X.indices.astype(np.int64) * 2654435761 % 2**26
    X = sparse.csr_array((X.data, columns, X.indptr), (rows, 2**26))
    return X.sorted_indices(), y


def _stamped(rows, classes):
    X, y = _hashed(rows, classes)
    seconds = np.random.default_rng(0).integers(1.6e9, 1.7e9, (rows, 1))
    return sparse.hstack([X, sparse.csr_array(1.0 * seconds)], format="csr"), y


def _rise(call):
    """Return how far a call raises the resident memory."""
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _megabytes("VmRSS")
    call()
    return _megabytes("VmHWM") - before


def _peaks(model, make, *arguments):
    """Return the data's size, the rise in `fit`, and the largest in any prediction."""
    warnings.simplefilter("ignore", GridEdgeWarning)
    X, y = make(*arguments)
    few = min(3000, len(y) // 2)
    clone(model).fit(X[:few], y[:few]).predict(X[:100])  # loads the compiled code
    size = (X.data.nbytes * 1.5 if sparse.issparse(X) else X.nbytes) / 2**20
    fit = _rise(lambda: model.fit(X, y))
    rises = [_rise(lambda: model.predict(X[:400] if y.max() >= 100 else X))]
    for name in "decision_function", "predict_proba":
        if hasattr(model, name):
            rises.append(_rise(partial(getattr(model, name), X[:400])))
    return size, fit, max(rises)


def _memory_cases():
    crowded = partial(KernelSVC, n_jobs=16)
    linear, calibrated = crowded(kernel="linear"), crowded(probability=True)
    search = KernelSVCCV(Cs=[1, 10], gammas=2)
    return [
        ("20,000 × 20", KernelSVC(), synthetic, 20_000, 20, 0.01),
        ("200,000 × 20", KernelSVC(), synthetic, 200_000, 20, 0.01),
        ("200,000 × 20, linear", KernelSVC(kernel="linear"), synthetic, 200_000, 20),
        ("fashion, 60,000 × 784", KernelSVC(C=10), cases.plain, "fashion", 60_000),
        ("text, 20,000 × 100,000", KernelSVC(), text, 20_000),
        ("text, smaller cache", KernelSVC(cache_size=50), text, 20_000),
        ("KernelSVCCV, 12,000 × 20", search, synthetic, 12_000, 20),
        ("regression, 10,000 × 10", KernelSVR(n_jobs=16), _clusters, 10_000, 10, 7),
        ("8,000 rows in 2²⁶ columns", crowded(), _hashed, 8000),
        ("2,000 of them, linear, 200 classes", linear, _hashed, 2000, 200),
        ("text and a timestamp, linear, 100 classes", linear, _stamped, 1500, 100),
        ("200 × 50,000, linear, 50 classes", linear, _clusters, 200, 50_000, 50),
        ("300 classes, probabilities", calibrated, _clusters, 1500, 20, 300),
        ("1,000 classes of 3 rows", crowded(), _clusters, 3000, 20, 1000),
    ]


def memory(quick):
    table = Table("Peak memory beyond the data, in MB")
    for name, model, *data in _memory_cases():
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            size, fit, predict = fresh.submit(_peaks, model, *data).result()
        cells = {
            "Threads": model.n_jobs or cpu_count(),
            "cache_size": model.cache_size,
            "Data": size,
            "Fit": fit,
            "Predict": predict,
            "Allowed": model.cache_size + 150 + size,
        }
        table.row(
            {"Case": name} | {key: f"{value:.0f}" for key, value in cells.items()}
        )
