"""What an export's files show without running it: where each operation can run, and what is stored."""

import functools
import graphlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2, trackable_object_graph_pb2
from tensorflow.python.framework import kernels, op_def_registry

from zoo.serving.catalogue import CATALOGUE
from zoo.serving.signature import SCORE

# With the nodes that handle strings, these turn raw values into ids, which is the host's part.
_LOOK_UP = {"HashTableV2", "LookupTableFindV2", "StringToHashBucketFast", "AsString", "StringToNumber", "StringSplitV2"}
_READS = {"ReadVariableOp", "ResourceGather"}
_STRING = tf.string.as_datatype_enum


def read_graph(export: Path) -> Any:
    """The `MetaGraphDef`."""
    return saved_model_pb2.SavedModel.FromString((export / "saved_model.pb").read_bytes()).meta_graphs[0]


def knows_gpu_kernels() -> bool:
    """False in a build of TensorFlow for the CPU alone."""
    return any(kernel.device_type == "GPU" for kernel in _kernels("MatMul"))


def held_on_host(graph: Any) -> set[str]:
    """The operations of the scoring signature that a GPU would leave to the host, other than the look-up of ids."""
    functions = {function.signature.name: function for function in graph.graph_def.library.function}
    faults: set[str] = set()

    def visit(nodes: Iterable[Any], fed_by_weights: bool) -> bool:
        """Whether any of the nodes depends on the model's weights."""
        by_name, weighted = {node.name: node for node in nodes}, set()
        sources = {
            name: {each.partition(":")[0] for each in node.input if not each.startswith("^")}
            for name, node in by_name.items()
        }
        for name in graphlib.TopologicalSorter(sources).static_order():
            node = by_name.get(name)  # None for a function's argument
            depends = fed_by_weights if node is None else bool(sources[name] & weighted)
            if node is not None:
                if not _runs_on_gpu(node) and (depends or not _looks_up(node)):
                    faults.add(node.op)
                inner = [visit(functions[callee].node_def, depends) for callee in _callees(node)]
                depends |= any(inner) or (
                    node.op in _READS and CATALOGUE not in name and node.attr["dtype"].type != _STRING
                )
            if depends:
                weighted.add(name)
        return bool(weighted)

    visit([_scoring_call(graph)], False)
    return faults


def needs_xla(graph: Any) -> bool:
    """The server runs without XLA unless told otherwise, and then fails every call to such a function."""
    marked = (each.attr for each in graph.graph_def.library.function if "_XlaMustCompile" in each.attr)
    return any(attributes["_XlaMustCompile"].b for attributes in marked)


def unread_variables(graph: Any) -> set[str]:
    """The stored variables that scoring has no use for, as an optimiser's would be."""
    return {node.name for node in graph.graph_def.node if node.op == "VarHandleOp"} - set(_scoring_call(graph).input)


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


def _scoring_call(graph: Any) -> Any:
    """The node that makes the scores. Starting from it skips the code that saves and restores."""
    (name,) = {port.name.partition(":")[0] for port in graph.signature_def[SCORE].outputs.values()}
    return next(node for node in graph.graph_def.node if node.name == name)


def _callees(node: Any) -> Iterator[str]:
    for value in node.attr.values():
        yield from (function.name for function in (value.func, *value.list.func) if function.name)


def _runs_on_gpu(node: Any) -> bool:
    types = _types(node)
    return any(
        kernel.device_type in ("GPU", "DEFAULT")
        and all(set(types.get(each.name, ())) <= set(each.allowed_values.list.type) for each in kernel.constraint)
        for kernel in _kernels(node.op)
    )


def _looks_up(node: Any) -> bool:
    return node.op in _LOOK_UP or any(_STRING in each for each in _types(node).values())


def _types(node: Any) -> dict[str, list[int]]:
    """A saved graph leaves out the attributes that have their default."""
    definition = op_def_registry.get(node.op)
    values = {each.name: each.default_value for each in (definition.attr if definition else ())} | dict(node.attr)
    return {name: [value.type] if value.type else list(value.list.type) for name, value in values.items()}


@functools.cache
def _kernels(operation: str) -> Any:
    return kernels.get_registered_kernels_for_op(operation).kernel
