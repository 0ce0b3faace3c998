"""Times `zoo score` on CSV logs of several sizes, with its peak memory.

python benchmarks/score_speed.py --rows 2000000 8000000
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import duckdb
from machine import describe_machine

COLUMNS = "--user user --item item --time time --label click --item-feature category"
LOG = """
    SELECT 'u' || hash(range) % ({rows} // 50) AS user, hash(range + 1) % 50000 AS item, 'c' || item % 200 AS category,
        1700000000 + range AS time, (hash(range + 2) % 5 = 0)::INT AS click
    FROM range({rows})
"""


def zoo(line: str, folder: str) -> tuple[float, float]:
    """The command's seconds and peak gigabytes."""
    start = time.perf_counter()
    command = subprocess.Popen([sys.executable, "-m", "zoo", *line.split()], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(command.pid, 0)
    if status:
        sys.exit(f"Failed: zoo {line}")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 8_000_000])
    args = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as folder:
        for rows in (50_000, *args.rows):
            duckdb.sql(LOG.format(rows=rows)).write_csv(str(Path(folder, f"{rows}.csv")))
        zoo(f"train 50000.csv {COLUMNS} --model pooling --history 20 --epochs 1 --out model.keras", folder)
        for rows in args.rows:
            seconds, gigabytes = zoo(f"score model.keras {rows}.csv --out {rows}.parquet", folder)
            print(f"{rows:,} rows: {seconds:.0f} s, {gigabytes:.1f} GB", flush=True)


if __name__ == "__main__":
    main()
