"""Times each model behind `zoo serve`, beside the same export's graph alone in the C++ runtime.

python benchmarks/serving_speed.py
"""

import argparse
import contextlib
import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np
import pandas as pd
from machine import describe_machine
from serving_setup import serving, spec_and_request
from tensorflow_serving.apis import get_model_status_pb2, model_service_pb2_grpc

import zoo
from zoo.serving import native
from zoo.serving.messages import predict_request
from zoo.serving.signature import SCORE, Signature

MODELS = "Pooling", "WideDeep", "BST", "DIN", "BSTDIN", "GRU", "CCFormer", "HSTU"
ROUNDS, CALLS, CLIENTS = 4, 100, 8


def milliseconds(call: Callable[[], object], count: int) -> list[float]:
    ends = [time.perf_counter()]
    for _ in range(count):
        call()
        ends.append(time.perf_counter())
    return list(1000 * np.diff(ends))


def time_encoding(signature: Signature, request: dict) -> None:
    tables = {"history": request["history"][["item_id", "category", "timestamp", *signature.schema.targets]]}
    tables["candidates"] = request["candidates"]
    for form, orient in (("DataFrames", None), ("dicts of lists", "list"), ("lists of dicts", "records")):
        given = request | {part: table.to_dict(orient) for part, table in tables.items() if orient}
        times = milliseconds(
            lambda given=given: predict_request(signature.encode(**given).arrays).SerializeToString(), 2000
        )
        print(f"Checking, encoding and serialising {form}: {np.median(times):.2f} ms", flush=True)


def time_version(version: Path, client: zoo.serving.Client, signature: Signature, request: dict) -> dict[str, float]:
    """The graph and the client take turns, since the machine's speed drifts."""
    graph, served, bare = [], [], []
    status = model_service_pb2_grpc.ModelServiceStub(grpc.insecure_channel(client.address)).GetModelStatus
    question = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": client.model})
    for _ in range(ROUNDS):
        (reply,) = native.run_natively(version, [(SCORE, signature.encode(**request).arrays)], CALLS).replies
        graph += [1000 * seconds for seconds in reply.seconds[5:]]
        served += milliseconds(lambda: client.score(**request), CALLS)
        bare += milliseconds(lambda: status(question), CALLS)
    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(lambda _: client.score(**request), range(2 * CALLS)))
    return {
        "graph": np.median(graph),
        "median": np.median(served),
        "added": np.median(served) - np.median(graph),
        "empty call": np.median(bare),
        "p99": np.percentile(served, 99),
        "a second": 2 * CALLS / (time.perf_counter() - start),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="*", choices=MODELS, default=MODELS)
    args = parser.parse_args()
    print(describe_machine())
    os.environ["TF_CPU_ALLOCATOR_USE_BFC"] = "false"  # on both sides, since a stock server has no pooled allocator
    spec, request = spec_and_request()
    signature, figures, client = Signature.of(spec), {}, None
    time_encoding(signature, request)
    with tempfile.TemporaryDirectory() as base, contextlib.ExitStack() as stack:
        for name in args.models:
            version = zoo.serving.export(getattr(zoo.models, name)(spec), base)
            client = client or zoo.serving.Client(stack.enter_context(serving(Path(base))), "ranker")
            while client.wait_until_ready() != int(version.name):
                time.sleep(0.5)
            figures[name] = time_version(version, client, signature, request)
    print(pd.DataFrame(figures).T.round(1))


if __name__ == "__main__":
    main()
