"""Calls an export on TensorFlow Serving, or on `zoo serve`."""

from collections.abc import Mapping
from typing import Any, Self

import grpc
import numpy as np
import pandas as pd
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from zoo.serving.messages import MESSAGE_LIMITS, predict_request, to_arrays
from zoo.serving.signature import DESCRIBE, SCORE, Signature


class Client:
    """Scores requests over gRPC. It learns the model's schema from the server.

    Args:
        address: The server's gRPC address, such as "localhost:8500".
        model: The name under which the server holds the model.
        timeout: The longest wait for an answer, in seconds.
    """

    def __init__(self, address: str, model: str, *, timeout: float = 30.0) -> None:
        self.address, self.model, self.timeout = address, model, timeout
        self._channel = grpc.insecure_channel(address, MESSAGE_LIMITS)
        self._stub = prediction_service_pb2_grpc.PredictionServiceStub(self._channel)
        self._known: tuple[int, Signature] | None = None

    def score(
        self, *, user: Mapping[str, Any], history: pd.DataFrame | None, candidates: pd.DataFrame, time: Any = None
    ) -> pd.DataFrame:
        """Scores one request, given in the log's own column names and raw values.

        Args:
            user: The user's id, their features and the context.
            history: The user's events in any order, each with its item, item features, event features, time
                and labels. The model picks those that it needs, and ignores any at or after `time`.
                `None` is no events.
            candidates: The items to score, with their features.
            time: A datetime, or a number as in the log. Left out, it is now.

        Returns:
            The candidates' index, and a column of scores for each label.

        Raises:
            ValueError: If the request does not fit the model.
            LookupError: If the server has no such model.
            ConnectionError, TimeoutError: If the server does not answer.
        """

        def ask(signature: Signature, version: int | None = None) -> predict_pb2.PredictResponse:
            return self._predict(signature.encode(user, history, candidates, time), SCORE, version)

        fresh = self._known is None
        version, signature = self._known or self._describe()
        try:
            reply = ask(signature)
        except ValueError:
            if fresh:
                raise
            reply = None  # the request may fit a newer version
        if reply is None or reply.model_spec.version.value != version:
            version, newer = self._describe()
            if reply is None or newer != signature:
                signature, reply = newer, ask(newer, version)
        return signature.decode(to_arrays(reply.outputs), candidates)

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _describe(self) -> tuple[int, Signature]:
        reply = self._predict({"rows": np.zeros(1, np.int64)}, DESCRIBE)
        self._known = reply.model_spec.version.value, Signature.from_json(to_arrays(reply.outputs)["schema"][0])
        return self._known

    def _predict(self, arrays: Any, signature: str, version: int | None = None) -> predict_pb2.PredictResponse:
        request = predict_request(arrays, self.model, signature)
        if version is not None:
            request.model_spec.version.value = version
        try:
            return self._stub.Predict(request, timeout=self.timeout)
        except grpc.RpcError as error:
            kind, remedy = _FAULTS.get(error.code(), (RuntimeError, "See the server's log."))
            raise kind(f"Model {self.model!r} at {self.address}: {error.details()}\n{remedy}") from error


_FAULTS: dict[grpc.StatusCode, tuple[type[Exception], str]] = {
    grpc.StatusCode.UNAVAILABLE: (ConnectionError, "Check that the server runs, and that this is its gRPC port."),
    grpc.StatusCode.DEADLINE_EXCEEDED: (TimeoutError, "Send less, or raise Client(timeout=...)."),
    grpc.StatusCode.NOT_FOUND: (LookupError, "Check the model's name. `zoo serve` uses that of its folder."),
    grpc.StatusCode.FAILED_PRECONDITION: (LookupError, "Check that zoo.serving.export wrote this model."),
    grpc.StatusCode.INVALID_ARGUMENT: (ValueError, "Correct the request."),
}
