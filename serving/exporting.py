"""Publishes a model as the next version of a SavedModel."""

import os
import warnings
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf

from zoo.files import unfinished
from zoo.models import Ranker, TwoTower
from zoo.models.divergence import weight_not_finite
from zoo.serving.checking import GPU, check
from zoo.serving.graph import RequestGraph, ServingGraph
from zoo.serving.manifest import MANIFEST, read_manifest, write_manifest
from zoo.serving.retrieval_graph import RetrievalGraph
from zoo.serving.retrieval_signature import RETRIEVAL_SCORE
from zoo.serving.signature import CANDIDATE_COUNT, DESCRIBE, SCORE, SELF_TEST
from zoo.serving.version_folders import list_versions, publish
from zoo.serving.warm_up import Example, made_up_requests, write_examples

_MOST_ROUNDING = 0.05


def export(
    model: Ranker | TwoTower,
    path: str | os.PathLike[str],
    *,
    items: pd.DataFrame | None = None,
    int8: bool = False,
    metrics: Mapping[str, float] | None = None,
) -> Path:
    """Writes `path/<next version>/` for TensorFlow Serving or `zoo serve`, and returns that folder.

    The version is written aside and must pass `check`, which loads it as the server would and compares it with the
    model. Only then does it get its number, so a server that watches `path` never sees a partial or broken one.
    Of several workers, only the chief writes; the others return `path`.

    Args:
        model: A trained ranker, or a retriever.
        path: The model's folder on the server.
        items: An item table, as for `zoo.prepare`, to include. Requests may then leave out the item features
            that it has. Any that they do send win. A retriever needs it, and recommends its items alone.
        int8: Store the embedding tables in about a quarter of the bytes.
        metrics: Figures for the manifest, beside those of the model's last `fit`.
    """
    if not isinstance(model, Ranker | TwoTower):
        raise ValueError(f"Only a zoo.models.Ranker or a retriever can be exported, not {type(model).__name__}.")
    if broken := weight_not_finite(model):
        raise ValueError(f"Weight {broken!r} is not finite. Train again, with a lower learning rate.")
    base = Path(path).expanduser()
    if not model.is_chief:
        return base
    if (base / "saved_model.pb").exists():
        raise ValueError(f"{str(base)!r} is itself a version. Export to the folder above it.")
    _require_same_kind(model, base)
    graph: RequestGraph
    rounding = {}
    if isinstance(model, Ranker):
        graph = ServingGraph(model, items, int8)
        examples = _scored_examples(graph, model.spec.targets)
        ranges = {
            label: _size(examples, label, target.deviation) if target.numeric else 1.0
            for label, target in model.spec.targets.items()
        }
        if int8:
            rounding["int8_largest_change"] = _rounding_change(model, items, examples, ranges)
    elif int8:
        raise ValueError("A retriever has no int8 form. Export it without.")
    else:
        graph = RetrievalGraph(model, items)
        # Not the items: another processor may round a near tie the other way.
        examples = _scored_examples(graph, [RETRIEVAL_SCORE, CANDIDATE_COUNT])
        ranges = {RETRIEVAL_SCORE: _size(examples, RETRIEVAL_SCORE, 1.0), CANDIDATE_COUNT: 1.0}
    manifest = write_manifest(model, {**rounding, **(metrics or {})}, ranges, int8, items is not None)
    with unfinished(base) as scratch:
        draft = scratch / "version"
        try:
            _write(graph, draft, examples, manifest)
        except tf.errors.OpError as error:
            raise OSError(f"Cannot write to {str(base)!r}, so nothing was published: {error.message}") from error
        faults = check(draft).faults
        if cause := faults.pop(GPU, None):  # it still scores rightly there
            warnings.warn(cause, stacklevel=2)
        if faults:
            raise RuntimeError(f"The export was not published. {' '.join(dict.fromkeys(faults.values()))}")
        return publish(draft, base)


def successor_options(path: Path, live: Iterable[Ranker], items: pd.DataFrame | None) -> dict[str, Any]:
    """The options for a version that callers of the newest one in `path` can use. That must be one of `live`."""
    if not (versions := list_versions(path)):
        return {"items": items}
    newest = versions[max(versions)]
    manifest = read_manifest((newest / MANIFEST).read_bytes())
    if all(model.digest() != manifest["weights_digest"] for model in live):
        raise ValueError(f"The live version, {newest}, is an export of another model. Give its .keras file as --live.")
    if manifest["item_table"] and items is None:
        raise ValueError(f"The live version, {newest}, holds an item table, which its callers need. Add --items.")
    return {"int8": manifest["tables"] == "int8", "items": items if manifest["item_table"] else None}


def _require_same_kind(model: Ranker | TwoTower, base: Path) -> None:
    """A server moves to the newest version by itself, and its callers would all fail."""
    versions = list_versions(base)
    if versions and (file := versions[max(versions)] / MANIFEST).exists():
        holds_retriever = RETRIEVAL_SCORE in read_manifest(file.read_bytes())["score_ranges"]
        if holds_retriever != isinstance(model, TwoTower):
            kind = "retriever" if holds_retriever else "ranker"
            raise ValueError(f"{str(base)!r} holds a {kind}'s versions. Export this model to a folder of its own.")


def _size(examples: list[Example], output: str, least: float) -> float:
    return max(least, *(float(np.abs(each.outputs[output]).max()) for each in examples))


def _scored_examples(graph: RequestGraph, outputs: Collection[str]) -> list[Example]:
    examples = []
    for request in made_up_requests(graph.spec, graph.signature):
        with tf.device("CPU"):  # where the check runs; a GPU rounds its products more coarsely
            scores = graph.scores({name: tf.constant(array) for name, array in request.items()})
        examples.append(Example(SCORE, request, {name: scores[name].numpy() for name in outputs}))
    return examples


def _rounding_change(
    model: Ranker, items: pd.DataFrame | None, examples: list[Example], ranges: dict[str, float]
) -> float:
    """How far int8 tables move the examples' scores, as a share of their range. The check compares like with like."""
    pairs = zip(_scored_examples(ServingGraph(model, items), ranges), examples, strict=True)
    change = max(gap / ranges[label] for exact, rounded in pairs for label, gap in exact.gaps(rounded.outputs).items())
    if not change <= _MOST_ROUNDING:
        raise ValueError(
            f"int8 tables would move this model's scores by {change:.0%} of their range. Export it without."
        )
    return change


def _write(graph: RequestGraph, folder: Path, examples: list[Example], manifest: str) -> None:
    archive = keras.export.ExportArchive()
    # The model is not tracked. The archive finds the weights that the graph reads, and so holds no optimiser state.
    for resource in graph.resources:
        archive.track(resource)
    archive.add_endpoint(SCORE, graph.scores, [graph.input_signature])
    schema = graph.signature.to_json()
    _add_constants(archive, DESCRIBE, schema=schema)
    # REST sends an output whose name ends in _bytes as Base64.
    _add_constants(archive, SELF_TEST, manifest=manifest, examples_bytes=[each.to_record() for each in examples])
    archive.write_out(str(folder), verbose=False)

    (folder / MANIFEST).parent.mkdir()
    (folder / MANIFEST).write_text(manifest)
    described = Example(DESCRIBE, {"rows": np.zeros(3, np.int64)}, {"schema": np.full(3, schema.encode(), object)})
    write_examples(folder, [*examples, described])


def _add_constants(archive: keras.export.ExportArchive, signature: str, **constants: str | list[bytes]) -> None:
    """A batching server batches every signature, so even these take and return a value for each row."""

    def repeated(rows: tf.Tensor) -> dict[str, tf.Tensor]:
        first = tf.zeros_like(tf.ensure_shape(rows, [None]))
        return {name: tf.gather([value], first) for name, value in constants.items()}

    archive.add_endpoint(signature, repeated, [tf.TensorSpec([None], tf.int64, "rows")])
