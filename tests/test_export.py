"""An export against what TensorFlow Serving needs of it, and against what has gone wrong for its users."""

import json
import os
import resource
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import SCHEMA, START, plain_log, randomise, small
from serving_helpers import LOG, REQUEST, assert_same, place, raw, serve, wait_for
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow_serving.apis import prediction_log_pb2

import zoo
from zoo.serving import check, export, native
from zoo.serving.messages import as_bytes
from zoo.serving.placement import knows_gpu_kernels

in_cpp = pytest.mark.skipif(not native.AVAILABLE, reason="TensorFlow's C++ library is Linux's alone")
CHANGES = [{}, {"history": None}, {"history": LOG, "candidates": LOG[:7]}]


@pytest.fixture(scope="module")
def plain():
    return zoo.prepare(plain_log(), SCHEMA)


def score_natively(version, *requests):
    return native.run_natively(version, [("serving_default", each) for each in requests]).replies


def pad_as_the_batcher(arrays):
    """At the end, with each request's own first element."""
    if arrays[0].ndim == 2:
        width = max(array.shape[1] for array in arrays)
        arrays = [np.hstack([array, array[:, :1].repeat(width - array.shape[1], axis=1)]) for array in arrays]
    return np.concatenate(arrays)


def manifest_of(version):
    return json.loads((version / "assets.extra" / "manifest.json").read_text())


def test_holds_neither_xla_nor_optimiser_state(served_model, version):
    assert [path.name for path in version.parent.iterdir()] == ["1"]
    graph = saved_model_pb2.SavedModel.FromString((version / "saved_model.pb").read_bytes()).meta_graphs[0].graph_def
    assert not any(function.attr["_XlaMustCompile"].b for function in graph.library.function)
    stored = tf.train.list_variables(str(version / "variables" / "variables"))
    scoring = served_model.count_params() - served_model.next_item.count_params()
    assert sum(np.prod(shape) for name, shape in stored if "VARIABLE_VALUE" in name) == scoring


def test_warms_up_with_requests_of_no_real_user(version):
    records = tf.data.TFRecordDataset(str(version / "assets.extra" / "tf_serving_warmup_requests"))
    requests = [prediction_log_pb2.PredictionLog.FromString(each.numpy()).predict_log.request for each in records]
    assert [request.model_spec.signature_name for request in requests] == ["serving_default"] * 2 + ["describe"]
    for request in requests[:2]:
        assert set(request.inputs["user"].string_val) == {b""}
        assert tf.make_ndarray(request.inputs["history_time"]).min() > 1000 * LOG["time"].max()


@in_cpp
def test_is_right_under_the_batcher_and_through_rest(served_model, version):
    requests = [raw(served_model, **change) for change in CHANGES]
    requests[0]["history_click"][0, 0] = np.nan
    requests.append(requests[0])  # as allowed_batch_sizes fills a batch
    batch = {name: pad_as_the_batcher([each[name] for each in requests]) for name in requests[0]}
    # REST's row format: an object of one shape for each request, whose values get the signature's types.
    instances = [{name: values.tolist()[row] for name, values in batch.items()} for row in range(4)]
    instances = json.loads(json.dumps(instances, default=bytes.decode))
    rest = {name: as_bytes(np.array([each[name] for each in instances], batch[name].dtype)) for name in batch}
    batched, through_rest, *alone = score_natively(version, batch, rest, *requests)
    for row, reply in enumerate(alone):
        (expected,) = reply.outputs["like"]
        for scores in (batched, through_rest):
            np.testing.assert_allclose(scores.outputs["like"][row], np.pad(expected, (0, 7 - len(expected))), atol=1e-5)
    np.testing.assert_allclose(
        alone[2].outputs["like"][0], zoo.score(served_model, **REQUEST | CHANGES[2])["like"], atol=1e-5
    )


@in_cpp
def test_checks_shapes_and_values_in_the_graph(served_model, version):
    request = raw(served_model)
    faults = [
        ("history_item", np.array([[1]]), "must agree on sizes"),
        ("tab", np.array([1, 1]), "must agree on sizes"),
        ("candidate_item", np.zeros((1, 0), np.int64), "sizes of at least 1"),
        ("candidate_item", np.array([1, 2, 3]), "hape"),
        ("history_length", np.array([999]), "history_length must lie"),
        ("candidate_count", np.array([-1]), "candidate_count must lie"),
        ("history_like", request["history_like"] + 2, "must be 0, 1 or NaN"),
    ]
    replies = score_natively(version, *(request | {name: values} for name, values, _ in faults))
    for reply, (_, _, message) in zip(replies, faults, strict=True):
        assert reply.code == tf.errors.INVALID_ARGUMENT
        assert message in reply.message


def test_takes_any_column_names_and_records_the_training(tmp_path):
    names = {"user": "用户 ID", "item": "count", "time": "when?", "click": "Length/1", "tab": "request time"}
    log = plain_log().assign(tab="é").rename(columns=names)
    schema = zoo.Schema(
        user="用户 ID", item="count", time="when?", labels=["Length/1"], context_features=["request time"]
    )
    data = zoo.prepare(log, schema)
    model = small(zoo.models.Pooling, data.spec)
    # No later epoch gains this much, so the first one's weights come back.
    stopping = keras.callbacks.EarlyStopping(min_delta=10, patience=2, restore_best_weights=True)
    curves = model.fit(data.train, validation_data=data.valid, epochs=3, callbacks=[stopping], verbose=0).history
    model.save(tmp_path / "model.keras")
    version = export(keras.models.load_model(tmp_path / "model.keras"), tmp_path / "served", metrics={"mine": 1})
    with serve(version.parent) as client:
        scores = client.score(user=log.iloc[-1], history=log[3::4], candidates=log[-1:], time=log["when?"].iloc[-1])
    assert_same(scores, zoo.predict(model, data.test)[-1:])

    manifest = manifest_of(version)
    assert (manifest["format"], manifest["model"]["class"], manifest["model"]["arguments"]["dim"]) == (1, "Pooling", 8)
    assert (manifest["schema"]["user"], manifest["libraries"]["tensorflow"]) == ("用户 ID", tf.__version__)
    assert manifest["training_period"] == {"first": "2023-11-14 22:13:20+00:00", "last": "2023-11-14 22:44:20+00:00"}
    assert len(curves["val_loss"]) == 3
    assert (manifest["metrics"]["val_loss"], manifest["metrics"]["mine"]) == (curves["val_loss"][0], 1)


def test_int8_tables_take_a_quarter_of_the_bytes_and_barely_move_a_score(tmp_path):
    log = plain_log(6000).assign(item=np.arange(6000))
    model = randomise(zoo.models.Pooling(zoo.prepare(log, SCHEMA).spec, hidden=(8,)), 0.1)
    request = {"user": {"user": 1}, "history": log[:100], "candidates": log[:200], "time": START + 10**5}
    version = export(model, tmp_path, int8=True)
    tables = 4 * model.tables.count_params()
    assert (
        version / "variables" / "variables.data-00000-of-00001"
    ).stat().st_size < 4 * model.count_params() - 0.7 * tables
    with serve(tmp_path) as client:
        exact = zoo.score(model, **request)["click"]
        assert 0 < (client.score(**request)["click"] - exact).abs().max() < exact.std() / 10
    assert 0 < manifest_of(version)["metrics"]["int8_largest_change"] < 0.01


def test_int8_tables_are_refused_if_they_would_move_scores_far(plain, tmp_path):
    class Delicate(zoo.models.Ranker):
        def interest(self, fields):
            return 100 * tf.sin(1e5 * fields.candidates)

    with pytest.raises(ValueError, match="int8 tables would move"):
        export(small(Delicate, plain.spec), tmp_path, int8=True)


def test_two_exports_at_once_take_the_next_free_versions(plain, tmp_path):
    for name in ("9", "notes", ".unfinished-old", ".unfinished-new"):
        (tmp_path / name).mkdir()
    os.utime(tmp_path / ".unfinished-old", (0, 0))
    models = [small(zoo.models.Pooling, plain.spec, dim=dim) for dim in (4, 8)]
    with ThreadPoolExecutor() as pool:
        versions = list(pool.map(lambda model: export(model, tmp_path), models))
    assert {path.name for path in tmp_path.iterdir()} == {"9", "10", "11", "notes", ".unfinished-new"}
    assert [manifest_of(version)["model"]["arguments"]["dim"] for version in versions] == [4, 8]


def test_a_killed_export_leaves_no_version(plain, tmp_path):
    small(zoo.models.Pooling, plain.spec).save(tmp_path / "model.keras")
    with subprocess.Popen([sys.executable, "-m", "zoo", "export", "model.keras", "served"], cwd=tmp_path) as exporting:
        wait_for(lambda: list(tmp_path.glob("served/**/saved_model.pb")))
        exporting.kill()
    assert [path.name[:12] for path in (tmp_path / "served").iterdir()] == [".unfinished-"]


def test_a_full_disk_leaves_nothing(plain, tmp_path):
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, usual[1]))
    try:
        with pytest.raises(OSError, match="nothing was published"):
            export(small(zoo.models.Pooling, plain.spec), tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert not list(tmp_path.iterdir())


def test_publishes_nothing_if_the_model_is_broken(plain, tmp_path):
    class Broken(zoo.models.Ranker):
        def interest(self, fields):
            return 100 * tf.random.normal(tf.shape(fields.candidates))

    model = small(Broken, plain.spec)
    with pytest.raises(RuntimeError, match=r"not published.*'click' is .* from the model's"):
        export(model, tmp_path)
    model.weights[0].assign(model.weights[0] * np.nan)
    with pytest.raises(ValueError, match="not finite"):
        export(model, tmp_path)
    assert not list(tmp_path.iterdir())


def test_refuses_a_model_that_needs_xla(plain, tmp_path):
    class Compiled(zoo.models.Ranker):
        def interest(self, fields):
            return tf.function(tf.sin, jit_compile=True)(fields.candidates)

    with pytest.raises(RuntimeError, match="jit_compile=True"):
        export(small(Compiled, plain.spec), tmp_path)


@pytest.mark.skipif(not knows_gpu_kernels(), reason="This TensorFlow is built for the CPU alone")
def test_the_gpu_check_fails_on_a_model_made_to_break_it(plain, tmp_path):
    class OnHost(zoo.models.Ranker):
        def interest(self, fields):
            return [
                tf.raw_ops.NthElement(input=fields.candidates, n=1)[..., None],  # has no GPU kernel
                tf.strings.to_number(tf.as_string(fields.candidates)),  # a look-up's operations, but after the weights
                tf.cast(tf.abs(tf.cast(fields.candidates, tf.int32)), tf.float32),  # a GPU kernel in the host's memory
            ]

    with pytest.warns(UserWarning, match="would leave"):
        version = export(small(OnHost, plain.spec), tmp_path)
    (fault,) = check(version).faults.values()
    assert "leave Abs, AsString, NthElement, StringToNumber to the host" in fault


@pytest.mark.parametrize(
    ("file", "fault"),
    [
        ("variables", "weights are whole"),
        ("tf_serving_warmup_requests", "can be read"),
        ("manifest.json", "can be read"),
    ],
)
def test_check_finds_a_version_that_is_still_being_copied(version, tmp_path, file, fault):
    findings = check(place(version, tmp_path / "1", without=[file]))
    assert not findings
    assert any(fault in title for title in findings.faults)


def test_check_finds_weights_that_are_damaged_or_not_finite(version, tmp_path):
    prefix = str(place(version, tmp_path / "1") / "variables" / "variables")
    stored = {name: tf.train.load_variable(prefix, name) for name, _ in tf.train.list_variables(prefix)}
    values = [tf.constant(each if isinstance(each, bytes) else each * np.nan) for each in stored.values()]
    tf.raw_ops.SaveV2(prefix=prefix, tensor_names=[*stored], shape_and_slices=[""] * len(stored), tensors=values)
    assert "not finite" in check(tmp_path).faults["The weights are whole and finite"]


def test_check_works_without_the_cpp_runtime(version, monkeypatch):
    monkeypatch.setattr(native, "AVAILABLE", False)
    findings = check(version)
    assert findings
    assert "In a Python session" in repr(findings)
