"""Embedding tables in a quarter of the bytes."""

import functools

import numpy as np
import tensorflow as tf

from zoo.models import Ranker
from zoo.models.tables import LookUps

_MIN_WIDTH = 4  # a narrower row would save little beside its scale


def int8_tables(model: Ranker) -> LookUps:
    """Each row as int8 values and one float32 scale, so that a value is off by at most 1/254 of its row's largest."""
    look_ups = {}
    for number, table in enumerate(model.tables.embeddings):
        if table.shape[1] >= _MIN_WIDTH:
            rows = table.numpy()
            scales = np.maximum(np.abs(rows).max(axis=1, keepdims=True), np.finfo(np.float32).eps) / 127
            stored = (
                tf.Variable(each, False, name=table.name) for each in (np.rint(rows / scales).astype(np.int8), scales)
            )
            look_ups[number] = functools.partial(_look_up, *stored)
    return look_ups


def _look_up(values: tf.Variable, scales: tf.Variable, ids: tf.Tensor) -> tf.Tensor:
    return tf.cast(tf.gather(values, ids), tf.float32) * tf.gather(scales, ids)
