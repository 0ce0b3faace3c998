"""Runs an export in TensorFlow's C++ runtime with XLA off, which is what TensorFlow Serving runs."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from zoo.serving.messages import Arrays
from zoo.serving.saved_graph import read_graph

_LIBRARY, _INSTALLED = "libtensorflow_cc.so.2", Path(tf.__file__).parent
AVAILABLE = sys.platform == "linux" and (_INSTALLED / _LIBRARY).exists()


class Reply(NamedTuple):
    """A call's outputs, or else its gRPC status code and message. `seconds` are those of each run."""

    outputs: Arrays
    code: int = 0
    message: str = ""
    seconds: Sequence[float] = ()


class NativeResult(NamedTuple):
    replies: list[Reply]
    release: str
    peak_megabytes: int


def run_natively(
    export: Path, calls: Sequence[tuple[str, Arrays]], repeat: int = 1, tensorflow: Path | None = None
) -> NativeResult:
    """Runs each signature on its inputs `repeat` times, on the CPU and in another process. Linux only.

    `tensorflow` is the folder of another release's package, whose runtime to use.
    """
    library = Path(tensorflow or _INSTALLED, _LIBRARY).absolute()
    if not library.exists():
        raise ValueError(f"There is no {library}. Give the folder named tensorflow from a Linux wheel.")
    signatures = read_graph(export).signature_def
    job = {
        "library": str(library),
        "export": str(export),
        "repeat": repeat,
        "calls": [
            (
                {signatures[signature].inputs[name].name: _pack(array) for name, array in arrays.items()},
                {name: port.name for name, port in signatures[signature].outputs.items()},
            )
            for signature, arrays in calls
        ],
    }
    finished = subprocess.run(
        [sys.executable, "-I", Path(__file__).with_name("native_runner.py")],
        input=json.dumps(job),
        capture_output=True,
        text=True,
        errors="replace",
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "", "TF_CPP_MIN_LOG_LEVEL": "3"},
        check=False,
    )
    if finished.returncode:
        raise RuntimeError(f"TensorFlow's C++ runtime could not load it: {finished.stderr.strip()[-2000:]}")
    result = json.loads(finished.stdout)
    replies = [
        Reply({name: _unpack(*tensor) for name, tensor in reply.pop("outputs", {}).items()}, **reply)
        for reply in result.pop("replies")
    ]
    return NativeResult(replies, **result)


def _pack(array: np.ndarray) -> tuple[int, tuple[int, ...], list[Any]]:
    values = [text.decode("latin-1") for text in array.flat] if array.dtype == object else array.ravel().tolist()
    return tf.as_dtype(array.dtype).as_datatype_enum, array.shape, values


def _unpack(dtype: int, shape: list[int], values: list[Any]) -> np.ndarray:
    values = [text.encode("latin-1") for text in values] if dtype == tf.string.as_datatype_enum else values
    return np.array(values, tf.as_dtype(dtype).as_numpy_dtype).reshape(shape)
