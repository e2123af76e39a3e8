"""Hand a study's kernel settings out through joblib."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import replace
from typing import Any

from joblib.parallel import get_active_backend
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from skmargin._search.study import Study, Trial

_RESENDS = 3


def run_study(
    study: Study,
    settings: list[dict[str, Any]],
    n_jobs: int | None,
    advance: Callable[[float], None],
) -> list[Trial]:
    """Return a trial for each setting, from this process's threads or from workers."""
    if getattr(get_active_backend(prefer="threads")[0], "uses_threads", False):
        # Threads inside one run can share its matrices, which separate tasks cannot.
        return study.run(settings, advance)
    # Out there n_jobs counts workers, and each takes its own share of the cores.
    study = replace(study, model=clone(study.model).set_params(n_jobs=None))
    trials: dict[int, Trial] = {}
    for resends in range(_RESENDS + 1):
        tasks = [
            delayed(try_setting)(study, number, setting)
            for number, setting in enumerate(settings)
            if number not in trials
        ]
        try:
            for number, trial in Parallel(
                n_jobs, batch_size=1, return_as="generator_unordered"
            )(tasks):
                trials[number] = trial
                advance(1)
            break
        except CancelledError:  # Dask lost the only worker that held the data
            if resends == _RESENDS:
                raise
    return [trials[number] for number in range(len(settings))]


def try_setting(
    study: Study, number: int, setting: dict[str, Any]
) -> tuple[int, Trial]:
    """Run one task on a worker."""
    return number, study.run([setting])[0]
