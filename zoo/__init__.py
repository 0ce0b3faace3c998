"""RankZoo: train, compare and serve rankers of user behaviour."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from zoo import datasets, layers, models, serving
    from zoo.comparison import compare
    from zoo.prediction import predict
    from zoo.preparation import Data, prepare
    from zoo.reading import read_log
    from zoo.report import Report
    from zoo.schema import History, Schema
    from zoo.serving.scoring import score
    from zoo.spec import Spec

__all__ = [
    "Data",
    "History",
    "Report",
    "Schema",
    "Spec",
    "compare",
    "datasets",
    "layers",
    "models",
    "predict",
    "prepare",
    "read_log",
    "score",
    "serving",
]

# Names load on first use, so that `import zoo` and `zoo --help` do not wait for TensorFlow.
_HOMES = {
    "Data": "preparation",
    "History": "schema",
    "Report": "report",
    "Schema": "schema",
    "Spec": "spec",
    "compare": "comparison",
    "predict": "prediction",
    "prepare": "preparation",
    "read_log": "reading",
    "score": "serving.scoring",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"zoo.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"zoo.{name}")
    raise AttributeError(f"module 'zoo' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
