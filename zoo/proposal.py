"""Guesses a schema from a log's names and values, for the user to check."""

import contextlib
import dataclasses
import re
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from zoo.decimals import read_numbers
from zoo.features import Category, Feature, Numeric, Tags, Vector
from zoo.labels import Label
from zoo.schema import Schema

_ROLE_NAMES = {
    "user": r"(user|u|customer|visitor|member|client|account)(id)?|用户(id)?",
    "item": r"(item|i|movie|video|product|article|track|song|book|ad|sku|goods|content|news)(id)?|(商品|物品)(id)?",
    "time": r"(event|request|impression|log|unix)?(timestamp|time|ts|datetime)(s|ms|us|ns)?|createdat|时间戳?|date",
}
_FEEDBACK = r"click|like|buy|cart|order|purchase|convers|share|forward|follow|comment|fav|view|hate|enter|label|^y$"
_BEHAVIOUR = r"behaviou?r|action|event"
_MOST_CATEGORIES = 100
_SAMPLE = 200_000


def guess_roles(log: pd.DataFrame, **stated: Any) -> Schema:
    """A schema without features. `stated` are arguments of `Schema`, and what they leave out is guessed."""
    names = {str(name): re.sub(r"[\W_]", "", str(name)).lower() for name in log.columns}
    for role, pattern in _ROLE_NAMES.items():
        found = sorted(
            (name for name in names if re.fullmatch(pattern, names[name])), key=lambda name: names[name] == "date"
        )
        if not stated.setdefault(role, found[0] if found else None):
            raise ValueError(f"Cannot tell which of {list(names)} is the {role}. Name it, as in --{role} COLUMN.")
    if "labels" not in stated:
        stated["labels"] = _guess_labels(log.set_axis(list(names), axis=1)[:_SAMPLE], names)
        if not stated["labels"] or any(isinstance(label, Label) and label.values for label in stated["labels"]):
            stated["labels"].insert(0, Label("seen", always=True))
            stated.setdefault("negatives", 4)
    return Schema(**stated)


def _guess_labels(log: pd.DataFrame, names: dict[str, str]) -> list[str | Label]:
    labels: list[str | Label] = []
    for name, plain in names.items():
        values = log[name].dropna().astype(str).str.lower().value_counts().index
        if (
            re.search(_FEEDBACK, plain)
            and len(values) == 2
            and values.str.fullmatch(r"[01](\.0)?|true|false|yes|no").all()
        ):
            labels.append(name)
        elif plain in ("rating", "stars") and isinstance(guess_kind(log[name]), Numeric | Category):
            labels.append(Label("liked", column=name, at_least=float(np.ceil(np.nanmedian(read_numbers(log[name]))))))
        elif re.search(_BEHAVIOUR, plain) and 1 < len(values) <= 8:
            labels += [Label(value, column=name, values=[value]) for value in values[1:]]
    return labels


def guess_kind(cells: pd.Series) -> Feature | None:
    """The kind of feature that a column holds, or `None` if it holds nothing to learn from."""
    name, present = str(cells.name), cells.dropna()[:_SAMPLE]
    if not len(present) or re.fullmatch(_ROLE_NAMES["time"], name.lower()):
        return None
    if pd.api.types.is_list_like(first := present.iloc[0]):
        return Vector(name) if np.asarray(first).dtype.kind == "f" else Tags(name)
    if pd.api.types.is_string_dtype(present):
        with contextlib.suppress(ValueError):  # unless it is numbers with decimal commas, or with NA
            present = pd.Series(read_numbers(present)).dropna()
    distinct = present.nunique()
    if distinct < 2 or pd.api.types.is_datetime64_any_dtype(present):
        return None
    if pd.api.types.is_numeric_dtype(present):
        whole = (present % 1 == 0).all()
        named = re.search(r"(^|[_ ])id$|[a-z]I[dD]$", name.replace("ID", "id", name.isupper()))
        return Category(name) if whole and (named or distinct <= _MOST_CATEGORIES) else Numeric(name)
    text = present.astype(str)
    if text.str.fullmatch(r"\[[-+\d.e,\s]*\.[-+\d.e,\s]*\]").all():
        return Vector(name)
    if text.str.fullmatch(r"[^,|]+([,|][^\s,|][^,|]*)+").mean() > 0.05 and not text.str.match(r"[(\[]\d").any():
        return Tags(name)
    return Category(name) if distinct < len(present) / 2 else None


def propose(
    log: pd.DataFrame, roles: Schema, kinds: dict[str, Feature], outcomes: Collection[str], ids: dict[str, np.ndarray]
) -> Schema:
    """Adds `kinds` to `roles`, each placed by how it varies. `ids` number each row's user, item and request."""
    groups = pd.DataFrame(ids)[:_SAMPLE].drop_duplicates(["request", "item"])
    lists: dict[str, Any] = {}
    for name, feature in kinds.items():
        cells = log[name].iloc[groups.index]
        codes = pd.Series(pd.factorize(cells.astype(str) if cells.dtype == object else cells)[0], groups.index)
        places = {"item": "item", "user": "user"} | ({"request": "context"} if type(feature) is Category else {})
        fitting = [role for group, role in places.items() if name not in outcomes and _is_fixed(codes, groups[group])]
        # Only the user can tell what else is known beforehand, and an event feature cannot leak.
        lists.setdefault(f"{[*fitting, 'event'][0]}_features", []).append(
            name if type(feature) is Category else feature
        )
    return dataclasses.replace(roles, **lists)


def _is_fixed(codes: pd.Series, groups: pd.Series) -> bool:
    """Whether a group's rows share their value. The commonest value is no evidence: a rare outcome is mostly 0."""
    summary = pd.DataFrame({"code": codes, "unusual": codes != codes.mode()[0]}).groupby(groups)
    telling = (summary.size() > 1) & summary["unusual"].any()
    return bool((summary["code"].nunique()[telling] == 1).mean() > 0.9)
