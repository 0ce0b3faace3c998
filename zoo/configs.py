"""Dataclasses as plain data and back, for saved models, exports and schema files alike."""

import dataclasses
import hashlib
import inspect
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np


class Storable:
    """A dataclass that `to_config` writes as `{"type": its name, **its fields}`."""

    types: ClassVar[dict[str, type]] = {}

    def __init_subclass__(cls) -> None:
        Storable.types.setdefault(cls.__name__.lower(), cls)


def to_config(value: Any) -> Any:
    """Only lists and dataclasses nest, so that every dict is a typed one."""
    if dataclasses.is_dataclass(value):
        fields = {field.name: to_config(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {"type": type(value).__name__, **fields}
    if isinstance(value, np.ndarray):
        return {"type": "array", "dtype": value.dtype.name, "values": value.tolist()}
    if isinstance(value, list | tuple):
        return [to_config(each) for each in value]
    return value.item() if isinstance(value, np.generic) else value


def from_config(config: Any) -> Any:
    if isinstance(config, list):
        return tuple(map(from_config, config))
    if not isinstance(config, dict):
        return config
    name = str(config.get("type")).lower()
    if name == "array":
        return np.array(config["values"], config["dtype"])
    if name not in Storable.types:
        raise ValueError(f"{config} needs a known `type`, such as 'Numeric', 'Tags' or 'Label'.")
    fields = {key: from_config(value) for key, value in config.items() if key != "type"}
    try:
        return Storable.types[name](**fields)
    except TypeError as error:
        allowed = ", ".join(inspect.signature(Storable.types[name]).parameters)
        raise ValueError(f"{error}. The keys of a {config['type']} are: {allowed}.") from error


def digest(arrays: Iterable[np.ndarray]) -> str:
    hashed = hashlib.sha256()
    for array in arrays:
        hashed.update(np.ascontiguousarray(array).data)
    return hashed.hexdigest()[:16]


def require_format(what: str, found: int, newest: int) -> None:
    """Refuses what a later release wrote."""
    if found > newest:
        raise ValueError(f"This {what} has format {found}, and this RankZoo reads up to {newest}. Upgrade rankzoo.")
