"""NumPy arrays in and out of TensorFlow Serving's messages."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import tensor_pb2
from tensorflow_serving.apis import predict_pb2

type Arrays = dict[str, np.ndarray]  # with text as bytes


def predict_request(arrays: Mapping[str, np.ndarray], **model_spec: Any) -> predict_pb2.PredictRequest:
    request = predict_pb2.PredictRequest(model_spec=model_spec)
    for name, array in arrays.items():
        tensor = _describe(request.inputs[name], array)
        if array.dtype == object:
            tensor.string_val.extend(array.ravel().tolist())
        else:
            tensor.tensor_content = array.tobytes()
    return request


def predict_response(arrays: Mapping[str, np.ndarray], **model_spec: Any) -> predict_pb2.PredictResponse:
    """With the values in the typed fields, where the real server puts them and callers look."""
    response = predict_pb2.PredictResponse(model_spec=model_spec)
    for name, array in arrays.items():
        tensor = _describe(response.outputs[name], array)
        field = {"O": tensor.string_val, "i": tensor.int64_val, "f": tensor.float_val}[array.dtype.kind]
        field.extend(array.ravel().tolist())
    return response


def to_arrays(tensors: Mapping[str, Any]) -> Arrays:
    """Reads values from the typed fields and from `tensor_content` alike; servers send either."""
    return {name: _to_array(tensor) for name, tensor in tensors.items()}


def as_bytes(texts: np.ndarray) -> np.ndarray:
    """An array of `str` as messages and graphs take it. Any other array is left as it is."""
    return np.vectorize(str.encode, [object])(texts) if texts.dtype == object else texts


def _describe(tensor: Any, array: np.ndarray) -> Any:
    tensor.MergeFromString(_header(array.dtype, array.shape))
    return tensor


@functools.lru_cache(1024)
def _header(dtype: np.dtype, shape: tuple[int, ...]) -> bytes:
    """Merging it is several times as fast as setting its fields."""
    sizes = {"dim": [{"size": size} for size in shape]}
    return tensor_pb2.TensorProto(dtype=tf.as_dtype(dtype).as_datatype_enum, tensor_shape=sizes).SerializeToString()


def _to_array(tensor: Any) -> np.ndarray:
    shape = [axis.size for axis in tensor.tensor_shape.dim]
    if len(tensor.float_val) == math.prod(shape) > 0:  # scores, for which `make_ndarray` is slow
        return np.array(tensor.float_val, np.float32).reshape(shape)
    if tensor.dtype == tf.string.as_datatype_enum and tensor.tensor_content:  # which `make_ndarray` would misread
        return tf.io.parse_tensor(tensor.SerializeToString(), tf.string).numpy()
    return tf.make_ndarray(tensor)
