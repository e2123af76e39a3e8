"""The grid search that shares work among its points."""

from collections.abc import Iterable
from typing import Any

from sklearn.model_selection import GridSearchCV, ParameterGrid

from skmargin._search.base import SharedSearchMixin


class KernelGridSearchCV(SharedSearchMixin, GridSearchCV):
    """:class:`~sklearn.model_selection.GridSearchCV` that shares its work.

    It has that class's parameters, attributes and methods, and gives its scores. A
    pipeline's earlier steps are fitted once for each fold and each of their settings.
    Dot products are shared by all gammas and degrees, and each kernel by all values of
    C, epsilon, nu and the class weights.

    Parameters
    ----------
    estimator : estimator
        One of this package's kernel estimators, or a pipeline that ends in one. Any
        other estimator gets ordinary fits.
    param_grid : dict or list of dict
        The values to try for each parameter, or several such grids.
    scoring : str, callable, list, tuple, dict or None, default=None
        One scorer or several. None is the estimator's `score`.
    n_jobs : int, default=None
        Threads, or workers under ``joblib.parallel_config``. None uses the cores.
    refit : bool, str or callable, default=True
        Whether to fit the best point on all rows. With several metrics, the name of
        the one that decides. A callable picks a row of `cv_results_`.
    cv : int, splitter, iterable or None, default=None
        The folds. None is unshuffled 5-fold, stratified for a classifier.
    verbose : int, default=0
        Whether a long search shows a progress bar.
    pre_dispatch : int or str, default="2*n_jobs"
        How many tasks joblib queues for its workers.
    error_score : "raise" or float, default=nan
        The score of a fit that fails, with a warning.
    return_train_score : bool, default=False
        Whether to score the training rows too.

    Attributes
    ----------
    cv_results_ : dict
        The scores of each point. The time of shared work is spread evenly over the
        fits that shared it.
    best_index_ : int
        Row of the best point in `cv_results_`. A tie goes to the first.
    best_params_ : dict
        That point.
    best_score_ : float
        Its mean score, unless `refit` is a callable.
    best_estimator_ : estimator
        That point fitted on all rows, if `refit`.
    refit_time_ : float
        Seconds that this took.
    scorer_ : callable or dict
        The scorer, or the scorers by name.
    multimetric_ : bool
        Whether there are several metrics.
    n_splits_ : int
        Number of folds.
    feature_names_in_ : ndarray of shape (`n_features_in_`,)
        Those of `best_estimator_`, if it has them.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from sklearn.pipeline import make_pipeline
    >>> from sklearn.preprocessing import StandardScaler
    >>> from skmargin import KernelGridSearchCV, KernelSVC
    >>> pipeline = make_pipeline(StandardScaler(), KernelSVC())
    >>> grid = {"kernelsvc__C": [0.01, 1], "kernelsvc__gamma": [0.1, 10]}
    >>> KernelGridSearchCV(pipeline, grid).fit(*load_wine(return_X_y=True)).best_params_
    {'kernelsvc__C': 1, 'kernelsvc__gamma': 0.1}
    """

    def _points(self) -> Iterable[dict[str, Any]]:
        return ParameterGrid(self.param_grid)
