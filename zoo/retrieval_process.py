"""The process in which `zoo.retrieval.train` runs TensorFlow Recommenders.

Only its task is on legacy Keras, and has no weights. The towers are Keras 3, so their weights load anywhere.
"""

import json
import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tensorflow_recommenders as tfrs

from zoo.batches import Batches
from zoo.data import Data
from zoo.layers.arguments import Tensor
from zoo.models.two_tower import TwoTower
from zoo.prepared_folder import load
from zoo.retrieval import JOB, WEIGHTS

_PATIENCE = 2


def main(folder: Path) -> None:
    data, job = load(folder), json.loads((folder / JOB).read_text())
    keras.utils.set_random_seed(job["seed"])
    # The task needs AutoGraph, which our own steps do without.
    task = tf.function(tfrs.tasks.Retrieval(remove_accidental_hits=True))
    shares = tf.constant(_item_shares(data))

    class Trainable(TwoTower):
        def _total_loss(self, labels: Any, outputs: Any, weights: Tensor) -> Tensor:
            slots, width = outputs["candidates"].shape[1:]
            ids, weights = tf.reshape(outputs["ids"], [-1]), tf.reshape(weights, [-1])
            total = task(
                tf.repeat(outputs["requests"], slots, axis=0),
                tf.reshape(outputs["candidates"], [-1, width]),
                sample_weight=weights,
                # Popular items are rivals more often, and would otherwise be pushed down for it.
                candidate_sampling_probability=tf.gather(shares, ids),
                candidate_ids=ids,
                score_mask=(weights > 0)[None],
                compute_metrics=False,
            )
            count = tf.reduce_sum(weights)
            self._loss_tracker.update_state(tf.math.divide_no_nan(total, count), sample_weight=count)
            return total

        def measure_batch(self, batch: Any) -> Any:
            return self._total_loss(None, self(batch[0], training=False), batch[2])

        def evaluate(self, x: Batches, **options: Any) -> dict[str, float]:
            self.reset_metrics()
            for batch in x:
                self.traced_for(self.measure_batch, x, 1)(batch)
            return {"loss": float(self._loss_tracker.result())}

    def report(epoch: int, logs: dict[str, float]) -> None:
        print(f"Retriever, epoch {epoch + 1}: loss {logs['loss']:.4f}, val_loss {logs['val_loss']:.4f}")

    model = Trainable(data.spec, **job["arguments"])
    stopping = keras.callbacks.EarlyStopping(patience=_PATIENCE, restore_best_weights=True)
    callbacks = [stopping, keras.callbacks.LambdaCallback(on_epoch_end=report)]
    model.fit(data.train, validation_data=data.valid, epochs=job["epochs"], callbacks=callbacks, verbose=0)
    model.save_weights(folder / WEIGHTS)


def _item_shares(data: Data) -> np.ndarray:
    """How often each row of the item table is a training example, relative to the most frequent."""
    name = data.spec.schema.item_id.name
    counts = np.ones(data.spec.encodings["items"][name].rows)
    for shard in data.shards:
        examples = shard.rows.scored & (shard.rows.period == 0)
        counts += np.bincount(shard.columns["candidates"][name][examples], minlength=len(counts))
    return (counts / counts.max()).astype(np.float32)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
