"""The tensors that an export takes, and how a request in the log's own terms becomes them."""

import functools
import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from zoo.configs import Storable, from_config, require_format, to_config
from zoo.features import Calendar, Wire
from zoo.labels import Label, read_label
from zoo.schema import MAX_CANDIDATES, Schema
from zoo.serving.messages import as_bytes
from zoo.serving.plain_values import plain_times, plain_values
from zoo.serving.request_table import Cells, RequestTable, Rows, as_series
from zoo.spec import Spec
from zoo.times import Clock

FORMAT = 1
SCORE, DESCRIBE, SELF_TEST = "serving_default", "describe", "self_test"
REQUEST_TIME, HISTORY_LENGTH, CANDIDATE_COUNT = "request_time", "history_length", "candidate_count"
HISTORY_TIME = "history_time"
MAX_EVENTS = 1_000_000

# For each argument of a request: its inputs' prefix, their axes, and the groups of features that it holds.
_PARTS = {
    "user": ("", "B", ("profile",)),
    "candidates": ("candidate_", "BN", ("items", "candidates")),
    "history": ("history_", "BT", ("items", "events", "feedback")),
}


@dataclass(frozen=True)
class Encoded:
    """A request as a batch of one, and the index that its scores get."""

    arrays: dict[str, np.ndarray]
    index: pd.Index


@dataclass(frozen=True)
class Port(Storable):
    """An input that carries a feature or a label.

    Attributes:
        name: Its name in the signature.
        part: "user", "candidates" or "history".
        group: That of the feature in `Schema.features`, or "feedback" for a label.
        feature: The feature's or label's name.
        wire: How a value travels.
        optional: Whether the export's item table supplies what a request leaves out.
    """

    name: str
    part: str
    group: str
    feature: str
    wire: Wire
    optional: bool


@dataclass(frozen=True)
class Signature(Storable):
    """All that a client needs to know of a model. It holds no vocabulary."""

    fixed: ClassVar[dict[str, str]] = {REQUEST_TIME: "B", HISTORY_LENGTH: "B", CANDIDATE_COUNT: "B", HISTORY_TIME: "BT"}
    needs: ClassVar[frozenset[str]] = frozenset({"user", "history", "candidates"})  # arguments of `encode`
    kind: ClassVar[str] = "ranker"

    schema: Schema
    clock: Clock
    ports: tuple[Port, ...]

    @classmethod
    def of(cls, spec: Spec, optional: Collection[str] = ()) -> Self:
        """`optional` names the item features that the export holds."""
        encodings = spec.encodings | {"feedback": {name: target.feedback for name, target in spec.targets.items()}}
        ports: dict[str, Port] = {}
        for part, (prefix, _, groups) in _PARTS.items():
            for group in groups:
                for feature, encoding in encodings[group].items():
                    if isinstance(spec.schema.features.get(group, {}).get(feature), Calendar):
                        continue
                    # TensorFlow would rewrite any other name, in its own way.
                    name = re.sub(r"[^a-z0-9_]", "_", f"{prefix}{feature}".lower())
                    name = name if name[:1].isalpha() else f"column_{name}"
                    while name in ports or name in cls.fixed:
                        name += "_"
                    ports[name] = Port(
                        name, part, group, feature, encoding.wire, group == "items" and feature in optional
                    )
        return cls(spec.schema, spec.clock, tuple(ports.values()))

    @property
    def sent(self) -> tuple[Port, ...]:
        return self.ports

    @property
    def inputs(self) -> dict[str, tuple[str, tuple[str | int, ...]]]:
        """Each input's dtype and axes: B requests, T events, N candidates, and a vector's size."""
        fixed: dict[str, Any] = {name: ("int64", tuple(axes)) for name, axes in self.fixed.items()}
        return fixed | {port.name: (port.wire.dtype, (*_PARTS[port.part][1], *port.wire.shape)) for port in self.sent}

    def encode(self, user: Mapping[str, Any], history: Rows | None, candidates: Rows, time: Any = None) -> Encoded:
        """One request, checked."""
        shown = self._table("candidates", candidates, MAX_CANDIDATES)
        if not shown:
            raise ValueError(f"`candidates` is empty. Pass a row for each {self.schema.item_id.column!r} to score.")
        return Encoded(self._arrays(user, history, time, {CANDIDATE_COUNT: len(shown)}, candidates=shown), shown.index)

    def decode(self, outputs: Mapping[str, Any], request: Encoded, row: int = 0) -> pd.DataFrame:
        """A request's scores. A batching server leaves them padded."""
        scores = [np.asarray(outputs[label])[row, : len(request.index)] for label in self.schema.targets]
        return pd.DataFrame(np.array(scores).T, request.index, self._labels, copy=False)

    @functools.cached_property
    def _labels(self) -> pd.Index:
        return pd.Index(list(self.schema.targets))

    def _arrays(
        self, user: Mapping[str, Any], history: Rows | None, time: Any, asked: dict[str, int], **tables: RequestTable
    ) -> dict[str, np.ndarray]:
        if not isinstance(user, Mapping | pd.Series):
            keys = [port.feature for port in self.ports if port.part == "user"]
            raise ValueError(f"`user` must be a dict with the keys {keys}. Received: user={user!r}")
        tables["history"] = events = self._table("history", {} if history is None else history, MAX_EVENTS)
        tables["user"] = self._table("user", [user if isinstance(user, dict) else dict(user)], 1)
        fixed = {
            REQUEST_TIME: self.clock.now() if time is None else self._times("time", [time])[0],
            HISTORY_LENGTH: len(events),
            # An empty history is one event that the length leaves out: a server cannot pad an empty tensor.
            HISTORY_TIME: self._times(self.schema.time, events[self.schema.time]) if events else [0],
        }
        arrays = {name: np.array([value], np.int64) for name, value in (fixed | asked).items()}
        for port in self.sent:
            values = self._read(port, tables[port.part])
            arrays[port.name] = values if port.part == "user" else values[None]
        return arrays

    def _table(self, part: str, rows: Rows, most: int) -> RequestTable:
        if len(table := RequestTable(part, rows, self.schema.item_id.column)) > most:
            raise ValueError(f"`{part}` has {len(table):,} rows, and a request takes at most {most:,}. Send fewer.")
        return table

    def _times(self, name: str, cells: Cells) -> np.ndarray:
        times = plain_times(self.clock, cells)
        return self.clock.read(as_series(name, cells)) if times is None else times

    def _read(self, port: Port, table: RequestTable) -> np.ndarray:
        if not table or (port.optional and port.feature not in table):
            return as_bytes(port.wire.missing(max(len(table), 1)))
        reader: Any = (self.schema.targets if port.group == "feedback" else self.schema.features[port.group])[
            port.feature
        ]
        if reader.column is None:
            return read_label(reader, pd.DataFrame(index=table.index))
        cells = table[reader.column]
        if (values := plain_values(reader, port.wire, cells)) is not None:
            return values
        column = as_series(reader.column, cells)
        return (
            reader.read(column.to_frame()) if isinstance(reader, Label) else as_bytes(reader.read(column, port.wire)[:])
        )

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **to_config(self)})

    @staticmethod
    def from_json(text: str | bytes) -> Signature:
        stored = json.loads(text)
        require_format("export", stored.pop("format"), FORMAT)
        return from_config(stored)
