import contextlib
import dataclasses
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from helpers import RANDOM_SPLIT, RICH_SCHEMA, SCHEMA, START, plain_log, random_log, randomise, seeds, small
from hypothesis import given, settings
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import (
    get_model_metadata_pb2,
    get_model_status_pb2,
    model_service_pb2_grpc,
    predict_pb2,
    prediction_service_pb2_grpc,
)

import zoo
from zoo.serving import Client, Server, export, native
from zoo.serving.signature import Signature

LOG = random_log(0)
REQUEST = {
    "user": {"user": "ann", "tab": 1},
    "history": LOG[LOG["user"] == "ann"],
    "candidates": pd.DataFrame({"item": [3, 1, 999], "brand": ["a", None, "new"]}, index=["x", "y", "z"]),
    "time": START + 6000,
}


@pytest.fixture(scope="module")
def model():
    histories = {"all": 5, "clicks": zoo.History(3, where="click")}
    data = zoo.prepare(LOG, RICH_SCHEMA, history=histories, split=RANDOM_SPLIT)
    return randomise(small(zoo.models.CCFormer, data.spec, group_size=2, channel_width=4))


@pytest.fixture(scope="module")
def version(model, tmp_path_factory):
    return export(model, tmp_path_factory.mktemp("served") / "ranker")


@pytest.fixture(scope="module")
def server(version):
    with Server(version.parent, port=0) as server:
        yield server


@pytest.fixture(scope="module")
def client(server):
    with Client(server.address, "ranker") as client:
        yield client


@pytest.fixture
def channel(server):
    with grpc.insecure_channel(server.address) as channel:
        yield channel


@contextlib.contextmanager
def serve(path):
    with Server(path, port=0) as server, Client(server.address, server.name) as client:
        yield client


def assert_same(actual, expected):
    pd.testing.assert_frame_equal(actual, expected, atol=1e-5, rtol=0)


def raw(model, **changes):
    return Signature.of(model.spec).encode(**REQUEST | changes)


def stock_predict(channel, arrays, output_filter=(), **spec):
    inputs = {name: tf.make_tensor_proto(array) for name, array in arrays.items()}
    request = predict_pb2.PredictRequest(
        model_spec={"name": "ranker", **spec}, inputs=inputs, output_filter=output_filter
    )
    return prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, timeout=30)


@settings(max_examples=8)
@given(seeds)
def test_a_raw_request_scores_as_its_row_did_in_evaluation(model, client, seed):
    log = random_log(seed)
    evaluated = zoo.predict(model, zoo.prepare(log, RICH_SCHEMA, spec=model.spec, split=(0, 0, 1)).test)
    for (user, tab, moment), shown in log.groupby(["user", "tab", "time"]):
        events = log[log["user"] == user].sample(frac=1, random_state=seed)
        scores = client.score(user={"user": user, "tab": tab}, history=events, candidates=shown, time=moment)
        assert_same(scores, evaluated.loc[shown.index])


def test_ties_are_ordered_alike_when_their_content_overflows_one_key():
    rng = np.random.default_rng(0)
    features = {f"f{i}": rng.integers(200, size=600) for i in range(10)}
    log = plain_log(600).assign(item=0, time=START + np.arange(600) // 40, **features)
    log.loc[500:, list(features)[:9]] = 0  # so that the last key decides
    data = zoo.prepare(log, dataclasses.replace(SCHEMA, item_features=list(features)), history=4)
    model = randomise(small(zoo.models.DIN, data.spec))
    scores = zoo.score(model, user={"user": 3}, history=log[log["user"] == 3], candidates=log[-1:], time=START + 14)
    assert_same(scores, zoo.predict(model, data.test)[-1:])


class TestRequests:
    def test_the_reply_has_the_candidates_index_and_a_column_for_each_label(self, model, client):
        scores = client.score(**REQUEST)
        assert (list(scores.index), list(scores.columns)) == (["x", "y", "z"], ["click", "like"])
        assert_same(scores, zoo.score(model, **REQUEST))

    @pytest.mark.parametrize("history", [None, pd.DataFrame(), LOG[:0]])
    def test_an_unknown_user_without_a_history_gets_scores(self, client, history):
        stranger = REQUEST | {"user": {"user": "nobody", "tab": "new"}}
        scores = client.score(**stranger | {"history": history})
        assert ((scores > 0) & (scores < 1)).all(axis=None)
        assert_same(scores, client.score(**stranger | {"history": LOG.assign(time=REQUEST["time"])}))

    @pytest.mark.parametrize("seconds", [10, 60, 300, 6000, 200_000])
    def test_later_events_move_no_score(self, client, seconds):
        later = LOG.assign(time=REQUEST["time"] + seconds)
        for earlier in (LOG[:0], LOG[:5].assign(click=[1, 0, 0, 0, 0], time=START)):
            expected = client.score(**REQUEST | {"history": earlier})
            assert_same(client.score(**REQUEST | {"history": pd.concat([earlier, later])}), expected)

    def test_values_may_be_spelled_otherwise(self, client):
        history = REQUEST["history"].astype({"item": str, "click": bool}).rename(columns=str.upper)
        history["TIME"] = pd.to_datetime(history["TIME"], unit="s", utc=True).dt.tz_convert("Asia/Tokyo")
        moment = pd.Timestamp(REQUEST["time"], unit="s", tz="UTC").to_pydatetime()
        respelled = {"user": {"user": "ann", "tab": 1.0}, "history": history, "time": moment}
        assert_same(client.score(**REQUEST | respelled), client.score(**REQUEST))

    def test_time_defaults_to_now(self, client):
        recent = REQUEST | {"history": REQUEST["history"].assign(time=time.time() - 100_000)}
        scores = client.score(**recent | {"time": None})
        np.testing.assert_allclose(scores, client.score(**recent | {"time": time.time()}), atol=1e-3)

    def test_time_is_required_if_the_logs_zone_is_unknown(self):
        log = plain_log().assign(time=lambda log: pd.to_datetime(log["time"], unit="s"))
        model = small(zoo.models.DIN, zoo.prepare(log, SCHEMA).spec)
        request = {"user": {"user": 0}, "history": log, "candidates": log[:2]}
        assert len(zoo.score(model, **request, time="2024-01-01 12:00")) == 2
        for moment in (None, "2024-01-01 12:00Z"):
            with pytest.raises(ValueError, match=r"Schema\(time_zone"):
                zoo.score(model, **request, time=moment)

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"candidates": REQUEST["candidates"][:0]}, r"`candidates` is empty.*'item'"),
            ({"candidates": []}, r"`candidates` must be a DataFrame with columns \['item', 'brand'\]"),
            ({"candidates": pd.DataFrame({"item": [1]})}, "'brand' is not in `candidates`"),
            ({"candidates": pd.DataFrame({"item": range(100_001)})}, "at most 100,000"),
            ({"user": {"user": "ann", "tabs": 1}}, r"'tab' is not in `user`.*Did you mean 'tabs'"),
            ({"user": "ann"}, "user='ann'"),
            ({"history": LOG.drop(columns="like")}, "'like' is not in `history`"),
            ({"history": LOG.assign(click=3)}, "'click' has 3"),
            ({"time": "soon"}, "'time' has 'soon'"),
            ({"time": 20240101}, "'time' has 20240101"),
        ],
    )
    def test_bad_input_is_named(self, client, change, message):
        with pytest.raises(ValueError, match=message):
            client.score(**REQUEST | change)

    def test_a_wrong_name_or_a_stopped_server_says_what_to_check(self, version):
        with Server(version.parent, port=0) as server, Client(server.address, "other") as client:
            with pytest.raises(LookupError, match=r"'other'.*'ranker'"):
                client.score(**REQUEST)
            server.stop()
            with pytest.raises(ConnectionError, match="Check that the server runs"):
                client.score(**REQUEST)


class TestExport:
    def test_is_complete_and_holds_neither_xla_nor_optimiser_state(self, model, version):
        assert [path.name for path in version.parent.iterdir()] == ["1"]
        assert len(list(tf.data.TFRecordDataset(str(version / "assets.extra" / "tf_serving_warmup_requests")))) == 1
        graph = (
            saved_model_pb2.SavedModel.FromString((version / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
        )
        assert not any(function.attr["_XlaMustCompile"].b for function in graph.library.function)
        stored = tf.train.list_variables(str(version / "variables" / "variables"))
        scoring = model.count_params() - model.next_item.count_params()
        assert sum(np.prod(shape) for name, shape in stored if "VARIABLE_VALUE" in name) == scoring

    @pytest.mark.skipif(not native.AVAILABLE, reason="TensorFlow's C++ library is Linux's alone")
    def test_is_right_under_the_servers_batcher(self, model, version):
        changes = [{}, {"history": None}, {"history": LOG, "candidates": LOG[:7]}]
        requests = [raw(model, **change) for change in changes]

        def merge(arrays):
            """As the server does: each request is padded with its own first element."""
            if arrays[0].ndim == 2:
                width = max(array.shape[1] for array in arrays)
                arrays = [np.hstack([array, array[:, :1].repeat(width - array.shape[1], axis=1)]) for array in arrays]
            return np.concatenate(arrays)

        scores = native.run_natively(
            version, {name: merge([each[name] for each in requests]) for name in requests[0]}
        ).scores
        for row, change in enumerate(changes):
            expected = zoo.score(model, **REQUEST | change)["like"]
            np.testing.assert_allclose(scores["like"][row], np.pad(expected, (0, 7 - len(expected))), atol=1e-5)

    @pytest.mark.skipif(not native.AVAILABLE, reason="TensorFlow's C++ library is Linux's alone")
    @pytest.mark.parametrize(
        ("name", "value", "message"),
        [
            ("history_item", [[1]], "must agree on sizes"),
            ("candidate_item", [1, 2, 3], r"[Ss]hape"),
            ("history_length", [999], "history_length must lie"),
            ("candidate_count", [-1], "candidate_count must lie"),
        ],
    )
    def test_checks_shapes_in_the_graph(self, model, version, name, value, message):
        with pytest.raises(RuntimeError, match=message):
            native.run_natively(version, raw(model) | {name: np.array(value)})

    def test_takes_any_column_names(self, tmp_path):
        names = {"user": "用户 ID", "item": "count", "time": "when?", "click": "Length/1", "tab": "request time"}
        log = plain_log().assign(tab="a").rename(columns=names)
        schema = zoo.Schema(
            user="用户 ID", item="count", time="when?", labels=["Length/1"], context_features=["request time"]
        )
        data = zoo.prepare(log, schema)
        model = small(zoo.models.DIN, data.spec)
        model.fit(data.train, validation_data=data.valid, verbose=0)
        with serve(export(model, tmp_path).parent) as client:
            scores = client.score(user=log.iloc[-1], history=log[3::4], candidates=log[-1:], time=log["when?"].iloc[-1])
        assert_same(scores, zoo.predict(model, data.test)[-1:])

    def test_takes_the_next_free_version(self, tmp_path):
        (tmp_path / "9").mkdir()
        (tmp_path / "notes").mkdir()
        assert export(small(zoo.models.DIN, zoo.prepare(plain_log(), SCHEMA).spec), tmp_path) == tmp_path / "10"

    def test_publishes_nothing_if_the_model_is_broken(self, tmp_path):
        class Noisy(zoo.models.Ranker):
            def interest(self, fields):
                return 100 * tf.random.normal(tf.shape(fields.candidates))

        model = small(Noisy, zoo.prepare(plain_log(), SCHEMA).spec)
        with pytest.raises(RuntimeError, match="not published"):
            export(model, tmp_path)
        model.weights[0].assign(model.weights[0] * np.nan)
        with pytest.raises(ValueError, match="not finite"):
            export(model, tmp_path)
        assert not list(tmp_path.iterdir())


class TestServer:
    def test_listens_on_loopback_and_refuses_a_port_in_use(self, server, version):
        host, port = server.address.split(":")
        assert host == "127.0.0.1"
        with pytest.raises(OSError, match=f"Cannot listen on {server.address}"):
            Server(version.parent, port=int(port))

    def test_answers_the_stock_stubs(self, model, channel):
        reply = stock_predict(channel, raw(model), output_filter=["like"])
        assert (list(reply.outputs), reply.model_spec.version.value) == (["like"], 1)
        np.testing.assert_allclose(reply.outputs["like"].float_val, zoo.score(model, **REQUEST)["like"], atol=1e-5)

        spec = {"name": "ranker"}
        question = get_model_metadata_pb2.GetModelMetadataRequest(model_spec=spec, metadata_field=["signature_def"])
        metadata = prediction_service_pb2_grpc.PredictionServiceStub(channel).GetModelMetadata(question).metadata
        signatures = get_model_metadata_pb2.SignatureDefMap.FromString(metadata["signature_def"].value).signature_def
        assert set(signatures["serving_default"].inputs) == set(raw(model))

        question = get_model_status_pb2.GetModelStatusRequest(model_spec=spec)
        (status,) = model_service_pb2_grpc.ModelServiceStub(channel).GetModelStatus(question).model_version_status
        assert (status.version, status.state) == (1, status.AVAILABLE)

    @pytest.mark.parametrize(
        ("inputs", "options", "code"),
        [
            ({}, {"name": "other"}, "NOT_FOUND"),
            ({}, {"version": {"value": 7}}, "NOT_FOUND"),
            ({}, {"version_label": "stable"}, "INVALID_ARGUMENT"),
            ({}, {"signature_name": "other"}, "FAILED_PRECONDITION"),
            ({}, {"output_filter": ["like", "like"]}, "INVALID_ARGUMENT"),
            ({"extra": np.array([1])}, {}, "INVALID_ARGUMENT"),
            ({"tab": np.array([1], np.int32)}, {}, "INVALID_ARGUMENT"),
            ({"tab": np.array([[1]])}, {}, "INVALID_ARGUMENT"),
            ({"history_length": np.array([999])}, {}, "INVALID_ARGUMENT"),
        ],
    )
    def test_has_the_real_servers_status_codes(self, model, channel, inputs, options, code):
        with pytest.raises(grpc.RpcError) as caught:
            stock_predict(channel, raw(model) | inputs, **options)
        assert caught.value.code().name == code

    def test_gives_each_of_several_threads_its_own_answer(self, client):
        requests = [REQUEST | {"candidates": LOG[: count + 1]} for count in range(16)]
        with ThreadPoolExecutor(4) as pool:
            for request, scores in zip(requests, pool.map(lambda each: client.score(**each), requests), strict=True):
                assert_same(scores, client.score(**request))

    def test_moves_to_a_new_version_with_another_schema_and_skips_a_broken_one(self, version, tmp_path):
        shutil.copytree(version, tmp_path / "1")
        shutil.copytree(version, tmp_path / "2", ignore=shutil.ignore_patterns("variables"))
        newer = randomise(small(zoo.models.DIN, zoo.prepare(LOG, SCHEMA, split=RANDOM_SPLIT).spec))
        with serve(tmp_path) as client:
            assert list(client.score(**REQUEST)) == ["click", "like"]
            export(newer, tmp_path)
            for _ in range(300):
                if list(scores := client.score(**REQUEST)) == ["click"]:
                    break
                time.sleep(0.1)
        assert_same(scores, zoo.score(newer, **REQUEST))

    def test_needs_a_version(self, tmp_path):
        with pytest.raises(ValueError, match="numbered folders"):
            Server(tmp_path, port=0)
