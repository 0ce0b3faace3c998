"""Eight clients call `zoo serve` for a minute, through five version swaps and one corrupt version.

python benchmarks/version_swaps.py
"""

import collections
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from machine import describe_machine
from serving_setup import serving, spec_and_request

import zoo

CLIENTS, SECONDS, CORRUPT = 8, 60, 4
ARRIVALS = {number: 8 * (number - 1) for number in range(2, 8)}  # in seconds


def export_versions(folder: Path, spec: zoo.Spec, request: dict) -> dict[int, pd.DataFrame]:
    """Each has its own weights. Returns the Keras model's scores for each sound one."""
    expected = {}
    for number in (1, *ARRIVALS):
        model = zoo.models.BST(spec)
        rng = np.random.default_rng(number)
        model.set_weights([weight + rng.normal(0, 0.05, weight.shape) for weight in model.get_weights()])
        version = zoo.serving.export(model, folder)
        if number == CORRUPT:
            (weights,) = version.glob("variables/*.data-*")
            weights.write_bytes(weights.read_bytes()[::-1])
        else:
            expected[number] = zoo.score(model, **request)
    return expected


def call(
    address: str, request: dict, expected: dict[int, pd.DataFrame], start: float
) -> list[tuple[float, float, str]]:
    """Each call's start, duration and outcome. Retries are off, since they would hide a failure."""
    calls = []
    with zoo.serving.Client(address, "ranker", retries=0) as client:
        while (begun := time.monotonic()) < start + SECONDS:
            try:
                scores = client.score(**request)
                version = scores.attrs["version"]
                right = np.allclose(scores.to_numpy(), expected[version].to_numpy(), rtol=0, atol=1e-5)
                outcome = f"version {version}" if right else "FAILED: wrong scores"
            except Exception as error:
                outcome = f"FAILED: {error!r}"
            calls.append((begun - start, time.monotonic() - begun, outcome))
    return calls


def main() -> None:
    print(describe_machine())
    spec, request = spec_and_request()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(CLIENTS) as pool:
        waiting, base = Path(scratch, "waiting"), Path(scratch, "served")
        expected = export_versions(waiting, spec, request)
        shutil.copytree(waiting / "1", base / "1")
        with serving(base) as address:
            start = time.monotonic()
            clients = [pool.submit(call, address, request, expected, start) for _ in range(CLIENTS)]
            for number, arrival in ARRIVALS.items():
                time.sleep(start + arrival - time.monotonic())
                (waiting / str(number)).rename(base / str(number))
            calls = pd.DataFrame(
                [each for client in clients for each in client.result()], columns=["at", "took", "outcome"]
            )
    outcomes = collections.Counter(calls["outcome"])
    print(f"{len(calls):,} calls: {dict(sorted(outcomes.items()))}")
    for title, took in calls["took"].groupby(np.where(calls["at"] < ARRIVALS[2], "Before the swaps", "During them")):
        print(f"{title}: median {1000 * took.median():.0f} ms, p99 {1000 * took.quantile(0.99):.0f} ms")
    sys.exit(set(outcomes) != {f"version {number}" for number in expected})


if __name__ == "__main__":
    main()
