"""Publishes a ranker as the next version of a SavedModel."""

import itertools
import os
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from zoo.models import Ranker
from zoo.serving import native
from zoo.serving.graph import ServingGraph
from zoo.serving.messages import predict_request
from zoo.serving.signature import CANDIDATE_COUNT, DESCRIBE, HISTORY_LENGTH, HISTORY_TIME, REQUEST_TIME, SCORE, Port
from zoo.serving.versions import WARM_UP, LoadedVersion, list_versions


def export(model: Ranker, path: str | os.PathLike[str], *, items: pd.DataFrame | None = None) -> Path:
    """Writes `path/<next version>/` for TensorFlow Serving or `zoo serve`, and returns that folder.

    The version is written aside, loaded as the server would load it and compared with the model. Only then does
    it get its number, so a server that watches `path` never sees a partial or broken one.

    Args:
        model: A trained ranker.
        path: The model's folder on the server.
        items: An item table, as for `zoo.prepare`, to include. Requests may then leave out the item features
            that it has. Any that they do send win.
    """
    if not isinstance(model, Ranker):
        raise ValueError(f"Only a zoo.models.Ranker can be exported, not {type(model).__name__}.")
    for weight in model.weights:
        if not np.isfinite(weight.numpy()).all():
            raise ValueError(f"Weight {weight.path!r} is not finite. Train again, with a lower learning rate.")
    base = Path(path).expanduser()
    if (base / "saved_model.pb").exists():
        raise ValueError(f"{str(base)!r} is itself a version. Export to the folder above it.")
    graph = ServingGraph(model, items)
    base.mkdir(parents=True, exist_ok=True)
    request = _made_up_request(graph)
    with tempfile.TemporaryDirectory(prefix=".unfinished-", dir=base) as scratch:
        draft = Path(scratch, "version")
        _write(graph, draft, request)
        _verify(graph, draft, request)
        return _publish(draft, base)


def _write(graph: ServingGraph, folder: Path, warm_up: dict[str, np.ndarray]) -> None:
    description = graph.signature.to_json()
    archive = keras.export.ExportArchive()
    # The model is not tracked. The archive finds the weights that the graph reads, and so holds no optimiser state.
    for resource in graph.resources:
        archive.track(resource)
    archive.add_endpoint(SCORE, graph.scores, [graph.input_signature])
    # A batching server batches every signature, so even this one takes and returns a value for each row.
    rows = tf.TensorSpec([None], tf.int64, "rows")
    archive.add_endpoint(DESCRIBE, lambda rows: {"schema": tf.fill(tf.shape(rows), description)}, [rows])
    archive.write_out(str(folder), verbose=False)

    record = prediction_log_pb2.PredictionLog(predict_log={"request": predict_request(warm_up, "", SCORE)})
    (folder / WARM_UP).parent.mkdir()
    with tf.io.TFRecordWriter(str(folder / WARM_UP)) as writer:
        writer.write(record.SerializeToString())


def _verify(graph: ServingGraph, folder: Path, request: dict[str, np.ndarray]) -> None:
    served = (
        native.run_natively(folder, request).scores if native.AVAILABLE else LoadedVersion(folder).run(SCORE, request)
    )
    tolerance = 1e-4 if graph.model.compute_dtype == "float32" else 2e-2
    for label, expected in graph.scores({name: tf.constant(array) for name, array in request.items()}).items():
        unit = graph.spec.targets[label].deviation if graph.spec.targets[label].numeric else 1
        if not (gap := np.max(np.abs(served[label] - expected) / np.maximum(np.abs(expected), unit))) <= tolerance:
            raise RuntimeError(
                f"The export's {label!r} scores are {gap:.2g} from the model's, so it was not published."
            )


def _publish(draft: Path, base: Path) -> Path:
    for number in itertools.count(max(list_versions(base), default=0) + 1):
        try:
            return draft.rename(base / str(number))
        except OSError:
            if not (base / str(number)).exists():  # otherwise another export has just taken the number
                raise
    raise AssertionError("unreachable")


def _made_up_request(graph: ServingGraph) -> dict[str, np.ndarray]:
    """A full request and one without a history, from random known values: nobody's real events."""
    rng, spec = np.random.default_rng(0), graph.spec
    events = min(max(history.length for history in spec.histories.values()), 64)
    sizes: dict[Any, Any] = {"B": 2, "T": events, "N": 16}
    shapes: dict[str, Any] = {
        name: [sizes.get(axis, axis) for axis in axes] for name, (_, axes) in graph.signature.inputs.items()
    }

    def values(port: Port) -> np.ndarray:
        if port.wire.dtype == "float32":
            return rng.integers(2, size=shapes[port.name]).astype(np.float32)
        known: Any = getattr(spec.encodings[port.group][port.feature], "values", [])
        return rng.choice(known if len(known) else port.wire.missing(1), shapes[port.name])

    now = 1_700_000_000_000
    return {
        **{port.name: values(port) for port in graph.signature.ports},
        HISTORY_TIME: now - rng.integers(1, 10**9, shapes[HISTORY_TIME]),
        REQUEST_TIME: np.array([now, now]),
        HISTORY_LENGTH: np.array([events, 0]),
        CANDIDATE_COUNT: np.array([sizes["N"], 1]),
    }
