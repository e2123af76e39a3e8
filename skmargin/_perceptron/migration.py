"""Open the state of a perceptron that version 0.1 pickled."""

import math
import zlib
from typing import Any

import numpy as np

from skmargin._perceptron.learning import NEVER
from skmargin._perceptron.scaling import choose_scaling
from skmargin._perceptron.statistics import RowSizes
from skmargin._perceptron.stream import Shrinkage, Stream, resumed
from skmargin._utils.validation import as_dense


def take_old_stream(state: dict[str, Any], shrinkage: Shrinkage) -> tuple[Stream, bool]:
    """Remove the old attributes; return their stream and whether the model was edited.

    Version 0.1 kept scaled weights with the bias as their last column, and each
    column's low, high and mean. It scaled text as a full table; so will its stream.
    """
    last, mean, visits, summary, mass, checksum = map(
        state.pop, ("_last", "_mean", "_visits", "_summary", "_mass", "_checksum")
    )
    weights, standardize = np.array(last[:, :-1]), summary is not None
    stream = resumed(np.zeros(weights.shape), last[:, -1], standardize, shrinkage)
    if standardize:
        sizes = RowSizes(mass, entries=math.inf)
        presence = np.full(weights.shape[1], mass)
        summary = np.vstack([summary[:2], mass * summary[2], presence])
        scaling = choose_scaling(summary, sizes, False, bool(state["fit_intercept"]))
        stream = stream.rescaled(scaling)._replace(summary=summary, sizes=tuple(sizes))
        weights *= np.where(scaling.gain > 0, scaling.gain, 1.0)

    coef, intercept = as_dense(state["coef_"]), state["intercept_"]
    current = 2 * bool(state["standardize"]) + bool(state["fit_intercept"])
    for part in (coef, intercept):
        current = zlib.crc32(np.ascontiguousarray(part).data, current)
    if current != checksum:
        return stream, True
    return stream._replace(
        last=weights,
        mean=np.array(coef, dtype=float),
        bias=np.array([last[:, -1], mean[:, -1]]),
        visits=visits * (intercept != NEVER),
    ), False
