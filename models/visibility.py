"""What a model may see of a history."""

from typing import Any

import tensorflow as tf

from zoo.selection import milliseconds
from zoo.spec import Spec


def visible(history: dict[str, Any], spec: Spec, limit: int | None = None) -> dict[str, Any]:
    """The latest `limit` events, with their `mask`. Under a delay, feedback that has not `arrived` is missing."""
    history = tf.nest.map_structure(lambda each: each[:, :limit] if limit and len(each.shape) > 1 else each, history)
    history["mask"] = tf.range(tf.shape(history["age"], tf.int64)[1]) < history["length"][:, None]
    # A server pads with the events that it leaves out. Later ones have ages below 0, on which fadings divide by 0.
    history["age"] = tf.where(history["mask"], history["age"], tf.zeros_like(history["age"]))
    if delay := spec.schema.feedback_delay:
        history["arrived"] = history["age"] > milliseconds(delay)
        history["feedback"] = tf.where(history["arrived"][..., None], history["feedback"], -1.0)
    return history
