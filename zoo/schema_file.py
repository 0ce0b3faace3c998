"""A schema as a TOML file, together with how to read and prepare its log."""

import dataclasses
import json
import os
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from zoo.configs import from_config, to_config
from zoo.data import Data
from zoo.preparation import prepare
from zoo.reading import read_log
from zoo.schema import Schema

BUILT_IN = Path(__file__).with_name("datasets")
_SECTIONS = {
    "files": ("log", "columns", "users", "items"),
    "prepare": ("history", "split", "batch_size", "keep_negatives"),
}


@dataclass(frozen=True)
class SchemaFile:
    """What a schema file says.

    Attributes:
        schema: From the keys at the top, which are the arguments of `Schema`.
        files: From `[files]`: the `log` within a folder, its `columns` if it has no header, `users` and `items`.
        options: From `[prepare]`: arguments of `prepare`.
    """

    schema: Schema
    files: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> SchemaFile:
        """Reads a file, or the built-in one that is named "kuairand", "movielens" or "taobao"."""
        built_in = {file.stem: file for file in BUILT_IN.glob("*.toml")}
        file = Path(path).expanduser()
        if not file.is_file() and str(path) not in built_in:
            raise ValueError(f"There is no schema file {str(path)!r}. Give its path, or one of {sorted(built_in)}.")
        try:
            keys = tomllib.loads((file if file.is_file() else built_in[str(path)]).read_text("utf-8-sig"))
            files, options = (_section(name, keys.pop(name, {})) for name in _SECTIONS)
            if isinstance(history := options.get("history"), dict):
                options["history"] = (
                    _history(history)
                    if "length" in history
                    else {name: _history(each) for name, each in history.items()}
                )
            if isinstance(keys.get("negatives"), dict):
                keys["negatives"]["type"] = "Negatives"
            return cls(from_config({**keys, "type": "Schema"}), files, options)
        except ValueError as error:
            raise ValueError(f"Schema file {str(path)!r}: {error}") from error

    def read_tables(self, path: str | os.PathLike[str]) -> dict[str, pd.DataFrame]:
        """The `log`, and any `users` and `items`. `path` is the log, or the folder that `files` speaks of."""
        log, tables = self.locate(path)
        return {
            "log": read_log(log, self.files.get("columns")),
            **{name: read_log(each) for name, each in tables.items()},
        }

    def locate(self, path: str | os.PathLike[str]) -> tuple[Path, dict[str, Path]]:
        """The files that `read_tables` reads: the log's, and any of `users` and `items`."""
        path = Path(path).expanduser()
        folder = path if path.is_dir() else path.parent
        log = folder / self.files["log"] if path.is_dir() and "log" in self.files else path
        return log, {name: folder / self.files[name] for name in ("users", "items") if name in self.files}

    def prepare(self, path: str | os.PathLike[str], **options: Any) -> Data:
        """`zoo.prepare` on `read_tables(path)`. `options` override the file's."""
        return prepare(schema=self.schema, **self.read_tables(path) | self.options | options)


def to_toml(schema: Schema) -> str:
    """The text of a file that states `schema`."""
    return "".join(f"{key} = {_spell(value)}\n" for key, value in _stated(schema).items())


def _stated(instance: Any) -> dict[str, Any]:
    values = {each: getattr(instance, each.name) for each in dataclasses.fields(instance)}
    return {each.name: value for each, value in values.items() if value != each.default}


def _spell(value: Any) -> str:
    if dataclasses.is_dataclass(value):
        pairs = {"type": type(value).__name__, **_stated(value)}
        return "{ " + ", ".join(f"{key} = {_spell(each)}" for key, each in pairs.items()) + " }"
    if isinstance(value, tuple):
        parts = [_spell(each) for each in value]
        long = any(map(dataclasses.is_dataclass, value))
        return "[\n" + "".join(f"    {part},\n" for part in parts) + "]" if long else f"[{', '.join(parts)}]"
    return json.dumps(to_config(value), ensure_ascii=False).replace("\x7f", r"\u007f")  # JSON's scalars are TOML's


def _section(name: str, keys: Any) -> dict[str, Any]:
    if not isinstance(keys, dict) or not set(keys) <= set(_SECTIONS[name]):
        raise ValueError(f"[{name}] has {keys}, but takes only {_SECTIONS[name]}. Put the schema's keys above it.")
    return keys


def _history(given: Any) -> Any:
    return from_config({**given, "type": "History"}) if isinstance(given, dict) else given
