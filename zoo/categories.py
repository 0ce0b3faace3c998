"""Categorical values: from the log's spelling to the signature's, and from there to a table's row."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import tensorflow as tf
from pandas.api import types

from zoo.columns import refuse

Kind = Literal["int64", "string"]

PADDING, UNKNOWN, FIRST_ID = 0, 1, 2
MISSING: dict[Kind, Any] = {"int64": np.iinfo(np.int64).min, "string": ""}
# Stands for a value such as "guest" in a column of integers. No vocabulary holds it.
_NOT_AN_INTEGER = np.iinfo(np.int64).min + 1
_INTEGER = re.compile(r"0|-?[1-9]\d{0,18}")


def kind_of(column: pd.Series) -> Kind:
    """Whether a column's values travel as int64 or as strings."""
    values = _factorize(column)[1]
    fits = types.is_numeric_dtype(values) and not (values.dtype == np.uint64 and values.max() >= 2**63)
    return "int64" if fits else "string"


def read_category(column: pd.Series, kind: Kind) -> tuple[np.ndarray, np.ndarray]:
    """The column's distinct values as the signature takes them, sorted, and each row's place among them."""
    codes, values = _factorize(column)
    if types.is_float_dtype(values):
        _require_whole(column, codes, values.to_numpy())
        values = values.astype(np.int64)
    spelled = _as_integers(values) if kind == "int64" else _as_strings(values)
    if (codes < 0).any():
        spelled = np.append(spelled, np.array([MISSING[kind]], spelled.dtype))  # where code -1 points
    places, merged = pd.factorize(pd.Series(spelled), sort=True)
    return merged.to_numpy(spelled.dtype), places[codes]


def spell(column: pd.Series, kind: Kind) -> np.ndarray:
    """Each row's value as the signature takes it."""
    if kind == "int64" and column.dtype == np.int64:
        return column.to_numpy()
    distinct, places = read_category(column, kind)
    return distinct[places]


def _factorize(column: pd.Series) -> tuple[np.ndarray, pd.Series]:
    """Each row's code, -1 if it is missing, and the distinct values in a plain dtype."""
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError):
        several = column.map(types.is_list_like)
        refuse(column, several, "which is several values, not one category", "Keep one value in each cell.")
        raise
    values = pd.Series(distinct)
    plain = values.dtype == np.int64 or isinstance(values.dtype, pd.StringDtype)
    return codes, values if plain else values.astype(object).infer_objects()


def _require_whole(column: pd.Series, codes: np.ndarray, values: np.ndarray) -> None:
    def rows(faulty: np.ndarray) -> np.ndarray:
        return np.append(faulty, False)[codes]

    remedy = "Put it into ranges first, for example with pd.qcut, or convert it to strings."
    refuse(column, rows(values != np.round(values)), "which is a fraction, not a category", remedy)
    exact = 2**24 if column.dtype == np.float32 else 2**53
    remedy = "Read the column as strings or as 'Int64', or with zoo.read_log."
    refuse(column, rows(np.abs(values) >= exact), "a float too large to tell ids apart", remedy)


def _as_integers(values: pd.Series) -> np.ndarray:
    if values.dtype in (np.int64, bool):
        return values.to_numpy(np.int64)
    return np.array([_integer(text) for text in _as_strings(values)], np.int64)


def _integer(text: str) -> int:
    if _INTEGER.fullmatch(text) and abs(int(text)) < 2**63:
        return int(text)
    return {"": MISSING["int64"], "false": 0, "true": 1}.get(text.lower(), _NOT_AN_INTEGER)


def _as_strings(values: pd.Series) -> np.ndarray:
    if values.dtype == object:  # mixed types, among which 7, 7.0 and "7" are one id
        values = values.map(lambda value: int(value) if isinstance(value, float) and value.is_integer() else value)
    return values.astype(str).to_numpy(object)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The values of one column that have a row of their own. Row 0 pads and row 1 is for all other values."""

    values: np.ndarray

    @classmethod
    def learn(cls, distinct: np.ndarray, places: np.ndarray) -> Vocabulary:
        """From the training rows, as `read_category` gives them. Frequent values come first, for the CPU's cache."""
        counts = np.bincount(places, minlength=len(distinct))
        return cls(distinct[np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]])

    @property
    def kind(self) -> Kind:
        return "int64" if self.values.dtype == np.int64 else "string"

    @property
    def rows(self) -> int:
        return FIRST_ID + len(self.values)

    def lookup(self) -> tf.lookup.StaticHashTable:
        """The table from values to rows, which both preparation and the export run."""
        rows = tf.range(FIRST_ID, self.rows, dtype=tf.int64)
        return tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(tf.constant(self.values, self.kind), rows), UNKNOWN
        )

    def get_config(self) -> dict[str, Any]:
        return {"kind": self.kind, "values": self.values.tolist()}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Vocabulary:
        return cls(np.array(config["values"], np.int64 if config["kind"] == "int64" else object))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.kind == other.kind and np.array_equal(self.values, other.values)

    def __repr__(self) -> str:
        return f"Vocabulary({len(self.values):,} {self.kind} values)"
