"""Trains a retriever, which finds the candidates that a ranker then orders."""

import importlib.util
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from zoo.arguments import require_count
from zoo.batches import DEFAULT_BATCH_SIZE
from zoo.data import Data, require_data
from zoo.models.two_tower import TwoTower
from zoo.periods import PERIODS
from zoo.prepared_folder import write_description
from zoo.selection import has_any
from zoo.shard_files import shard_bytes, write_shards

__all__ = ["TwoTower", "train"]

JOB, WEIGHTS = "job.json", "retriever.weights.h5"


def train(
    data: Data,
    *,
    label: str | None = None,
    epochs: int = 30,
    batch_size: int = DEFAULT_BATCH_SIZE,
    verbose: bool = True,
    **arguments: Any,
) -> TwoTower:
    """Trains two towers with TensorFlow Recommenders, until the validation loss stops falling.

    That library needs legacy Keras, so it runs in a process of its own.

    Args:
        data: The same as the ranker's.
        label: Learn to retrieve the rows with this label. Left out, any yes-or-no label will do.
        epochs: The most epochs.
        batch_size: Each row's item must be told from the others in its batch.
        verbose: Print each epoch's losses.
        **arguments: Those of `TwoTower`.

    Returns:
        The best epoch's model, for `zoo.serving.export(model, path, items=...)`.
    """
    require_data(data)
    require_count("epochs", epochs)
    require_count("batch_size", batch_size)
    names, binary = list(data.spec.targets), data.spec.schema.binary
    if label is not None and label not in (choices := [names[place] for place in binary]):
        raise ValueError(f"`label` must be one of the yes-or-no labels, {choices}. Received: {label=}")
    if not all(map(importlib.util.find_spec, ("tensorflow_recommenders", "tf_keras"))):
        raise ImportError("Retrieval needs TensorFlow Recommenders. Install RankZoo with its `retrieval` extra.")
    model = TwoTower(data.spec, **arguments)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _write_positives(data, binary if label is None else [names.index(label)], batch_size, folder)
        job = {"arguments": model.arguments(), "epochs": epochs, "seed": random.getrandbits(31)}
        (folder / JOB).write_text(json.dumps(job, default=np.generic.item))
        _run(folder, verbose)
        model.load_weights(folder / WEIGHTS)
    return model


def _write_positives(data: Data, labels: list[int], batch_size: int, folder: Path) -> None:
    """As a prepared folder, in which the other rows serve as history alone."""
    sizes = np.zeros(len(PERIODS), np.int64)

    def encoded(shard: Any) -> tuple[bytes, int]:
        rows = shard.rows
        wanted = rows.scored & ~rows.drawn & ~rows.blank & (has_any(rows.labels.T, labels) if labels else True)
        sizes[:] += np.bincount(rows.period[wanted], minlength=len(PERIODS))
        return shard_bytes(rows.replace(scored=wanted), shard.columns), 0

    count, _ = write_shards(folder, map(encoded, data.shards))
    if not sizes[:2].all():
        raise ValueError(
            f"The {PERIODS[sizes.argmin()]} period has no positive row to retrieve. Change `label` or `split`."
        )
    write_description(folder, data.spec, rows=len(data.index), shards=count, batch_size=batch_size, repeats=0)


def _run(folder: Path, verbose: bool) -> None:
    command = [sys.executable, "-P", "-u", "-m", "zoo.retrieval_process", str(folder)]
    environment = os.environ | {"TF_USE_LEGACY_KERAS": "1", "TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    if not all(map(tf.config.experimental.get_memory_growth, tf.config.get_visible_devices("GPU"))):
        environment["CUDA_VISIBLE_DEVICES"] = "-1"  # this process has taken all their memory
    with (
        (folder / "errors").open("w+", errors="replace") as errors,
        subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=errors, text=True) as process,
    ):
        try:
            for line in process.stdout or ():  # through `print`, so that a notebook shows it
                if verbose:
                    print(line, end="", flush=True)
        except BaseException:  # such as a notebook's interrupt, which does not reach the process
            process.kill()
            raise
        if process.wait():
            errors.seek(0)
            raise RuntimeError(f"The retriever's training failed:\n{errors.read()[-3000:]}")
