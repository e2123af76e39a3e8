"""The dual perceptron's epochs, for several one-vs-rest problems at once."""

import numpy as np

from skmargin._kernels.cache import ColumnCache
from skmargin._kernels.gram import Gram
from skmargin._utils.jit import jit
from skmargin._utils.rows import spans
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array

_BLOCK = 192
_ROUNDING = 1e-13  # a score this small beside its terms counts as zero


class DualPerceptron:
    """Keeps every row's score current, so that only mistakes cost kernel values.

    `steps` holds each row's label times its weight, a column for each problem.
    """

    def __init__(
        self, gram: Gram, ids: Array, steps: Array, memory: float, team: Team
    ) -> None:
        self._ids, self._steps, self._team = ids, steps, team
        memory = max(memory - 4 * steps.nbytes, 0)  # much, with hundreds of classes
        self._gram, self._cache = gram, ColumnCache(gram, ids, np.float64, memory, team)
        self._c = np.zeros(steps.shape)
        self._lag = np.zeros(steps.shape)  # each step times the visits before it
        self._scores = np.zeros(steps.shape)
        self._noise = np.zeros(steps.shape[1])
        self._visits = 0
        self.learning = np.ones(steps.shape[1], dtype=bool)

    def run_epoch(self, order: Array) -> int:
        """Visit the rows in this order, and return the number of mistakes."""
        mistakes = np.zeros(len(self.learning), int)
        for part in spans(len(order), _BLOCK):
            rows = order[part]
            steps, scores = self._steps[rows], self._scores[rows]
            if (np.sign(steps) * scores <= self._noise)[:, self.learning].any():
                K = self._gram.block(self._ids[rows], np.float64, self._team)
                taken = np.zeros(steps.shape)
                _visit(K, steps, scores, self._noise, self.learning, taken)
                wrong = np.flatnonzero(taken.any(axis=1))
                rows, taken = rows[wrong], taken[wrong]
                self._c[rows] += taken
                self._lag[rows] += taken * (self._visits + wrong)[:, None]
                for problem in np.flatnonzero(taken.any(axis=0)):
                    own = taken[:, problem].nonzero()[0]
                    weights = taken[own, problem]
                    pushed = self._cache.product(
                        self._ids, self._ids[rows[own]], weights
                    )
                    self._scores[:, problem] += weights.sum() + pushed
                mistakes += np.count_nonzero(taken, axis=0)
            self._visits += part.stop - part.start
        self.learning &= mistakes > 0
        return int(mistakes.sum())

    def coefficients(self, average: bool) -> Array:
        """Return the coefficients, with those of unsolved problems averaged."""
        return self._c - (self.learning & average) * self._lag / self._visits


@jit()
def _visit(
    K: Array, steps: Array, scores: Array, noise: Array, learning: Array, taken: Array
) -> None:
    for problem in range(len(learning)):
        for i in range(len(K) if learning[problem] else 0):
            step, score = steps[i, problem], scores[i, problem]
            if (score if step > 0 else -score) <= noise[problem]:
                taken[i, problem] = step
                noise[problem] += _ROUNDING * abs(step) * (abs(K[i, i]) + 1)
                for j in range(i + 1, len(K)):
                    scores[j, problem] += step * (K[i, j] + 1)
