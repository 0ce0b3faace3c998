"""NumPy arrays in and out of TensorFlow Serving's messages."""

from collections.abc import Mapping

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2

# Python's gRPC would otherwise refuse messages over 4 MiB.
MESSAGE_LIMITS = [("grpc.max_receive_message_length", 2**28), ("grpc.max_send_message_length", 2**28)]


def predict_request(arrays: Mapping[str, np.ndarray], model: str, signature: str) -> predict_pb2.PredictRequest:
    return predict_pb2.PredictRequest(
        model_spec={"name": model, "signature_name": signature},
        inputs={name: tf.make_tensor_proto(array) for name, array in arrays.items()},
    )


def to_arrays(tensors: Mapping[str, object]) -> dict[str, np.ndarray]:
    """Reads values from the typed fields and from `tensor_content` alike; servers send either."""
    return {name: tf.make_ndarray(tensor) for name, tensor in tensors.items()}
