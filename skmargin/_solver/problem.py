"""What the solver takes, and what it returns."""

from collections.abc import Callable
from typing import Any, NamedTuple

from skmargin._kernels.gram import Gram
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array


class Problems(NamedTuple):
    """A batch of duals on one Gram matrix, with their variables laid end to end.

    Group g of problem p starts at edges[p * n_groups + g]. A variable whose bounds are
    equal takes no part, but its residual is kept up to date. Neighbouring problems
    with the same `ids` share their kernel values.
    """

    gram: Gram
    ids: Array  # each variable's row of the Gram matrix
    t: Array
    lower: Array
    upper: Array
    edges: Array
    n_groups: int = 1
    start: Array | None = None  # a feasible point, which fixes the sums; None is 0
    guess: Array | None = None  # any point that may be near the optimum

    @property
    def starts(self) -> Array:
        """Where each problem's variables start, and where the last ones end."""
        return self.edges[:: self.n_groups]


def _ignore(amount: float) -> None:
    """Take no notice of progress."""


class Limits(NamedTuple):
    """What the solver has to reach, and what it may use."""

    tol: Any  # a number, or one for each problem
    team: Team
    memory: float = 200 * 2**20  # bytes
    max_steps: int = -1  # negative for no limit
    solver: str = "auto"
    shrinking: bool = True
    exact: bool = True  # False ends at `tol`, and only bounds the violation by it
    report: Callable[[float], None] = _ignore  # is told of steps as they are taken
    report_solved: Callable[[float], None] = _ignore  # and of `screening_work` done


class Solutions(NamedTuple):
    """The multipliers and residuals of a batch, and what is known of each problem."""

    c: Array
    r: Array  # exact near the offsets, and elsewhere as good as float32
    offsets: Array  # (problems, groups)
    violations: (
        Array  # as measured; upper bounds where rounding could hide 1e-7, or `tol`
    )
    steps: Array
    by_cvxopt: Array
    unbounded: Array  # the objective grows without end
    squared_norms: Array  # cᵀKc, and exactly 0 where Kc vanishes
    weights: Array  # None, or w = Vᵀc as a CSR row where c gives it less well
