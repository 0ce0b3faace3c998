"""From a DataFrame to batches that models train on."""

import dataclasses
import operator
import warnings

import pandas as pd

from zoo.arguments import require_column, require_count, require_share
from zoo.batches import Batches, in_period
from zoo.columns import find_column, has_column, require_log
from zoo.encoding import as_in, encode_features, learned, make_timelines
from zoo.feature_reader import FeatureReader
from zoo.impressions import count_repeats, read_ids, read_impressions
from zoo.labels import learn_targets
from zoo.periods import PERIODS, Split, describe_empty
from zoo.sampling import sample_rows
from zoo.schema import History, HistoryArgument, Schema, named_histories
from zoo.selection import age_range
from zoo.side_tables import SideTable
from zoo.spec import Spec
from zoo.times import Clock

DEFAULT_HISTORY = 200
DEFAULT_BATCH_SIZE = 512


class Data:
    """A prepared log.

    Attributes:
        spec: How it was encoded.
        train, valid, test: The batches of each period.
        repeats: How many rows are exact repeats of an earlier one.
    """

    def __init__(
        self,
        spec: Spec,
        periods: dict[str, Batches],
        why_empty: dict[str, str],
        repeats: int,
        tables: dict[str, pd.DataFrame | None],
    ) -> None:
        self.spec, self.repeats = spec, repeats
        # pandas copies a column only if the caller then changes it.
        self._tables = {name: table.copy(deep=False) for name, table in tables.items() if table is not None}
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

    def test_column(self, name: str) -> pd.Series:
        """A column of the log, or of the user or item table, for each of the test period's examples.

        A drawn negative has its own item's id and features, and otherwise the values of the row it was drawn for.
        """
        require_column(name)
        if "log" not in self._tables:
            raise ValueError(f"Data from a prepared folder has no raw column such as {name!r}. Leave the slice out.")
        log, schema, test = self._tables["log"], self.spec.schema, self.test
        for source, group, rows in (("users", "profile", test.rows), ("items", "items", test.item_rows)):
            if not has_column(log, name) and has_column(self._tables.get(source, log), name):
                key = next(iter(schema.features[group].values()))
                wire = self.spec.encodings[group][key.name].wire
                side = SideTable(self._tables[source], f"`{source}`", key, wire, schema.time, self.spec.clock)
                return side.look_up(name, key.read(find_column(log, key.column).iloc[rows], wire)[:], test.times)
        of_items = pd.DataFrame(columns=[feature.column for feature in schema.features["items"].values()])
        cells = find_column(log, name, remedy="Merge it into the log, or correct its name.")
        return cells.iloc[test.item_rows if has_column(of_items, name) else test.rows]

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
    batch_size: int = DEFAULT_BATCH_SIZE,
    users: pd.DataFrame | None = None,
    items: pd.DataFrame | None = None,
    keep_negatives: float = 1.0,
    spec: Spec | None = None,
) -> Data:
    """Encodes a log, splits it, and gives each request its user's strictly earlier events.

    Vocabularies and statistics come from the training period alone. Validation and test requests see every
    earlier event, as they would in production.

    Args:
        log: One row per impression, in any order.
        schema: The role of each column.
        history: How many of the latest events a request sees, or a `History`, or a dict of several by name.
            Left out, it is `DEFAULT_HISTORY`, or that of `spec`.
        split: The shares of the training, validation and test periods; or the times at which the last two
            begin; or the name of a column that says "train", "valid" or "test".
        batch_size: The most examples (candidates, not requests) in a batch.
        users: A table with the user's id and the user features that the log lacks. If it also has the log's
            time column, each row of the log gets the latest values from before its own time.
        items: The same for items.
        keep_negatives: Train on this share of the rows without a positive label, weighted to keep the scores
            calibrated. Histories keep them all.
        spec: Encode the log as the model with this spec expects. Periods may then be empty.
    """
    require_log(log)
    require_count("batch_size", batch_size)
    require_share("keep_negatives", keep_negatives)
    if history is None:
        history = spec.histories if spec else DEFAULT_HISTORY
    histories = checked_histories(history, schema)
    if spec and (schema, histories) != (spec.schema, spec.histories):
        raise ValueError(
            f"`spec` was made for {spec.schema} and history={spec.histories}. "
            "Pass spec.schema as the schema, and leave `history` out."
        )

    clock = spec.clock if spec else Clock.learn(find_column(log, schema.time), schema.time_unit, schema.time_zone)
    ids = read_ids(log, schema)
    rows = read_impressions(log, ids, schema, clock, split)
    repeats = count_repeats(log, rows)
    rows = sample_rows(rows, schema, keep_negatives)
    why_empty = {
        name: describe_empty(name, split, schema.time, clock, rows.moment)
        for number, name in enumerate(PERIODS)
        if not (rows.scored & (rows.period == number)).any()
    }
    if why_empty and not spec:
        raise ValueError(next(iter(why_empty.values())))

    reader = FeatureReader(log, ids, rows, schema, clock, users, items, spec)
    encodings, columns = encode_features(reader, rows, schema, as_in(spec) if spec else learned(rows, clock))
    if not spec:
        targets = learn_targets(schema.targets, rows.labels[rows.period == 0], rows.weight[rows.period == 0], clock)
        spec = Spec(schema, histories, clock, encodings, targets)
    timelines = make_timelines(spec, rows, columns)
    del ids, rows, columns, reader
    periods = {
        name: Batches(spec, [timelines], in_period(number), batch_size, log.index)
        for number, name in enumerate(PERIODS)
        if name not in why_empty
    }
    if repeats:
        message = f"{repeats:,} rows are exact repeats of others, and are kept. log.drop_duplicates() removes them."
        warnings.warn(message, stacklevel=2)
    return Data(spec, periods, why_empty, repeats, {"log": log, "users": users, "items": items})


def encode_rows(log: pd.DataFrame, spec: Spec, users: pd.DataFrame | None, items: pd.DataFrame | None) -> Batches:
    """Each row as an example to score. Nothing is learned, drawn, weighted or left out."""
    schema = dataclasses.replace(spec.schema, weight=None)
    ids = read_ids(log, schema)
    rows = read_impressions(log, ids, schema, spec.clock, (0, 0, 1))
    reader = FeatureReader(log, ids, rows, schema, spec.clock, users, items, spec)
    timelines = make_timelines(spec, rows, encode_features(reader, rows, schema, as_in(spec))[1])
    return Batches(spec, [timelines], in_period(2), DEFAULT_BATCH_SIZE, log.index)


def checked_histories(history: HistoryArgument, schema: Schema) -> dict[str, History]:
    histories = named_histories(history, schema)
    for name, each in histories.items():
        if operator.ge(*age_range(schema, each)):
            raise ValueError(
                f"History {name!r} would be empty until the feedback delay has passed. Raise `newer_than`."
            )
    return histories
