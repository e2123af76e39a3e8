"""The dual of the support vector classifier."""

from typing import Any

from skmargin._solver.problem import Limits, Problems
from skmargin._solver.solve import solve
from skmargin._svm.formulations.sets import Machines, TrainingSets, box


def c_classification(sets: TrainingSets, C: Any, limits: Limits) -> Machines:
    """t = y, with c in [0, Cw] or [-Cw, 0] by class, adding up to 0."""
    bounds = box(sets.y * sets.costs(C))
    problems = Problems(sets.gram, sets.ids, sets.y, *bounds, sets.edges)
    found = solve(problems._replace(guess=sets.guess), limits)
    return Machines.of(found, sets.y - found.r, found.offsets[:, 0])
