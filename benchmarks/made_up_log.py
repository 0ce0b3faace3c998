"""A random log of any size, as SQL for DuckDB, and a way to time a command on it."""

import os
import subprocess
import sys
import time
from pathlib import Path

COLUMNS = "--user user --item item --time time --label click --item-feature category"
LOG = """
    SELECT 'u' || hash(range) % ({rows} // 50) AS user, hash(range + 1) % 50000 AS item, 'c' || item % 200 AS category,
        1700000000 + range AS time, (hash(range + 2) % 5 = 0)::INT AS click
    FROM range({rows})
"""


def run_zoo(line: str, folder: str | Path) -> tuple[float, float]:
    """The command's seconds and peak gigabytes."""
    start = time.perf_counter()
    command = subprocess.Popen([sys.executable, "-m", "zoo", *line.split()], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(command.pid, 0)
    if status:
        sys.exit(f"Failed: zoo {line}")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20
