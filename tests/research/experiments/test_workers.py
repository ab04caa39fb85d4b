import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from algsimp.research.experiments.workers import Failure, run


def test_local_workers_may_die_or_hang(tmp_path):
    def task(kind):
        if kind == "die" or (kind == "die once" and not (tmp_path / "died").exists()):
            (tmp_path / "died").touch()
            os._exit(1)
        time.sleep(1000 if kind == "hang" else 0)
        return kind

    task.__module__ = "__main__"  # so that it is sent whole
    tasks = {kind: (kind,) for kind in ("die once", "hang", "die", "fine")}
    assert dict(run(task, tasks, None, 2, 5)) == {
        "die once": "die once",
        "hang": Failure("no answer in 5 s"),
        "die": Failure("the worker died"),
        "fine": "fine",
    }


def test_what_an_executor_stalls_on_runs_locally():
    with ThreadPoolExecutor(1) as executor, pytest.warns(UserWarning, match="left 2 tasks undone"):
        executor.submit((release := threading.Event()).wait)
        try:
            assert dict(run(abs, {"a": (-1,), "b": (-2,)}, executor, 1, 2)) == {"a": 1, "b": 2}
        finally:
            release.set()


def test_a_dask_cluster_by_address():
    distributed = pytest.importorskip("distributed")
    from algsimp import research

    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster:
        corpus = {"program": "exp(a) * exp(b)"}
        ablation = research.ablate(corpus, "logexp", executor=cluster.scheduler_address)
        assert sum(worker.state.executed_count for worker in cluster.workers.values()) == 2
    assert ablation["without logexp"].dearer == 1
