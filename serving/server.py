"""An embedded stand-in for TensorFlow Serving."""

import os
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self

import grpc
from tensorflow_serving.apis import model_service_pb2_grpc, prediction_service_pb2_grpc

from zoo.arguments import require_count
from zoo.serving.retrieval_signature import RETRIEVER
from zoo.serving.service import Served, Service
from zoo.serving.shelf import Shelf

_POLL_SECONDS = 1.0
_GRACE_SECONDS = 30.0  # a client's default deadline
_SPARE_THREADS = 4  # which refuse calls and report the status while all the others are taken


class Server:
    """Answers TensorFlow Serving's gRPC API from the newest version in a folder, from now until `stop`.

    A new version takes over once it has loaded and scored its warm-up requests rightly. One that fails is skipped.
    If the newest is removed, the one before it takes over.

    Args:
        path: The folder given to `export`.
        name: The model's name. Left out, it is the folder's.
        retriever: The folder of a retriever's exports, to serve beside it under the name "retriever".
        host: The interface to listen on. There is no authentication, so the default is this machine alone.
        port: The port; 0 takes a free one.
        labels: Versions to hold beside the newest, by a label that a client can ask for, as in `{"stable": 7}`.
        max_queue: How many calls may wait for a core. More are refused as UNAVAILABLE.
        max_megabytes: The largest request. A larger one is refused as RESOURCE_EXHAUSTED.

    Attributes:
        address: What to give a `Client`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        name: str | None = None,
        retriever: str | os.PathLike[str] | None = None,
        host: str = "127.0.0.1",
        port: int = 8500,
        labels: Mapping[str, int] | None = None,
        max_queue: int = 64,
        max_megabytes: int = 64,
    ) -> None:
        base, labels = Path(path).expanduser().absolute(), dict(labels or {})
        self.name = name or base.resolve().name
        if not 0 <= port < 2**16:
            raise ValueError(f"`port` must lie between 0 and 65535. Received: {port=}")
        require_count("max_queue", max_queue, 10_000)
        require_count("max_megabytes", max_megabytes, 2047)
        if retriever and self.name == RETRIEVER:
            raise ValueError(f"{RETRIEVER!r} is the retriever's name. Give the ranker another.")
        self._models = {self.name: Served(_stocked_shelf(base, labels), labels)}
        if retriever:
            self._models[RETRIEVER] = Served(_stocked_shelf(Path(retriever).expanduser().absolute(), {}), {})

        workers, most_bytes = os.process_cpu_count() or 1, max_megabytes * 2**20
        service = Service(self._models, workers, max_queue, most_bytes)
        # By default gRPC shares a port that is in use, and the two servers then split the calls.
        options = [("grpc.max_receive_message_length", most_bytes), ("grpc.so_reuseport", 0)]
        self._server = grpc.server(ThreadPoolExecutor(workers + max_queue + _SPARE_THREADS), options=options)
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(service, self._server)
        model_service_pb2_grpc.add_ModelServiceServicer_to_server(service, self._server)
        host = f"[{host}]" if ":" in host else host
        try:
            self.address = f"{host}:{self._server.add_insecure_port(f'{host}:{port}')}"
        except RuntimeError as error:
            raise OSError(f"Cannot listen on {host}:{port}. If it is in use, choose another port.") from error
        self._stopping = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._server.start()
        self._watcher.start()

    def stop(self) -> None:
        """Finishes the calls in flight, and frees the port."""
        self._stopping.set()
        self._server.stop(_GRACE_SECONDS).wait()
        self._watcher.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def _watch(self) -> None:
        while not self._stopping.wait(_POLL_SECONDS):
            for model in self._models.values():
                model.shelf.refresh()


def _stocked_shelf(base: Path, labels: Mapping[str, int]) -> Shelf:
    shelf = Shelf(base, set(labels.values()))
    shelf.refresh()
    faults = " ".join(status.fault for status in shelf.statuses.values() if status.fault)
    if not shelf.loaded:
        cause = faults or "It must hold numbered folders, as `zoo export` writes them."
        raise ValueError(f"No version of a model could be loaded from {str(base)!r}. {cause}")
    for label, number in labels.items():
        if number not in shelf.loaded:
            raise ValueError(f"Label {label!r} names version {number!r}, which {str(base)!r} cannot serve. {faults}")
    return shelf
