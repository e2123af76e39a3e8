"""Searches on a Dask cluster of two worker processes on loopback."""

import os
import pickle
import signal
import time

import joblib
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_array_equal
from reference import blobs
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from skmargin import KernelGridSearchCV, KernelSVC, KernelSVCCV
from skmargin._search import dispatch

pytestmark = pytest.mark.filterwarnings("ignore::skmargin.GridEdgeWarning")

CS, GAMMAS = [0.1, 1, 10], [0.01, 0.03, 0.1, 0.3, 1, 3]
SEARCHES = {
    "shared": lambda scoring: KernelSVCCV(Cs=CS, gammas=GAMMAS, scoring=scoring, cv=3),
    "pipeline": lambda scoring: KernelGridSearchCV(
        Pipeline([("scale", StandardScaler()), ("svc", KernelSVC())]),
        {"svc__C": CS, "svc__gamma": GAMMAS[:2], "scale__with_std": [True, False]},
        scoring=scoring,
        cv=3,
    ),
    "grid": lambda scoring: GridSearchCV(
        KernelSVC(), {"C": CS, "gamma": GAMMAS}, scoring=scoring, cv=3
    ),
}


@pytest.fixture
def client():
    """A new cluster for each test: one that loses workers twice may not refill."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        client.amm.stop()  # or Dask drops a worker's copy between two of its tasks
        client.wait_for_workers(2, timeout=60)
        yield client


def signing_scorer(folder, lose_a_worker):
    """Score by accuracy, and leave a file that names the process and its data."""
    parent = os.getpid()

    def score(model, X, y):
        (folder / f"process {os.getpid()}").touch()
        both_at_work = len(list(folder.glob("process *"))) > 1
        if not both_at_work:
            time.sleep(0.1)  # or one worker may finish everything alone
        elif lose_a_worker and os.getpid() != parent:
            try:
                (folder / "lost").touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
            except FileExistsError:
                pass
        return model.score(X, y)

    return score


@pytest.mark.parametrize("lose_a_worker", [False, True])
@pytest.mark.parametrize("search", SEARCHES)
def test_scores_equal_the_local_ones(client, tmp_path, search, lose_a_worker):
    # joblib leaves larger folds' indices on one worker, and GridSearchCV cannot resend.
    X, y = blobs(120 if search == "grid" else 600, classes=3)
    local = SEARCHES[search](None).fit(X, y)
    with joblib.parallel_config(backend="dask"):
        remote = SEARCHES[search](signing_scorer(tmp_path, lose_a_worker)).fit(X, y)
    processes = {file.name for file in tmp_path.glob("process *")}
    assert len(processes) >= 2
    assert f"process {os.getpid()}" not in processes
    assert (tmp_path / "lost").exists() == lose_a_worker
    assert_array_equal(*(one.cv_results_["mean_test_score"] for one in (remote, local)))


@pytest.mark.parametrize("search", ["shared", "pipeline"])
def test_the_data_is_sent_once_and_no_gram_matrix(client, search):
    X, y = blobs(1000, 50)

    def received(dask_worker):
        log = dask_worker.transfer_incoming_log
        return sum(entry["total"] for entry in log if entry["total"] > X.nbytes)

    before = sum(client.run(received).values())
    scattered, scatter = [], client.scatter
    with pytest.MonkeyPatch.context() as patch, joblib.parallel_config(backend="dask"):
        patch.setattr(
            client,
            "scatter",
            lambda data, **kw: scattered.append(data) or scatter(data, **kw),
        )
        SEARCHES[search](None).fit(X, y)
    (study,) = scattered
    assert X.nbytes < len(pickle.dumps(study)) < 1.5 * X.nbytes
    assert sum(client.run(received).values()) - before < 1.5 * X.nbytes


def test_losing_the_only_copy_of_the_data(client, monkeypatch):
    X, y = blobs(300)
    holders, scatter = [], client.scatter

    async def scatter_and_lose(data, **options):
        future = await scatter(data, **options)
        if not holders:
            holders.extend(
                (await client.scheduler.who_has(keys=[future.key]))[future.key]
            )
            await client.scheduler.remove_worker(address=holders[0], stimulus_id="test")
        return future

    monkeypatch.setattr(client, "scatter", scatter_and_lose)
    with joblib.parallel_config(backend="dask"):
        remote = SEARCHES["shared"](None).fit(X, y)
    local = SEARCHES["shared"](None).fit(X, y)
    assert holders
    assert_array_equal(*(one.cv_results_["mean_test_score"] for one in (remote, local)))


def test_a_task_takes_only_its_share_of_the_cores(monkeypatch):
    sizes, evaluate = [], dispatch.evaluate

    def note_the_team(study, task, team, advance):
        sizes.append(team.size)
        return evaluate(study, task, team, advance)

    monkeypatch.setattr(dispatch, "evaluate", note_the_team)
    X, y = blobs()
    with joblib.parallel_config("loky"):
        SEARCHES["shared"](None).set_params(n_jobs=1).fit(X, y)
    assert sizes == [1]
    options = {"n_workers": 1, "threads_per_worker": 2, "dashboard_address": None}
    with (
        Client(processes=False, protocol="tcp", host="127.0.0.1", **options),
        joblib.parallel_config("dask"),
    ):
        SEARCHES["shared"](None).fit(X, y)
    assert sizes == [1] * (1 + len(GAMMAS))
