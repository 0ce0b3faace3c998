"""NumPy arrays in and out of TensorFlow Serving's messages."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2

type Arrays = dict[str, np.ndarray]


def predict_request(arrays: Mapping[str, np.ndarray], **model_spec: Any) -> predict_pb2.PredictRequest:
    request = predict_pb2.PredictRequest(model_spec=model_spec)
    for name, array in arrays.items():
        tensor = _describe(request.inputs[name], array)
        if array.dtype == object:
            tensor.string_val.extend(as_bytes(array))
        else:
            tensor.tensor_content = array.tobytes()
    return request


def predict_response(arrays: Mapping[str, np.ndarray], **model_spec: Any) -> predict_pb2.PredictResponse:
    """With the values in the typed fields, where the real server puts them and callers look."""
    response = predict_pb2.PredictResponse(model_spec=model_spec)
    for name, array in arrays.items():
        tensor = _describe(response.outputs[name], array)
        (tensor.string_val if array.dtype == object else tensor.float_val).extend(array.ravel().tolist())
    return response


def to_arrays(tensors: Mapping[str, Any]) -> Arrays:
    """Reads values from the typed fields and from `tensor_content` alike; servers send either."""
    return {name: _to_array(tensor) for name, tensor in tensors.items()}


def as_bytes(texts: np.ndarray) -> list[bytes]:
    return [text.encode() if isinstance(text, str) else text for text in texts.ravel().tolist()]


def _describe(tensor: Any, array: np.ndarray) -> Any:
    tensor.dtype = tf.as_dtype(array.dtype).as_datatype_enum
    for size in array.shape:
        tensor.tensor_shape.dim.add(size=size)
    return tensor


def _to_array(tensor: Any) -> np.ndarray:
    if tensor.dtype == tf.string.as_datatype_enum and tensor.tensor_content:  # which `make_ndarray` would misread
        return tf.io.parse_tensor(tensor.SerializeToString(), tf.string).numpy()
    return tf.make_ndarray(tensor)
