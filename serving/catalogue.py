"""The item table, as it travels in an export."""

import pandas as pd
import tensorflow as tf

from zoo.side_tables import SideTable
from zoo.spec import Spec

CATALOGUE = "item_catalogue"  # in the names of its variables and operations, which tells them from weights


class Catalogue:
    """Supplies the item features that a request leaves missing, as the table does for a log in `prepare`."""

    def __init__(self, spec: Spec, items: pd.DataFrame) -> None:
        self._key, *features = spec.schema.features["items"].values()
        self._wires = {name: encoding.wire for name, encoding in spec.encodings["items"].items()}
        self._table = SideTable(items, "`items`", self._key, self._wires[self._key.name], spec.schema.time, spec.clock)
        self.resources = self._table.resources
        # Variables, since a graph's constants may not pass 2 GB. int64, which a GPU can gather.
        self.columns = {}
        for feature in self._table.offers(features):
            column = self._table.read(feature, self._wires[feature.name])
            pairs = (column.values, self._wires[feature.name].dtype), (column.places.astype("int64"), "int64")
            self.columns[feature.name] = [
                tf.Variable(each, False, name=CATALOGUE, dtype=dtype) for each, dtype in pairs
            ]

    def look_up(self, ids: tf.Tensor, times: tf.Tensor) -> dict[str, tf.Tensor]:
        rows = self._table.find(ids, times)
        with tf.name_scope(CATALOGUE):
            return {name: tf.gather(values, tf.gather(places, rows)) for name, (values, places) in self.columns.items()}

    def fill(self, sent: dict[str, tf.Tensor], times: tf.Tensor) -> dict[str, tf.Tensor]:
        filled = dict(sent)
        for name, values in self.look_up(sent[self._key.name], times).items():
            missing = self._wires[name].is_missing(sent[name])
            filled[name] = tf.where(missing[..., None] if self._wires[name].shape else missing, values, sent[name])
        return filled
