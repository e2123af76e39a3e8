"""What the two support vector regressors share."""

from typing import Any, Self

from sklearn.base import RegressorMixin

from skmargin._svm.machine import SupportVectorMachine
from skmargin._utils import parameters as rules
from skmargin._utils.rows import count_rows
from skmargin._utils.typing import Array, Data
from skmargin._utils.validation import all_or_nothing, check_targets, check_weights

SCALE = rules.one_of("scale")


def in_units(value: Any, share: float, deviation: Any) -> Any:
    """Return a parameter as a number; "scale" is a share of the targets' deviation."""
    return share * deviation if isinstance(value, str) else float(value)


class SupportVectorRegressor(RegressorMixin, SupportVectorMachine):
    """A machine that keeps the targets inside a tube."""

    _rules: dict[str, rules.Rule]

    @all_or_nothing
    def fit(self, X: Data, y: Any, sample_weight: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Training rows, or their square Gram matrix for ``kernel="precomputed"``.
        y : array-like of shape (n_samples,)
            Targets, in any units.
        sample_weight : array-like of shape (n_samples,), default=None
            Factor on C for each row. A weight of 0 is as if the row were absent, and
            an integer as if it were repeated.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        rules.check_parameters(self, self._rules)
        last_fit = self._last_fit()
        X = self._check_training_rows(X)
        y = check_targets(self, y, count_rows(X))
        weights = check_weights(sample_weight, len(y))
        self._fit_one_machine(X, y, weights, last_fit)
        return self

    def predict(self, X: Data) -> Array:
        """Return the predicted targets, in float64.

        Parameters
        ----------
        X : array-like or sparse matrix of shape (n_samples, n_features)
            Rows to predict. For ``kernel="precomputed"``, their kernel values against
            every training row.

        Returns
        -------
        y : ndarray of shape (n_samples,)
            The predictions.
        """
        return self._values(X)
