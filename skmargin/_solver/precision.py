"""Every tolerance of the solver. They assume that t is of size about 1."""

import numpy as np

EPSILON = float(np.finfo(np.float64).eps)
SINGLE_EPSILON = float(np.finfo(np.float32).eps)

# Violations.
SHARP = 100 * SINGLE_EPSILON  # as far as float32 values lead SMO; the bounds then show
EXACT = 1e5 * EPSILON  # what the finish aims for
PROMISED = 1e-7  # and what it must be certified to, on well-scaled data
LEVELLED = PROMISED / 4  # each way; where conjugate gradients have kept that promise
TOLERATED_BLUR = 1e-3  # of `tol`; where rounding c does more, weights stand in for it
FINEST = 500 * EPSILON  # a target below this is only noise
FAINTEST_SIGNAL = 10 * SINGLE_EPSILON  # targets shrink with the range of Kc, to here

# A multiplier this close to a bound, relatively, is on it. Left free by rounding alone,
# it would decide the offset.
ON_BOUND = 500 * EPSILON

RIDGE = (
    20 * EPSILON
)  # relative; lets Cholesky through the singular blocks of equal rows
INDEFINITE = SINGLE_EPSILON  # a relative eigenvalue below minus this is not rounding
NEGLIGIBLE_PIVOT = 100 * EPSILON  # relative, in a low-rank factor
CONSISTENT = EPSILON**0.5  # how closely, by its terms, Vᵀc must give a weight vector
INTERIOR_GAP = 5e3 * EPSILON  # relative duality gap at which an interior point stops

# Multipliers times kernel values are the terms of a residual. Beyond these sizes, the
# precision has too few digits left to steer by.
SINGLE_RESOLUTION = 0.01 / SINGLE_EPSILON
RESOLUTION = 1e-3 / EPSILON
