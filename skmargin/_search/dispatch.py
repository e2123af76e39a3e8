"""Run a search's tasks on this process's threads, or on joblib's workers."""

import threading
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any

from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed

from skmargin._search.evaluation import evaluate, evaluate_ordinary
from skmargin._search.plan import OrdinaryTask, Task, plan, split_by_kernel
from skmargin._search.results import Outcome, Outcomes
from skmargin._search.study import Study
from skmargin._utils.progress import progress
from skmargin._utils.threads import Team, thread_count

_RESENDS = 3


def run_study(
    search: Any,
    study: Study,
    estimator: Any,
    points: list[dict[str, Any]],
    pre_dispatch: int | str = "2*n_jobs",
) -> list[Outcome]:
    """Return the outcome of each point on each fold, with the folds varying fastest.

    `search` gives `n_jobs`, `verbose` and the title of the progress bar.
    """
    n_folds = len(study.splits)
    tasks, ordinary = plan(estimator, points, n_folds)
    n_jobs = get_active_backend()[1] if search.n_jobs is None else search.n_jobs
    on_threads = getattr(get_active_backend(prefer="threads")[0], "uses_threads", False)
    outcomes: Outcomes = {}
    title, total = type(search).__name__, len(points) * n_folds
    with progress(search.verbose, title, total) as advance:
        # Other estimators may not be safe on threads, so joblib's default runs them.
        remote: list[Task | OrdinaryTask] = list(ordinary)
        if not on_threads and effective_n_jobs(n_jobs) > 1:
            remote += [part for task in tasks for part in split_by_kernel(task)]
        elif tasks:
            # Unlike joblib's threads, a team lends idle ones to the running tasks.
            # scikit-learn edits the warning filters, and on threads may leave them so.
            with warnings.catch_warnings(), _team(tasks, n_jobs) as team:
                for part in team.map(
                    lambda t: evaluate(study, t, team, advance), tasks
                ):
                    outcomes |= part
        if remote:
            outcomes |= _run_on_workers(study, remote, n_jobs, pre_dispatch, advance)
    return [outcomes[point, k] for point in range(len(points)) for k in range(n_folds)]


def _team(tasks: list[Task], n_jobs: int | None) -> Team:
    """Keep a user's kernel function on the calling thread, as a fit does."""
    if any(callable(one.kernel) for task in tasks for one in task.models.values()):
        return Team(1, limit_blas=False)
    return Team(min(thread_count(n_jobs), thread_count(-1)))


def _run_on_workers(
    study: Study,
    tasks: Sequence[Task | OrdinaryTask],
    n_jobs: int | None,
    pre_dispatch: int | str,
    advance: Callable[[float], None],
) -> Outcomes:
    streams = get_active_backend()[0].supports_return_generator
    pending = dict(enumerate(tasks))
    outcomes: Outcomes = {}
    for resends in range(_RESENDS + 1):
        parallel = Parallel(
            n_jobs,
            pre_dispatch=pre_dispatch,
            return_as="generator_unordered" if streams else "list",
        )
        try:
            calls = [delayed(_run_task)(study, *item) for item in pending.items()]
            for number, part in parallel(calls):
                del pending[number]
                outcomes |= part
                advance(len(part))
            break
        except CancelledError:  # Dask lost the only worker that held the data
            if resends == _RESENDS:
                raise
    return outcomes


def _run_task(
    study: Study, number: int, task: Task | OrdinaryTask
) -> tuple[int, Outcomes]:
    if isinstance(task, OrdinaryTask):
        return number, evaluate_ordinary(study, task)
    # A worker that runs its tasks on threads, as Dask's do, has one for each core.
    alone = threading.current_thread() is threading.main_thread()
    with _team([task], None if alone else 1) as team:
        return number, evaluate(study, task, team, lambda amount: None)
