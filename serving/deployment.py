"""Writes TensorFlow Serving's configs, and a Compose file that runs it with them."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

import jinja2
from google.protobuf import text_format
from tensorflow_serving.config import model_server_config_pb2

from zoo.files import staged
from zoo.serving.batching import MAX_BATCH
from zoo.serving.retrieval_signature import RETRIEVER
from zoo.serving.version_folders import list_versions

MODELS, COMPOSE = "models.config", "compose.yaml"
_TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), keep_trailing_newline=True)
# A string in JSON is one in YAML too. Compose would fill in a variable after a single $.
_TEMPLATES.filters["quoted"] = lambda text: json.dumps(str(text), ensure_ascii=False).replace("$", "$$")
_BATCHING = f"""\
max_batch_size {{ value: {MAX_BATCH} }}
batch_timeout_micros {{ value: 0 }}
max_enqueued_batches {{ value: 64 }}
pad_variable_length_inputs: true
"""
_MONITORING = "prometheus_config { enable: true }\n"


def write_configs(
    path: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    name: str | None = None,
    stable: int | None = None,
    canary: int | None = None,
    retriever: str | os.PathLike[str] | None = None,
) -> dict[str, int]:
    """Writes `models.config`, `batching.config`, `monitoring.config` and `compose.yaml`, and returns the labels.

    Call it again to move the labels. That rewrites `models.config` alone, which a running server reads again. The
    version before the stable one stays loaded, so that a rollback is immediate.

    Args:
        path: The folder given to `export`.
        out: The folder for the files.
        name: The model's name. Left out, it is that in `out` already, or else the folder's.
        stable: The version with that label. Left out, it stays; at first it is the newest besides the canary.
        canary: The version with that label, if any.
        retriever: The folder of a retriever's exports, whose newest version is served too. Later calls keep it.
    """
    base, folder = Path(path).expanduser().resolve(), Path(out).expanduser()
    earlier, *retrievers = _read_config(folder / MODELS)
    beside = Path(retriever).expanduser().resolve() if retriever else None
    if beside:
        _require_mounted(beside, folder / COMPOSE)
        retrievers = [{"name": RETRIEVER, "base_path": f"/models/{RETRIEVER}", "model_platform": "tensorflow"}]
    elif retrievers and not (folder / COMPOSE).exists():
        raise ValueError(f"{folder / MODELS} has a retriever, which a new {COMPOSE} must mount. Add --retriever.")
    name = name or earlier.name or base.name
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise ValueError(f"A model's name must be letters, digits, _, . and -, not {name!r}. Give one with --name.")
    if retrievers and name == RETRIEVER:
        raise ValueError(f"{RETRIEVER!r} is the retriever's name. Give the ranker another with --name.")
    if earlier.name not in ("", name):
        raise ValueError(f"{folder / MODELS} is for the model {earlier.name!r}. Choose another --out.")
    versions = sorted(list_versions(base))
    if stable is None:
        stable = earlier.version_labels.get("stable", max(set(versions) - {canary}, default=canary))
    labels = {"stable": stable} | ({} if canary is None else {"canary": canary})
    loaded = earlier.model_version_policy.specific.versions
    for label, number in labels.items():
        if number not in versions:
            raise ValueError(f"{str(path)!r} has the versions {versions}, so {label!r} cannot be {number}.")
        if label in earlier.version_labels and number not in loaded:
            first = "leave --canary out" if label == "canary" else f"load it with --canary {number}"
            raise ValueError(
                f"A running server refuses to move {label!r} to version {number}, which it has not loaded. "
                f"First {first}, and wait for that to take effect. If no server runs, delete {folder / MODELS}."
            )
    fallback = [number for number in sorted(loaded) if number < stable and number in versions][-1:]
    model = {
        "name": name,
        "base_path": f"/models/{name}",
        "model_platform": "tensorflow",
        "model_version_policy": {"specific": {"versions": sorted({*fallback, *labels.values()})}},
        "version_labels": labels,
    }
    others = {
        "batching.config": _BATCHING,
        "monitoring.config": _MONITORING,
        COMPOSE: _TEMPLATES.get_template(f"{COMPOSE}.jinja").render(
            models={name: base} | ({RETRIEVER: beside} if beside else {})
        ),
    }
    files = {file: text for file, text in others.items() if not (folder / file).exists()}  # users edit these
    files[MODELS] = str(model_server_config_pb2.ModelServerConfig(model_config_list={"config": [model, *retrievers]}))
    with staged(folder) as scratch:
        for file, text in files.items():
            (scratch / file).write_text(text, "utf-8")
    return labels


def _require_mounted(retriever: Path, compose: Path) -> None:
    if not list_versions(retriever):
        raise ValueError(f"{str(retriever)!r} has no version. Export the retriever there first.")
    if compose.exists() and _TEMPLATES.filters["quoted"](retriever) not in compose.read_text("utf-8"):
        raise ValueError(f"{compose} does not mount {str(retriever)!r}. Delete it to have it written again.")


def _read_config(file: Path) -> list[Any]:
    """The ranker's entry, which is empty if there is no such file, and then any retriever's."""
    if not file.exists():
        return [model_server_config_pb2.ModelConfig()]
    config = model_server_config_pb2.ModelServerConfig()
    with contextlib.suppress(text_format.ParseError, UnicodeError):
        models = list(text_format.Parse(file.read_bytes(), config).model_config_list.config)
        if models and [each.name for each in models[1:]] in ([], [RETRIEVER]):
            return models
    raise ValueError(f"{file} is not the config of one model, and is left alone. Choose another --out.")
