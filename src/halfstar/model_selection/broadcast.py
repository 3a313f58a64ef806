"""Broadcasting a dataset to the workers of a Dask cluster.

The client uploads its pickle to the scheduler in chunks, and each worker fetches them for its first task. So no message
is large, and workers may join or leave. The scheduler deletes every copy when the client disconnects, even by crashing.
"""

import io
import itertools
import pickle
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import distributed
from distributed.utils import sync

from halfstar.utils.errors import HalfstarError

CHUNK_BYTES = 1 << 24


@contextmanager
def broadcast_dataset(client: Any, dataset: Any) -> Iterator[str]:
    """Make `dataset` available to the client's workers within the block. Yields the name for `fetch_dataset`."""
    name = f"halfstar-{uuid.uuid4().hex}"

    def call_handler(action: str, **arguments: Any) -> None:
        client.sync(getattr(client.scheduler, f"{name}-{action}"), **arguments)

    client.register_plugin(_DatasetSchedulerPlugin(name, client.id), name=name)
    try:
        with suppress(OSError):  # from a worker that has just died; the others still get the plugin
            client.register_plugin(_DatasetWorkerPlugin(), name=name)
        with io.BufferedWriter(_ChunkWriter(lambda chunk: call_handler("put", chunk=chunk)), CHUNK_BYTES) as stream:
            cloudpickle.dump(dataset, stream, pickle.HIGHEST_PROTOCOL)
        yield name
    finally:
        with suppress(Exception):  # the scheduler may be unreachable
            call_handler("discard")


def fetch_dataset(worker: Any, name: str) -> Any:
    """The dataset that was broadcast under `name`. The first call on a worker downloads it."""
    plugin = worker.plugins[name]
    chunk_indices = itertools.count()
    get_chunk = getattr(worker.scheduler, f"{name}-get")
    with plugin.lock:
        if not plugin.is_loaded:
            try:
                reader = _ChunkReader(lambda: sync(worker.loop, get_chunk, index=next(chunk_indices)))
                plugin.dataset = pickle.load(io.BufferedReader(reader))
            except OSError as error:
                raise HalfstarError(f"The worker {worker.address} could not fetch the ratings ({error}).") from None
            plugin.is_loaded = True
    return plugin.dataset


class _DatasetSchedulerPlugin(distributed.SchedulerPlugin):
    """Stores the chunks on the scheduler while their client is connected."""

    def __init__(self, name: str, client_id: str) -> None:
        self.name = name
        self._client_id = client_id
        self._chunks: list[bytes] = []

    async def start(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._handlers = {
            f"{self.name}-put": self._put_chunk,
            f"{self.name}-get": self._get_chunk,
            f"{self.name}-discard": self._discard_dataset,
        }
        scheduler.handlers.update(self._handlers)

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._client_id:
            scheduler.loop.add_callback(self._discard_dataset)

    def _put_chunk(self, chunk: bytes) -> None:
        self._chunks.append(chunk)

    def _get_chunk(self, index: int) -> bytes:
        return self._chunks[index] if index < len(self._chunks) else b""

    async def _discard_dataset(self) -> None:
        if self.name not in self._scheduler.plugins:
            return
        self._scheduler.remove_plugin(self.name)
        self._chunks.clear()
        for handler_name in self._handlers:
            del self._scheduler.handlers[handler_name]
        with suppress(OSError, ValueError):  # a worker has just died, or the client died before registering the plugin
            await self._scheduler.unregister_worker_plugin(None, self.name)


class _DatasetWorkerPlugin(distributed.WorkerPlugin):
    """Caches the dataset on a worker. The scheduler also installs plugins on workers that join later."""

    is_loaded = False
    dataset: Any = None

    def setup(self, worker: Any) -> None:
        self.lock = threading.Lock()


class _ChunkWriter(io.RawIOBase):
    """A raw stream that passes the written bytes to `put_chunk`, at most `CHUNK_BYTES` at a time."""

    def __init__(self, put_chunk: Callable[[bytes], None]) -> None:
        self._put_chunk = put_chunk

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        chunk = bytes(data[:CHUNK_BYTES])
        self._put_chunk(chunk)
        return len(chunk)


class _ChunkReader(io.RawIOBase):
    """A raw stream that holds one chunk in memory at a time. An empty chunk marks the end."""

    def __init__(self, get_next_chunk: Callable[[], bytes]) -> None:
        self._get_next_chunk = get_next_chunk
        self._chunk = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if byte_count := self._chunk.readinto(buffer):
            return byte_count
        self._chunk = io.BytesIO(self._get_next_chunk())
        return self._chunk.readinto(buffer)
