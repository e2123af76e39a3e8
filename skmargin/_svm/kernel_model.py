"""What the kernel classifiers share: their input, their kernel and their state."""

import copy
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skmargin._kernels.called import count_rows, take_rows
from skmargin._kernels.expansion import Expansion
from skmargin._kernels.kernel import NAMES, Kernel
from skmargin._utils import parameters as rules
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import (
    check_features,
    check_labels,
    check_weights,
    encode_labels,
    forget_fit,
)

KERNEL_RULES = {
    "kernel": rules.one_of(*NAMES) | rules.CALLABLE,
    "degree": rules.integer(0),
    "gamma": rules.one_of("scale", "auto") | rules.real(0, ends="[)"),
    "coef0": rules.real(),
    "kernel_params": rules.NONE | rules.DICT,
    "cache_size": rules.real(0),
    "class_weight": rules.CLASS_WEIGHT,
    "random_state": rules.RANDOM_STATE,
    "verbose": rules.VERBOSE,
    "n_jobs": rules.N_JOBS,
}


class KernelClassifier(ClassifierMixin, BaseEstimator):
    """A classifier whose `kernel` parameter decides what X may be."""

    kernel: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def _check_training_set(
        self, X: Data, y: Any, sample_weight: Any
    ) -> tuple[Data, Array, Array]:
        """Set `classes_`, and return clean rows, their encoded labels and weights."""
        forget_fit(self)
        X = self._check_rows(X, self.kernel, reset=True)
        n_rows = count_rows(X)
        self.classes_, labels = encode_labels(check_labels(self, y, n_rows))
        if self.kernel == "precomputed" and X.shape[1] != n_rows:
            raise ValueError(
                "Precomputed matrix must be a square matrix. "
                f"Input is a {n_rows}x{X.shape[1]} matrix."
            )
        return X, labels, check_weights(sample_weight, n_rows)

    def _check_rows(self, X: Data, kind: Any, *, reset: bool) -> Data:
        if kind == "precomputed" and sparse.issparse(X):
            raise TypeError(
                "Sparse precomputed kernels are not supported; pass a dense array."
            )
        if not callable(kind):
            return check_features(self, X, reset=reset)
        X = rows_for_callable(X)
        if sparse.issparse(X):
            return check_features(self, X, reset=reset).astype(np.float64, copy=False)
        if len(getattr(X, "shape", ())) == 2:
            validate_data(self, X, reset=reset, skip_check_array=True)
        return X


def rows_for_callable(X: Data) -> Data:
    """Widen numbers, and leave frames and other objects as the kernel expects them."""
    if not hasattr(X, "shape"):
        X = list(X)
        if X and isinstance(X[0], (list, tuple, np.ndarray)):
            with suppress(ValueError):  # rows of unequal length stay a list
                table = np.asarray(X)
                X = table if table.dtype.kind in "fiub" else X
    if isinstance(X, np.ndarray) and X.dtype.kind in "fiu":
        # Integers stay integers, as a kernel may index with them.
        wide = np.float64 if X.dtype.kind == "f" else np.int64
        return np.ascontiguousarray(X, wide if np.can_cast(X.dtype, wide) else None)
    return X


class KernelExpansionClassifier(KernelClassifier):
    """A fitted sum of kernel values over some of the training rows.

    Pickles hold parameters and arrays only; the working form is rebuilt on loading.
    """

    degree: int
    coef0: float
    kernel_params: Any
    gamma_: float
    support_: Array
    _expansion: Expansion

    def _terms(self) -> tuple[Array, Array]:
        """Return a row of coefficients for each support vector, and the segments."""
        raise NotImplementedError

    def _settle_kernel(self, gamma: float) -> Kernel:
        """Record the kernel, so that a later `set_params` cannot spoil the model."""
        self.gamma_ = gamma
        self._kernel_settings = {
            "kind": self.kernel,
            "coef0": self.coef0,
            "degree": self.degree,
            "params": copy.copy(self.kernel_params),
        }
        return self._kernel

    @property
    def _kernel(self) -> Kernel:
        return Kernel(gamma=self.gamma_, **self._kernel_settings)

    def _keep_support(self, X: Data, support: Array) -> None:
        """Copy out the support vectors. Call this once the coefficients are set."""
        self.support_ = support.astype(np.int32)
        self.support_vectors_: Data = np.empty((0, 0))
        self._support_rows = None
        if callable(self.kernel):
            self._support_rows = copy.deepcopy(take_rows(X, support))
        elif sparse.issparse(X):
            self.support_vectors_ = sparse.csr_matrix(X[support], dtype=np.float64)
        elif self.kernel != "precomputed":
            self.support_vectors_ = X.take(support, axis=0).astype(
                np.float64, copy=False
            )
        self._prepare()

    def _prepare(self) -> None:
        kernel = self._kernel
        vectors = self._support_rows if callable(kernel.kind) else self.support_vectors_
        if kernel.kind == "precomputed":
            vectors = self.support_
        self._expansion = Expansion(kernel, vectors, *self._terms())

    def _check_query(self, X: Data) -> Data:
        if "support_" not in vars(self):
            check_is_fitted(self, "support_")
        return self._check_rows(X, self._kernel_settings["kind"], reset=False)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name != "_expansion"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "support_" in state:
            self._prepare()
