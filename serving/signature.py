"""The tensors that an export takes, and how a request in the log's own terms becomes them."""

from __future__ import annotations

import dataclasses
import functools
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from zoo.categories import MISSING, Kind, spell
from zoo.columns import find_column
from zoo.labels import read_label
from zoo.schema import Schema
from zoo.spec import Spec, require_format
from zoo.times import Clock

FORMAT = 1
SCORE, DESCRIBE = "serving_default", "describe"
REQUEST_TIME, HISTORY_LENGTH, CANDIDATE_COUNT = "request_time", "history_length", "candidate_count"
HISTORY_TIME = "history_time"
MAX_CANDIDATES, MAX_EVENTS = 100_000, 1_000_000


class Names(NamedTuple):
    """For each part of a request, the input that carries each of the log's columns."""

    profile: dict[str, str]
    candidates: dict[str, str]
    events: dict[str, str]
    feedback: dict[str, str]


@dataclass(frozen=True)
class Signature:
    """All that a client needs to know of a model. It holds no vocabulary."""

    schema: Schema
    clock: Clock
    kinds: dict[str, Kind]

    @classmethod
    def of(cls, spec: Spec) -> Signature:
        return cls(spec.schema, spec.clock, {name: vocabulary.kind for name, vocabulary in spec.vocabularies.items()})

    @functools.cached_property
    def names(self) -> Names:
        taken = {REQUEST_TIME, HISTORY_LENGTH, CANDIDATE_COUNT, HISTORY_TIME}

        def name(prefix: str, column: str) -> str:
            # TensorFlow would rewrite anything else, in its own way.
            free = re.sub(r"[^a-z0-9_]", "_", f"{prefix}{column}".lower())
            free = free if free[:1].isalpha() else f"column_{free}"
            while free in taken:
                free += "_"
            taken.add(free)
            return free

        schema = self.schema
        parts = (
            ("", schema.profile),
            ("candidate_", schema.items),
            ("history_", schema.items),
            ("history_", schema.labels),
        )
        return Names(*({column: name(prefix, column) for column in columns} for prefix, columns in parts))

    @property
    def inputs(self) -> dict[str, tuple[str, str]]:
        """Each input's dtype and axes: B requests, T events, N candidates."""
        names = self.names
        return {
            **{name: (self.kinds[column], "B") for column, name in names.profile.items()},
            **dict.fromkeys((REQUEST_TIME, HISTORY_LENGTH, CANDIDATE_COUNT), ("int64", "B")),
            **{name: (self.kinds[column], "BN") for column, name in names.candidates.items()},
            **{name: (self.kinds[column], "BT") for column, name in names.events.items()},
            **dict.fromkeys(names.feedback.values(), ("float32", "BT")),
            HISTORY_TIME: ("int64", "BT"),
        }

    def encode(
        self, user: Mapping[str, Any], history: pd.DataFrame | None, candidates: pd.DataFrame, time: Any
    ) -> dict[str, np.ndarray]:
        """One request, checked, as a batch of one."""
        if not isinstance(user, Mapping | pd.Series):
            example = dict.fromkeys(self.schema.profile, ...)
            raise ValueError(f"`user` must be a dict such as {example}. Received: user={user!r}")
        _require_table("candidates", candidates, self.schema.items, MAX_CANDIDATES)
        if not len(candidates):
            raise ValueError(f"`candidates` is empty. Pass a row for each {self.schema.item!r} to score, at least one.")
        moment = self.clock.now() if time is None else self.clock.read(pd.Series([time], name="time"))[0]
        arrays = {
            REQUEST_TIME: np.int64(moment),
            CANDIDATE_COUNT: np.int64(len(candidates)),
            **{name: ids[0] for name, ids in self._ids(pd.DataFrame([dict(user)]), "user", self.names.profile).items()},
            **self._ids(candidates, "candidates", self.names.candidates),
            **self._history(history),
        }
        inputs = self.inputs
        return {
            name: np.array([values], object if inputs[name][0] == "string" else inputs[name][0])
            for name, values in arrays.items()
        }

    def decode(self, outputs: Mapping[str, Any], candidates: pd.DataFrame) -> pd.DataFrame:
        """The reply to `encode`'s request. A batching server leaves it padded."""
        scores = {label: np.asarray(outputs[label])[0, : len(candidates)] for label in self.schema.labels}
        return pd.DataFrame(scores, candidates.index)

    def _history(self, history: pd.DataFrame | None) -> dict[str, Any]:
        names = self.names
        if history is not None:
            _require_table("history", history, (*names.events, self.schema.time, *names.feedback), MAX_EVENTS)
        if history is None or not len(history):
            # One event that the length leaves out: a server cannot pad an empty tensor.
            blank = {name: [MISSING[self.kinds[column]]] for column, name in names.events.items()}
            return {HISTORY_LENGTH: 0, **blank, **{name: [0] for name in (HISTORY_TIME, *names.feedback.values())}}
        return {
            HISTORY_LENGTH: len(history),
            HISTORY_TIME: self.clock.read(find_column(history, self.schema.time, "`history`")),
            **self._ids(history, "history", names.events),
            **{name: read_label(find_column(history, label, "`history`")) for label, name in names.feedback.items()},
        }

    def _ids(self, table: pd.DataFrame, source: str, names: dict[str, str]) -> dict[str, np.ndarray]:
        return {
            name: spell(find_column(table, column, f"`{source}`"), self.kinds[column]) for column, name in names.items()
        }

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **dataclasses.asdict(self), "inputs": self.names._asdict()})

    @classmethod
    def from_json(cls, text: str | bytes) -> Signature:
        stored = json.loads(text)
        require_format("export", stored["format"], FORMAT)
        return cls(Schema(**stored["schema"]), Clock(**stored["clock"]), stored["kinds"])


def _require_table(argument: str, table: Any, columns: tuple[str, ...], most: int) -> None:
    if not isinstance(table, pd.DataFrame):
        raise ValueError(f"`{argument}` must be a DataFrame with columns {list(columns)}, not {type(table).__name__}.")
    if len(table) > most:
        raise ValueError(f"`{argument}` has {len(table):,} rows, and a request takes at most {most:,}. Send fewer.")
