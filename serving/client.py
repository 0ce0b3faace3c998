"""Calls an export on TensorFlow Serving, or on `zoo serve`."""

import asyncio
import json
import os
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import grpc
import numpy as np
import pandas as pd
from tensorflow_serving.apis import model_service_pb2_grpc, prediction_service_pb2_grpc

from zoo.schema import Schema
from zoo.serving.dialogue import Dialogue, Steps
from zoo.serving.findings import Findings
from zoo.serving.live_check import check_server
from zoo.serving.recommending import recommend, retrieve
from zoo.serving.request_table import Rows
from zoo.serving.retrieval_signature import RETRIEVER

_MESSAGE_BYTES = 2**28
_RETRIEVED = 100
_MOST_RETRIES = 4  # gRPC's own bound


class _Connection:
    """What the two clients share: their arguments, and how the channel is set up."""

    _api: ClassVar[Any]

    def __init__(
        self,
        address: str,
        model: str,
        *,
        version: int | str | None = None,
        retriever: str = RETRIEVER,
        timeout: float = 30.0,
        retries: int = 3,
        tls: bool | str | os.PathLike[str] | grpc.ChannelCredentials = False,
    ) -> None:
        if not isinstance(version, int | np.integer | str | None):
            raise ValueError(f"`version` must be a number or a label, such as 7 or 'stable'. Received: {version=}")
        if not (isinstance(timeout, int | float) and 0 < timeout <= 10**6):
            raise ValueError(f"`timeout` must be a number of seconds above 0. Received: {timeout=}")
        if retries not in range(_MOST_RETRIES + 1):
            raise ValueError(f"`retries` must be from 0 to {_MOST_RETRIES}. Received: {retries=}")
        self.address, self.model = address, model
        self._dialogue = Dialogue(address, model, version, timeout)
        self._retriever = Dialogue(address, retriever, None, timeout)
        self._credentials, self._options = _credentials(tls), _channel_options(retries)
        self._channel: Any = None
        self._opening = threading.Lock()

    def _methods(self) -> dict[str, Any]:
        """The channel opens at the first call, since one of `grpc.aio` belongs to the loop that opens it."""
        with self._opening:
            if self._channel is None:
                self._channel = (
                    self._api.secure_channel(self.address, self._credentials, self._options)
                    if self._credentials
                    else self._api.insecure_channel(self.address, self._options)
                )
                stubs = prediction_service_pb2_grpc.PredictionServiceStub, model_service_pb2_grpc.ModelServiceStub
                self._by_name = {name: method for stub in stubs for name, method in vars(stub(self._channel)).items()}
        return self._by_name


class Client(_Connection):
    """Scores requests over gRPC. It learns the model's schema from the server. Threads may share one.

    Args:
        address: The server's gRPC address, such as "localhost:8500".
        model: The name under which the server holds the model.
        version: A version's number, or a label such as "stable". Left out, the newest that the server holds answers.
        retriever: The name of the model on the same server that `retrieve` and `recommend` get items from.
        timeout: The longest wait for a call's answer, in seconds, with its retries.
        retries: How often to try again while the server is unavailable. No other fault is retried.
        tls: True trusts the usual authorities, and a path the certificates in that file. For mutual TLS,
            pass `grpc.ssl_channel_credentials(...)`.
    """

    _api = grpc

    def score(
        self, *, user: Mapping[str, Any], history: Rows | None, candidates: Rows, time: Any = None
    ) -> pd.DataFrame:
        """Scores one request, given in the log's own column names and raw values.

        A table may be a DataFrame, a dict of lists or a list of dicts. A list of item ids is a table of that column.

        Args:
            user: The user's id, their features and the context.
            history: The user's events in any order, each with its item, item features, event features, time
                and labels. The model picks those that it needs, and ignores any at or after `time`.
                `None` is no events.
            candidates: The items to score, with their features.
            time: A datetime, or a number as in the log. Left out, it is now.

        Returns:
            The candidates' index, and a column of scores for each label. `.attrs["version"]` is the version
            that answered.

        Raises:
            ValueError: If the request does not fit the model.
            LookupError: If the server has no such model or version.
            ConnectionError, TimeoutError: If the server does not answer.
        """
        return self.score_many([{"user": user, "history": history, "candidates": candidates, "time": time}])[0]

    def score_many(self, requests: Iterable[Mapping[str, Any]]) -> list[pd.DataFrame]:
        """Scores requests, each a dict of `score`'s arguments, in few calls. All are checked before any is sent."""
        return self._run(self._dialogue.score(list(requests)))

    def retrieve(
        self,
        user: Mapping[str, Any],
        history: Rows | None,
        count: int = _RETRIEVED,
        *,
        exclude_seen: bool = False,
        time: Any = None,
    ) -> pd.DataFrame:
        """The retriever's best `count` items, with their item features and `retrieval_score`, ready for `score`."""
        return self._run(retrieve(self._retriever, user, history, count, exclude_seen, time))

    def recommend(
        self,
        user: Mapping[str, Any],
        history: Rows | None,
        k: int = 10,
        *,
        count: int = _RETRIEVED,
        exclude_seen: bool = False,
        by: str | None = None,
        time: Any = None,
    ) -> pd.DataFrame:
        """Retrieves items, ranks them, and returns the best with their item features and scores.

        Args:
            user, history, time: As for `score`.
            k: How many to return. There are fewer if the retriever runs out of items.
            count: How many to retrieve and rank.
            exclude_seen: Leave out the items of `history`.
            by: The label to order by. Left out, it is the first. If the ranker was trained on drawn negatives, the
                order is by its log-odds plus the retrieval score.
        """
        return self._run(recommend(self._retriever, self._dialogue, user, history, k, count, exclude_seen, by, time))

    def schema(self) -> Schema:
        """That of the version that answers now."""
        return self._run(self._dialogue.describe()).signature.schema

    def wait_until_ready(self, timeout: float = 60.0) -> int:
        """Waits for the server to start and load the model, and returns the version."""
        return self._run(self._dialogue.wait_until_ready(timeout))

    def check(self) -> Findings:
        """Asks for the scores of the version's warm-up requests, and compares them with the model's at its export."""
        return self._run(check_server(self._dialogue))

    def close(self) -> None:
        if self._channel:
            self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _run[T](self, steps: Steps[T]) -> T:
        outcome = None
        while True:
            try:
                call = steps.send(outcome)
            except StopIteration as finished:
                return finished.value
            if call.pause:
                time.sleep(call.pause)
            try:
                outcome = self._methods()[call.method](call.request, timeout=call.timeout)
            except grpc.RpcError as error:
                outcome = error


class AsyncClient(_Connection):
    """`Client` for asyncio, with the same arguments and methods. It belongs to the event loop of its first call."""

    _api = grpc.aio

    async def score(
        self, *, user: Mapping[str, Any], history: Rows | None, candidates: Rows, time: Any = None
    ) -> pd.DataFrame:
        return (await self.score_many([{"user": user, "history": history, "candidates": candidates, "time": time}]))[0]

    async def score_many(self, requests: Iterable[Mapping[str, Any]]) -> list[pd.DataFrame]:
        return await self._run(self._dialogue.score(list(requests)))

    async def retrieve(
        self,
        user: Mapping[str, Any],
        history: Rows | None,
        count: int = _RETRIEVED,
        *,
        exclude_seen: bool = False,
        time: Any = None,
    ) -> pd.DataFrame:
        return await self._run(retrieve(self._retriever, user, history, count, exclude_seen, time))

    async def recommend(
        self,
        user: Mapping[str, Any],
        history: Rows | None,
        k: int = 10,
        *,
        count: int = _RETRIEVED,
        exclude_seen: bool = False,
        by: str | None = None,
        time: Any = None,
    ) -> pd.DataFrame:
        return await self._run(
            recommend(self._retriever, self._dialogue, user, history, k, count, exclude_seen, by, time)
        )

    async def schema(self) -> Schema:
        return (await self._run(self._dialogue.describe())).signature.schema

    async def wait_until_ready(self, timeout: float = 60.0) -> int:
        return await self._run(self._dialogue.wait_until_ready(timeout))

    async def check(self) -> Findings:
        return await self._run(check_server(self._dialogue))

    async def close(self) -> None:
        if self._channel:
            await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _run[T](self, steps: Steps[T]) -> T:
        outcome = None
        while True:
            try:
                call = steps.send(outcome)
            except StopIteration as finished:
                return finished.value
            if call.pause:
                await asyncio.sleep(call.pause)
            try:
                outcome = await self._methods()[call.method](call.request, timeout=call.timeout)
            except grpc.RpcError as error:
                outcome = error


def _credentials(tls: Any) -> grpc.ChannelCredentials | None:
    if not tls or isinstance(tls, grpc.ChannelCredentials):
        return tls or None
    return grpc.ssl_channel_credentials(None if tls is True else Path(tls).expanduser().read_bytes())


def _channel_options(retries: int) -> list[tuple[str, Any]]:
    policy = {
        "maxAttempts": retries + 1,
        "initialBackoff": "0.1s",
        "maxBackoff": "1s",
        "backoffMultiplier": 2,
        "retryableStatusCodes": ["UNAVAILABLE"],
    }
    options = {
        "max_receive_message_length": _MESSAGE_BYTES,  # 4 MiB if left out
        "per_rpc_retry_buffer_size": _MESSAGE_BYTES,  # a larger request is not retried
        "service_config": json.dumps({"methodConfig": [{"name": [{}], "retryPolicy": policy}] if retries else []}),
        # Left out, a client would notice only after up to two minutes that the server is back.
        "initial_reconnect_backoff_ms": 100,
        "max_reconnect_backoff_ms": 1000,
    }
    return [(f"grpc.{name}", value) for name, value in options.items()]
