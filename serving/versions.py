"""A model's folder of numbered versions, and one version loaded from it."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import prediction_log_pb2

from zoo.serving.messages import to_arrays

WARM_UP = Path("assets.extra", "tf_serving_warmup_requests")
# The session loader is deprecated for models in Python, but it is the one that behaves as the server does.
tf.get_logger().addFilter(lambda record: "loader_impl) is deprecated" not in record.getMessage())


def list_versions(base: Path) -> dict[int, Path]:
    """The children that TensorFlow Serving takes for versions."""
    return {int(child.name): child for child in base.glob("*") if child.name.isdecimal()}


class LoadedVersion:
    """An export in a TensorFlow session of its own, warmed up. It needs neither Keras nor the model's code."""

    def __init__(self, folder: Path) -> None:
        self._session = tf.compat.v1.Session(graph=tf.Graph())
        with self._session.graph.as_default():
            self.signatures = tf.compat.v1.saved_model.load(self._session, ["serve"], str(folder)).signature_def
        del self.signatures["__saved_model_init_op"]
        if (folder / WARM_UP).exists():
            for record in tf.data.TFRecordDataset(str(folder / WARM_UP)):
                request = prediction_log_pb2.PredictionLog.FromString(record.numpy()).predict_log.request
                self.run(request.model_spec.signature_name, to_arrays(request.inputs))

    def run(
        self, signature: str, arrays: Mapping[str, np.ndarray], outputs: Iterable[str] = ()
    ) -> dict[str, np.ndarray]:
        """The named outputs, or else all."""
        ports = self.signatures[signature]
        fetches = {name: ports.outputs[name].name for name in list(outputs) or ports.outputs}
        return self._session.run(fetches, {ports.inputs[name].name: array for name, array in arrays.items()})
