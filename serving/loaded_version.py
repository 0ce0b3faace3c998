"""One version, loaded to answer calls."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from zoo.serving.manifest import MANIFEST, read_manifest, tolerances
from zoo.serving.messages import Arrays, predict_request
from zoo.serving.saved_graph import read_graph
from zoo.serving.warm_up import read_examples

# The session loader is deprecated for models in Python, but it is the one that behaves as the server does.
tf.get_logger().addFilter(lambda record: "loader_impl) is deprecated" not in record.getMessage())


class LoadedVersion:
    """An export in a TensorFlow session of its own, which has scored its warm-up requests rightly.

    The graph parses a request's tensors itself, as the real server's C++ does. NumPy would take longer, and would
    cast a wrong type.
    """

    def __init__(self, folder: Path) -> None:
        examples, manifest = read_examples(folder), read_manifest((folder / MANIFEST).read_bytes())
        self.signatures = {name: each for name, each in read_graph(folder).signature_def.items() if each.inputs}
        self._session = tf.compat.v1.Session(graph=tf.Graph())
        with self._session.graph.as_default() as graph:
            self._feeds = {name: tf.compat.v1.placeholder(tf.string, [None]) for name in self.signatures}
            parsed = {
                port.name: tf.io.parse_tensor(self._feeds[name][place], port.dtype)
                for name, signature in self.signatures.items()
                for place, (_, port) in enumerate(sorted(signature.inputs.items()))
            }
            tf.compat.v1.saved_model.load(self._session, ["serve"], str(folder), input_map=parsed)
        self._fetches = {
            name: {output: graph.get_tensor_by_name(port.name) for output, port in signature.outputs.items()}
            for name, signature in self.signatures.items()
        }
        for example in examples:
            served = self.run(example.signature, predict_request(example.inputs).inputs)
            if fault := example.fault(served, tolerances(manifest, maybe_gpu=True)):
                raise ValueError(fault)

    def run(self, signature: str, inputs: Mapping[str, Any]) -> Arrays:
        """All the outputs, for a `TensorProto` of each input. Each other choice of them would need its own warm-up."""
        tensors = [inputs[name].SerializeToString() for name in sorted(inputs)]
        fetches = self._fetches[signature]
        return dict(
            zip(fetches, self._session.run([*fetches.values()], {self._feeds[signature]: tensors}), strict=True)
        )
