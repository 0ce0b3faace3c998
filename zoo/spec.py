"""Everything that decides how raw values become a model's inputs."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from zoo.categories import Vocabulary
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
        vocabularies: Each feature's known values.
        rates: Each label's mean. Models start from it, but it shapes no input, so equality ignores it.
    """

    schema: Schema
    histories: dict[str, History]
    clock: Clock
    vocabularies: dict[str, Vocabulary]
    rates: tuple[float, ...] = field(compare=False)

    def input_signature(self) -> dict[str, Any]:
        """A model's inputs: B requests, each with C candidates and, newest first, T events of each history."""

        def ids(names: tuple[str, ...], rank: int) -> dict[str, tf.TensorSpec]:
            return {name: tf.TensorSpec([None] * rank, tf.int64) for name in names}

        history = {
            "items": ids(self.schema.items, 2),
            "feedback": tf.TensorSpec([None, None, len(self.schema.labels)], tf.float32),
            "age": tf.TensorSpec([None, None], tf.int64),  # milliseconds before the request
            "length": tf.TensorSpec([None], tf.int64),
        }
        return {
            "profile": ids(self.schema.profile, 1),
            "candidates": ids(self.schema.items, 2),
            "histories": dict.fromkeys(self.histories, history),
        }

    def difference(self, other: Spec) -> str | None:
        """The first way in which `other` would encode a log differently, if there is one."""
        for part in ("schema", "histories", "clock"):
            if getattr(self, part) != getattr(other, part):
                return f"{getattr(other, part)} in place of {getattr(self, part)}"
        for name, vocabulary in self.vocabularies.items():
            if vocabulary != other.vocabularies[name]:
                return f"another vocabulary for column {name!r}"
        return None

    def to_json(self) -> str:
        return json.dumps(
            {
                "format": FORMAT,
                "schema": dataclasses.asdict(self.schema),
                "histories": {name: dataclasses.asdict(history) for name, history in self.histories.items()},
                "clock": dataclasses.asdict(self.clock),
                "vocabularies": {name: vocabulary.get_config() for name, vocabulary in self.vocabularies.items()},
                "rates": self.rates,
            }
        )

    @classmethod
    def from_json(cls, text: str) -> Spec:
        stored = json.loads(text)
        require_format("model", stored["format"], FORMAT)
        return cls(
            Schema(**stored["schema"]),
            {name: History(**history) for name, history in stored["histories"].items()},
            Clock(**stored["clock"]),
            {name: Vocabulary.from_config(config) for name, config in stored["vocabularies"].items()},
            tuple(stored["rates"]),
        )


def require_format(what: str, found: int, newest: int) -> None:
    """Refuses what a later release wrote."""
    if found > newest:
        raise ValueError(f"This {what} has format {found}, and this RankZoo reads up to {newest}. Upgrade rankzoo.")
