"""From a DataFrame to batches that models train on."""

from __future__ import annotations

import numpy as np
import pandas as pd
import tensorflow as tf

from zoo.batches import Batches
from zoo.categories import MISSING, Vocabulary, kind_of, read_category
from zoo.columns import find_column, refuse
from zoo.labels import read_label
from zoo.periods import PERIODS, Split, assign_periods, describe_empty
from zoo.schema import HistoryArgument, Schema, named_histories, require_count
from zoo.spec import Spec
from zoo.timelines import Events, Timelines
from zoo.times import Clock

DEFAULT_HISTORY = 100


class Data:
    """A prepared log: its `spec`, and the batches of its `train`, `valid` and `test` periods."""

    def __init__(self, spec: Spec, periods: dict[str, Batches], why_empty: dict[str, str]) -> None:
        self.spec = spec
        self._periods, self._why_empty = periods, why_empty

    @property
    def train(self) -> Batches:
        return self._period("train")

    @property
    def valid(self) -> Batches:
        return self._period("valid")

    @property
    def test(self) -> Batches:
        return self._period("test")

    def _period(self, name: str) -> Batches:
        if name in self._why_empty:
            raise ValueError(self._why_empty[name])
        return self._periods[name]

    def __repr__(self) -> str:
        return f"Data({', '.join(f'{name}={batches}' for name, batches in self._periods.items())})"


def prepare(
    log: pd.DataFrame,
    schema: Schema,
    *,
    history: HistoryArgument | None = None,
    split: Split = (0.8, 0.1, 0.1),
    batch_size: int = 512,
    spec: Spec | None = None,
) -> Data:
    """Encodes a log, splits it, and gives each request its user's strictly earlier events.

    Vocabularies come from the training period alone. Validation and test requests see every earlier event,
    as they would in production.

    Args:
        log: One row per impression, in any order.
        schema: The role of each column.
        history: How many of the latest events a request sees, or a `History`, or a dict of several by name.
            Left out, it is `DEFAULT_HISTORY`, or that of `spec`.
        split: The shares of the training, validation and test periods; or the times at which the last two
            begin; or the name of a column that says "train", "valid" or "test".
        batch_size: The most examples (candidates, not requests) in a batch.
        spec: Encode the log as the model with this spec expects. Periods may then be empty.
    """
    if not isinstance(log, pd.DataFrame):
        raise ValueError(f"`log` must be a pandas DataFrame, not {type(log).__name__}. Read a file with zoo.read_log.")
    require_count("batch_size", batch_size)
    if history is None:
        history = spec.histories if spec else DEFAULT_HISTORY
    histories = named_histories(history, schema)
    if spec and (schema, histories) != (spec.schema, spec.histories):
        raise ValueError(
            f"`spec` was made for {spec.schema} and history={spec.histories}. "
            "Pass spec.schema as the schema, and leave `history` out."
        )
    columns = {name: find_column(log, name) for name in schema.columns}
    if log.empty:
        raise ValueError("The log has no rows. Check the file or the filter that it came from.")

    clock = spec.clock if spec else Clock.learn(columns[schema.time], schema.time_unit, schema.time_zone)
    times = clock.read(columns[schema.time])
    labels = np.column_stack([read_label(columns[name]) for name in schema.labels])
    categories = {
        name: read_category(columns[name], spec.vocabularies[name].kind if spec else kind_of(columns[name]))
        for name in (*schema.profile, *schema.items)
    }
    users = _identities(columns[schema.user], "user")
    _identities(columns[schema.item], "item")

    moments, requests = times, None
    if schema.request:
        requests = np.unique(users * len(log) + _identities(columns[schema.request], "request"), return_inverse=True)[1]
        moments = pd.Series(times).groupby(requests).transform("min").to_numpy()
    periods = assign_periods(log, split, clock, users, moments, requests).astype(np.int8)
    why_empty = {
        name: describe_empty(name, split, schema.time, clock, moments)
        for number, name in enumerate(PERIODS)
        if number not in periods
    }

    if spec is None:
        if why_empty:
            raise ValueError(next(iter(why_empty.values())))
        train = periods == 0
        vocabularies = {name: Vocabulary.learn(values, places[train]) for name, (values, places) in categories.items()}
        spec = Spec(schema, histories, clock, vocabularies, tuple(labels[train].mean(axis=0).tolist()))
    ids = {name: _encode(spec.vocabularies[name], values)[places] for name, (values, places) in categories.items()}

    requests = np.zeros(len(log), np.int8) if requests is None else requests
    timelines = Timelines(spec, Events(np.arange(len(log)), users, times, moments, requests, periods, ids, labels))
    batches = {
        name: Batches(timelines, number, batch_size, log.index)
        for number, name in enumerate(PERIODS)
        if name not in why_empty
    }
    return Data(spec, batches, why_empty)


def _identities(column: pd.Series, role: str) -> np.ndarray:
    """A number for each distinct id, which depends neither on the vocabulary nor on the rows' order."""
    kind = kind_of(column)
    values, places = read_category(column, kind)
    refuse(
        column, (values == MISSING[kind])[places], f"and every row needs its {role}", "Fill it in, or drop those rows."
    )
    return places


def _encode(vocabulary: Vocabulary, values: np.ndarray) -> np.ndarray:
    return vocabulary.lookup()[tf.constant(values, vocabulary.kind)].numpy().astype(np.int32)
