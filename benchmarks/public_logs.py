"""Takes each public log, untouched and with its tables, through `zoo compare` and on to gRPC.

python benchmarks/public_logs.py --out results
"""

import argparse
import subprocess
import sys
from pathlib import Path

from machine import PEERS, describe_machine
from served_scores import check_winner

import zoo

FOLDERS = {"kuairand": "kuairand-pure-late", "movielens": "ml-latest-small", "taobao": "taobao-userbehavior-head"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to `zoo compare`.")
    parser.add_argument("--out", type=Path, required=True)
    args, options = parser.parse_known_args()
    print(describe_machine())
    for name, folder in FOLDERS.items():
        data, results = PEERS.parent / "data" / folder, args.out / name
        print(f"\n{name}", flush=True)
        subprocess.run(
            [sys.executable, "-m", "zoo", "compare", data, "--schema", name, "--out", results, *options], check=True
        )
        print(check_winner(results, **zoo.SchemaFile.read(name).read_tables(data)), flush=True)


if __name__ == "__main__":
    main()
