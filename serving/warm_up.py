"""Made-up requests and the model's scores for them. They warm a server up, and show whether it scores rightly."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from zoo.serving.messages import Arrays, as_bytes, predict_request, predict_response, to_arrays
from zoo.serving.signature import (
    CANDIDATE_COUNT,
    HISTORY_LENGTH,
    HISTORY_TIME,
    REQUEST_TIME,
    SCORE,
    Port,
    Signature,
)
from zoo.spec import Spec

WARM_UP = Path("assets.extra", "tf_serving_warmup_requests")
_NOW = 4_000_000_000_000  # after any row of an item table
_LONGEST = 256


class Example(NamedTuple):
    """A call, and what it should return."""

    signature: str
    inputs: Arrays
    outputs: Arrays

    def to_record(self) -> bytes:
        request = predict_request(self.inputs, signature_name=self.signature)
        log = prediction_log_pb2.PredictionLog(
            predict_log={"request": request, "response": predict_response(self.outputs)}
        )
        return log.SerializeToString()

    @classmethod
    def from_record(cls, record: bytes) -> Example:
        log = prediction_log_pb2.PredictionLog.FromString(record).predict_log
        return cls(
            log.request.model_spec.signature_name, to_arrays(log.request.inputs), to_arrays(log.response.outputs)
        )

    def gaps(self, served: Arrays) -> dict[str, float]:
        """The largest difference in each output. A batching server may have padded it."""
        return {name: _gap(served[name][tuple(map(slice, each.shape))], each) for name, each in self.outputs.items()}

    def fault(self, served: Arrays, tolerances: Mapping[str, float]) -> str | None:
        for name, gap in self.gaps(served).items():
            if not gap <= (allowed := tolerances[name] if self.signature == SCORE else 0):
                return f"Output {name!r} is {gap:.2g} from the model's, where {allowed:.2g} is allowed."
        return None


def _gap(served: np.ndarray, expected: np.ndarray) -> float:
    if served.shape != expected.shape:
        return np.inf
    return float((served != expected).any() if expected.dtype == object else np.abs(served - expected).max())


def write_examples(export: Path, examples: Iterable[Example]) -> None:
    with tf.io.TFRecordWriter(str(export / WARM_UP)) as writer:
        for example in examples:
            writer.write(example.to_record())


def read_examples(export: Path) -> list[Example]:
    """A version without them could load with no weights at all, so it counts as broken."""
    examples = [Example.from_record(record.numpy()) for record in tf.data.TFRecordDataset(str(export / WARM_UP))]
    if not any(example.signature == SCORE and example.outputs for example in examples):
        raise ValueError(f"{WARM_UP} holds no request with its scores.")
    return examples


def made_up_requests(spec: Spec, signature: Signature) -> list[Arrays]:
    """A long history, and a batch with a short and an empty one. The events are random and the user unknown."""
    rng, longest = np.random.default_rng(0), min(max(each.length for each in spec.histories.values()), _LONGEST)

    def request(lengths: list[int], counts: list[int]) -> Arrays:
        sizes: dict[Any, int] = {"B": len(lengths), "T": max(lengths), "N": max(counts)}
        shapes: dict[str, Any] = {
            name: [sizes.get(axis, axis) for axis in axes] for name, (_, axes) in signature.inputs.items()
        }

        def values(port: Port) -> np.ndarray:
            if port.wire.dtype == "float32":
                return rng.integers(2, size=shapes[port.name]).astype(np.float32)
            personal = (port.group, port.feature) == ("profile", spec.schema.user_id.name)
            known: Any = [] if personal else getattr(spec.encodings[port.group][port.feature], "values", [])
            return as_bytes(rng.choice(known if len(known) else port.wire.missing(1), shapes[port.name]))

        return {
            **{name: np.ones(shapes[name], np.int64) for name in signature.fixed},
            **{port.name: values(port) for port in signature.sent},
            # From a millisecond to a year old, so that every kind of history admits some.
            HISTORY_TIME: _NOW - (10 ** rng.uniform(0, 10.5, shapes[HISTORY_TIME])).astype(np.int64),
            REQUEST_TIME: np.full(len(lengths), _NOW),
            HISTORY_LENGTH: np.array(lengths),
            CANDIDATE_COUNT: np.array(counts),
        }

    return [request([longest + 8], [64]), request([5, 0], [3, 16])]
