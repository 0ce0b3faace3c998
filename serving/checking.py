"""Holds a version to what TensorFlow Serving needs of it."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import grpc
import numpy as np
import tensorflow as tf

from zoo.serving import native, placement, saved_graph
from zoo.serving.batching import merge
from zoo.serving.findings import Findings
from zoo.serving.loaded_version import LoadedVersion
from zoo.serving.manifest import MANIFEST, read_manifest, tolerances
from zoo.serving.messages import Arrays, predict_request
from zoo.serving.native import Reply
from zoo.serving.retrieval_signature import EXCLUDE_SEEN, RETRIEVAL_SCORE
from zoo.serving.signature import CANDIDATE_COUNT, DESCRIBE, HISTORY_LENGTH, HISTORY_TIME, SCORE, SELF_TEST
from zoo.serving.version_folders import list_versions
from zoo.serving.warm_up import Example, read_examples

GPU = "On a GPU, only the look-up of ids stays on the host"
_INVALID_ARGUMENT = grpc.StatusCode.INVALID_ARGUMENT.value[0]


def check(path: str | os.PathLike[str], *, tensorflow: str | os.PathLike[str] | None = None) -> Findings:
    """Checks an export's files and graph, and runs it as TensorFlow Serving would.

    Args:
        path: A version's folder, or the model's, whose newest version is then checked.
        tensorflow: The folder named `tensorflow` from another release's Linux wheel, such as your server's. Its
            runtime is used in place of the installed one.
    """
    folder = Path(path).expanduser()
    if versions := list_versions(folder):
        folder = versions[max(versions)]
    elif not (folder / "saved_model.pb").exists() and not (folder.is_dir() and folder.name.isdecimal()):
        raise ValueError(f"{str(path)!r} is neither a version nor a folder of them. Give a path from `zoo export`.")
    findings = Findings(str(folder))
    with findings.about("The graph, the manifest and the warm-up requests can be read"):
        graph, examples = saved_graph.read_graph(folder), read_examples(folder)
        allowed = tolerances(read_manifest((folder / MANIFEST).read_bytes()), maybe_gpu=False)
    if findings:
        _check_files(findings, folder, graph)
        _check_answers(findings, examples, allowed, lambda calls: _run(folder, calls, tensorflow))
    return findings


def _check_files(findings: Findings, folder: Path, graph: Any) -> None:
    with findings.about("The weights are whole and finite"):
        _require_none(saved_graph.weights_not_finite(folder), "These are not finite: {}. Train again.")
    with findings.about("It holds no optimiser state"):
        _require_none(saved_graph.unread_variables(graph), "Scoring does not read {}.")
    with findings.about("It needs no XLA"):
        if saved_graph.needs_xla(graph):
            raise ValueError("The server refuses a function with jit_compile=True. Take that out of the model.")
    with findings.about("Each signature has a row for each request, as REST and the batcher need"):
        signatures = [graph.signature_def[name] for name in (SCORE, DESCRIBE, SELF_TEST)]
        _require_none(
            [name for name in (SCORE, DESCRIBE, SELF_TEST) if not graph.signature_def[name].inputs], "It lacks {}."
        )
        ports = [port for each in signatures for port in (*each.inputs.items(), *each.outputs.items())]
        unbatched = [name for name, port in ports if [axis.size for axis in port.tensor_shape.dim[:1]] != [-1]]
        _require_none(unbatched, "The first axis of {} is not the batch.")
    if RETRIEVAL_SCORE in signatures[0].outputs and EXCLUDE_SEEN in signatures[0].inputs:
        findings.skip(GPU, "A retriever returns its items from the host.")
        return
    if not placement.knows_gpu_kernels():
        findings.skip(GPU, "This build of TensorFlow has no GPU kernels to look up.")
        return
    with findings.about(GPU):
        _require_none(
            placement.held_on_host(graph),
            "A GPU would leave {} to the host, and wait for it. Use operations that it has, and int64 for int32.",
        )


def _check_answers(
    findings: Findings, examples: list[Example], allowed: dict[str, float], run: Callable[..., tuple[str, list[Reply]]]
) -> None:
    scored = [example for example in examples if example.signature == SCORE]
    request = scored[0].inputs
    faulty: list[Arrays] = [
        request | {HISTORY_TIME: request[HISTORY_TIME][:, :-1]},
        request | {CANDIDATE_COUNT: request[CANDIDATE_COUNT][:, None]},
        request | {HISTORY_LENGTH: request[HISTORY_LENGTH] + request[HISTORY_TIME].shape[1]},
        request | {CANDIDATE_COUNT: -request[CANDIDATE_COUNT]},
    ]
    calls = [(example.signature, example.inputs) for example in examples]
    calls += [(SCORE, arrays) for arrays in (merge([example.inputs for example in scored]), *faulty)]
    with findings.about("It loads") as notes:
        runtime, replies = run(calls)
        notes.append(runtime)
    if "It loads" in findings.faults:
        return
    merged, *refusals = replies[len(examples) :]
    with findings.about("It gives the model's scores, and its schema"):
        for example, reply in zip(examples, replies, strict=False):
            _require_same(example, reply, allowed)
    with findings.about("The batcher's padding moves no score"):
        starts = np.cumsum([0, *(len(example.inputs[CANDIDATE_COUNT]) for example in scored)])
        for example, start in zip(scored, starts, strict=False):
            rows = {name: values[start:] for name, values in merged.outputs.items()}
            _require_same(example, merged._replace(outputs=rows), allowed)
    with findings.about("It refuses wrong shapes and lengths"):
        if any(reply.code != _INVALID_ARGUMENT for reply in refusals):
            raise ValueError("A faulty request did not get INVALID_ARGUMENT.")


def _run(folder: Path, calls: list[tuple[str, Arrays]], tensorflow: Any) -> tuple[str, list[Reply]]:
    """Which runtime answered, and its replies."""
    if native.AVAILABLE or tensorflow:
        result = native.run_natively(folder, calls, tensorflow=tensorflow and Path(tensorflow).expanduser())
        return f"In the C++ runtime of TensorFlow {result.release}, with XLA off.", result.replies
    version, replies = LoadedVersion(folder), []
    for signature, arrays in calls:
        try:
            replies.append(Reply(version.run(signature, predict_request(arrays).inputs)))
        except tf.errors.OpError as error:
            replies.append(Reply({}, error.error_code, error.message))
    return f"In a Python session of TensorFlow {tf.__version__}, since the C++ runtime needs Linux.", replies


def _require_same(example: Example, reply: Reply, allowed: dict[str, float]) -> None:
    if fault := reply.message[-1000:] if reply.code else example.fault(reply.outputs, allowed):
        raise ValueError(fault)


def _require_none(names: Iterable[str], message: str) -> None:
    if names := sorted(names):
        raise ValueError(message.format(", ".join(names[:10])))
