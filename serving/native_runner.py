"""A program that runs one request through TensorFlow's C++ loader, as TensorFlow Serving does (Linux).

`zoo.serving.native` starts it, since the switch that turns XLA off holds for a whole process. It imports neither
TensorFlow's Python package nor RankZoo, and so starts quickly. Its argument is a folder that holds `job.json` and
`inputs.npz`; it adds `outputs.npz`.
"""

import ctypes
import json
import sys
import time
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

_DISABLE_XLA = "_ZN10tensorflow21DisableXlaCompilationEv"  # tensorflow::DisableXlaCompilation()
_STRING_BYTES = 24  # sizeof(TF_TString)
_DTYPES = {"f": 1, "U": 7, "i": 9}  # TF_FLOAT, TF_STRING, TF_INT64


class _Port(ctypes.Structure):  # TF_Output
    _fields_ = (("operation", c_void_p), ("index", c_int))


class _Session:
    """A loaded export. The end of the process frees it."""

    def __init__(self, library: str, export: str) -> None:
        self._library = ctypes.CDLL(library)
        self._call(_DISABLE_XLA, None)
        self._status, self._graph = self._pointer("TF_NewStatus"), self._pointer("TF_NewGraph")
        options, tags = self._pointer("TF_NewSessionOptions"), (c_char_p * 1)(b"serve")
        arguments = options, None, export.encode(), tags, 1, self._graph, None, self._status
        self._session = self._pointer("TF_LoadSessionFromSavedModel", *arguments)
        self._check()

    def run(
        self, feeds: dict[str, np.ndarray], fetches: list[str], repeat: int
    ) -> tuple[list[np.ndarray], list[float]]:
        """The float32 outputs, and the seconds that each run took."""
        inputs = (c_void_p * len(feeds))(*map(self._to_tensor, feeds.values()))
        outputs = (c_void_p * len(fetches))()
        ports = self._ports(list(feeds)), inputs, len(feeds), self._ports(fetches), outputs, len(fetches)
        seconds = []
        for _ in range(repeat):
            start = time.perf_counter()
            self._call("TF_SessionRun", None, self._session, None, *ports, None, 0, None, self._status)
            seconds.append(time.perf_counter() - start)
            self._check()
        return [self._to_array(c_void_p(tensor)) for tensor in outputs], seconds

    def _call(self, name: str, result: Any, *arguments: Any) -> Any:
        function = getattr(self._library, name)
        function.restype = result
        return function(*arguments)

    def _pointer(self, name: str, *arguments: Any) -> c_void_p:
        return c_void_p(self._call(name, c_void_p, *arguments))

    def _check(self) -> None:
        if self._call("TF_GetCode", c_int, self._status):
            sys.exit(self._call("TF_Message", c_char_p, self._status).decode(errors="replace"))

    def _ports(self, names: list[str]) -> Any:
        ports = []
        for name in names:
            operation, index = name.split(":")
            ports.append(_Port(self._pointer("TF_GraphOperationByName", self._graph, operation.encode()), int(index)))
        return byref((_Port * len(ports))(*ports))

    def _to_tensor(self, array: np.ndarray) -> c_void_p:
        text = array.dtype.kind == "U"
        size = array.size * _STRING_BYTES if text else array.nbytes
        shape = (c_int64 * array.ndim)(*array.shape)
        tensor = self._pointer("TF_AllocateTensor", _DTYPES[array.dtype.kind], shape, array.ndim, c_size_t(size))
        data = self._call("TF_TensorData", c_void_p, tensor)
        if not text:
            ctypes.memmove(data, array.tobytes(), size)
            return tensor
        for i, item in enumerate(value.encode() for value in array.ravel().tolist()):
            slot = c_void_p(data + i * _STRING_BYTES)
            self._call("TF_StringInit", None, slot)
            self._call("TF_StringCopy", None, slot, item, c_size_t(len(item)))
        return tensor

    def _to_array(self, tensor: c_void_p) -> np.ndarray:
        shape = [self._call("TF_Dim", c_int64, tensor, i) for i in range(self._call("TF_NumDims", c_int, tensor))]
        data = ctypes.string_at(
            self._pointer("TF_TensorData", tensor), self._call("TF_TensorByteSize", c_size_t, tensor)
        )
        return np.frombuffer(data, np.float32).reshape(shape)


def main(folder: Path) -> None:
    job = json.loads((folder / "job.json").read_text())
    feeds = dict(zip(job["feeds"], np.load(folder / "inputs.npz").values(), strict=True))
    outputs, seconds = _Session(job["library"], job["export"]).run(feeds, job["fetches"], job["repeat"])
    np.savez(folder / "outputs.npz", *outputs)
    # Not `getrusage`, which would count the memory of the process that started this one.
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024
    print(json.dumps({"seconds": seconds, "peak_megabytes": peak}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
