"""A log's rows before their features are read: who, what, when, and with what outcome."""

import dataclasses
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd

from zoo.columns import find_column, refuse
from zoo.decimals import read_numbers
from zoo.features.base import MISSING, Column
from zoo.features.ids import Identifier
from zoo.labels import read_label
from zoo.periods import Split, assign_periods
from zoo.schema import Schema
from zoo.times import Clock


@dataclass(frozen=True)
class Impressions:
    """Each array has an entry for each row of the log, and for each drawn negative.

    Attributes:
        row: The position in the log. A drawn negative has that of the row it was drawn for.
        item_row: The position in the log that its item is read from.
        user: A number for each user, whatever the vocabulary and the rows' order.
        item: The same for each item.
        time: When it happened, in Unix milliseconds.
        moment: When its request was made. Without request ids this is `time`.
        request: Separates requests that share a user and a moment.
        period: 0, 1 or 2 for training, validation and test.
        labels: `[rows, labels]`, NaN where missing.
        weight: Its weight in the loss and the metrics.
        scored: False if down-sampling leaves it to histories alone.
    """

    row: np.ndarray
    item_row: np.ndarray
    user: np.ndarray
    item: np.ndarray
    time: np.ndarray
    moment: np.ndarray
    request: np.ndarray
    period: np.ndarray
    labels: np.ndarray
    weight: np.ndarray
    scored: np.ndarray

    @property
    def drawn(self) -> np.ndarray:
        return self.row != self.item_row

    @property
    def blank(self) -> np.ndarray:
        """True for the rows that can teach nothing."""
        return (self.weight == 0) | np.isnan(self.labels).all(axis=1)

    def take(self, places: np.ndarray) -> Impressions:
        taken: dict[int, np.ndarray] = {}  # fields that are one array stay one
        for values in vars(self).values():
            if id(values) not in taken:
                taken[id(values)] = values[places] if values.strides[0] else _same(values[0], len(places))
        return Impressions(**{name: taken[id(values)] for name, values in vars(self).items()})

    def replace(self, **arrays: np.ndarray) -> Impressions:
        return dataclasses.replace(self, **arrays)


def read_ids(log: pd.DataFrame, schema: Schema) -> dict[str, Column]:
    """The users' and the items' ids, under the names of their groups of features."""
    return {
        "profile": _identities(log, schema.user_id.column, "user"),
        "items": _identities(log, schema.item_id.column, "item"),
    }


def read_impressions(
    log: pd.DataFrame, ids: dict[str, Column], schema: Schema, clock: Clock, split: Split
) -> Impressions:
    user, item = ids["profile"].places, ids["items"].places
    time, moment, request = read_times(log, schema, clock, user)
    labels = np.column_stack([read_label(label, log) for label in schema.targets.values()])
    period = assign_periods(log, split, clock, user, moment, request).astype(np.int8)

    weight = _same(np.float32(1), len(log))
    if schema.weight:
        cells = find_column(log, schema.weight)
        numbers = read_numbers(cells)
        refuse(cells, ~((numbers >= 0) & (numbers < 1e30)), "which is not a weight", "Write a number of at least 0.")
        weight = numbers.astype(np.float32)
    row = np.arange(len(log), dtype=np.int32)
    request = _same(np.int8(0), len(log)) if request is None else request
    return Impressions(row, row, user, item, time, moment, request, period, labels, weight, _same(np.True_, len(log)))


def read_times(
    log: pd.DataFrame, schema: Schema, clock: Clock, user: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """Each row's time, its request's, and a number for its request if the log has ids for them."""
    time = clock.read(find_column(log, schema.time))
    if not schema.request:
        return time, time, None
    user = _identities(log, schema.user_id.column, "user").places if user is None else user
    pairs = user.astype(np.int64) * len(log) + _identities(log, schema.request, "request").places
    request = np.unique(pairs, return_inverse=True)[1]
    return time, pd.Series(time).groupby(request).transform("min").to_numpy(), request


def count_repeats(log: pd.DataFrame, rows: Impressions) -> int:
    """How many rows equal an earlier one in every column."""
    # Comparing whole rows is slow, so only those that may share a user, an item and a time are compared.
    digest = rows.time * np.int64(2_654_435_761) + rows.item * np.int64(2**40 + 15) + rows.user
    ordered = np.sort(digest)
    suspects = pd.Series(digest, copy=False).isin(ordered[1:][ordered[1:] == ordered[:-1]]).to_numpy()
    columns = [cells.astype(str) if cells.dtype.kind == "O" else cells for _, cells in log[suspects].items()]
    return int(pd.concat(columns, axis=1, ignore_index=True).duplicated().sum())


def warn_of_repeats(count: int) -> None:
    if count:
        message = f"{count:,} rows are exact repeats of others, and are kept. log.drop_duplicates() removes them."
        warnings.warn(message, stacklevel=3)


def _same(value: np.generic, rows: int) -> np.ndarray:
    """One value for all rows, in no more memory than for one."""
    return np.broadcast_to(value, (rows, *value.shape))


def _identities(log: pd.DataFrame, name: str, role: str) -> Column:
    cells, identifier = find_column(log, name), Identifier(name)
    wire = identifier.wire(cells)
    ids = identifier.read(cells, wire)
    empty = (ids.values == MISSING[wire.dtype])[ids.places]
    refuse(cells, empty, f"and every row needs its {role}", "Fill it in, or drop those rows.")
    return ids
