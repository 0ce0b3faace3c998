"""Training under a `tf.distribute` strategy.

Every worker goes through the same batches, and each replica takes some of a batch's rows. So a step is the one that a
single device would take, and no worker can run out of data before another.
"""

import zlib
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from zoo.batch_plans import Batch

_WRITERS = keras.callbacks.CSVLogger, keras.callbacks.ModelCheckpoint, keras.callbacks.TensorBoard


def own_rows(batch: Batch) -> tuple[Batch, float]:
    """This replica's part of a batch, and its share of the rows. One that is left without gets a row of padding."""
    number, count = _place()
    if count == 1:
        return batch, 1.0
    rows = np.array_split(np.arange(batch[2].shape[0]), count)[number]
    with tf.device("CPU"):  # so that only those rows are copied to a GPU
        part = tf.nest.map_structure(
            lambda each: each[rows[0] : rows[-1] + 1] if len(rows) else tf.zeros_like(each[:1]), batch
        )
    return part, len(rows) / batch[2].shape[0]


def own_table_rows(gradients: list[tf.IndexedSlices]) -> tuple[list[tf.Tensor], list[tf.Tensor]]:
    """For each table, all replicas' ids and gradients for the rows that fall to this one.

    An optimiser joins the replicas' slices end to end, so it gets each row once only if no two of them name it.
    """
    (number, count), ids, slices = _place(), [], []
    for joined in tf.distribute.get_replica_context().all_reduce("SUM", gradients):
        own = tf.where(joined.indices % count == number)[:, 0]
        ids.append(tf.gather(joined.indices, own))
        slices.append(tf.gather(joined.values, own))
    return ids, slices


def shared_seed(strategy: tf.distribute.Strategy, seed: int, facts: str) -> int:
    """The first worker's seed, once all are known to have the same `facts`."""
    own = tf.constant([[seed, zlib.crc32(facts.encode())]], tf.int64)
    gathered = strategy.gather(strategy.experimental_distribute_values_from_function(lambda _: own), axis=0).numpy()
    if len(set(gathered[:, 1])) > 1:
        raise ValueError(
            "The workers have different data, arguments or backups. Give each the whole of the same prepared data, "
            "since `fit` divides each batch among them, and keep any backup on a disk that they share."
        )
    return int(gathered[0, 0])


def without_writing(callbacks: Any) -> list[keras.callbacks.Callback]:
    """For a worker other than the chief. It must still go back to the chief's backup."""
    return [
        _RestoreOnly(each) if isinstance(each, keras.callbacks.BackupAndRestore) else each
        for each in keras.tree.flatten(callbacks or [])
        if not isinstance(each, _WRITERS)
    ]


def require_one_worker(what: str) -> None:
    strategy = tf.distribute.get_strategy()
    if isinstance(strategy, tf.distribute.MultiWorkerMirroredStrategy):
        raise ValueError(f"Several workers cannot share {what}. Leave it out, or use fit with BackupAndRestore.")


class _RestoreOnly(keras.callbacks.Callback):
    def __init__(self, backup: keras.callbacks.BackupAndRestore) -> None:
        super().__init__()
        self._backup = backup

    def on_train_begin(self, logs: Any = None) -> None:
        self._backup.set_model(self.model)
        self._backup.on_train_begin(logs)


def _place() -> tuple[int, int]:
    """This replica's number, and how many there are."""
    context = tf.distribute.get_replica_context()
    if not context or context.num_replicas_in_sync == 1:
        return 0, 1
    return int(tf.get_static_value(context.replica_id_in_sync_group)), context.num_replicas_in_sync
