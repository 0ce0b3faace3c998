"""Describes a log before any model is trained on it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from zoo.columns import find_column, require_rows
from zoo.decimals import read_numbers
from zoo.features import Category, Feature, Numeric
from zoo.impressions import Impressions, count_repeats, read_ids, read_impressions
from zoo.metrics import auc
from zoo.periods import PERIODS, Split
from zoo.proposal import guess_kind, guess_roles, propose
from zoo.schema import Schema
from zoo.schema_file import to_toml
from zoo.times import Clock

# Whole models seldom reach this on real impressions.
SUSPICIOUS_AUC = 0.85
_FEWEST_OF_A_KIND = 30
_SAMPLE = 500_000


@dataclass(frozen=True, repr=False, eq=False)
class Inspection:
    """What `zoo.inspect` found.

    Attributes:
        periods: A column for each period: sizes, times, label means, history lengths, ties and unseen ids.
        repeats: How many rows are exact repeats of an earlier one.
        suspects: Each `column` that alone predicts a `label` suspiciously well, with its `auc`.
        schema: A proposal, to be checked. Suspects are event features in it, where they cannot leak.
    """

    periods: pd.DataFrame
    repeats: int
    suspects: pd.DataFrame
    schema: Schema

    def __repr__(self) -> str:
        flags = [
            f"Suspicious: {column!r} alone predicts {label!r} with AUC {figure:.3f}. If it is known only afterwards, "
            "make it an event feature."
            for column, label, figure in self.suspects.itertuples(index=False)
        ]
        return "\n".join(
            [
                self.periods.to_string(),
                f"\n{self.repeats:,} rows are exact repeats of others.",
                *(flags or ["No single column predicts a label suspiciously well."]),
                "\n# A proposed schema. Check it, and save it as a .toml file for --schema.",
                "# Columns that may not be known at the request are event features. Move those that are.",
                to_toml(self.schema),
            ]
        )


def inspect(log: pd.DataFrame, schema: Schema | None = None, *, split: Split = (0.8, 0.1, 0.1)) -> Inspection:
    """Describes a log, looks for columns that give a label away, and proposes a schema.

    Args:
        log: One row per impression.
        schema: Left out, the user, item, time and labels are guessed from the columns' names.
        split: As for `prepare`.
    """
    require_rows(log)
    schema = schema or guess_roles(log)
    clock = Clock.learn(find_column(log, schema.time), schema.time_unit, schema.time_zone)
    rows = read_impressions(log, read_ids(log, schema), schema, clock, split)
    log = log.rename(columns=str)

    stated = [feature.name for features in schema.features.values() for feature in features.values()]
    roles = [
        *stated[:1],
        schema.item_id.name,
        schema.time,
        schema.request,
        schema.weight,
        split,
        *(each.column for each in schema.targets.values()),
    ]
    taken = {name.strip().casefold() for name in roles if isinstance(name, str)}
    guesses = {
        name: guess_kind(log[name])
        for name in log.columns.drop_duplicates(keep=False)
        if name.strip().casefold() not in taken
    }
    kinds = {name: feature for name, feature in guesses.items() if feature}
    suspects = _suspects(log, rows, schema, kinds)
    if len(stated) == 2:  # the two ids alone
        request = (
            pd.DataFrame({"user": rows.user, "moment": rows.moment}).groupby(["user", "moment"]).ngroup().to_numpy()
        )
        schema = propose(
            log, schema, kinds, set(suspects["column"]), {"user": rows.user, "item": rows.item, "request": request}
        )
    return Inspection(_describe_periods(rows, schema, clock), count_repeats(log, rows), suspects, schema)


def _describe_periods(rows: Impressions, schema: Schema, clock: Clock) -> pd.DataFrame:
    moments = pd.Series(rows.moment).groupby(rows.user)
    earlier = moments.rank(method="min").to_numpy() - 1
    tied = moments.rank(method="max").to_numpy() - 1 > earlier
    periods = {}
    for number in np.unique(rows.period):
        within = rows.period == number
        median, high, longest = np.quantile(earlier[within], [0.5, 0.95, 1], method="nearest")
        figures = {"rows": f"{within.sum():,}"}
        figures |= {"from": clock.show(rows.time[within].min()), "to": clock.show(rows.time[within].max())}
        for name, ids in (("users", rows.user), ("items", rows.item)):
            figures[name] = f"{len(pd.unique(ids[within])):,}"
            figures[f"rows of {name} unseen in training"] = (
                f"{1 - np.isin(ids[within], ids[rows.period == 0]).mean():.1%}"
            )
        figures["earlier events: median, 95%, most"] = f"{median:,.0f}, {high:,.0f}, {longest:,.0f}"
        figures["rows that share a user and a time"] = f"{tied[within].mean():.1%}"
        for name, values in pd.DataFrame(rows.labels[within], columns=list(schema.targets)).items():
            gaps = f" ({values.isna().mean():.1%} missing)" if values.hasnans else ""
            figures[f"mean of {name}"] = f"{values.mean():.4g}{gaps}"
        periods[PERIODS[number]] = figures
    return pd.DataFrame(periods)


def _suspects(log: pd.DataFrame, rows: Impressions, schema: Schema, kinds: dict[str, Feature]) -> pd.DataFrame:
    sample = np.random.default_rng(0).permutation(len(log))[:_SAMPLE]
    labels = pd.DataFrame(rows.labels[sample], columns=list(schema.targets))
    for name, label in schema.targets.items():
        if isinstance(label, Numeric):
            labels[name] = (labels[name] > labels[name].median()).where(labels[name].notna()).astype(float)
    found = []
    for column, feature in kinds.items():
        if type(feature) not in (Category, Numeric):
            continue
        cells = log[column].iloc[sample].reset_index(drop=True)
        if isinstance(feature, Numeric):
            cells = (pd.Series(read_numbers(cells)).rank(method="min", pct=True) * 64).round()
        groups = pd.factorize(cells, use_na_sentinel=False)[0]
        for name, truth in labels.items():
            # Rates learned on one half and judged on the other, since a column of many values fits any label.
            half = len(truth) // 2
            learned = truth[:half].groupby(groups[:half])
            rates = (learned.sum() + truth.mean()) / (learned.count() + 1)
            guess, held_out = rates.reindex(groups[half:]).fillna(truth.mean()).to_numpy(), truth[half:].to_numpy()
            if min((held_out == 0).sum(), (held_out == 1).sum()) >= _FEWEST_OF_A_KIND:
                found.append((column, name, auc(held_out, guess)))
    table = pd.DataFrame(found, columns=["column", "label", "auc"])
    return table[table["auc"] > SUSPICIOUS_AUC].sort_values("auc", ascending=False, ignore_index=True)
