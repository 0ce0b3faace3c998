"""Times one of our models as users meet it, and prints one JSON line. `speed.py` runs it beside the peers.

python benchmarks/time_model.py train BST --candidates 5
"""

import argparse
import json
import math
import os
import resource
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from workload import workload

import zoo
from zoo.batches import Batches
from zoo.serving import native
from zoo.serving.signature import SCORE, Signature

SIZES = {"dim": 64, "hidden": (256, 128, 64), "dropout": 0}
STEPS, SECONDS, UNTIMED = 200, 6, 3  # an epoch's steps, and how long to time those after the first few


class StepTimes(keras.callbacks.Callback):
    """The time from each step's end to the next one's, which includes the input pipeline."""

    def __init__(self) -> None:
        super().__init__()
        self.ends: list[float] = []

    def on_train_batch_end(self, batch: int, logs: object = None) -> None:
        self.ends.append(time.perf_counter())
        self.model.stop_training = len(self.ends) > 2 * UNTIMED and self.ends[-1] - self.ends[UNTIMED] > SECONDS


def train(model: zoo.models.Ranker, period: Batches) -> dict[str, float]:
    times, start = StepTimes(), time.perf_counter()
    model.fit(period, epochs=10, verbose=0, callbacks=[times])
    seconds = statistics.median(np.diff(times.ends[UNTIMED:]))
    return {
        "examples_per_second": len(period.rows) / len(period) / seconds,
        "first_step_seconds": times.ends[0] - start,
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024,
        "gigaflops": step_operations(model, period) / seconds / 1e9,
    }


def step_operations(model: zoo.models.Ranker, period: Batches) -> int:
    """The arithmetic in the matrix products of one forward and backward pass."""

    def gradients(inputs: dict, labels: dict) -> list:
        with tf.GradientTape() as tape:
            total = sum(map(tf.reduce_sum, model(inputs, labels=labels, training=True).values())) + sum(model.losses)
        return tape.gradient(total, model.trainable_weights)

    operations = 0
    for node in tf.function(gradients, autograph=False).get_concrete_function(*period[0][:2]).graph.get_operations():
        if node.type == "Einsum":
            names = node.get_attr("equation").decode().partition("->")[0].replace(",", "")
            sizes = [size for each in node.inputs for size in each.shape]
            operations += 2 * math.prod(dict(zip(names, sizes, strict=True)).values())
        elif node.type in ("MatMul", "BatchMatMulV2"):
            transposed = node.get_attr("transpose_a" if node.type == "MatMul" else "adj_x")
            operations += 2 * math.prod(node.outputs[0].shape) * node.inputs[0].shape[-2 if transposed else -1]
    return operations


def rate(call: Callable[[], object], period: Batches) -> float:
    """Examples a second in a whole call, after one that compiles."""
    call()
    start = time.perf_counter()
    call()
    return len(period.rows) / (time.perf_counter() - start)


def score(model: zoo.models.Ranker, log: pd.DataFrame, history: int, candidates: int) -> dict[str, float]:
    request = {"user": {"user": 0}, "history": log[log["user"] == 0][:history], "candidates": log[-candidates:]}
    raw = Signature.of(model.spec).encode(**request, time=log["time"].iloc[-1] + 1)
    with tempfile.TemporaryDirectory() as folder:
        version = zoo.serving.export(model, folder)
        del os.environ["TF_CPU_ALLOCATOR_USE_BFC"]  # which a stock server does not have
        result = native.run_natively(version, [(SCORE, raw.arrays)], repeat=max(10, 10**7 // (history * candidates)))
    seconds = statistics.median(result.replies[0].seconds[2:])
    return {"milliseconds": 1000 * seconds, "peak_megabytes": result.peak_megabytes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["train", "score"])
    parser.add_argument("model")
    parser.add_argument("--history", type=int, default=50)
    parser.add_argument("--items", type=int, default=10_000, help="also the number of users")
    parser.add_argument("--rows", type=int, default=512, help="examples a step, or candidates to score")
    parser.add_argument("--candidates", type=int, default=1, help="in each training request")
    parser.add_argument("--blocks", type=int)
    parser.add_argument("--arguments", type=json.loads, default={}, help="for the model, as JSON")
    parser.add_argument("--evaluate", action="store_true", help="also time evaluate and zoo.predict")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", ".*exact repeats")
    # Small steps get more of them, so that the period is as large a job as the others.
    steps = STEPS * max(1, 8 * 1024 // (args.rows * args.history))
    log, data = workload(args.history, args.items, args.rows, args.candidates, steps)
    arguments = SIZES | args.arguments | ({"blocks": args.blocks} if args.blocks else {})
    model = getattr(zoo.models, args.model)(data.spec, **arguments)
    figures = train(model, data.valid) if args.task == "train" else score(model, log, args.history, args.rows)
    if args.evaluate:
        figures["evaluate"] = rate(lambda: model.evaluate(data.valid, verbose=0), data.valid)
        figures["predict"] = rate(lambda: zoo.predict(model, data.valid), data.valid)
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
