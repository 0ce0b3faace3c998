"""The commands that take a saved model to a server."""

import logging
import re
import signal
import threading
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import zoo
from zoo.cli_files import SavedModel, load_ranker

Exports = Annotated[Path, Argument(help="The folder given to `zoo export`.")]
Name = Annotated[str | None, Option(help="The model's name, if not the folder's.")]
Retriever = Annotated[Path | None, Option(help="The folder of a retriever's exports, to serve beside the ranker.")]


def export(
    model: SavedModel,
    path: Annotated[Path, Argument(help="The model's folder on the server, such as served/ranker.")],
    items: Annotated[Path | None, Option(help="An item table to include, so that callers may send ids alone.")] = None,
    int8: Annotated[bool, Option("--int8", help="Store the embedding tables in about a quarter of the bytes.")] = False,
) -> None:
    """Publish a saved model as the next version for TensorFlow Serving."""
    ranker = load_ranker(model, or_retriever=True)
    try:
        print(zoo.serving.export(ranker, path, items=items and zoo.read_log(items), int8=int8))
    except RuntimeError as error:
        raise ValueError(str(error)) from error


def check(
    target: Annotated[str, Argument(help="A version, the model's folder for its newest, or a server's HOST:PORT.")],
    tensorflow: Annotated[
        Path | None, Option(help="The tensorflow folder of another release, to run a path on.")
    ] = None,
    name: Annotated[str, Option(help="The model's name on the server.")] = "ranker",
    version: Annotated[str | None, Option(help="The number or label of the version to ask the server for.")] = None,
    tls: Annotated[bool, Option("--tls", help="Call the server over TLS.")] = False,
    certificates: Annotated[Path | None, Option(help="The authorities to trust. It implies --tls.")] = None,
) -> None:
    """Check that an export will work on TensorFlow Serving, or that a running server scores it rightly."""
    if Path(target).exists() or not re.fullmatch(r"[^/\\]+:\d+", target):
        findings = zoo.serving.check(Path(target, version or ""), tensorflow=tensorflow)
    else:
        chosen = int(version) if version and version.isdecimal() else version
        with zoo.serving.Client(target, name, version=chosen, tls=certificates or tls) as client:
            try:
                findings = client.check()
            except (LookupError, RuntimeError) as error:
                raise ValueError(f"{error} The options are --name and --version.") from error
    print(repr(findings))
    raise typer.Exit(0 if findings else 1)


def configs(
    path: Exports,
    out: Annotated[Path, Option(help="The folder for the files. Name it again to move the labels.")],
    stable: Annotated[int | None, Option(help="The stable version. At first the newest; afterwards it stays.")] = None,
    canary: Annotated[int | None, Option(help="A version to load beside it, labelled canary.")] = None,
    name: Name = None,
    retriever: Retriever = None,
) -> None:
    """Write TensorFlow Serving's configs, and a Compose file for its CPU and GPU images."""
    labels = zoo.serving.write_configs(path, out, name=name, stable=stable, canary=canary, retriever=retriever)
    print(f"Wrote {out}: {', '.join(f'{label} is version {number}' for label, number in labels.items())}.")


def serve(
    path: Exports,
    port: Annotated[int, Option(help="The gRPC port; 0 takes a free one.")] = 8500,
    host: Annotated[str, Option(help="The interface. There is no authentication.")] = "127.0.0.1",
    name: Name = None,
    retriever: Retriever = None,
    label: Annotated[
        list[str] | None, Option(help="A version to hold beside the newest, as in stable=7. Repeatable.")
    ] = None,
    max_queue: Annotated[int, Option(help="How many calls may wait. More are refused.")] = 64,
    max_megabytes: Annotated[int, Option(help="The largest request.")] = 64,
) -> None:
    """Answer TensorFlow Serving's gRPC API from an export, until interrupted."""
    labels = dict(map(_label, label or []))
    logger = logging.getLogger("zoo.serving")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    limits = {"max_queue": max_queue, "max_megabytes": max_megabytes}
    with zoo.serving.Server(
        path, name=name, retriever=retriever, host=host, port=port, labels=labels, **limits
    ) as server:
        stopped = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stopped.set())
        print(f"Serving {server.name!r} on {server.address}", flush=True)
        # A signal may reach one of TensorFlow's threads, and is then handled only when this one wakes.
        while not stopped.wait(0.2):
            pass


def _label(written: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"(.+)=(\d+)", written)):
        raise ValueError(f"--label must be a name and a version, as in stable=7, not {written!r}.")
    return match[1], int(match[2])
