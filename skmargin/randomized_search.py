"""The randomised search that shares work among its points."""

from collections.abc import Iterable
from typing import Any

from sklearn.model_selection import ParameterSampler, RandomizedSearchCV

from skmargin._search.base import SharedSearchMixin
from skmargin._utils import parameters as rules


class KernelRandomizedSearchCV(SharedSearchMixin, RandomizedSearchCV):
    """:class:`~sklearn.model_selection.RandomizedSearchCV` that shares its work.

    It draws the same points from the same `random_state`. It shares what
    :class:`KernelGridSearchCV` shares, and has the same attributes and methods.

    Parameters
    ----------
    estimator : estimator
        One of this package's kernel estimators, or a pipeline that ends in one. Any
        other estimator gets ordinary fits.
    param_distributions : dict or list of dict
        A list or a SciPy distribution for each parameter, or several such spaces.
    n_iter : int, default=10
        Number of points to draw.
    scoring, n_jobs, refit, cv, verbose, pre_dispatch
        As for :class:`KernelGridSearchCV`.
    random_state : int, RandomState or None, default=None
        Seed for the draws.
    error_score, return_train_score
        As for :class:`KernelGridSearchCV`.

    Examples
    --------
    >>> from scipy.stats import loguniform
    >>> from sklearn.datasets import load_iris
    >>> from skmargin import KernelRandomizedSearchCV, KernelSVC
    >>> space = {"C": loguniform(0.1, 100), "gamma": loguniform(0.01, 1)}
    >>> search = KernelRandomizedSearchCV(KernelSVC(), space, random_state=0)
    >>> bool(search.fit(*load_iris(return_X_y=True)).best_score_ > 0.97)
    True
    """

    def _points(self) -> Iterable[dict[str, Any]]:
        own = {"n_iter": rules.integer(1), "random_state": rules.RANDOM_STATE}
        rules.check_parameters(self, own)
        return ParameterSampler(
            self.param_distributions, self.n_iter, random_state=self.random_state
        )
