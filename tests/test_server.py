"""The embedded server, mostly through the stock stubs."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tensorflow as tf
from helpers import RANDOM_SPLIT, SCHEMA, randomise, small
from serving_helpers import LOG, REQUEST, assert_same, place, raw, serve, stock_predict, stock_request, wait_for
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    prediction_service_pb2_grpc,
)

import zoo
from zoo.serving import Client, Server, export
from zoo.serving.loaded_version import LoadedVersion


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    """A version with another schema, and its scores."""
    model = randomise(small(zoo.models.Pooling, zoo.prepare(LOG, SCHEMA, split=RANDOM_SPLIT).spec))
    return export(model, tmp_path_factory.mktemp("other")), zoo.score(model, **REQUEST)


def statuses(address, **spec):
    with grpc.insecure_channel(address) as channel:
        question = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "ranker", **spec})
        found = model_service_pb2_grpc.ModelServiceStub(channel).GetModelStatus(question).model_version_status
    return {each.version: (each.State.Name(each.state), bool(each.status.error_code)) for each in found}


def code_of(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    return caught.value.code().name


def test_listens_on_loopback_and_refuses_a_port_in_use(server, other):
    host, port = server.address.split(":")
    assert host == "127.0.0.1"
    with pytest.raises(OSError, match=f"Cannot listen on {server.address}"):
        Server(other[0].parent, port=int(port))


def test_answers_the_stock_stubs(served_model, server):
    reply = stock_predict(server.address, stock_request(raw(served_model), output_filter=["like"]))
    assert (list(reply.outputs), reply.model_spec.version.value) == (["like"], 1)
    np.testing.assert_allclose(reply.outputs["like"].float_val, zoo.score(served_model, **REQUEST)["like"], atol=1e-5)

    reply = stock_predict(server.address, stock_request({"rows": np.zeros(3, np.int64)}, signature_name="describe"))
    assert [b"brand" in text for text in reply.outputs["schema"].string_val] == [True] * 3

    with grpc.insecure_channel(server.address) as channel:
        describe = prediction_service_pb2_grpc.PredictionServiceStub(channel).GetModelMetadata
        question = get_model_metadata_pb2.GetModelMetadataRequest(model_spec={"name": "ranker"})
        assert code_of(describe, question) == "INVALID_ARGUMENT"
        question.metadata_field.append("signature_def")
        packed = describe(question).metadata["signature_def"].value
    signatures = get_model_metadata_pb2.SignatureDefMap.FromString(packed).signature_def
    assert set(signatures["serving_default"].inputs) == set(raw(served_model))

    assert statuses(server.address) == {1: ("AVAILABLE", False)}
    assert code_of(statuses, server.address, name="other") == "NOT_FOUND"
    assert code_of(statuses, server.address, version={"value": 7}) == "NOT_FOUND"


@pytest.mark.parametrize(
    ("inputs", "options", "code"),
    [
        ({}, {"name": "other"}, "NOT_FOUND"),
        ({}, {"version": {"value": 7}}, "NOT_FOUND"),
        ({}, {"version_label": "stable"}, "INVALID_ARGUMENT"),
        ({}, {"signature_name": "other"}, "FAILED_PRECONDITION"),
        ({}, {"output_filter": ["like", "like"]}, "INVALID_ARGUMENT"),
        ({}, {"output_filter": ["other"]}, "INVALID_ARGUMENT"),
        ({"extra": np.array([1])}, {}, "INVALID_ARGUMENT"),
        ({"tab": None}, {}, "INVALID_ARGUMENT"),
        ({"tab": np.array([1], np.int32)}, {}, "INVALID_ARGUMENT"),
        ({"tab": np.array([[1]])}, {}, "INVALID_ARGUMENT"),
        ({"history_length": np.array([999])}, {}, "INVALID_ARGUMENT"),
    ],
)
def test_has_the_real_servers_status_codes(served_model, server, inputs, options, code):
    arrays = {name: values for name, values in (raw(served_model) | inputs).items() if values is not None}
    assert code_of(stock_predict, server.address, stock_request(arrays, **options)) == code


@pytest.mark.parametrize(
    ("name", "value", "size"),
    [("candidate_item", np.int64(1), 100_001), ("candidate_brand", "a" * 10**4, 10**5)],
    ids=["many", "long"],
)
def test_refuses_a_short_message_that_stands_for_a_huge_tensor(served_model, server, name, value, size):
    request = stock_request(raw(served_model))
    request.inputs[name].CopyFrom(tf.make_tensor_proto(value, shape=[1, size]))
    with pytest.raises(grpc.RpcError, match="A call takes at most"):
        stock_predict(server.address, request)


def test_refuses_past_its_bounds_and_finishes_what_it_took(other, monkeypatch):
    version, expected = other
    monkeypatch.setattr("os.process_cpu_count", lambda: 1)
    with (
        Server(version.parent, port=0, max_queue=2, max_megabytes=1) as server,
        Client(server.address, server.name, retries=0) as client,
        ThreadPoolExecutor(8) as pool,
    ):
        with pytest.raises(ValueError, match="raise the server's limit"):
            client.score(**REQUEST | {"history": LOG.sample(10**5, replace=True)})
        gate, run = threading.Event(), LoadedVersion.run
        monkeypatch.setattr(LoadedVersion, "run", lambda *arguments: gate.wait(60) and run(*arguments))
        monkeypatch.setattr("zoo.serving.dialogue._TRUSTED_SECONDS", np.inf)
        calls = [pool.submit(client.score, **REQUEST) for _ in range(6)]
        wait_for(lambda: sum(call.done() for call in calls) == 3)
        assert statuses(server.address, name=server.name) == {1: ("AVAILABLE", False)}
        stopping = pool.submit(server.stop)
        threading.Timer(0.3, gate.set).start()
        stopping.result()
    refused = [call.exception() for call in calls if call.exception()]
    assert [isinstance(error, ConnectionError) and "queue is full" in str(error) for error in refused] == [True] * 3
    for call in calls:
        if not call.exception():
            assert_same(call.result(), expected)


def test_no_call_fails_through_swaps_a_broken_version_and_a_rollback(served_model, version, other, tmp_path):
    base = tmp_path / "ranker"
    sources = {1: (version, zoo.score(served_model, **REQUEST)), 2: other}
    sources[4] = sources[1]
    place(version, base / "1")
    done, seen = threading.Event(), []

    def call(client):
        while not done.wait(0.05):
            scores = client.score(**REQUEST)
            assert_same(scores, sources[scores.attrs["version"]][1])
            seen.append(scores.attrs["version"])

    with serve(base) as client, ThreadPoolExecutor(3) as pool:
        callers = [pool.submit(call, client) for _ in range(3)]

        def answers(number):
            wait_for(lambda: seen[-1:] == [number] or any(each.done() for each in callers))

        try:
            answers(1)
            place(other[0], base / "2")
            answers(2)
            place(version, base / "3", without=["variables"])
            wait_for(lambda: statuses(client.address).get(3) == ("END", True))
            assert statuses(client.address) == {1: ("END", False), 2: ("AVAILABLE", False), 3: ("END", True)}
            place(version, base / "4")
            answers(4)
            shutil.rmtree(base / "4")
            answers(2)
        finally:
            done.set()
        for caller in callers:
            caller.result()


def test_a_client_picks_a_version_by_number_or_label(served_model, version, other, tmp_path):
    place(other[0], tmp_path / "1"), place(version, tmp_path / "2")
    with serve(tmp_path, name="ranker", labels={"stable": 1}) as newest:
        assert newest.score(**REQUEST).attrs == {"version": 2}
        for choice in (1, "stable"):
            with Client(newest.address, "ranker", version=choice) as client:
                assert (client.wait_until_ready(), client.schema()) == (1, SCHEMA)
                assert_same(client.score(**REQUEST), other[1])
        with Client(newest.address, "ranker", version=3) as client, pytest.raises(LookupError, match=r"\[1, 2\]"):
            client.score(**REQUEST)


@pytest.mark.parametrize("without", [["variables", "assets.extra"], ["*.data-*"], ["saved_model.pb"]])
def test_does_not_start_on_a_version_that_is_still_being_copied(version, tmp_path, without):
    place(version, tmp_path / "1", without)
    with pytest.raises(ValueError, match="Version 1 failed to load"):
        Server(tmp_path, port=0)


def test_a_version_that_failed_is_tried_again_later(other, tmp_path, monkeypatch):
    place(other[0], tmp_path / "1")
    (place(other[0], tmp_path / "2") / "notes").symlink_to("nowhere")
    faults = [MemoryError()]

    def load(folder):
        if faults:
            raise faults.pop()
        return LoadedVersion(folder)

    monkeypatch.setattr("zoo.serving.shelf.LoadedVersion", load)
    with serve(tmp_path) as client:
        assert client.wait_until_ready() == 1
        monkeypatch.setattr("zoo.serving.shelf._RETRY_SECONDS", 0)
        assert wait_for(lambda: client.wait_until_ready() == 2)


def test_needs_a_version(tmp_path):
    with pytest.raises(ValueError, match="numbered folders"):
        Server(tmp_path, port=0)
