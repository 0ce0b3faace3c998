"""What an export's files show without running it: its graph and what it stores."""

from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2, trackable_object_graph_pb2

from zoo.serving.catalogue import CATALOGUE
from zoo.serving.signature import SCORE


def read_graph(export: Path) -> Any:
    """The `MetaGraphDef`."""
    return saved_model_pb2.SavedModel.FromString((export / "saved_model.pb").read_bytes()).meta_graphs[0]


def needs_xla(graph: Any) -> bool:
    """The server runs without XLA unless told otherwise, and then fails every call to such a function."""
    marked = (each.attr for each in graph.graph_def.library.function if "_XlaMustCompile" in each.attr)
    return any(attributes["_XlaMustCompile"].b for attributes in marked)


def unread_variables(graph: Any) -> set[str]:
    """The stored variables that scoring has no use for, as an optimiser's would be."""
    return {node.name for node in graph.graph_def.node if node.op == "VarHandleOp"} - set(scoring_call(graph).input)


def weights_not_finite(export: Path) -> list[str]:
    """Reading each variable also checks its checksum. An item table is let off, since NaN marks its gaps."""
    stored = tf.train.load_checkpoint(str(export / "variables" / "variables"))
    objects = trackable_object_graph_pb2.TrackableObjectGraph.FromString(
        stored.get_tensor("_CHECKPOINTABLE_OBJECT_GRAPH")
    )
    values = (
        (each.full_name, stored.get_tensor(each.checkpoint_key)) for node in objects.nodes for each in node.attributes
    )
    return [name for name, value in values if CATALOGUE not in name and not np.isfinite(value).all()]


def scoring_call(graph: Any) -> Any:
    """The node that makes the scores. Starting from it skips the code that saves and restores."""
    (name,) = {port.name.partition(":")[0] for port in graph.signature_def[SCORE].outputs.values()}
    return next(node for node in graph.graph_def.node if node.name == name)
