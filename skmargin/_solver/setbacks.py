"""What to do when a violation that looked met turns out not to be."""

import numpy as np

from skmargin._solver import cost, precision
from skmargin._solver.certify import certify
from skmargin._solver.iterate import Iterate
from skmargin._solver.kkt import Survey
from skmargin._utils.typing import Array


class Setbacks:
    """Counts them for each problem, and keeps its best certified solution.

    Each lowers SMO's target. A second one, or a gross one, puts SMO in float64. If
    that fails too the interior-point method is due, and after a few more the problem is
    given up.
    """

    def __init__(self, iterate: Iterate) -> None:
        self._iterate, self._counts = iterate, np.zeros(len(iterate))
        self._best: dict[int, tuple[float, dict[str, Array]]] = {}
        self.any = False

    @property
    def repeated(self) -> Array:
        """Which problems have had more than one."""
        return self._counts > 1

    def target(self) -> Array:
        """Return SMO's targets. Stopping short leaves room for its rounding."""
        return np.maximum(
            self._iterate.tol * (0.9 / (1 + self._counts)), precision.FINEST
        )

    def record(self, failed: Array, overlooked: Array, survey: Survey) -> Array:
        """Count a setback for the `failed` problems, and say which to give up.

        One that only `overlooked` a violating row has not met rounding's limit, so it
        counts for less.
        """
        for p in failed.nonzero()[0].tolist():
            if survey.at_most[p] < (self._best[p][0] if p in self._best else 1):
                self._best[p] = survey.at_most[p], self._iterate[p].snapshot()
        self._counts += failed * np.where(overlooked & (survey.at_least > 0), 0.25, 1)
        iterate = self._iterate
        misled = failed & (survey.violation > cost.MISLED * iterate.tol)
        widening = ~iterate.in_float64 & (misled | self.repeated)
        iterate.in_float64 |= widening
        self._counts[widening] = 1  # float64 gets a try of its own
        self.any = bool(self._counts.any())
        return self._counts > cost.MOST_SETBACKS

    def restore_best(self, survey: Survey) -> Survey:
        """Certify the problems that were given up, each at its best solution."""
        iterate = self._iterate
        if (survey.at_most <= iterate.tol).all():
            return survey
        survey = certify(iterate, ~(survey.at_most <= iterate.tol))
        for p, (violation, snapshot) in self._best.items():
            if violation < survey.at_most[p] and iterate.steps_left[p] > 0:
                iterate[p].restore(snapshot)
        return iterate.survey()
