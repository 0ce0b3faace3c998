"""Turns the impressions of a set of whole users into their encoded timelines."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from zoo.feature_reader import FeatureReader
from zoo.features import Column, Encoding, Feature, Wire
from zoo.impressions import Impressions
from zoo.schema import Schema
from zoo.spec import Spec
from zoo.timelines import Timelines
from zoo.times import Clock

type EncodingOf = Callable[[str, Feature, Column, Wire], Encoding]  # of a feature's group, itself and its raw values


def make_timelines(spec: Spec, rows: Impressions, columns: dict[str, dict[str, Column]]) -> Timelines:
    columns["feedback"] = {
        name: _distinct(labels).map(target.feedback.encode)
        for (name, target), labels in zip(spec.targets.items(), rows.labels.T, strict=True)
    }
    return Timelines(spec, rows, columns)


def as_in(spec: Spec) -> EncodingOf:
    return lambda group, feature, raw, wire: spec.encodings[group][feature.name]


def learned(rows: Impressions, clock: Clock) -> EncodingOf:
    training = (rows.period == 0) & ~rows.drawn
    return lambda group, feature, raw, wire: feature.learn(raw.take(training), wire, clock)


def times_of(group: str, rows: Impressions) -> np.ndarray:
    """A group's features are read as of the event, or of the request."""
    return rows.time if group in ("items", "events") else rows.moment


def encode_features(
    reader: FeatureReader, rows: Impressions, schema: Schema, encoding_of: EncodingOf
) -> tuple[dict[str, dict[str, Encoding]], dict[str, dict[str, Column]]]:
    encodings: dict[str, dict[str, Encoding]] = {group: {} for group in schema.features}
    columns: dict[str, dict[str, Column]] = {group: {} for group in schema.features}
    for group, features in schema.features.items():
        for name, feature in features.items():
            raw, wire = reader.read(group, feature, times_of(group, rows))
            encodings[group][name] = encoding = encoding_of(group, feature, raw, wire)
            columns[group][name] = raw.map(encoding.encode)

    # A candidate's item is as it was at the request, which with request ids may be before the row's own time.
    shown = columns["items"]
    if schema.request and reader.changes_with_time("items"):
        shown = {
            name: reader.read("items", feature, rows.moment)[0].map(encodings["items"][name].encode)
            for name, feature in schema.features["items"].items()
        }
    return encodings, columns | {"candidates": shown | columns["candidates"]}


def _distinct(values: np.ndarray) -> Column:
    places, distinct = pd.factorize(values, use_na_sentinel=False)
    return Column(distinct, places.astype(np.int32))
