"""What a client says to a server and makes of its answers, apart from how the messages travel.

Each operation is a generator that yields calls and is sent their outcomes, so that `Client` and `AsyncClient` share it.
"""

import time
from collections.abc import Generator, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import grpc
import numpy as np
import pandas as pd
from grpc import StatusCode
from tensorflow_serving.apis import get_model_status_pb2

from zoo.serving.batching import divide, merge
from zoo.serving.messages import Arrays, predict_request, to_arrays
from zoo.serving.signature import DESCRIBE, SCORE, Encoded, Signature

# A restarted server may hold another model under the same version number.
_TRUSTED_SECONDS = 5.0
_POLL_SECONDS = 0.1
_AVAILABLE = get_model_status_pb2.ModelVersionStatus.AVAILABLE
_FAULTS: dict[StatusCode, tuple[type[Exception], str]] = {
    StatusCode.UNAVAILABLE: (
        ConnectionError,
        "Check that the server runs and is not overloaded, that this is its gRPC port, and that `tls` suits it.",
    ),
    StatusCode.DEADLINE_EXCEEDED: (TimeoutError, "Send less, or raise Client(timeout=...)."),
    StatusCode.NOT_FOUND: (LookupError, "Check the model's name and version. `zoo serve` names it after its folder."),
    StatusCode.FAILED_PRECONDITION: (
        LookupError,
        "Check that zoo.serving.export wrote this model, and that a batching server has pad_variable_length_inputs.",
    ),
    StatusCode.INVALID_ARGUMENT: (ValueError, "Correct the request, or the version label."),
    StatusCode.RESOURCE_EXHAUSTED: (ValueError, "Send fewer events or candidates, or raise the server's limit."),
}


class Call(NamedTuple):
    """A gRPC method to call after a `pause`. Its outcome is the reply or the `RpcError`."""

    method: str
    request: Any
    timeout: float
    pause: float = 0.0


type Steps[T] = Generator[Call, Any, T]


class _Known(NamedTuple):
    version: int
    text: bytes
    signature: Signature
    since: float


class Dialogue:
    """One model on one server. Threads may share it: all that it keeps is one value, which is replaced whole."""

    def __init__(self, address: str, model: str, version: int | str | None, timeout: float) -> None:
        self.subject, self._address, self._timeout = f"Model {model!r} at {address}", address, timeout
        self._spec: dict[str, Any] = {"name": model}
        if version is not None:
            self._spec |= {"version_label": version} if isinstance(version, str) else {"version": {"value": version}}
        self._known: _Known | None = None

    def pinned(self, version: int) -> Dialogue:
        return Dialogue(self._address, self._spec["name"], version, self._timeout)

    def score(self, requests: Sequence[Mapping[str, Any]]) -> Steps[list[pd.DataFrame]]:
        """Scores by the schema of the version that answers, which may not be the one that was last described."""
        deadline, known = self._deadline(), self._known
        if known is None or time.monotonic() > known.since + _TRUSTED_SECONDS:
            known = yield from self.describe(deadline)
        scores: list[pd.DataFrame] = []
        while len(scores) < len(requests):
            used = known
            try:
                for batch in divide(_encode(used.signature, requests, len(scores))):
                    version, outputs = yield from self.predict(SCORE, merge([each.arrays for each in batch]), deadline)
                    if version != known.version:
                        known = yield from self.describe(deadline)
                        if (known.version, known.text) != (version, used.text):
                            break
                    scores += _decode(used.signature, outputs, batch, version)
                    deadline = self._deadline()
            except ValueError, KeyError:
                known = yield from self.describe(deadline)
                if known.text == used.text:
                    raise
        return scores

    def describe(self, deadline: float | None = None) -> Steps[_Known]:
        version, outputs = yield from self.predict(DESCRIBE, {"rows": np.zeros(1, np.int64)}, deadline)
        text, known = outputs["schema"][0], self._known
        signature = known.signature if known and known.text == text else Signature.from_json(text)
        self._known = known = _Known(version, text, signature, time.monotonic())
        return known

    def predict(self, signature: str, arrays: Arrays, deadline: float | None = None) -> Steps[tuple[int, Arrays]]:
        """The version that answered, and its outputs."""
        request = predict_request(arrays, **self._spec, signature_name=signature)
        reply = self._accept((yield Call("Predict", request, (deadline or self._deadline()) - time.monotonic())))
        return reply.model_spec.version.value, to_arrays(reply.outputs)

    def wait_until_ready(self, timeout: float) -> Steps[int]:
        deadline, pause, cause = time.monotonic() + timeout, 0.0, "It gave no answer."
        question = get_model_status_pb2.GetModelStatusRequest(model_spec=self._spec)
        while (left := deadline - time.monotonic() - pause) > 0:
            try:
                statuses = self._accept((yield Call("GetModelStatus", question, left, pause))).model_version_status
                # The server ignores a label here, so only a call shows that its version is the available one.
                if any(status.state == _AVAILABLE for status in statuses):
                    return (yield from self.describe(deadline)).version
                cause = " ".join(
                    f"Version {each.version} is at {each.State.Name(each.state)}. {each.status.error_message}"
                    for each in statuses
                )
            except (ConnectionError, LookupError, ValueError) as error:
                cause = str(error).removeprefix(f"{self.subject}: ")
            except TimeoutError:
                break
            pause = _POLL_SECONDS
        raise TimeoutError(f"{self.subject} was not ready after {timeout:g} s. {cause}")

    def _deadline(self) -> float:
        return time.monotonic() + self._timeout

    def _accept(self, outcome: Any) -> Any:
        if isinstance(outcome, grpc.RpcError):
            kind, remedy = _FAULTS.get(outcome.code(), (RuntimeError, "See the server's log."))
            raise kind(f"{self.subject}: {outcome.details()}\n{remedy}") from outcome
        return outcome


def _encode(signature: Signature, requests: Sequence[Mapping[str, Any]], start: int) -> list[Encoded]:
    encoded = []
    for number in range(start, len(requests)):
        try:
            encoded.append(signature.encode(**requests[number]))
        except (ValueError, TypeError) as error:
            if len(requests) == 1:
                raise
            raise ValueError(f"Request {number}: {error}") from error
    return encoded


def _decode(signature: Signature, outputs: Arrays, batch: list[Encoded], version: int) -> Iterable[pd.DataFrame]:
    for row, request in enumerate(batch):
        scores = signature.decode(outputs, request, row)
        scores.attrs["version"] = version
        yield scores
