"""Fit and score the points of one task."""

from collections.abc import Callable

from sklearn import config_context
from sklearn.base import clone
from sklearn.utils import get_tags

from skmargin._search.pipelines import is_pipeline
from skmargin._search.plan import OrdinaryTask, Task
from skmargin._search.results import Outcome, Outcomes
from skmargin._search.sharing import fit_together
from skmargin._search.study import Fold, Study
from skmargin._utils.threads import Team


def evaluate_ordinary(study: Study, task: OrdinaryTask) -> Outcomes:
    """Fit and score one point on one fold, as GridSearchCV does."""
    estimator = clone(task.estimator).set_params(**clone(task.params, safe=False))
    fold = Fold(study, task.fold, estimator, get_tags(estimator).input_tags.pairwise)
    return {(task.point, task.fold): fold.fit_and_score(estimator)}


def evaluate(
    study: Study, task: Task, team: Team, advance: Callable[[float], None]
) -> Outcomes:
    """Fit and score a task's points on its folds."""
    folds = {k: Fold(study, k, task.estimator, task.pairwise) for k in task.folds}
    with config_context(**study.config):
        if is_pipeline(task.estimator):
            for fold in folds.values():
                fold.fit_earlier_steps()
        outcomes = fit_together(study, task, folds, team, advance)

    def fit_alone(key: tuple[int, int]) -> None:
        fold = folds[key[1]]
        if fold.earlier_fit.error is not None:
            outcomes[key] = Outcome(0.0, fold.earlier_fit.error)
        else:
            with config_context(**study.config):
                model = clone(task.models[key[0]]).set_params(n_jobs=1)
                outcomes[key] = fold.fit_and_score(model)
                if hasattr(model, "kkt_violation_"):
                    outcomes[key].record_solver(model.n_iter_, model.kkt_violation_)
        advance(1)

    keys = [(point, k) for point in task.models for k in folds]
    team.map(fit_alone, [key for key in keys if key not in outcomes])
    for (_, k), outcome in outcomes.items():
        outcome.fit_time += folds[k].earlier_fit.fit_time / len(task.models)
    return outcomes
