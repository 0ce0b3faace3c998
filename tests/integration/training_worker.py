"""Trains under a strategy, or without one, and records what came of it. `test_replicas.py` runs it.

python training_worker.py single|devices|workers PREPARED OUT
"""

import json
import sys
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

import zoo


def main():
    kind, prepared, out = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    if kind == "devices":
        tf.config.set_logical_device_configuration(
            tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 2
        )
    strategy = {
        "single": tf.distribute.get_strategy,
        "devices": lambda: tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]),
        "workers": tf.distribute.MultiWorkerMirroredStrategy,
    }[kind]()
    data, found = zoo.load(prepared), {}
    (files := out / "files").mkdir(parents=True)

    with strategy.scope():
        # Without what is random, or depends on the other rows of a replica's part.
        model = zoo.models.BST(data.spec, dim=8, hidden=(8,), id_dropout=0, next_item_weight=0)
    rng = np.random.default_rng(0)
    model.set_weights([rng.normal(0, 0.3, each.shape) for each in model.weights])
    with strategy.scope():
        model.compile(
            keras.optimizers.SGD(0.1, momentum=0.5), metrics=[keras.metrics.TruePositives(0.0, name="clicks")]
        )
    if model.is_chief:
        model.shuffle_seed = 0  # the other worker has its own, and must follow
    callbacks = [
        keras.callbacks.ModelCheckpoint(files / "best" / "model.keras"),
        keras.callbacks.CSVLogger(files / "curves.csv"),
        keras.callbacks.BackupAndRestore(files / "backup", delete_checkpoint=False),
    ]
    found["curves"] = model.fit(
        data.train, validation_data=data.valid, epochs=2, callbacks=callbacks, verbose=0
    ).history
    found["state"] = [each.numpy().tolist() for each in (*model.weights, *model.table_optimizer.variables)]
    found["scores"] = zoo.predict(model, data.test)["click"].tolist()
    model.save(files / "model.keras")

    if kind != "single":
        zoo.serving.export(model, files / "served")
        with strategy.scope():
            usual = zoo.models.DIN(data.spec, dim=8, hidden=(8,), activation="dice", dropout=0.1)
        usual.compile(jit_compile=kind == "devices")
        found["usual losses"] = usual.fit(zoo.load(prepared, batch_size=3).test, steps_per_epoch=4, verbose=0).history[
            "loss"
        ]
    if kind == "workers":
        try:
            model.fit(data.train if model.is_chief else data.valid, verbose=0)
        except ValueError as error:
            found["refusal"] = str(error)
    (out / "found.json").write_text(json.dumps(found))


if __name__ == "__main__":
    main()
