"""The client, against the embedded server and against relays that act as a real one may."""

import asyncio
import contextlib
import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tensorflow as tf
import trustme
from helpers import RICH_SCHEMA
from serving_helpers import LOG, REQUEST, assert_same, stock_predict
from tensorflow_serving.apis import get_model_status_pb2, model_service_pb2_grpc, prediction_service_pb2_grpc

from zoo.serving import AsyncClient, Client

MIXED = [REQUEST | {"history": LOG[: 3 * size], "candidates": LOG[: 1 + size % 7]} for size in range(40)]


class Relay(prediction_service_pb2_grpc.PredictionServiceServicer, model_service_pb2_grpc.ModelServiceServicer):
    """Passes calls on to a server. It first fails with each of `faults`, and may `alter` the scores."""

    def __init__(self, address, faults=(), alter=None, states=("AVAILABLE",)):
        self.address, self.faults, self.alter, self.states = address, list(faults), alter, list(states)
        self.requests = []

    def Predict(self, request, context):
        self.requests.append(request)
        if self.faults:
            context.abort(grpc.StatusCode[self.faults.pop(0)], "As arranged.")
        reply = stock_predict(self.address, request)
        if self.alter and request.model_spec.signature_name == "serving_default":
            for tensor in reply.outputs.values():
                tensor.CopyFrom(tf.make_tensor_proto(self.alter(tf.make_ndarray(tensor))))
        return reply

    def GetModelStatus(self, request, context):
        state = self.states.pop(0) if len(self.states) > 1 else self.states[0]
        if state.startswith("NOT"):
            context.abort(grpc.StatusCode.NOT_FOUND, "Not yet.")
        status = {"version": 1, "state": state, "status": {"error_message": "Out of memory." * (state == "END")}}
        return get_model_status_pb2.GetModelStatusResponse(model_version_status=[status])

    @contextlib.contextmanager
    def client(self, credentials=None, **options):
        server = grpc.server(ThreadPoolExecutor(2))
        prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(self, server)
        model_service_pb2_grpc.add_ModelServiceServicer_to_server(self, server)
        port = server.add_secure_port("127.0.0.1:0", credentials or grpc.insecure_server_credentials())
        server.start()
        try:
            with Client(f"127.0.0.1:{port}", "ranker", **options) as client:
                yield client
        finally:
            server.stop(0).wait()


def test_tells_the_schema_and_the_version(client):
    assert (client.schema(), client.score(**REQUEST).attrs) == (RICH_SCHEMA, {"version": 1})


def test_many_requests_of_mixed_lengths_go_in_few_calls(server, client):
    relay = Relay(server.address)
    with relay.client() as relayed:
        assert relayed.score_many([]) == []
        together = relayed.score_many(iter(MIXED))
    sizes = [each.inputs["tab"].tensor_shape.dim[0].size for each in relay.requests if "tab" in each.inputs]
    assert sizes == [32, 8]
    for request, scores in zip(MIXED, together, strict=True):
        assert_same(scores, client.score(**request))


def test_no_request_is_sent_if_one_is_faulty(server):
    relay = Relay(server.address)
    with relay.client() as client, pytest.raises(ValueError, match="Request 40: Column 'click' has 3"):
        client.score_many([*MIXED, REQUEST | {"history": LOG.assign(click=3)}])
    assert {request.model_spec.signature_name for request in relay.requests} == {"describe"}


@pytest.mark.parametrize("requests", [REQUEST, [{"user": {}, "candidates": [1]}], [REQUEST | {"moment": 0}]])
def test_requests_of_another_form_are_refused(client, requests):
    with pytest.raises(ValueError, match="must list dicts with the keys"):
        client.score_many(requests)


def test_replicas_may_hold_different_versions(server, client):
    class InTurn(Relay):
        def Predict(self, request, context):
            held = 1 + len(self.requests) % 2
            if request.model_spec.version.value not in (0, held):
                self.faults.append("NOT_FOUND")
            request.model_spec.ClearField("version")
            reply = super().Predict(request, context)
            reply.model_spec.version.value = held
            return reply

    with InTurn(server.address).client() as proxied:
        replies = [proxied.score(**REQUEST) for _ in range(4)]
    assert {scores.attrs["version"] for scores in replies} == {1, 2}
    for scores in replies:
        assert_same(scores, client.score(**REQUEST))


def test_reads_a_reply_that_is_padded_in_tensor_content_and_over_4_mib(server, client):
    with Relay(server.address, alter=lambda scores: np.pad(scores, [(0, 0), (0, 2**20)], "edge")).client() as relayed:
        assert_same(relayed.score(**REQUEST), client.score(**REQUEST))
        assert relayed.check()


def test_check_finds_a_server_that_scores_wrongly(server):
    with Relay(server.address, alter=lambda scores: scores + 0.01).client() as client:
        (fault,) = client.check().faults.values()
    assert "is 0.01 from the model's" in fault


@pytest.mark.parametrize(
    ("faults", "retries", "error", "calls"),
    [
        (["UNAVAILABLE"] * 3, 3, None, 4),
        (["UNAVAILABLE"] * 9, 3, ConnectionError, 4),
        (["UNAVAILABLE"], 0, ConnectionError, 1),
        (["INTERNAL"], 3, RuntimeError, 1),
        (["NOT_FOUND"], 3, LookupError, 1),
        (["DEADLINE_EXCEEDED"], 3, TimeoutError, 1),
    ],
)
def test_retries_are_bounded_and_for_unavailable_alone(server, faults, retries, error, calls):
    relay = Relay(server.address, faults)
    with relay.client(retries=retries) as client, pytest.raises(error) if error else contextlib.nullcontext():
        client.schema()
    assert len(relay.requests) == calls


def test_gives_up_at_its_deadline(server):
    slow = Relay(server.address, alter=lambda scores: time.sleep(1) or scores)
    with slow.client(timeout=0.5) as client, pytest.raises(TimeoutError, match=r"Client\(timeout"):
        client.score(**REQUEST)


def test_a_wrong_name_or_a_stopped_server_says_what_to_check(server):
    with Client(server.address, "other") as client, pytest.raises(LookupError, match=r"'other'.*'ranker'"):
        client.score(**REQUEST)
    with Relay(server.address).client() as client:
        address = client.address
    with Client(address, "ranker") as client, pytest.raises(ConnectionError, match="Check that the server runs"):
        client.score(**REQUEST)


def test_waits_until_the_model_is_ready(server):
    relay = Relay(server.address, states=["NOT_FOUND", "START", "LOADING", "AVAILABLE"])
    with relay.client() as client:
        assert (client.wait_until_ready(), relay.states) == (1, ["AVAILABLE"])
    with (
        Relay(server.address, states=["END"]).client() as client,
        pytest.raises(TimeoutError, match=r"END\. Out of memory"),
    ):
        client.wait_until_ready(2)


def test_tls_trusts_the_given_authority_alone(server, client, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    issued = authority.issue_cert("127.0.0.1")
    credentials = grpc.ssl_server_credentials([(issued.private_key_pem.bytes(), issued.cert_chain_pems[0].bytes())])
    for tls in (tmp_path / "ca.pem", grpc.ssl_channel_credentials(authority.cert_pem.bytes())):
        with Relay(server.address).client(credentials, tls=tls) as secure:
            assert_same(secure.score(**REQUEST), client.score(**REQUEST))
    for tls in (True, False):
        with Relay(server.address).client(credentials, tls=tls, retries=0) as other, pytest.raises(ConnectionError):
            other.score(**REQUEST)


def test_gives_each_of_several_threads_its_own_answer(server, client):
    with Client(server.address, "ranker") as fresh, ThreadPoolExecutor(4) as pool:
        for request, scores in zip(MIXED, pool.map(lambda each: fresh.score(**each), MIXED), strict=True):
            assert_same(scores, client.score(**request))


def test_the_asyncio_form_gives_the_same(server, client):
    waiting = AsyncClient(server.address, "ranker")  # outside any loop, as at a module's top

    async def ask():
        async with waiting, AsyncClient(server.address, "other") as lost:
            assert (await waiting.wait_until_ready(), await waiting.schema()) == (1, RICH_SCHEMA)
            assert await waiting.check()
            with pytest.raises(LookupError):
                await lost.score(**REQUEST)
            return await asyncio.gather(*(waiting.score(**each) for each in MIXED)), await waiting.score_many(MIXED)

    for scores, expected in zip(itertools.chain(*asyncio.run(ask())), client.score_many(MIXED) * 2, strict=True):
        assert_same(scores, expected)


@pytest.mark.parametrize("option", [{"version": 1.5}, {"timeout": 0}, {"timeout": None}, {"retries": 9}])
def test_a_bad_option_is_named(server, option):
    with pytest.raises(ValueError, match=f"`{next(iter(option))}` must"):
        Client(server.address, "ranker", **option)
