"""Everything that decides how raw values become a model's inputs."""

import json
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

from zoo.configs import from_config, require_format, to_config
from zoo.features import Encoding
from zoo.labels import Target
from zoo.schema import History, Schema
from zoo.times import Clock

FORMAT = 1


@dataclass(frozen=True)
class Spec:
    """The schema, and what was learned of it from the training period. It holds no weights.

    Attributes:
        schema: The log's columns.
        histories: Each history, by name.
        clock: How times are read.
        encodings: Each feature's vocabulary or statistics, grouped as `schema.features` is.
        targets: Each label's statistics, by name.
    """

    schema: Schema
    histories: dict[str, History]
    clock: Clock
    encodings: dict[str, dict[str, Encoding]]
    targets: dict[str, Target]

    @property
    def feedback_has_gaps(self) -> bool:
        """Whether training shows a model events whose feedback is missing."""
        return bool(self.schema.feedback_delay) or any(target.gaps for target in self.targets.values())

    def input_signature(self) -> dict[str, Any]:
        """A model's inputs: B requests, each with C candidates and, newest first, T events of each history."""

        def encoded(group: str, rank: int) -> dict[str, tf.TensorSpec]:
            return {
                name: tf.TensorSpec([*[None] * rank, *encoding.shape], tf.int64 if encoding.rows else tf.float32)
                for name, encoding in self.encodings[group].items()
            }

        history = {
            "items": encoded("items", 2),
            "events": encoded("events", 2),
            "feedback": tf.TensorSpec([None, None, len(self.targets)], tf.float32),
            "age": tf.TensorSpec([None, None], tf.int64),  # milliseconds before the request
            "length": tf.TensorSpec([None], tf.int64),
        }
        return {
            "profile": encoded("profile", 1),
            "candidates": encoded("items", 2) | encoded("candidates", 2),
            "histories": dict.fromkeys(self.histories, history),
        }

    def difference(self, other: Spec) -> str | None:
        """The first way in which `other` would encode a log differently, if there is one."""
        for part in ("schema", "histories", "clock", "targets"):
            if getattr(self, part) != getattr(other, part):
                return f"{getattr(other, part)} in place of {getattr(self, part)}"
        for group, encodings in self.encodings.items():
            for name, encoding in encodings.items():
                if encoding != other.encodings[group][name]:
                    return f"another vocabulary or other statistics for column {name!r}"
        return None

    def to_json(self) -> str:
        parts = {
            "schema": self.schema,
            "histories": list(self.histories.items()),
            "clock": self.clock,
            "encodings": [(group, list(encodings.items())) for group, encodings in self.encodings.items()],
            "targets": list(self.targets.items()),
        }
        return json.dumps({"format": FORMAT, **{name: to_config(part) for name, part in parts.items()}})

    @classmethod
    def from_json(cls, text: str) -> Spec:
        stored = json.loads(text)
        require_format("model", stored.pop("format"), FORMAT)
        parts = {name: from_config(part) for name, part in stored.items()}
        encodings = {group: dict(pairs) for group, pairs in parts["encodings"]}
        return cls(parts["schema"], dict(parts["histories"]), parts["clock"], encodings, dict(parts["targets"]))
