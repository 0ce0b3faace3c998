"""What the serving benchmarks share: a log, a request, and `zoo serve` in a process of its own."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import zoo

CANDIDATES, EVENTS = 500, 1000


def spec_and_request() -> tuple[zoo.Spec, dict]:
    """The simulated log has a text column among its item features, and histories keep their default length."""
    log, schema = zoo.datasets.simulate(users=300, items=2000)
    request = {
        "user": log.iloc[-1][list(schema.features["profile"])].to_dict(),
        "history": log[:EVENTS],
        "candidates": log[["item_id", "category"]].drop_duplicates()[:CANDIDATES],
        "time": log["timestamp"].max() + 1,
    }
    return zoo.prepare(log, schema).spec, request


@contextlib.contextmanager
def serving(base: Path) -> Iterator[str]:
    """The server's address."""
    command = [sys.executable, "-m", "zoo", "serve", base, "--port", "0", "--name", "ranker"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            server.terminate()
