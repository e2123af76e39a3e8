"""Fit and score the points that share kernels.

Whatever is out of the ordinary (bad input, a missing class, a problem with no solution)
is left without an outcome. It then gets an ordinary fit, with that fit's own errors and
warnings.
"""

import copy
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from sklearn import config_context

from skmargin._kernels.kernel import WITH_DEGREE, WITH_GAMMA, Kernel
from skmargin._search.answers import Unanswerable, score_fits
from skmargin._search.batch import Batch, Fit
from skmargin._search.pipelines import Arguments, is_pipeline
from skmargin._search.plan import Task
from skmargin._search.results import Outcome, Outcomes
from skmargin._search.study import TRAIN, Fold, Study
from skmargin._search.table import Table
from skmargin._solver.cost import screening_work
from skmargin._solver.problem import Limits
from skmargin._utils.rows import count_rows, spans
from skmargin._utils.threads import Team
from skmargin._utils.typing import Array
from skmargin._utils.validation import class_multipliers

_COEFFICIENTS_AT_ONCE = 1 << 20
_WORTH_A_CALL = 1e7  # work; in a smaller batch the solver's Python takes a large share
_STACKED_ENTRIES = 1 << 19
_LEAST_TRAINING_SHARE = 0.6  # smaller folds have too few rows in common


def fit_together(
    study: Study,
    task: Task,
    folds: dict[int, Fold],
    team: Team,
    advance: Callable[[float], None],
) -> Outcomes:
    """Return the outcomes of those fits that could share their work."""
    outcomes: Outcomes = {}
    for groups in task.families:
        model = task.models[groups[0][0]]
        if hasattr(model, "predict_proba") and study.scoring.needs_estimator:
            continue  # such a scorer may well ask for the probabilities
        for table in _tables(study, task, folds, model):
            fits = [fit for group in groups for fit in _fits(table, task, group)]
            if fits:
                outcomes |= _fit_on_table(study, table, fits, folds, team, advance)
            del table  # before the next one is made
    return outcomes


def _fit_on_table(
    study: Study,
    table: Table,
    fits: list[Fit],
    folds: dict[int, Fold],
    team: Team,
    advance: Callable[[float], None],
) -> Outcomes:
    started, model, kernel = time.perf_counter(), fits[0].model, fits[0].kernel
    memory = model.cache_size * 2**20
    if kernel.calls_back(count_rows(table.rows), memory):
        return {}
    twins = {} if study.scoring.needs_estimator else _twins(fits)
    fits = [fit for fit in fits if fit[:2] not in twins]
    kernels = {fit.kernel[1:4]: fit.kernel for fit in fits}
    memory -= table.store_measures(list(kernels.values()), memory, team)
    batches = _batches(table, fits)

    # As many batches run at once as there is room for the kernel values of.
    lanes = max(
        min(team.size, len(batches), int(memory // table.bytes_wanted(kernel))), 1
    )
    siblings = len(study.splits) // len(folds)  # the tasks of a pipeline's other folds
    own = _Solo(team) if lanes * siblings >= team.size else team
    stages = model.solver, model.shrinking
    limits = Limits(float(model.tol), own, memory / lanes, -1, *stages, exact=False)
    outcomes: Outcomes = {}
    common_time = (time.perf_counter() - started) / len(fits)

    def run(batch: list[Fit]) -> None:
        with config_context(**study.config):
            found = _fit_and_score(table, batch, folds, limits)
        for outcome in found.values():
            outcome.fit_time += common_time
        outcomes.update(found)
        advance(len(found))

    _drain(deque(batches), run, team, lanes)
    for twin, original in twins.items():
        if original in outcomes:
            outcomes[twin] = copy.copy(outcomes[original])
            advance(1)
    return outcomes


class _Solo(Team):
    """One thread of a team, which still stops when the team does."""

    def __init__(self, team: Team) -> None:
        super().__init__(1)
        self._team = team

    def checkpoint(self) -> None:
        self._team.checkpoint()


def _drain(
    queue: deque[Any], run: Callable[[Any], None], team: Team, lanes: int
) -> None:
    """Run the items on up to `lanes` threads, including those that come free later."""
    while True:
        team.checkpoint()
        if lanes > 1 and team.has_idle and len(queue) > 1:
            team.map(
                partial(_drain, queue, run, team), [lanes // 2, lanes - lanes // 2]
            )
        try:
            item = queue.popleft()
        except IndexError:
            return
        run(item)


def _tables(
    study: Study, task: Task, folds: dict[int, Fold], model: Any
) -> Iterator[Table]:
    """Yield one table for all the folds if possible, or else one for each."""
    least = _LEAST_TRAINING_SHARE * count_rows(study.X)
    if (
        not (is_pipeline(task.estimator) or callable(model.kernel))
        and not study.scoring.needs_estimator
        and all(len(study.splits[k][TRAIN]) >= least for k in folds)
        and set(study.fit_params) <= {"sample_weight"}
        and (not task.pairwise or hasattr(study.X, "shape"))
    ):
        try:
            table = Table(model, Arguments(study.X, study.y, study.fit_params))
        except ValueError, TypeError:
            return
        for k in folds:
            split = study.splits[k]
            table.add_split(k, split[TRAIN], [split[side] for side in study.sides])
        yield table
        return
    for k, fold in folds.items():
        if fold.earlier_fit.error or set(fold.training().params) - {"sample_weight"}:
            continue
        try:
            table = Table(model, fold.training())
            table.add_queries(k, [fold.query(side).X for side in study.sides])
        except Exception:  # the earlier steps may raise anything on the test rows
            continue
        yield table


def _fits(table: Table, task: Task, points: list[int]) -> Iterator[Fit]:
    """Yield the fits of points with one kernel setting, on the table's folds."""
    for fold, split in table.splits.items():
        weighed: dict[int, tuple[Kernel, Array, Array]] = {}
        for point in points if all(map(len, split.queries)) else ():
            model = task.models[point]
            key = id(getattr(model, "class_weight", None))
            try:
                if key not in weighed:
                    weighed[key] = _weigh(table, model, split.weights)
                kernel, weights, totals = weighed[key]
                if table.classes is not None:
                    model._check_class_totals(totals)
            except ValueError:
                continue
            yield Fit(point, fold, model, kernel, weights)


def _weigh(table: Table, model: Any, weights: Array) -> tuple[Kernel, Array, Array]:
    """Return the kernel, the rows' weights times their classes', and those by class."""
    counts, totals, labels = weights, weights.sum(), table.distinct.labels
    if (classes := table.classes) is not None:
        factors = class_multipliers(model.class_weight, classes, labels, weights)
        weights = weights if model.class_weight is None else weights * factors[labels]
        totals = np.bincount(labels, weights, len(classes))
        counts = weights if model._repeats_by_class_weight else counts
    if not totals.all():
        raise ValueError("A class has no weight in this fold.")
    return table.kernel(model, counts), weights, totals


def _twins(fits: list[Fit]) -> dict[tuple[int, int], tuple[int, int]]:
    """Map fits to earlier ones that differ only in what the kernel ignores."""
    first: dict[Hashable, tuple[int, int]] = {}
    twins, kind = {}, fits[0].kernel.kind
    for point, fold, model, kernel, _ in fits:
        given = vars(model)
        key = (
            *(fold, given.get("C"), given.get("epsilon"), given.get("nu")),
            id(given.get("class_weight")),
            kind in WITH_GAMMA and kernel.gamma,
            kind in WITH_DEGREE and (kernel.degree, kernel.coef0),
            id(kernel.params),
        )
        if (original := first.setdefault(key, (point, fold))) != (point, fold):
            twins[point, fold] = original
    return twins


def _batches(table: Table, fits: list[Fit]) -> list[list[Fit]]:
    """Group the fits by kernel, and on small data put several gammas together."""
    groups: dict[Hashable, dict[float, list[Fit]]] = {}
    for fit in fits:
        _, gamma, coef0, degree, params = fit.kernel[:5]
        by_gamma = groups.setdefault((coef0, degree, id(params)), {})
        by_gamma.setdefault(gamma, []).append(fit)
    work = float(screening_work(table.sizes, 1.0).sum())
    most_fits = _COEFFICIENTS_AT_ONCE // int(table.sizes.sum()) + 1
    most_gammas = 1
    if table.can_stack(fits[0].kernel):
        most_gammas = _STACKED_ENTRIES // table.rows.size
    batches = []
    for by_gamma in groups.values():
        kernels = list(by_gamma.values())
        count = min(int(_WORTH_A_CALL / (work * len(kernels[0]))) + 1, most_gammas)
        for some in spans(len(kernels), max(count, 1)):
            own = [fit for kernel in kernels[some] for fit in kernel]
            batches += [own[part] for part in spans(len(own), most_fits)]
    return batches


def _fit_and_score(
    table: Table, fits: list[Fit], folds: dict[int, Fold], limits: Limits
) -> Outcomes:
    started = time.perf_counter()
    try:
        kernels = [fit.kernel for fit in fits]
        gram, offsets = table.gram(kernels, limits.memory, limits.team)
    except Exception:  # a kernel function may raise anything
        return {}
    limits = limits._replace(memory=limits.memory - gram.nbytes)
    batch = Batch(table, gram, fits, offsets, limits)
    machines = batch.machines
    steps, violations = machines.steps.max(axis=1), machines.violations.max(axis=1)
    usable = batch.settled()
    fit_time = (time.perf_counter() - started) / len(fits)
    outcomes: Outcomes = {}
    numbers = np.array([fit.fold for fit in fits])
    for k in dict.fromkeys(numbers[usable].tolist()):
        own = (usable & (numbers == k)).nonzero()[0]
        found = {
            (fits[at].point, k): Outcome(
                fit_time, steps=steps[at], violation=violations[at]
            )
            for at in own
        }
        with suppress(Unanswerable):
            score_fits(batch, own, folds[k], list(found.values()))
            outcomes |= found
    return outcomes
