"""An embedded stand-in for TensorFlow Serving."""

import logging
import math
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import grpc
import tensorflow as tf
from grpc import StatusCode
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

from zoo.serving.messages import MESSAGE_LIMITS, to_arrays
from zoo.serving.signature import SCORE
from zoo.serving.versions import LoadedVersion, list_versions

_POLL_SECONDS = 1.0
_GRACE_SECONDS = 10.0
_logger = logging.getLogger(__name__)


class Server:
    """Answers TensorFlow Serving's gRPC API from the newest version in a folder, from now until `stop`.

    A new version takes over once it has loaded and passed its warm-up. One that fails is skipped.

    Args:
        path: The folder given to `export`.
        name: The model's name. Left out, it is the folder's.
        host: The interface to listen on. There is no authentication, so the default is this machine alone.
        port: The port; 0 takes a free one.

    Attributes:
        address: What to give a `Client`.
    """

    def __init__(
        self, path: str | os.PathLike[str], *, name: str | None = None, host: str = "127.0.0.1", port: int = 8500
    ) -> None:
        self._base = Path(path).expanduser().resolve()
        self.name = name or self._base.name
        if not 0 <= port < 2**16:
            raise ValueError(f"`port` must lie between 0 and 65535. Received: {port=}")
        self._service = _Service(self.name)
        self._failures: dict[tuple[int, int], str] = {}
        self._load_newest()
        if self._service.live is None:
            cause = next(iter(self._failures.values()), "It must hold numbered folders, as `zoo export` writes them.")
            raise ValueError(f"No version of a model could be loaded from {str(path)!r}. {cause}")

        # By default gRPC shares a port that is in use, and the two servers then split the calls.
        self._server = grpc.server(ThreadPoolExecutor(), options=[*MESSAGE_LIMITS, ("grpc.so_reuseport", 0)])
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(self._service, self._server)
        model_service_pb2_grpc.add_ModelServiceServicer_to_server(self._service, self._server)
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
            try:
                self._load_newest()
            except OSError as error:
                _logger.warning("Cannot list %s: %s", self._base, error)

    def _load_newest(self) -> None:
        for number, folder in sorted(list_versions(self._base).items(), reverse=True):
            if self._service.live and self._service.live[0] == number:
                return
            # A version that was still being copied gets another try once its files have grown.
            state = number, sum(file.stat().st_size for file in folder.rglob("*"))
            if state in self._failures:
                continue
            try:
                self._service.live = number, LoadedVersion(folder)
                return
            except Exception as error:  # however a version is broken, the one before it must keep serving
                self._failures[state] = f"Version {number} failed to load: {error}"
                _logger.warning(self._failures[state])


class _Service(prediction_service_pb2_grpc.PredictionServiceServicer, model_service_pb2_grpc.ModelServiceServicer):
    """The calls, with the real server's status codes."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.live: tuple[int, LoadedVersion] | None = None

    def Predict(self, request: Any, context: Any) -> predict_pb2.PredictResponse:
        number, version = self._find(request.model_spec, context)
        name = request.model_spec.signature_name or SCORE
        if name not in version.signatures:
            context.abort(StatusCode.FAILED_PRECONDITION, f"No signature {name!r}; use {sorted(version.signatures)}.")
        try:
            _require_fit(request, version.signatures[name])
            outputs = version.run(name, to_arrays(request.inputs), request.output_filter)
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            context.abort(StatusCode.INVALID_ARGUMENT, getattr(error, "message", str(error))[-2000:])
        reply = predict_pb2.PredictResponse(model_spec={**self._model_spec(number), "signature_name": name})
        for output, array in outputs.items():
            tensor = reply.outputs[output]
            tensor.dtype = version.signatures[name].outputs[output].dtype
            tensor.tensor_shape.CopyFrom(tf.TensorShape(array.shape).as_proto())
            # In the typed field, where the real server puts them and callers look.
            (tensor.string_val if array.dtype == object else tensor.float_val).extend(array.ravel().tolist())
        return reply

    def GetModelMetadata(self, request: Any, context: Any) -> get_model_metadata_pb2.GetModelMetadataResponse:
        if set(request.metadata_field) != {"signature_def"}:
            context.abort(StatusCode.INVALID_ARGUMENT, "metadata_field must be 'signature_def'.")
        number, version = self._find(request.model_spec, context)
        reply = get_model_metadata_pb2.GetModelMetadataResponse(model_spec=self._model_spec(number))
        reply.metadata["signature_def"].Pack(get_model_metadata_pb2.SignatureDefMap(signature_def=version.signatures))
        return reply

    def GetModelStatus(self, request: Any, context: Any) -> get_model_status_pb2.GetModelStatusResponse:
        number, _ = self._find(request.model_spec, context)
        status = {"version": number, "state": "AVAILABLE", "status": {}}
        return get_model_status_pb2.GetModelStatusResponse(model_version_status=[status])

    def _find(self, spec: Any, context: Any) -> tuple[int, LoadedVersion]:
        live = self.live
        assert live is not None
        if spec.name != self.name or (spec.HasField("version") and spec.version.value != live[0]):
            context.abort(StatusCode.NOT_FOUND, f"This server holds only version {live[0]} of {self.name!r}.")
        if spec.HasField("version_label"):
            context.abort(StatusCode.INVALID_ARGUMENT, "This server has no version labels.")
        return live

    def _model_spec(self, number: int) -> dict[str, Any]:
        return {"name": self.name, "version": {"value": number}}


def _require_fit(request: Any, ports: Any) -> None:
    """Makes the checks that the real server makes and a Python session does not."""
    if set(request.inputs) != set(ports.inputs):
        raise ValueError(f"The signature takes the inputs {sorted(ports.inputs)}, not {sorted(request.inputs)}.")
    for name, tensor in request.inputs.items():
        if tensor.dtype != ports.inputs[name].dtype:
            raise ValueError(f"Input {name!r} must be {tf.as_dtype(ports.inputs[name].dtype).name}.")
        # A message may state a shape and leave the values to be filled in.
        if math.prod(axis.size for axis in tensor.tensor_shape.dim) > MESSAGE_LIMITS[0][1] // 8:
            raise ValueError(f"Input {name!r} is larger than a message can be. Send less.")
    wanted = list(request.output_filter)
    if len(set(wanted)) < len(wanted) or not set(wanted) <= set(ports.outputs):
        raise ValueError(f"output_filter must name each of {sorted(ports.outputs)} at most once, not {wanted}.")
