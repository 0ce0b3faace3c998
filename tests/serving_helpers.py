"""A request, and ways to send it, that the tests of serving share."""

import contextlib
import shutil
import time

import grpc
import pandas as pd
import tensorflow as tf
from helpers import START, random_log
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc

from zoo.serving import Client, Server
from zoo.serving.signature import Signature

LOG = random_log(0)
REQUEST = {
    "user": {"user": "ann", "tab": 1},
    "history": LOG[LOG["user"] == "ann"],
    "candidates": pd.DataFrame({"item": [3, 1, 999], "brand": ["a", None, "new"]}, index=["x", "y", "z"]),
    "time": START + 6000,
}


@contextlib.contextmanager
def serve(path, **options):
    with Server(path, port=0, **options) as server, Client(server.address, server.name) as client:
        yield client


def assert_same(actual, expected):
    pd.testing.assert_frame_equal(actual, expected, atol=1e-5, rtol=0)


def raw(model, **changes):
    return Signature.of(model.spec).encode(**REQUEST | changes).arrays


def stock_request(arrays, output_filter=(), **spec):
    inputs = {name: tf.make_tensor_proto(array) for name, array in arrays.items()}
    return predict_pb2.PredictRequest(model_spec={"name": "ranker", **spec}, inputs=inputs, output_filter=output_filter)


def stock_predict(address, request):
    with grpc.insecure_channel(address) as channel:
        return prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, timeout=60)


def place(version, target, without=()):
    """Copies a version so that it appears whole, apart from what is left out."""
    target.parent.mkdir(exist_ok=True)
    shutil.copytree(version, draft := target.with_name("draft"), ignore=shutil.ignore_patterns(*without))
    return draft.rename(target)


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < deadline, "It never came true."
        time.sleep(0.02)
    return result
