"""Times `zoo prepare` on a large Parquet log, and compares training from a prepared folder with training in memory.

python benchmarks/large_log.py --out results --events 100000000
"""

import argparse
import tempfile
import time
from pathlib import Path

import duckdb
import keras
from machine import describe_machine
from made_up_log import COLUMNS, LOG, run_zoo
from tasks import ROLES, write_task

import zoo

TIMED_EPOCHS = 2
GIANT = 1_000_000  # events of one user


def time_preparation(events: int, folder: Path) -> None:
    giant = f"CASE WHEN time % {max(events // GIANT, 2)} = 0 THEN 'giant' ELSE user END AS user"
    log = duckdb.sql(f"SELECT * REPLACE ({giant}) FROM ({LOG.format(rows=events)})")
    log.write_parquet(str(folder / "log.parquet"))
    seconds, gigabytes = run_zoo(f"prepare log.parquet {COLUMNS} --out data", folder)
    size = sum(file.stat().st_size for file in folder.glob("data/*")) / 1e9
    print(f"{events:,} events: {seconds:.0f} s, {gigabytes:.1f} GB of memory, {size:.1f} GB on disk", flush=True)


def compare_training(file: Path, folder: Path, seeds: int) -> None:
    """With more shards than are shuffled together or cached. The first epoch, which traces, is not timed."""
    schema = zoo.Schema(**ROLES)
    held = zoo.prepare(zoo.read_log(file), schema, split="split")
    stored = zoo.prepare_on_disk(file, schema, folder / "task", split="split", rows_in_memory=held.train.size // 12)
    sources = {"in memory": held, "from the folder": stored}
    for seed in range(seeds):
        models, aucs, seconds = {}, {}, dict.fromkeys(sources, 0.0)
        for name, data in sources.items():
            keras.utils.set_random_seed(seed)
            models[name] = zoo.models.BST(data.spec)
            aucs[name] = models[name].fit(data.train, validation_data=data.valid, verbose=0).history["val_auc"][0]
        for name, data in [*sources.items()] * TIMED_EPOCHS:  # in turns, since the machine's speed drifts
            start = time.perf_counter()
            models[name].fit(data.train, verbose=0)
            seconds[name] += time.perf_counter() - start
        for name in sources:
            rate = TIMED_EPOCHS * held.train.size / seconds[name]
            print(
                f"Seed {seed}, {name}: AUC {aucs[name]:.4f} after an epoch, {rate:,.0f} examples a second", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--events", type=int, nargs="*", default=[100_000_000])
    parser.add_argument("--task", choices=["kuairand", "movielens-liked"], default="kuairand")
    parser.add_argument("--seeds", type=int, default=2)
    args = parser.parse_args()
    print(describe_machine())
    for events in args.events:
        with tempfile.TemporaryDirectory() as folder:
            time_preparation(events, Path(folder))
    with tempfile.TemporaryDirectory() as folder:
        compare_training(write_task(args.task, args.out), Path(folder), args.seeds)


if __name__ == "__main__":
    main()
