"""Measures what int8 tables cost in test AUC and save in size, for the BST that `accuracy.py` left in --out.

python benchmarks/int8_tables.py --out results
"""

import argparse
import tempfile
from pathlib import Path

import keras
import numpy as np
from tasks import TASKS, write_task

import zoo
import zoo.models
from zoo.batches import Batches
from zoo.metrics import auc
from zoo.models.tables import substituted
from zoo.serving.int8_tables import int8_tables


def measure(file: Path, test: Batches, int8: bool) -> tuple[np.ndarray, float]:
    """The scores through the look-ups that the export has, and the megabytes of its weights."""
    model = keras.models.load_model(file)  # afresh, since a model keeps its traces
    with substituted(int8_tables(model) if int8 else {}):
        scores = model.predict(test, verbose=0)["click"]
    with tempfile.TemporaryDirectory() as folder:
        version = zoo.serving.export(model, folder, int8=int8)
        return scores, sum(each.stat().st_size for each in version.glob("variables/*")) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    args = parser.parse_args()
    for task in args.tasks:
        file = args.out / task / "bst.keras"
        spec = keras.models.load_model(file, compile=False).spec
        test = zoo.prepare(zoo.read_log(write_task(task, args.out)), spec.schema, spec=spec, split="split").test
        (exact, full), (rounded, small) = (measure(file, test, int8) for int8 in (False, True))
        before, after = (auc(test.labels["click"].to_numpy(), scores) for scores in (exact, rounded))
        print(
            f"{task}: AUC {before:.5f} to {after:.5f}, scores moved by at most {np.abs(exact - rounded).max():.4f}, "
            f"weights {full:.2f} to {small:.2f} MB",
            flush=True,
        )


if __name__ == "__main__":
    main()
