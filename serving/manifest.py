"""What a version says of itself."""

import datetime
import importlib.metadata
import json
import math
import platform
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from zoo.configs import require_format, to_config
from zoo.models.configured import Configured
from zoo.serving.signature import FORMAT

MANIFEST = Path("assets.extra", "manifest.json")
# Shares of a score's range. A GPU multiplies float32 with ten bits of precision by default.
_EXACT, _ON_GPU, _REDUCED = 1e-4, 5e-3, 2e-2


def write_manifest(
    model: Configured, metrics: Mapping[str, float], ranges: Mapping[str, float], int8: bool, items: bool
) -> str:
    """As JSON. `ranges` are the sizes of each label's scores, against which a difference is judged."""
    spec, record = model.spec, model.training_record
    figures = {**(record.metrics if record else {}), **metrics}
    manifest = {
        "format": FORMAT,
        "created": datetime.datetime.now(datetime.UTC).isoformat(" ", "seconds"),
        "model": {"class": type(model).__name__, "arguments": model.arguments(), "parameters": model.count_params()},
        "weights_digest": model.digest(),
        "item_table": items,
        "tables": "int8" if int8 else "float32",
        "schema": to_config(spec.schema),
        "histories": {name: to_config(history) for name, history in spec.histories.items()},
        "training_period": record and {"first": spec.clock.show(record.first), "last": spec.clock.show(record.last)},
        "metrics": {name: float(value) for name, value in figures.items() if math.isfinite(value)},
        "libraries": {
            "rankzoo": importlib.metadata.version("rankzoo"),
            "tensorflow": tf.__version__,
            "keras": keras.__version__,
            "python": platform.python_version(),
        },
        "score_ranges": ranges,
    }
    return json.dumps(manifest, indent=2, default=repr)


def read_manifest(text: str | bytes) -> dict[str, Any]:
    manifest = json.loads(text)
    require_format("export", manifest["format"], FORMAT)
    return manifest


def tolerances(manifest: Mapping[str, Any], maybe_gpu: bool) -> dict[str, float]:
    """How far each label's served scores may be from the model's."""
    reduced = manifest["model"]["arguments"]["dtype"] != "float32"
    share = _REDUCED if reduced else _ON_GPU if maybe_gpu else _EXACT
    return {label: share * size for label, size in manifest["score_ranges"].items()}
