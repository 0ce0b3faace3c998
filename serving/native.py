"""Scores a request in TensorFlow's C++ runtime with XLA off, which is what TensorFlow Serving runs."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from zoo.serving.signature import SCORE

_LIBRARY = Path(tf.__file__).with_name("libtensorflow_cc.so.2")
AVAILABLE = sys.platform == "linux" and _LIBRARY.exists()


class NativeResult(NamedTuple):
    scores: dict[str, np.ndarray]
    seconds: list[float]
    peak_megabytes: int


def run_natively(export: Path, arrays: Mapping[str, np.ndarray], repeat: int = 1) -> NativeResult:
    """Runs one version's scoring signature `repeat` times, in another process. Linux only."""
    saved = saved_model_pb2.SavedModel.FromString((export / "saved_model.pb").read_bytes())
    ports = saved.meta_graphs[0].signature_def[SCORE]
    labels = list(ports.outputs)
    job = {
        "library": str(_LIBRARY),
        "export": str(export),
        "feeds": [ports.inputs[name].name for name in arrays],
        "fetches": [ports.outputs[label].name for label in labels],
        "repeat": repeat,
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "job.json").write_text(json.dumps(job))
        np.savez(
            folder / "inputs.npz", *(each.astype(str) if each.dtype == object else each for each in arrays.values())
        )
        command = [sys.executable, "-P", str(Path(__file__).with_name("native_runner.py")), name]
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        if finished.returncode:
            raise RuntimeError(f"TensorFlow's C++ runtime could not run {export}: {finished.stderr[-2000:]}")
        with np.load(folder / "outputs.npz") as outputs:
            return NativeResult(dict(zip(labels, outputs.values(), strict=True)), **json.loads(finished.stdout))
