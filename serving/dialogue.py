"""What a client says to a server and makes of its answers, apart from how the messages travel.

Each operation is a generator that yields calls and is sent their outcomes, so that `Client` and `AsyncClient` share it.
"""

import contextlib
import time
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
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
_MOST_TRIES = 5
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
    """One model on one server. Threads may share it: all that it keeps is one list, which is replaced whole."""

    def __init__(self, address: str, model: str, version: int | str | None, timeout: float) -> None:
        self.subject, self._model, self._version, self._timeout = (
            f"Model {model!r} at {address}",
            model,
            version,
            timeout,
        )
        self._known: list[_Known] = []  # the latest described first

    def score(self, requests: Sequence[Mapping[str, Any]], kind: str = "ranker") -> Steps[list[pd.DataFrame]]:
        """Scores by the schema of the version that answers, which may not be the one that was last described."""
        scores: list[pd.DataFrame] = []
        for _ in range(_MOST_TRIES):
            known = yield from self.known()
            if known.signature.kind != kind:
                raise ValueError(f"{self.subject} is a {known.signature.kind}, not a {kind}. Check the client's names.")
            try:
                for batch in divide(_encode(known.signature, requests, len(scores))):
                    version, outputs = yield from self.predict(SCORE, merge([each.arrays for each in batch]))
                    if (yield from self._schema_of(version)) != known.text:
                        break
                    scores += _decode(known.signature, outputs, batch, version)
                else:
                    return scores
            except ValueError:
                if (yield from self.describe()).text == known.text:
                    raise
        raise ConnectionError(f"{self.subject} keeps changing its version. Choose one with Client(version=...).")

    def known(self) -> Steps[_Known]:
        return next(self._trusted(), None) or (yield from self.describe())

    def describe(self, version: int | None = None) -> Steps[_Known]:
        version, outputs = yield from self.predict(DESCRIBE, {"rows": np.zeros(1, np.int64)}, version)
        text = outputs["schema"][0]
        signature = next((each.signature for each in self._known if each.text == text), None)
        known = _Known(version, text, signature or Signature.from_json(text), time.monotonic())
        self._known = [known, *(each for each in self._trusted() if each.version != version)]
        return known

    def predict(self, signature: str, arrays: Arrays, version: int | None = None) -> Steps[tuple[int, Arrays]]:
        """The version that answered, and its outputs."""
        request = predict_request(arrays, **self._spec(version), signature_name=signature)
        reply = self._accept((yield Call("Predict", request, self._timeout)))
        return reply.model_spec.version.value, to_arrays(reply.outputs)

    def wait_until_ready(self, timeout: float) -> Steps[int]:
        deadline, pause, cause = time.monotonic() + timeout, 0.0, "It gave no answer."
        question = get_model_status_pb2.GetModelStatusRequest(model_spec=self._spec(None))
        while (left := deadline - time.monotonic() - pause) > 0:
            try:
                statuses = self._accept((yield Call("GetModelStatus", question, left, pause))).model_version_status
                # The server ignores a label here, so only a call shows that its version is the available one.
                if any(status.state == _AVAILABLE for status in statuses):
                    return (yield from self.describe()).version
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

    def _schema_of(self, version: int) -> Steps[bytes | None]:
        """`None` if the version has been unloaded since it answered."""
        for known in self._trusted():
            if known.version == version:
                return known.text
        for _ in range(_MOST_TRIES):  # behind a proxy, only some of the replicas may hold it
            with contextlib.suppress(LookupError):
                return (yield from self.describe(version)).text
        self._known = []
        return None

    def _trusted(self) -> Iterator[_Known]:
        return (known for known in self._known if time.monotonic() < known.since + _TRUSTED_SECONDS)

    def _spec(self, version: int | None) -> dict[str, Any]:
        chosen = self._version if version is None else version
        if isinstance(chosen, str):
            return {"name": self._model, "version_label": chosen}
        return {"name": self._model, "version": None if chosen is None else {"value": chosen}}

    def _accept(self, outcome: Any) -> Any:
        if isinstance(outcome, grpc.RpcError):
            kind, remedy = _FAULTS.get(outcome.code(), (RuntimeError, "See the server's log."))
            raise kind(f"{self.subject}: {outcome.details()}\n{remedy}") from outcome
        return outcome


def _encode(signature: Signature, requests: Sequence[Mapping[str, Any]], start: int) -> list[Encoded]:
    encoded = []
    for number, request in enumerate(requests[start:], start):
        if not isinstance(request, Mapping) or set(request) - {"time"} != signature.needs:
            raise ValueError(
                f"`requests` must list dicts with the keys {sorted(signature.needs)}, and perhaps 'time'. "
                f"Request {number} is not one."
            )
        try:
            encoded.append(signature.encode(**request))
        except ValueError as error:
            if len(requests) == 1:
                raise
            raise ValueError(f"Request {number}: {error}") from error
    return encoded


def _decode(signature: Signature, outputs: Arrays, batch: list[Encoded], version: int) -> Iterable[pd.DataFrame]:
    for row, request in enumerate(batch):
        scores = signature.decode(outputs, request, row)
        scores.attrs["version"] = version
        yield scores
