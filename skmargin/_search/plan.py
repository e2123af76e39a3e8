"""Decide which points of a search share their work."""

import copy
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from sklearn import get_config
from sklearn.base import clone
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import get_routing_for_object

from skmargin._kernels.kernel import Kernel
from skmargin._search.batch import FORMULATIONS
from skmargin._search.pipelines import first_step, is_pipeline, last_step
from skmargin._utils import parameters as rules
from skmargin.kernel_perceptron import KernelPerceptronClassifier

# Their subclasses may fit or predict in other ways, and so get ordinary fits.
_KERNEL_ESTIMATORS = (*FORMULATIONS, KernelPerceptronClassifier)
_OF_KERNEL = ("gamma", "degree", "coef0", "kernel_params")
_FREE = ("C", "epsilon", "nu", "class_weight")  # these all share one kernel


class Task(NamedTuple):
    """Points that differ only in their last step, and the folds to try them on."""

    estimator: Any  # unfitted; gives the earlier steps
    pairwise: bool
    models: dict[int, Any]  # each point's unfitted last step
    folds: list[int]
    families: Sequence[list[list[int]]] = ()  # see `_families`


class OrdinaryTask(NamedTuple):
    """A point that shares nothing, and one fold."""

    estimator: Any
    point: int
    params: dict[str, Any]
    fold: int


def plan(
    estimator: Any, points: list[dict[str, Any]], n_folds: int
) -> tuple[list[Task], list[OrdinaryTask]]:
    """Return tasks that cover each point on each fold once."""
    prefix, _ = last_step(estimator)
    folds = list(range(n_folds))
    configured: dict[Hashable, _Configured] = {}
    groups: dict[Hashable, Task] = {}
    ordinary: list[OrdinaryTask] = []
    for point, params in enumerate(points):
        outer = {k: v for k, v in params.items() if not k.startswith(prefix)}
        own = {k[len(prefix) :]: v for k, v in params.items() if k not in outer}
        if (key := settings_key(outer.items())) not in configured:
            configured[key] = _Configured(estimator, outer, prefix)
        base = configured[key]
        if base.names is None or not base.names.issuperset(own):
            ordinary += [OrdinaryTask(estimator, point, params, k) for k in folds]
            continue
        model = copy.copy(base.last)  # a clone takes longer than a small fit
        vars(model).update(own)
        pairwise = base.is_pairwise(model)
        task = Task(base.estimator, pairwise, {}, folds)
        groups.setdefault((base.earlier, pairwise), task).models[point] = model
    tasks = [task._replace(families=_families(task.models)) for task in groups.values()]
    if is_pipeline(estimator):
        tasks = [task._replace(folds=[k]) for task in tasks for k in folds]
    return tasks, ordinary


def split_by_kernel(task: Task) -> list[Task]:
    """Divide a task among workers, unless that would repeat earlier steps."""
    if is_pipeline(task.estimator):
        return [task]
    groups = [group for family in task.families for group in family]
    shared = {point for group in groups for point in group}
    parts: list[Any] = [([point], []) for point in task.models if point not in shared]
    return [
        task._replace(models={at: task.models[at] for at in points}, families=families)
        for points, families in [(group, [[group]]) for group in groups] + parts
    ]


def _families(models: dict[int, Any]) -> list[list[list[int]]]:
    """Group the points that can be solved together.

    A family's points differ only in their kernel's settings and the `_FREE` ones. It
    holds a group of points for each kernel.
    """
    families: dict[Any, dict[Hashable, list[int]]] = {}
    for point, model in models.items():
        if _can_share(model):
            settings = {k: v for k, v in vars(model).items() if k not in _FREE}
            kernel = settings_key([(name, settings.pop(name)) for name in _OF_KERNEL])
            family = families.setdefault(
                (type(model), settings_key(settings.items())), {}
            )
            family.setdefault(kernel, []).append(point)
    return [list(family.values()) for family in families.values()]


def _can_share(model: Any) -> bool:
    """Say whether a fit's result is the one optimum, whatever path leads there."""
    if type(model) not in FORMULATIONS:
        return False
    try:
        rules.check_parameters(model, model._rules)
    except ValueError:
        return False
    if getattr(model, "break_ties", False) and model.decision_function_shape == "ovo":
        return False
    formula = Kernel(model.kernel, 1.0, model.coef0, model.degree, None).formula
    is_convex = formula is None or formula.is_definite
    return is_convex and model.max_iter < 0 and model.solver != "cvxopt"


def settings_key(settings: Iterable[tuple[str, Any]]) -> Hashable:
    """Compare numbers and strings by type and value, and other objects by identity."""
    return frozenset(
        (
            name,
            type(value),
            value if isinstance(value, (str, int, float)) else id(value),
        )
        for name, value in settings
    )


class _Configured:
    """The estimator with all of a point's settings but those of its last step."""

    def __init__(self, estimator: Any, outer: dict[str, Any], prefix: str) -> None:
        self.estimator = clone(estimator)
        if outer:
            self.estimator.set_params(**clone(outer, safe=False))
        new_prefix, self.last = last_step(self.estimator)
        self.names: set[str] | None = None  # of the last step's parameters, if ours
        if new_prefix != prefix or type(self.last) not in _KERNEL_ESTIMATORS:
            return
        self.names = set(self.last.get_params(deep=False))
        settings = {k: v for k, v in outer.items() if k + "__" != prefix}
        if get_config()["enable_metadata_routing"]:
            settings[prefix] = str(get_routing_for_object(self.last))
        self.earlier = settings_key(settings.items())
        self._pairwise = None
        if first_step(self.estimator) is not self.last:
            self._pairwise = get_tags(self.estimator).input_tags.pairwise

    def is_pairwise(self, model: Any) -> bool:
        if self._pairwise is None:
            return get_tags(model).input_tags.pairwise
        return self._pairwise
