"""Public data for the benchmark, fetched once into a cache outside the repository."""

import gzip
import os
import re
import subprocess
import warnings
from functools import cache
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn import datasets
from sklearn.feature_extraction import text as vectorizers

CACHE = Path(os.environ.get("SKMARGIN_DATA", Path.home() / ".cache" / "skmargin"))

# name: (Debian package, R data set, label column, who made the data)
R_SETS = {
    "spam": ("kernlab", "spam", "type", "UCI Spambase, Hewlett-Packard Labs"),
    "dna": ("mlbench", "DNA", "Class", "StatLog DNA"),
    "letter": ("mlbench", "LetterRecognition", "lettr", "UCI Letter, D. Slate"),
    "shuttle": ("mlbench", "Shuttle", "Class", "StatLog Shuttle, NASA"),
    "satellite": ("mlbench", "Satellite", "classes", "StatLog Landsat"),
    "vehicle": ("mlbench", "Vehicle", "Class", "StatLog Vehicle, Turing Institute"),
    "pima": ("mlbench", "PimaIndiansDiabetes", "diabetes", "Pima diabetes, NIDDK"),
}
SOURCES = {
    **{name: f"{r[3]}; Debian's r-cran-{r[0]}" for name, r in R_SETS.items()},
    "fashion": "Fashion-MNIST, Zalando Research; Debian's dataset-fashion-mnist",
    "fortunes": "the BSD fortune files, begun by Ken Arnold and sorted into topics by "
    "fortune-mod's maintainers; Debian's fortunes",
    "iris, cancer, digits": "bundled with scikit-learn",
    "synthetic, text": "generated, with fixed seeds",
}


def unpacked(package: str) -> Path:
    """Download and unpack a Debian package; this needs neither root nor R."""
    folder = CACHE / package
    if not folder.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        subprocess.run(["apt-get", "download", package], cwd=CACHE, check=True)
        archive = next(CACHE.glob(f"{package}_*.deb"))
        subprocess.run(["dpkg", "-x", archive, folder], check=True)
        archive.unlink()
    return folder


@cache
def load(name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return a data set's features, in their own units, and its integer labels."""
    bundled = {
        "iris": datasets.load_iris,
        "cancer": datasets.load_breast_cancer,
        "digits": datasets.load_digits,
    }
    if name in bundled:
        return bundled[name](return_X_y=True)
    if name == "fashion":
        return _fashion()
    import rdata

    package, table, label, _ = R_SETS[name]
    path = next(unpacked(f"r-cran-{package}").rglob(f"{table}.rda"))
    with warnings.catch_warnings(action="ignore"):  # the files name no encoding
        frame = rdata.read_rda(path)[table]
    y = frame.pop(label).cat.codes.to_numpy(dtype=int)
    return np.ascontiguousarray(frame.astype(float)), y


def _fashion() -> tuple[np.ndarray, np.ndarray]:
    """Return the 60,000 training rows and then the 10,000 test rows, in [0, 1]."""
    folder = unpacked("dataset-fashion-mnist")

    def read(kind: str, header: int) -> np.ndarray:
        files = [next(folder.rglob(f"{part}-{kind}-*")) for part in ("train", "t10k")]
        raw = b"".join(gzip.decompress(file.read_bytes())[header:] for file in files)
        return np.frombuffer(raw, np.uint8)

    return read("images", 16).reshape(-1, 784) / 255, read("labels", 8).astype(int)


def synthetic(rows: int, features: int, flipped: float = 0.05, classes: int = 2):
    """Return overlapping Gaussian clusters, half of whose features inform."""
    X, y = datasets.make_classification(
        rows,
        features,
        n_informative=features // 2,
        n_classes=classes,
        flip_y=flipped,
        random_state=0,
    )
    return (X - X.mean(axis=0)) / X.std(axis=0), y


def text(rows: int, words: int = 100_000, length: int = 125, classes: int = 2):
    """Return unit-length TF-IDF rows of about 100 Zipf-distributed words."""
    rng = np.random.default_rng(0)
    y = rng.integers(classes, size=rows)
    tokens = np.empty((rows, length), dtype=np.int32)
    for label in range(classes):
        odds = rng.lognormal(sigma=0.25, size=words) / np.arange(3, words + 3)
        shape = (np.count_nonzero(y == label), length)
        tokens[y == label] = rng.choice(words, shape, p=odds / odds.sum())
    where = (np.arange(rows, dtype=np.int32).repeat(length), tokens.ravel())
    counts = sparse.csr_matrix((np.ones(tokens.size), where), shape=(rows, words))
    return vectorizers.TfidfTransformer().fit_transform(counts).sorted_indices(), y


def fortunes(
    topics: int = 20,
    per_topic: int | None = None,
    ngrams: int = 1,
    hashed: int | None = None,
):
    """Return real text: short quotations as shuffled TF-IDF rows, and their topics.

    It takes the largest of the 40 topics, and at most `per_topic` quotations of each.
    Terms have up to `ngrams` words, and are hashed into `hashed` columns if given.
    """
    rng = np.random.default_rng(0)
    groups = [rng.permutation(group)[:per_topic] for group in _quotations()[:topics]]
    y = np.arange(topics).repeat([len(group) for group in groups])
    counter = vectorizers.CountVectorizer()
    if hashed:
        counter = vectorizers.HashingVectorizer(
            n_features=hashed, alternate_sign=False, norm=None
        )
    counter.set_params(ngram_range=(1, ngrams))
    counts = counter.fit_transform(np.concatenate(groups))
    order = rng.permutation(len(y))
    X = vectorizers.TfidfTransformer().fit_transform(counts[order])
    return X.sorted_indices(), y[order]


@cache
def _quotations() -> list[np.ndarray]:
    """Return each topic's quotations, the largest topic first."""
    groups = []
    for index in sorted(unpacked("fortunes").rglob("*.dat")):
        whole = index.with_suffix("").read_text(encoding="utf-8")
        parts = re.split(r"^%\n", whole, flags=re.MULTILINE)
        groups.append(np.array([part for part in parts if part.strip()], dtype=object))
    return sorted(groups, key=len, reverse=True)
