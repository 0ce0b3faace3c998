"""Finds, without a GPU, the operations that one would leave to the host."""

import enum
import functools
import graphlib
from collections.abc import Iterable, Iterator
from typing import Any

import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

from zoo.serving.catalogue import CATALOGUE
from zoo.serving.saved_graph import scoring_call

# With the nodes that handle strings, these turn raw values into ids, which is the host's part.
_LOOK_UP = {"HashTableV2", "LookupTableFindV2", "StringToHashBucketFast", "AsString", "StringToNumber", "StringSplitV2"}
_READS = {"ReadVariableOp", "ResourceGather"}
_MEASURES = {"Shape", "ShapeN", "Size", "Rank"}


class _Origin(enum.IntEnum):
    """The most that a value depends on."""

    SIZES = 0
    REQUEST = 1
    WEIGHTS = 2


def knows_gpu_kernels() -> bool:
    """False in a build of TensorFlow for the CPU alone."""
    return any(kernel.device_type == "GPU" for kernel in _kernels("MatMul"))


def held_on_host(graph: Any) -> set[str]:
    """The scoring signature's operations that would run on the host, other than on sizes or to look up ids."""
    functions = {function.signature.name: function for function in graph.graph_def.library.function}
    held: set[str] = set()

    def visit(nodes: Iterable[Any], arguments: Iterable[Any], given: _Origin) -> _Origin:
        # An int32 argument is a loop's counter or bound.
        origins = {each.name: given for each in arguments if each.type != tf.int32.as_datatype_enum}
        for node in _in_order(nodes):
            origin = max((origins.get(name, _Origin.SIZES) for name in _sources(node)), default=_Origin.SIZES)
            if node.op in _MEASURES:
                origin = _Origin.SIZES
            elif node.op in _READS and CATALOGUE not in node.name:
                origin = _Origin.WEIGHTS
            if _stays_on_host(node, origin):
                held.add(node.op)
            callees = (functions[name] for name in _callees(node))
            inner = [visit(each.node_def, each.signature.input_arg, max(origin, _Origin.REQUEST)) for each in callees]
            origins[node.name] = max([origin, *inner])
        return max(origins.values(), default=_Origin.SIZES)

    visit([scoring_call(graph)], [], _Origin.REQUEST)
    return held


def _stays_on_host(node: Any, origin: _Origin) -> bool:
    # A saved graph leaves out the attributes that have their default.
    definition = op_def_registry.get(node.op)
    attributes = {each.name: each.default_value for each in definition.attr} | dict(node.attr)
    types = {name: {value.type, *value.list.type} - {0} for name, value in attributes.items()}
    if node.op in _LOOK_UP or {tf.string.as_datatype_enum} in types.values():
        return origin == _Origin.WEIGHTS and node.op != "Assert"
    matching = [
        kernel
        for kernel in _kernels(node.op)
        if kernel.device_type in ("GPU", "DEFAULT")
        and all(types.get(each.name, set()) <= set(each.allowed_values.list.type) for each in kernel.constraint)
    ]
    # Most kernels for int32 are registered for a GPU, but compute in the host's memory.
    outputs = {each.name for each in definition.output_arg}
    in_name_only = bool(outputs) and all(outputs <= set(kernel.host_memory_arg) for kernel in matching)
    return not matching or (in_name_only and origin > _Origin.SIZES)


def _in_order(nodes: Iterable[Any]) -> Iterator[Any]:
    by_name = {node.name: node for node in nodes}
    order = graphlib.TopologicalSorter({name: _sources(node) for name, node in by_name.items()}).static_order()
    return (by_name[name] for name in order if name in by_name)


def _sources(node: Any) -> set[str]:
    return {each.partition(":")[0] for each in node.input if not each.startswith("^")}


def _callees(node: Any) -> Iterator[str]:
    for value in node.attr.values():
        yield from (function.name for function in (value.func, *value.list.func) if function.name)


@functools.cache
def _kernels(operation: str) -> Any:
    return kernels.get_registered_kernels_for_op(operation).kernel
