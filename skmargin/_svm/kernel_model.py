"""What the kernel estimators share: their input, their kernel and their state."""

import copy
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from skmargin._kernels.coefficients import Coefficients
from skmargin._kernels.expansion import Expansion, expansion_of
from skmargin._kernels.kernel import NAMES, Kernel
from skmargin._utils import parameters as rules
from skmargin._utils.rows import count_rows, rows_for_callable, take_rows
from skmargin._utils.threads import Team, thread_count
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
    "verbose": rules.VERBOSE,
    "n_jobs": rules.N_JOBS,
}
_PANEL_ROWS, _PANELS_BYTES = 128, 150 << 20
_TERMS = ("dual_coef_", "support_vectors_", "support_")


class KernelModel(BaseEstimator):
    """A fitted sum of kernel values over some of the training rows.

    Pickles hold parameters and arrays only. The working form for predictions is built
    from them on first use, so the terms are read-only; replacing one rebuilds it.
    """

    kernel: Any
    degree: int
    coef0: float
    kernel_params: Any
    cache_size: float
    n_jobs: int | None
    gamma_: float
    support_: Array
    dual_coef_: Data

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = self.kernel != "precomputed"
        return tags

    def _check_training_rows(self, X: Data) -> Data:
        """Forget the last fit, and return clean rows."""
        forget_fit(self)
        self.__dict__.pop("_working", None)
        X = self._check_rows(X, self.kernel, reset=True)
        if self.kernel == "precomputed" and X.shape[0] != X.shape[1]:
            raise ValueError(
                "Precomputed matrix must be a square matrix. "
                f"Input is a {X.shape[0]}x{X.shape[1]} matrix."
            )
        return X

    def _check_query(self, X: Data) -> Data:
        if "support_" not in vars(self):
            check_is_fitted(self, "support_")
        return self._check_rows(X, self._kernel_settings["kind"], reset=False)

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

    def _settle_kernel(self, gamma: float) -> Kernel:
        """Record the kernel, so that a later `set_params` cannot spoil the model."""
        self.gamma_ = gamma
        self._kernel_settings: dict[str, Any] = {
            "kind": self.kernel,
            "coef0": self.coef0,
            "degree": self.degree,
            "params": copy.copy(self.kernel_params),
        }
        return self._kernel

    @property
    def _kernel(self) -> Kernel:
        return Kernel(gamma=self.gamma_, **self._kernel_settings)

    def _team(self, X: Data) -> Team:
        """Return the threads for a fit. A user's function stays on the calling one."""
        kernel = self._kernel
        if kernel.calls_back(count_rows(X), self.cache_size * 2**20):
            return Team(1, limit_blas=False)
        if isinstance(X, np.ndarray) and X.ndim == 2 and kernel.formula:
            # Each thread packs a panel of rows, which is large if they are very wide.
            most = max((_PANELS_BYTES + X.nbytes) // (8 * _PANEL_ROWS * X.shape[1]), 2)
            return Team(min(thread_count(self.n_jobs), most))
        return Team(self.n_jobs)

    def _keep_support(self, X: Data, support: Array, needs_all_rows: bool) -> None:
        """Copy out the support vectors. Call this once the coefficients are set."""
        vectors, self._support_rows = np.empty((0, 0)), None
        if needs_all_rows:
            self._kernel_settings["needs_all_rows"] = True
            self._support_rows = copy.deepcopy(X)
        elif callable(self.kernel):
            self._support_rows = copy.deepcopy(take_rows(X, support))
        elif sparse.issparse(X):
            vectors = sparse.csr_matrix(X[support], dtype=np.float64)
        elif self.kernel != "precomputed":
            vectors = X.take(support, axis=0).astype(np.float64, copy=False)
        self.support_, self.support_vectors_ = support.astype(np.int32), vectors
        self._freeze()

    def _freeze(self) -> None:
        for name in _TERMS:
            values = getattr(self, name)
            values = values.data if sparse.issparse(values) else values
            if isinstance(values, np.ndarray):
                values.flags.writeable = False
        self._working: list[Expansion] = []

    def _coefficients(self) -> Coefficients:
        """Return the coefficients of the support vectors in each output."""
        raise NotImplementedError

    def _expand(self) -> Expansion:
        kernel = self._kernel
        vectors = self._support_rows if callable(kernel.kind) else self.support_vectors_
        return expansion_of(
            kernel,
            vectors,
            self.support_,
            self._coefficients(),
            self.cache_size * 2**20,
        )

    @property
    def _expansion(self) -> Expansion:
        if not self._working:
            self._working[:] = [self._expand()]
        return self._working[0]

    def _kernel_sums(self, X: Data) -> Array:
        """Return the float64 sums of checked rows, a column for each output."""
        return self._expansion.map(X, self._expansion.sums, self.n_jobs)

    def _terms_replaced(self) -> None:
        self._freeze()

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _TERMS and "_working" in self.__dict__:
            self.__dict__[name] = copy.copy(value)  # the caller's own stays writeable
            self._terms_replaced()
        else:
            object.__setattr__(self, name, value)

    def __getstate__(self) -> dict[str, Any]:
        state = super().__getstate__()
        return {name: value for name, value in state.items() if name != "_working"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "support_" in state:
            self._freeze()


class KernelClassifier(ClassifierMixin, KernelModel):
    """A kernel model of class labels."""

    def _check_training_set(
        self, X: Data, y: Any, sample_weight: Any
    ) -> tuple[Data, Array, Array]:
        """Set `classes_`, and return clean rows, their encoded labels and weights."""
        X = self._check_training_rows(X)
        n_rows = count_rows(X)
        self.classes_, labels = encode_labels(check_labels(self, y, n_rows))
        return X, labels, check_weights(sample_weight, n_rows)
