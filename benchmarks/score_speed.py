"""Times `zoo score` on CSV logs of several sizes, with its peak memory.

python benchmarks/score_speed.py --rows 2000000 8000000
"""

import argparse
import tempfile
from pathlib import Path

import duckdb
from machine import describe_machine
from made_up_log import COLUMNS, LOG, run_zoo


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 8_000_000])
    args = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as folder:
        for rows in (50_000, *args.rows):
            duckdb.sql(LOG.format(rows=rows)).write_csv(str(Path(folder, f"{rows}.csv")))
        run_zoo(f"train 50000.csv {COLUMNS} --model pooling --history 20 --epochs 1 --out model.keras", folder)
        for rows in args.rows:
            seconds, gigabytes = run_zoo(f"score model.keras {rows}.csv --out {rows}.parquet", folder)
            print(f"{rows:,} rows: {seconds:.0f} s, {gigabytes:.1f} GB", flush=True)


if __name__ == "__main__":
    main()
