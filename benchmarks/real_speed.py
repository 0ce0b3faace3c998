"""Times what a fit on a real task spends besides its steps, and how soon it is as good as the best neural peer.

python benchmarks/real_speed.py --out results --peer-python peers/bin/python
"""

import argparse
import itertools
import math
import re
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from machine import PEERS, describe_machine
from tasks import ROLES, TASKS, write_task

BEST_PEERS = {"kuairand": "deepctr din", "movielens-liked": "deepctr din", "movielens-next": "rechub bst"}


def prepare(file: Path):
    # Imported here, so that the import is timed as the peers' is, and leaves their environment alone.
    import zoo

    history = zoo.History(200, where=TASKS[file.stem])
    return zoo.prepare(zoo.read_log(file), zoo.Schema(**ROLES), history=history, split="split")


def overheads(file: Path, name: str) -> str:
    """Compilation is the first step of each shape, and the first validation less a later one."""
    import keras

    import zoo
    from zoo.buckets import row_cost

    data, ends = prepare(file), []
    period, model = data.train, getattr(zoo.models, name)(data.spec)
    _, first, counts = np.unique(period.requests, return_index=True, return_counts=True)
    shapes = [(*weights.shape, inputs["histories"]["history"]["age"].shape[1]) for inputs, _, weights in period]
    done = sum(rows * row_cost(events, candidates) for rows, candidates, events in shapes)
    padding = 1 - row_cost(period.history_lengths[first], counts).sum() / done

    def note(step: int, logs: dict) -> None:
        ends.append(time.perf_counter())
        model.stop_training = step > len(period) / min(map(shapes.count, set(shapes))) * 2

    start = time.perf_counter()
    model.fit(period, verbose=0, callbacks=[keras.callbacks.LambdaCallback(on_train_batch_end=note)])
    seconds = np.sort(np.diff([start, *ends]))[-len(period.shapes) :].sum()
    for sign in (1, -1):
        start = time.perf_counter()
        model.evaluate(data.valid, verbose=0)
        seconds += sign * (time.perf_counter() - start)
    return f"{len(period.shapes)} shapes, padding {padding:.0%} of the estimated work, {seconds:.0f} s compiling"


def reach(file: Path, name: str, target: float) -> float:
    """Seconds until the validation AUC reaches `target`."""
    start = time.perf_counter()
    import keras

    import zoo

    data = prepare(file)
    keras.utils.set_random_seed(0)
    model = getattr(zoo.models, name)(data.spec)
    stop = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda _, logs: setattr(model, "stop_training", logs["val_auc"] >= target)
    )
    model.fit(data.train, validation_data=data.valid, epochs=10, callbacks=[stop], verbose=0)
    return time.perf_counter() - start if model.stop_training else math.inf


def auc_at(file: Path, dtype: str) -> float:
    """BST's validation AUC after one epoch."""
    import keras

    import zoo

    data = prepare(file)
    keras.utils.set_random_seed(0)
    model = zoo.models.BST(data.spec, dtype=dtype)
    return model.fit(data.train, validation_data=data.valid, verbose=0).history["val_auc"][0]


def peers_best(python: Path, file: Path) -> tuple[float, float]:
    """The peer's best validation AUC, and the seconds until it was first reached."""
    start, command = time.perf_counter(), [python, PEERS / "quality.py", file, *BEST_PEERS[file.stem].split()]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as peer:
        found = (re.search(r"validation AUC (\S+)", line) for line in peer.stderr)
        epochs = [(float(match[1]), time.perf_counter() - start) for match in found if match]
    if peer.returncode:
        sys.exit(f"The peer failed: {command}")
    return max(epochs, key=lambda epoch: epoch[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--peer-python", type=Path, help="the interpreter that has the peers")
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--models", nargs="*", default=["BST", "CCFormer"], help="whose overheads to time")
    parser.add_argument("--dtypes", nargs="*", default=[], help="precisions whose AUC to compare")
    args = parser.parse_args()
    print(describe_machine())
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        files = [write_task(task, args.out) for task in args.tasks]
        for file, name in itertools.product(files, args.models):
            print(f"{file.stem}, {name}: {fresh.submit(overheads, file, name).result()}", flush=True)
        for file, dtype in itertools.product(files, args.dtypes):
            print(f"{file.stem}, {dtype}: AUC {fresh.submit(auc_at, file, dtype).result():.4f}", flush=True)
        for file in files if args.peer_python else []:
            auc, theirs = peers_best(args.peer_python, file)
            seconds = fresh.submit(reach, file, "BST", auc).result()
            print(
                f"{file.stem}: AUC {auc} takes {BEST_PEERS[file.stem]} {theirs:.0f} s, and BST {seconds:.0f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
