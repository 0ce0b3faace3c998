"""Publishes a ranker as the next version of a SavedModel."""

from __future__ import annotations

import itertools
import os
import tempfile
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from zoo.models import Ranker
from zoo.serving import native
from zoo.serving.graph import ServingGraph
from zoo.serving.messages import predict_request
from zoo.serving.signature import CANDIDATE_COUNT, DESCRIBE, HISTORY_LENGTH, HISTORY_TIME, REQUEST_TIME, SCORE
from zoo.serving.versions import WARM_UP, LoadedVersion, list_versions


def export(model: Ranker, path: str | os.PathLike[str]) -> Path:
    """Writes `path/<next version>/` for TensorFlow Serving or `zoo serve`, and returns that folder.

    The version is written aside, loaded as the server would load it and compared with the model. Only then does
    it get its number, so a server that watches `path` never sees a partial or broken one.
    """
    if not isinstance(model, Ranker):
        raise ValueError(f"Only a zoo.models.Ranker can be exported, not {type(model).__name__}.")
    for weight in model.weights:
        if not np.isfinite(weight.numpy()).all():
            raise ValueError(f"Weight {weight.path!r} is not finite. Train again, with a lower learning rate.")
    base = Path(path).expanduser()
    if (base / "saved_model.pb").exists():
        raise ValueError(f"{str(base)!r} is itself a version. Export to the folder above it.")
    base.mkdir(parents=True, exist_ok=True)
    graph = ServingGraph(model)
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
    for lookup in graph.lookups.values():
        archive.track(lookup)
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
        if not (gap := np.abs(served[label] - expected).max()) <= tolerance:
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
    rng, names = np.random.default_rng(0), graph.signature.names
    events = min(max(history.length for history in graph.spec.histories.values()), 64)
    sizes = {"B": 2, "T": events, "N": 16}
    shapes = {name: [sizes[axis] for axis in axes] for name, (_, axes) in graph.signature.inputs.items()}
    now = 1_700_000_000_000
    return {
        **{
            name: rng.choice(graph.spec.vocabularies[column].values, shapes[name])
            for part in (names.profile, names.candidates, names.events)
            for column, name in part.items()
        },
        **{name: rng.integers(2, size=shapes[name]).astype(np.float32) for name in names.feedback.values()},
        HISTORY_TIME: now - rng.integers(1, 10**9, shapes[HISTORY_TIME]),
        REQUEST_TIME: np.array([now, now]),
        HISTORY_LENGTH: np.array([events, 0]),
        CANDIDATE_COUNT: np.array([sizes["N"], 1]),
    }
