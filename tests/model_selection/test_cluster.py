"""A real scheduler and worker processes on loopback."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from itertools import chain
from types import SimpleNamespace

import numpy as np
import pytest
from distributed import Client, LocalCluster
from samples import simulate_ratings

import halfstar as hs
from halfstar.model_selection import broadcast, cluster

# Broadcasts a dataset, then exits by SIGKILL without cleanup.
KILLED_CLIENT_SCRIPT = """
import os, signal, sys
from halfstar.model_selection import cluster

cluster.CONNECT_TIMEOUT_SECONDS = 120

class NoOpTask:
    thread_safe = True

    def run(self, dataset, workers):
        pass

with cluster.open_cluster_executor({"ratings": [1, 2]}, sys.argv[1]) as executor:
    executor.run([[NoOpTask()]], lambda *_: os.kill(os.getpid(), signal.SIGKILL))
"""


@contextmanager
def start_cluster(directory):
    """A client of a new scheduler. `client.add_workers` starts workers and adds them to `client.processes`."""
    with (
        LocalCluster(n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0") as local_cluster,
        Client(local_cluster, set_as_default=False) as client,
    ):

        def add_workers(worker_count, thread_count):
            flags = f"--nthreads {thread_count} --no-nanny --no-dashboard --host 127.0.0.1 --local-directory".split()
            command = [
                sys.executable,
                "-m",
                "distributed.cli.dask_worker",
                local_cluster.scheduler_address,
                *flags,
                directory,
            ]
            client.processes += [
                subprocess.Popen(command, cwd=directory, stderr=subprocess.DEVNULL) for _ in range(worker_count)
            ]
            client.wait_for_workers(sum(process.poll() is None for process in client.processes), timeout=120)

        client.processes = []
        client.add_workers = add_workers
        try:
            yield client
        finally:
            for process in client.processes:
                process.kill()
                process.wait()


@pytest.fixture
def isolated_client(tmp_path):
    """A client of a per-test cluster without workers."""
    with start_cluster(tmp_path) as client:
        yield client


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """A client of one worker with three threads."""
    with start_cluster(tmp_path_factory.mktemp("worker")) as client:
        client.add_workers(1, thread_count=3)
        yield client


def run_jobs(executor, *jobs, thread_safe=True):
    """Call each job with the broadcast dataset on the cluster, and return the results."""
    tasks = [SimpleNamespace(run=lambda dataset, _, job=job: job(dataset), thread_safe=thread_safe) for job in jobs]
    job_results = []
    executor.run([tasks], lambda _, result: job_results.append(result))
    return job_results


def list_halfstar_plugins(client):
    scheduler = client.cluster.scheduler
    worker_plugins = client.run(lambda dask_worker: list(dask_worker.plugins)).values()
    names = chain(scheduler.plugins, scheduler.worker_plugins, scheduler.handlers, *worker_plugins)
    return [name for name in names if name.startswith("halfstar")]


def test_results_match_local_after_worker_failure(isolated_client, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 120)
    client = isolated_client
    client.add_workers(2, thread_count=1)

    class WorkerKillingModel:
        """Kills the first worker that fits it."""

        def fit(self, ratings):
            with suppress(FileNotFoundError):
                (tmp_path / "kill-marker").unlink()
                os.kill(os.getpid(), signal.SIGKILL)

        def predict(self, users, items):
            return users.astype(float) % 5

    ratings = simulate_ratings()
    models = ["funk", "sgd", WorkerKillingModel(), "item-knn", "bayes:epochs=30"]
    local = hs.evaluate(ratings, models, "kfold:4").predictions("arrow")
    (tmp_path / "kill-marker").touch()
    assert hs.evaluate(ratings, models, "kfold:4", scheduler=client).predictions("arrow") == local
    assert {process.poll() for process in client.processes} == {None, -signal.SIGKILL}
    address = client.scheduler.address
    assert hs.tune(ratings, "als", 8, scheduler=address).trials == hs.tune(ratings, "als", 8).trials
    refits = (
        hs.evaluate(ratings, "sgd", "loo:6", scheduler=scheduler).predictions("arrow") for scheduler in (address, None)
    )
    assert next(refits) == next(refits)
    assert not list_halfstar_plugins(client)


def test_replays_refits_and_lists_match_local(client):
    options = {"update": ["instant", "refit:90d"], "lists": 5}
    local, remote = (
        hs.evaluate(simulate_ratings(), "sgd", "time:0.2", **options, scheduler=scheduler)
        for scheduler in (None, client)
    )
    actual, expected = remote.predictions("arrow"), local.predictions("arrow")
    # Two compilations of the Kalman filters may order a sum differently. Plain "fallback" is that of the first policy.
    kalman_columns = ["fallback", "fallback@instant", "bias@instant", "sgd@instant"]
    assert actual.drop_columns(kalman_columns) == expected.drop_columns(kalman_columns) and remote.lists == local.lists
    for name in kalman_columns:
        np.testing.assert_allclose(actual[name].to_numpy(), expected[name].to_numpy(), rtol=1e-14)
    assert len(set(map(np.nansum, local.table.predictions.values()))) == 4
    assert local["bias@refit:90d"]["rmse"] != hs.evaluate(simulate_ratings(), "bias", "time:0.2")["bias"]["rmse"]


def test_version_mismatch_and_worker_errors_are_reported(client, monkeypatch):
    with pytest.raises(hs.HalfstarError, match="diverged"):
        hs.evaluate(simulate_ratings(), "sgd:rate=9", scheduler=client)
    monkeypatch.setattr(cluster, "__version__", "99")
    with pytest.raises(hs.HalfstarError, match=f"has halfstar {hs.__version__}, and this machine has 99"):
        hs.evaluate(simulate_ratings(), "bias", scheduler=client)


@pytest.mark.parametrize(("scheme", "message"), [("tcp", "Cannot reach a Dask scheduler"), ("tls", "certificates")])
def test_unreachable_scheduler_raises(scheme, message, monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        with pytest.raises(hs.HalfstarError, match=message):
            hs.evaluate(
                simulate_ratings(), "bias", scheduler=f"{scheme}://127.0.0.1:{unlistening_socket.getsockname()[1]}"
            )


def test_dataset_is_chunked_and_survives_worker_loss(isolated_client, monkeypatch):
    monkeypatch.setattr(broadcast, "CHUNK_BYTES", 1000)
    monkeypatch.setattr(cluster, "WORKER_TIMEOUT_SECONDS", 120)
    dataset = {"array": np.arange(3000), "text": "x" * 70_000, "objects": list(map(str, range(500)))}
    isolated_client.add_workers(1, thread_count=2)
    with cluster.open_cluster_executor(dataset, isolated_client) as executor:
        (dataset_plugin,) = (
            plugin for name, plugin in isolated_client.cluster.scheduler.plugins.items() if "halfstar" in name
        )
        assert max(map(len, dataset_plugin._chunks)) == 1000
        assert len(set(run_jobs(executor, id, id, id))) == 1
        isolated_client.processes[0].kill()
        isolated_client.processes[0].wait()
        isolated_client.add_workers(1, thread_count=1)
        np.testing.assert_equal(run_jobs(executor, lambda dataset: dataset), [dataset])


def test_killed_client_leaves_no_plugins(client):
    completed = subprocess.run([sys.executable, "-c", KILLED_CLIENT_SCRIPT, client.scheduler.address])
    assert completed.returncode == -signal.SIGKILL
    for _ in range(300):
        if not list_halfstar_plugins(client):
            break
        time.sleep(0.1)
    assert not list_halfstar_plugins(client)


def test_only_thread_safe_tasks_run_concurrently(client):
    def wait_for_concurrent_task(dataset, timeout_seconds):
        with suppress(threading.BrokenBarrierError):
            dataset.setdefault("barrier", threading.Barrier(2)).wait(timeout_seconds)
        return not dataset["barrier"].broken

    with cluster.open_cluster_executor({}, client) as executor:
        assert all(run_jobs(executor, *[lambda dataset: wait_for_concurrent_task(dataset, 60)] * 2))
        assert not any(
            run_jobs(executor, *[lambda dataset: wait_for_concurrent_task(dataset, 0.5)] * 2, thread_safe=False)
        )


@pytest.mark.parametrize("error_type", [FileNotFoundError, TimeoutError, CancelledError, ModuleNotFoundError])
def test_task_and_callback_errors_propagate_unchanged(error_type, client):
    def raise_error(*_):
        raise error_type("original error")

    with cluster.open_cluster_executor(None, client) as executor:
        with pytest.raises(error_type, match="original error"):
            run_jobs(executor, raise_error)
        with pytest.raises(error_type, match="original error"):
            executor.run([[SimpleNamespace(run=lambda *_: None, thread_safe=True)]], raise_error)


def test_unimportable_or_unpicklable_task_raises(client, tmp_path, monkeypatch):
    (tmp_path / "client_only.py").write_text("def job(shared): pass")
    monkeypatch.syspath_prepend(tmp_path)
    with cluster.open_cluster_executor(None, client) as executor:
        with pytest.raises(hs.HalfstarError, match="No module named 'client_only'"):
            run_jobs(executor, __import__("client_only").job)
        with pytest.raises(hs.HalfstarError, match="must be picklable"):
            run_jobs(executor, threading.Lock().acquire)


def test_lost_scheduler_connection_raises(isolated_client):
    isolated_client.add_workers(1, thread_count=1)
    tasks = [SimpleNamespace(run=lambda *_: time.sleep(0.2), thread_safe=True) for _ in range(50)]
    with (
        pytest.raises(hs.HalfstarError, match="connection to the scheduler was lost"),
        cluster.open_cluster_executor(None, isolated_client.scheduler.address) as executor,
    ):
        executor.run([tasks], lambda *_: isolated_client.cluster.close())
