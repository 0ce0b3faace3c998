"""A prepared log."""

from collections.abc import Sequence

import pandas as pd

from zoo.arguments import require_column
from zoo.batches import Batches, in_period
from zoo.columns import find_column, has_column
from zoo.periods import PERIODS
from zoo.side_tables import SideTable
from zoo.spec import Spec
from zoo.timelines import Timelines


class Data:
    """A prepared log.

    Attributes:
        spec: How it was encoded.
        train, valid, test: The batches of each period.
        shards: The timelines of its users, from which those are gathered.
        index: The log's.
        repeats: How many rows are exact repeats of an earlier one.
    """

    def __init__(
        self,
        spec: Spec,
        shards: Sequence[Timelines],
        index: pd.Index,
        batch_size: int,
        why_empty: dict[str, str],
        repeats: int,
        tables: dict[str, pd.DataFrame | None],
    ) -> None:
        self.spec, self.shards, self.index, self.repeats = spec, shards, index, repeats
        # pandas copies a column only if the caller then changes it.
        self._tables = {name: table.copy(deep=False) for name, table in tables.items() if table is not None}
        self._why_empty = why_empty
        self._periods = {
            name: Batches(spec, shards, in_period(number), batch_size, index)
            for number, name in enumerate(PERIODS)
            if name not in why_empty
        }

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


def require_data(data: object) -> None:
    if not isinstance(data, Data):
        raise ValueError(f"`data` must be what zoo.prepare returned, not {type(data).__name__}.")
