"""Several categories in one cell."""

import ast
import contextlib
import json
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from zoo.arguments import require_count
from zoo.columns import factorize_lists, refuse
from zoo.features.base import PADDING, UNKNOWN, Column, Encoding, Wire
from zoo.features.category import Category, Vocabulary
from zoo.features.ids import as_string
from zoo.times import Clock

MAX_TAGS = 1000
JOINER = "|"


@dataclass(frozen=True)
class Tags(Category):
    """A set of categories, as a list or as text. Its embedding is the mean of theirs.

    Args:
        column: The column's name.
        min_count: As for `Category`.
        max_size: As for `Category`.
        separator: What divides tags in text. Left out, each of `|`, `,` and `;` does.
        keep: A model reads at most this many of a cell's tags, the most frequent.
    """

    separator: str | None = None
    keep: int = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        require_count("keep", self.keep, MAX_TAGS)

    def wire(self, cells: pd.Series) -> Wire:
        return Wire("string")

    def read(self, cells: pd.Series, wire: Wire) -> Column:
        codes, distinct = factorize_lists(cells)
        joined = []
        for code, cell in enumerate(distinct):
            if len(tags := self._split(cell)) > MAX_TAGS:
                refuse(cells, codes == code, f"which is over {MAX_TAGS:,} tags", "Keep the ones that matter most.")
            joined.append(JOINER.join(sorted({_spell(tag) for tag in tags} - {""})))
        return Column(np.array([*joined, ""], object), codes % (len(joined) + 1))

    def learn(self, training: Column, wire: Wire, clock: Clock) -> Encoding:
        most = max(cell.count(JOINER) + 1 for cell in training.values[training.counts() > 0])
        return TagVocabulary(wire, self.frequent(training), min(most, self.keep))

    def frequent(self, column: Column) -> np.ndarray:
        cells = pd.DataFrame({"tag": column.values, "count": column.counts()}).query("count > 0")
        cells["tag"] = cells["tag"].str.split(JOINER, regex=False)
        return self._most_frequent(cells.explode("tag").set_index("tag")["count"])

    def _split(self, cell: Any) -> list[Any]:
        if pd.api.types.is_list_like(cell):
            return list(cell)
        if not isinstance(cell, str):
            return [cell]
        if cell.startswith("[") and cell.endswith("]"):  # a list that went through a text file
            with contextlib.suppress(ValueError, RecursionError):
                return json.loads(cell)
            with contextlib.suppress(ValueError, SyntaxError, RecursionError):  # as Python prints it, or NumPy
                return list(ast.literal_eval(re.sub(r"(?<=')\s+(?=')" if "'" in cell else r"(?<=\d)\s+", ", ", cell)))
            cell = cell[1:-1]
        return re.split(re.escape(self.separator) if self.separator else "[|,;]", cell, maxsplit=MAX_TAGS)


def _spell(tag: Any) -> str:
    return "" if pd.isna(tag) is True else as_string(tag).strip().replace(JOINER, "¦")


@dataclass(frozen=True, eq=False, repr=False)
class TagVocabulary(Vocabulary):
    """Encodes `a|b|c` as `width` rows: known tags from frequent to rare, then unknown ones, then padding."""

    width: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.width,)

    def encode(self, raw: tf.Tensor) -> tf.Tensor:
        # Not `tf.strings.split`, whose ragged result a GPU would leave to the host.
        places, tags, shape = tf.raw_ops.StringSplitV2(input=tf.reshape(raw, [-1]), sep=JOINER, maxsplit=MAX_TAGS)
        rows = super().encode(tags)
        unknown, padding = np.int64(self.rows), np.int64(self.rows + 1)  # so that they sort last
        below_padding = padding - tf.where(rows == UNKNOWN, unknown, rows)
        rows = (
            padding
            - tf.math.top_k(tf.scatter_nd(places, below_padding, tf.add(shape, [0, self.width])), self.width).values
        )
        rows = tf.where(rows == padding, np.int64(PADDING), tf.where(rows == unknown, np.int64(UNKNOWN), rows))
        return tf.reshape(rows, [*tf.unstack(tf.shape(raw)), self.width])
