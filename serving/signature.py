"""The tensors that an export takes, and how a request in the log's own terms becomes them."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zoo.columns import find_column, has_column
from zoo.configs import Storable, from_config, require_format, to_config
from zoo.features import Calendar, Wire
from zoo.labels import read_label
from zoo.schema import MAX_CANDIDATES, Schema
from zoo.spec import Spec
from zoo.times import Clock

FORMAT = 1
SCORE, DESCRIBE = "serving_default", "describe"
REQUEST_TIME, HISTORY_LENGTH, CANDIDATE_COUNT = "request_time", "history_length", "candidate_count"
HISTORY_TIME = "history_time"
MAX_EVENTS = 1_000_000

_FIXED = {REQUEST_TIME: "B", HISTORY_LENGTH: "B", CANDIDATE_COUNT: "B", HISTORY_TIME: "BT"}
# For each argument of a request: its inputs' prefix, their axes, and the groups of features that it holds.
_PARTS = {
    "user": ("", "B", ("profile",)),
    "candidates": ("candidate_", "BN", ("items", "candidates")),
    "history": ("history_", "BT", ("items", "events", "feedback")),
}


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

    schema: Schema
    clock: Clock
    ports: tuple[Port, ...]

    @classmethod
    def of(cls, spec: Spec, optional: Collection[str] = ()) -> Signature:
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
                    while name in ports or name in _FIXED:
                        name += "_"
                    ports[name] = Port(
                        name, part, group, feature, encoding.wire, group == "items" and feature in optional
                    )
        return cls(spec.schema, spec.clock, tuple(ports.values()))

    @property
    def inputs(self) -> dict[str, tuple[str, tuple[str | int, ...]]]:
        """Each input's dtype and axes: B requests, T events, N candidates, and a vector's size."""
        fixed: dict[str, Any] = {name: ("int64", tuple(axes)) for name, axes in _FIXED.items()}
        return fixed | {port.name: (port.wire.dtype, (*_PARTS[port.part][1], *port.wire.shape)) for port in self.ports}

    def encode(
        self, user: Mapping[str, Any], history: pd.DataFrame | None, candidates: pd.DataFrame, time: Any
    ) -> dict[str, np.ndarray]:
        """One request, checked, as a batch of one."""
        if not isinstance(user, Mapping | pd.Series):
            raise ValueError(f"`user` must be a dict with the keys {self._columns('user')}. Received: user={user!r}")
        history = pd.DataFrame() if history is None else history
        self._require_table("candidates", candidates, MAX_CANDIDATES)
        self._require_table("history", history, MAX_EVENTS)
        if not len(candidates):
            raise ValueError(f"`candidates` is empty. Pass a row for each {self.schema.item_id.column!r} to score.")

        # An empty history is one event that the length leaves out: a server cannot pad an empty tensor.
        times = self.clock.read(find_column(history, self.schema.time, "`history`")) if len(history) else [0]
        moment = self.clock.now() if time is None else self.clock.read(pd.Series([time], name="time"))[0]
        fixed = {
            REQUEST_TIME: moment,
            HISTORY_LENGTH: len(history),
            CANDIDATE_COUNT: len(candidates),
            HISTORY_TIME: times,
        }
        arrays = {name: np.array([value], np.int64) for name, value in fixed.items()}
        tables = {"user": pd.DataFrame([dict(user)], index=[0]), "candidates": candidates, "history": history}
        for port in self.ports:
            values = self._read(port, tables[port.part])
            arrays[port.name] = values if port.part == "user" else values[None]
        return arrays

    def decode(self, outputs: Mapping[str, Any], candidates: pd.DataFrame) -> pd.DataFrame:
        """The reply to `encode`'s request. A batching server leaves it padded."""
        scores = {label: np.asarray(outputs[label])[0, : len(candidates)] for label in self.schema.targets}
        return pd.DataFrame(scores, candidates.index)

    def _read(self, port: Port, table: pd.DataFrame) -> np.ndarray:
        if not len(table) or (port.optional and not has_column(table, port.feature)):
            return port.wire.missing(max(len(table), 1))
        if port.group == "feedback":
            return read_label(self.schema.targets[port.feature], table, "`history`")
        cells = find_column(table, port.feature, f"`{port.part}`")
        if port.wire.dtype == "int64" and cells.dtype == np.int64:
            return cells.to_numpy()
        return self.schema.features[port.group][port.feature].read(cells, port.wire)[:]

    def _columns(self, part: str) -> list[str]:
        return [port.feature for port in self.ports if port.part == part and not port.optional]

    def _require_table(self, part: str, table: Any, most: int) -> None:
        if not isinstance(table, pd.DataFrame):
            raise ValueError(
                f"`{part}` must be a DataFrame with columns {self._columns(part)}, not {type(table).__name__}."
            )
        if len(table) > most:
            raise ValueError(f"`{part}` has {len(table):,} rows, and a request takes at most {most:,}. Send fewer.")

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **to_config(self)})

    @staticmethod
    def from_json(text: str | bytes) -> Signature:
        stored = json.loads(text)
        require_format("export", stored.pop("format"), FORMAT)
        return from_config(stored)
