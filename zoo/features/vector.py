"""Pretrained embeddings."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from zoo.columns import factorize_lists, refuse
from zoo.features.base import Column, Encoding, Feature, Wire
from zoo.times import Clock

MAX_SIZE = 16_384


@dataclass(frozen=True)
class Vector(Feature):
    """Equally many numbers in each cell, as a list or as text. The model learns a projection of them.

    They are centred and scaled as in the training period. A missing vector counts as the mean one.
    """

    def wire(self, cells: pd.Series) -> Wire:
        size = next((len(vector) for vector in map(_parse, cells.dropna()) if len(vector)), 0)
        if not 1 <= size <= MAX_SIZE:
            raise ValueError(f"Column {self.column!r} has vectors of {size} numbers. Give it from 1 to {MAX_SIZE:,}.")
        return Wire("float32", (size,))

    def read(self, cells: pd.Series, wire: Wire) -> Column:
        codes, distinct = factorize_lists(cells)
        values = wire.missing(len(distinct) + 1)
        for code, vector in enumerate(map(_parse, distinct)):
            if vector.shape == wire.shape and np.isfinite(vector).all():
                values[code] = vector
            elif len(vector):
                problem = f"which is not {wire.shape[0]} finite numbers"
                refuse(cells, codes == code, problem, "Give each cell a whole vector, or leave it empty.")
        return Column(values, codes % len(values))

    def learn(self, training: Column, wire: Wire, clock: Clock) -> Encoding:
        counts = training.counts() * ~np.isnan(training.values[:, 0])
        if not counts.any():
            raise ValueError(f"Column {self.column!r} is empty in the training period. Leave it out of the schema.")
        vectors, shares = training.values[counts > 0], counts[counts > 0] / counts.sum()
        mean = np.einsum("v,vd->d", shares, vectors).astype(np.float32)
        spread = np.sqrt(shares @ np.square(vectors - mean).sum(axis=1, dtype=np.float64))
        return Standardisation(wire, mean, float(np.float32(1 / spread)) if spread else 1.0)


def _parse(cell: Any) -> np.ndarray:
    """What is not numbers becomes NaN."""
    if isinstance(cell, str) and re.search(r"\d[\s;|]+-?\d", cell):  # commas do not divide, so they are decimal
        cell = re.sub(r"(?<=\d),(?=\d)", ".", cell)
    try:
        return np.array(re.findall(r"[^\s,;|\[\]()]+", cell) if isinstance(cell, str) else cell, np.float32, ndmin=1)
    except TypeError, ValueError:
        return np.full(1, np.nan, np.float32)


@dataclass(frozen=True, eq=False, repr=False)
class Standardisation(Encoding):
    mean: np.ndarray
    scale: float

    @property
    def shape(self) -> tuple[int, ...]:
        return self.wire.shape

    def encode(self, raw: tf.Tensor) -> tf.Tensor:
        return tf.where(tf.math.is_finite(raw), (raw - self.mean) * self.scale, 0.0)
