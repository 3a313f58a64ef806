"""The executor for a Dask cluster. Tasks follow the protocol `executor.Task`."""

import pickle
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import distributed

from halfstar.model_selection.broadcast import broadcast_dataset, fetch_dataset
from halfstar.utils.errors import HalfstarError, format_option, is_flag_syntax_active, use_flag_syntax
from halfstar.utils.threads import ThreadPool
from halfstar.version import __version__

CONNECT_TIMEOUT_SECONDS = 5
WORKER_TIMEOUT_SECONDS = 30  # while the cluster has no worker
_POLL_INTERVAL_SECONDS = 2

_SERIAL_TASK_LOCK = threading.Lock()  # held on a worker by each task that is not thread-safe


@contextmanager
def open_cluster_executor(dataset: Any, scheduler: Any) -> Iterator[ClusterExecutor]:
    """Broadcast `dataset` for the duration of the block. `scheduler` is an address, or a client that is left open."""
    with ExitStack() as stack:
        if isinstance(scheduler, distributed.Client):
            client = scheduler
        else:
            client = stack.enter_context(_connect_client(scheduler))
        with _translate_connection_errors():
            _wait_for_worker(client)
            _check_cluster_versions(client)
            dataset_name = stack.enter_context(broadcast_dataset(client, dataset))
        yield ClusterExecutor(client, dataset_name)


@contextmanager
def _translate_connection_errors() -> Iterator[None]:
    """Report a lost connection as a `HalfstarError`. Tasks' and callbacks' exceptions must be raised outside it."""
    try:
        yield
    except CancelledError, OSError:
        raise HalfstarError(
            f"The connection to the scheduler was lost. With {format_option('checkpoint')}, the same command resumes."
        ) from None


class ClusterExecutor:
    """An `Executor` whose workers fetch the dataset that was broadcast under `dataset_name`."""

    def __init__(self, client: Any, dataset_name: str) -> None:
        self._client = client
        self._dataset_name = dataset_name

    def run(self, task_groups: Sequence[Sequence[Any]], on_result: Callable[[Any, Any], None]) -> None:
        pending_tasks = {}  # by future
        try:
            for tasks in task_groups:
                for task in tasks:
                    pending_tasks[self._submit_task(task)] = task
            while pending_tasks:
                for future in self._poll_futures(list(pending_tasks)):
                    on_result(pending_tasks.pop(future), _get_result(future))
        finally:
            with suppress(Exception):
                self._client.cancel(list(pending_tasks))

    @_translate_connection_errors()
    def _submit_task(self, task: Any) -> Any:
        payload = _serialize_task(task)
        arguments = self._dataset_name, __version__, payload, task.thread_safe, is_flag_syntax_active()
        return self._client.submit(_run_task, *arguments, pure=False)

    @_translate_connection_errors()
    def _poll_futures(self, futures: list[Any]) -> list[Any]:
        """The completed futures, after waiting up to one poll interval for the first."""
        with suppress(TimeoutError), self._client.as_current():
            distributed.wait(futures, timeout=_POLL_INTERVAL_SECONDS, return_when="FIRST_COMPLETED")
        completed = [future for future in futures if future.done()]
        if not completed:
            _wait_for_worker(self._client)
        return completed


def _run_task(dataset_name: str, client_version: str, payload: bytes, thread_safe: bool, uses_flags: bool) -> Any:
    """Run a task on a worker, with one thread, because Dask schedules one task for each of a worker's threads."""
    worker = distributed.get_worker()
    _check_version(f"worker {worker.address}", __version__, client_version)
    with nullcontext() if thread_safe else _SERIAL_TASK_LOCK, use_flag_syntax() if uses_flags else nullcontext():
        result = _deserialize_task(payload, worker.address).run(fetch_dataset(worker, dataset_name), ThreadPool(1))
    return _make_picklable(result) if isinstance(result, Exception) else result


def _make_picklable(error: Exception) -> Exception:
    """`error`, or a `RuntimeError` with its repr if it does not survive a pickle round trip."""
    try:
        pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return RuntimeError(repr(error))
    return error


def _serialize_task(task: Any) -> bytes:
    """Tasks are submitted as bytes, so that the scheduler need not import the user's modules."""
    try:
        return bytes(cloudpickle.dumps(task))
    except Exception as error:
        raise HalfstarError(f"A model must be picklable to run on a cluster, and one is not ({error}).") from None


def _deserialize_task(payload: bytes, worker_address: str) -> Any:
    try:
        return pickle.loads(payload)
    except (ImportError, AttributeError) as error:
        raise HalfstarError(
            f"The worker {worker_address} cannot load your model ({error}). Install the same module on every worker."
        ) from None


def _get_result(future: Any) -> Any:
    """Return a task's result, or re-raise its exception."""
    with _translate_connection_errors():
        if future.status != "error":
            return future.result()
    try:
        return future.result()
    except distributed.KilledWorker:
        raise HalfstarError("Workers kept dying on one task. Each needs memory for a whole fit per thread.") from None


def _connect_client(address: Any) -> Any:
    if not isinstance(address, str) or not address.strip():
        raise HalfstarError(f"scheduler must be a Dask client or an address such as tcp://host:8786; got {address!r}.")
    try:
        return distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:  # the last two come from the TLS configuration
        hint = "Check the address, and that 'dask scheduler' runs."
        if address.startswith(("tls://", "wss://")):
            hint += " TLS needs certificates: name them under distributed.comm.tls in Dask's configuration."
        raise HalfstarError(f"Cannot reach a Dask scheduler at {address} ({error}). {hint}") from None


def _wait_for_worker(client: Any) -> None:
    try:
        client.wait_for_workers(1, timeout=WORKER_TIMEOUT_SECONDS)
    except TimeoutError:
        raise HalfstarError("The cluster has no worker. Start one with 'dask worker ADDRESS'.") from None


def _check_cluster_versions(client: Any) -> None:
    def get_installed_version() -> str | None:  # nested, so that it is pickled by value and runs without halfstar
        try:
            import halfstar.version
        except ImportError:
            return None
        return halfstar.version.__version__

    for address, version in client.run(get_installed_version, on_error="ignore").items():
        _check_version(f"worker {address}", version, __version__)
    _check_version("scheduler", client.run_on_scheduler(get_installed_version), __version__)


def _check_version(node_label: str, node_version: str | None, client_version: str) -> None:
    if node_version != client_version:
        installed = f"halfstar {node_version}" if node_version else "no halfstar"
        raise HalfstarError(
            f"The {node_label} has {installed}, and this machine has {client_version}. Install the same on all."
        )
