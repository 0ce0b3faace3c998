"""TensorFlow Serving's calls, with the real server's status codes."""

import contextlib
import math
import threading
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import tensorflow as tf
from grpc import StatusCode
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

from zoo.schema import MAX_CANDIDATES
from zoo.serving.loaded_version import LoadedVersion
from zoo.serving.messages import predict_response
from zoo.serving.shelf import Shelf
from zoo.serving.signature import MAX_EVENTS, SCORE

_MAX_ROWS = 1000  # the default of the real server's batcher


class Served(NamedTuple):
    """A model's versions, and the labels that name some of them."""

    shelf: Shelf
    labels: Mapping[str, int]


class Service(prediction_service_pb2_grpc.PredictionServiceServicer, model_service_pb2_grpc.ModelServiceServicer):
    """Scores `workers` calls at a time, while up to `queue` more wait."""

    def __init__(self, models: Mapping[str, Served], workers: int, queue: int, most_bytes: int) -> None:
        self._models, self._most_bytes = models, most_bytes
        self._admitted, self._working = threading.Semaphore(workers + queue), threading.Semaphore(workers)

    def Predict(self, request: Any, context: Any) -> predict_pb2.PredictResponse:
        number, version = self._find(request.model_spec, context)
        name = request.model_spec.signature_name or SCORE
        if name not in version.signatures:
            context.abort(
                StatusCode.FAILED_PRECONDITION, f"No signature {name[:100]!r}; use {sorted(version.signatures)}."
            )
        try:
            _require_fit(request, version.signatures[name])
            _require_small(request, self._most_bytes)
            with self._turn(context):
                outputs = version.run(name, request.inputs)
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            context.abort(StatusCode.INVALID_ARGUMENT, getattr(error, "message", str(error))[-2000:])
        wanted = {output: outputs[output] for output in request.output_filter} or outputs
        return predict_response(wanted, name=request.model_spec.name, version={"value": number}, signature_name=name)

    def GetModelMetadata(self, request: Any, context: Any) -> get_model_metadata_pb2.GetModelMetadataResponse:
        if set(request.metadata_field) != {"signature_def"}:
            context.abort(StatusCode.INVALID_ARGUMENT, "metadata_field must be 'signature_def'.")
        number, version = self._find(request.model_spec, context)
        reply = get_model_metadata_pb2.GetModelMetadataResponse(
            model_spec={"name": request.model_spec.name, "version": {"value": number}}
        )
        reply.metadata["signature_def"].Pack(get_model_metadata_pb2.SignatureDefMap(signature_def=version.signatures))
        return reply

    def GetModelStatus(self, request: Any, context: Any) -> get_model_status_pb2.GetModelStatusResponse:
        spec = request.model_spec
        statuses = [
            {
                "version": number,
                "state": state,
                "status": {"error_code": "UNKNOWN" if fault else "OK", "error_message": fault},
            }
            for number, (state, fault) in sorted(self._model(spec, context).shelf.statuses.items(), reverse=True)
            if not spec.HasField("version") or spec.version.value == number
        ]
        if not statuses:
            self._refuse_unknown(context)
        return get_model_status_pb2.GetModelStatusResponse(model_version_status=statuses)

    @contextlib.contextmanager
    def _turn(self, context: Any) -> Iterator[None]:
        if not self._admitted.acquire(blocking=False):
            context.abort(StatusCode.UNAVAILABLE, "The server's queue is full.")
        try:
            with self._working:
                if not context.is_active():
                    context.abort(StatusCode.CANCELLED, "The caller has stopped waiting.")
                yield
        finally:
            self._admitted.release()

    def _find(self, spec: Any, context: Any) -> tuple[int, LoadedVersion]:
        shelf, labels = self._model(spec, context)
        loaded = shelf.loaded
        number = spec.version.value if spec.HasField("version") else max(loaded)
        if spec.HasField("version_label"):
            if spec.version_label not in labels:
                context.abort(StatusCode.INVALID_ARGUMENT, f"This server's version labels are {sorted(labels)}.")
            number = labels[spec.version_label]
        if number not in loaded:
            self._refuse_unknown(context)
        return number, loaded[number]

    def _model(self, spec: Any, context: Any) -> Served:
        if spec.name not in self._models:
            self._refuse_unknown(context)
        return self._models[spec.name]

    def _refuse_unknown(self, context: Any) -> None:
        held = (f"versions {sorted(each.shelf.loaded)} of {name!r}" for name, each in self._models.items())
        context.abort(StatusCode.NOT_FOUND, f"This server holds only {' and '.join(held)}.")


def _require_fit(request: Any, ports: Any) -> None:
    if set(request.inputs) != set(ports.inputs):
        raise ValueError(f"The signature takes the inputs {sorted(ports.inputs)}, not {sorted(request.inputs)}.")
    for name, tensor in request.inputs.items():
        if tensor.dtype != ports.inputs[name].dtype:
            raise ValueError(f"Input {name!r} must be {tf.as_dtype(ports.inputs[name].dtype).name}.")
    wanted = list(request.output_filter)
    if len(set(wanted)) < len(wanted) or not set(wanted) <= set(ports.outputs):
        raise ValueError(f"output_filter must name each of {sorted(ports.outputs)} at most once, not {wanted}.")


def _require_small(request: Any, most_bytes: int) -> None:
    """A short message can ask for much, since it may state a shape and leave its last value to fill it."""
    total = 0
    for name, tensor in request.inputs.items():
        shape = [max(axis.size, 1) for axis in tensor.tensor_shape.dim] or [1]
        most = MAX_CANDIDATES if name.startswith("candidate_") else MAX_EVENTS
        unsent = math.prod(shape) - len(texts := tensor.string_val)
        total += 4 * math.prod(shape) + (unsent * len(texts[-1]) if texts else 0)
        if (
            shape[0] > _MAX_ROWS
            or (tensor.dtype != tf.float32.as_datatype_enum and math.prod(shape) > most)
            or total > most_bytes
        ):
            raise ValueError(
                f"Input {name!r} has the shape {shape}. A call takes at most {_MAX_ROWS:,} requests, "
                f"{MAX_CANDIDATES:,} candidates, {MAX_EVENTS:,} events and {most_bytes:,} bytes in all. Send less."
            )
