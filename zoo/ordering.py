"""The order of events that share a time. Training and the export both take it from here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from zoo.spec import Spec


def pack(digits: Iterable[tuple[Any, int]]) -> list[Any]:
    """Packs int64 arrays or tensors, each given with a bound above its values, into as few sort keys as fit.

    Keys are most significant first, as the digits are.
    """
    keys: list[Any] = []
    span = 2**63
    for values, bound in digits:
        span *= bound
        if span < 2**63:
            keys[-1] = keys[-1] * bound + values
        else:
            keys.append(values)
            span = bound
    return keys


def content(spec: Spec, items: Mapping[str, Any], labels: Iterable[Any]) -> list[tuple[Any, int]]:
    """The digits that order tied events: their encoded ids, then their feedback.

    Row order would be simpler, but a serving request could not reproduce it.
    """
    ids = [(items[name], spec.vocabularies[name].rows) for name in spec.schema.items]
    return [*ids, *((label, 2) for label in labels)]
