"""A program that runs calls through TensorFlow's C++ loader, as TensorFlow Serving does (Linux).

`zoo.serving.native` starts it, since the switch that turns XLA off holds for a whole process. It imports only the
standard library, so it starts quickly and can load any release's runtime. It reads a job from its input and prints the
result, both as JSON. A tensor there is its type's number, its shape and its values, with bytes as Latin-1 text.
"""

import array
import ctypes
import json
import math
import sys
import time
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

type Tensor = tuple[int, list[int], list[Any]]

_DISABLE_XLA = "_ZN10tensorflow21DisableXlaCompilationEv"  # tensorflow::DisableXlaCompilation()
_STRING, _STRING_BYTES = 7, 24  # TF_STRING, sizeof(TF_TString)
_NUMBERS = {1: "f", 9: "q"}  # TF_FLOAT, TF_INT64


class _Port(ctypes.Structure):  # TF_Output
    _fields_ = (("operation", c_void_p), ("index", c_int))


class _Session:
    """A loaded export. The end of the process frees it."""

    def __init__(self, library: str, export: str) -> None:
        self._library = ctypes.CDLL(library)
        self._call(_DISABLE_XLA, None)
        self._status, self._graph = self._pointer("TF_NewStatus"), self._pointer("TF_NewGraph")
        options, tags = self._pointer("TF_NewSessionOptions"), (c_char_p * 1)(b"serve")
        arguments = options, None, export.encode(errors="surrogateescape"), tags, 1, self._graph, None, self._status
        self._session = self._pointer("TF_LoadSessionFromSavedModel", *arguments)
        if fault := self._fault():
            sys.exit(fault["message"])

    def run(self, feeds: dict[str, Tensor], fetches: dict[str, str], repeat: int) -> dict[str, Any]:
        """The outputs and the seconds that each run took, or else the fault."""
        inputs = (c_void_p * len(feeds))(*(self._to_tensor(*each) for each in feeds.values()))
        outputs = (c_void_p * len(fetches))()
        ports = self._ports([*feeds]), inputs, len(feeds), self._ports([*fetches.values()]), outputs, len(fetches)
        seconds = []
        for _ in range(repeat):
            start = time.perf_counter()
            self._call("TF_SessionRun", None, self._session, None, *ports, None, 0, None, self._status)
            seconds.append(time.perf_counter() - start)
            if fault := self._fault():
                return fault
        tensors = {name: self._from_tensor(c_void_p(each)) for name, each in zip(fetches, outputs, strict=True)}
        return {"outputs": tensors, "seconds": seconds}

    def release(self) -> str:
        return self._call("TF_Version", c_char_p).decode()

    def _call(self, name: str, result: Any, *arguments: Any) -> Any:
        function = getattr(self._library, name)
        function.restype = result
        return function(*arguments)

    def _pointer(self, name: str, *arguments: Any) -> c_void_p:
        return c_void_p(self._call(name, c_void_p, *arguments))

    def _fault(self) -> dict[str, Any] | None:
        code, message = self._call("TF_GetCode", c_int, self._status), self._call("TF_Message", c_char_p, self._status)
        return {"code": code, "message": message.decode(errors="replace")} if code else None

    def _ports(self, names: list[str]) -> Any:
        ports = []
        for name in names:
            operation, index = name.split(":")
            ports.append(_Port(self._pointer("TF_GraphOperationByName", self._graph, operation.encode()), int(index)))
        return byref((_Port * len(ports))(*ports))

    def _to_tensor(self, dtype: int, shape: list[int], values: list[Any]) -> c_void_p:
        content = (
            bytes(len(values) * _STRING_BYTES) if dtype == _STRING else bytes(array.array(_NUMBERS[dtype], values))
        )
        sizes = (c_int64 * len(shape))(*shape)
        tensor = self._pointer("TF_AllocateTensor", dtype, sizes, len(shape), c_size_t(len(content)))
        ctypes.memmove(self._pointer("TF_TensorData", tensor), content, len(content))
        if dtype == _STRING:
            for slot, text in zip(self._slots(tensor, len(values)), values, strict=True):
                self._call("TF_StringInit", None, slot)
                self._call("TF_StringCopy", None, slot, text.encode("latin-1"), c_size_t(len(text)))
        return tensor

    def _from_tensor(self, tensor: c_void_p) -> Tensor:
        dtype = self._call("TF_TensorType", c_int, tensor)
        shape = [self._call("TF_Dim", c_int64, tensor, i) for i in range(self._call("TF_NumDims", c_int, tensor))]
        if dtype != _STRING:
            return (
                dtype,
                shape,
                array.array(_NUMBERS[dtype], self._read("TF_TensorData", "TF_TensorByteSize", tensor)).tolist(),
            )
        slots = self._slots(tensor, math.prod(shape))
        return (
            dtype,
            shape,
            [self._read("TF_StringGetDataPointer", "TF_StringGetSize", slot).decode("latin-1") for slot in slots],
        )

    def _slots(self, tensor: c_void_p, count: int) -> list[c_void_p]:
        data = self._call("TF_TensorData", c_void_p, tensor)
        return [c_void_p(data + place * _STRING_BYTES) for place in range(count)]

    def _read(self, data: str, size: str, owner: c_void_p) -> bytes:
        return ctypes.string_at(self._pointer(data, owner), self._call(size, c_size_t, owner))


def main() -> None:
    job = json.load(sys.stdin)
    session = _Session(job["library"], job["export"])
    replies = [session.run(feeds, fetches, job["repeat"]) for feeds, fetches in job["calls"]]
    # Not `getrusage`, which would count the memory of the process that started this one.
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) // 1024
    print(json.dumps({"replies": replies, "release": session.release(), "peak_megabytes": peak}))


if __name__ == "__main__":
    main()
