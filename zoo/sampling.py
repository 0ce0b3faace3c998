"""Draws negatives for a log that has none, and thins them in one that has many."""

import numpy as np

from zoo.impressions import Impressions
from zoo.schema import Negatives, Schema
from zoo.selection import has_any

_REDRAWS = 20


def sample_rows(rows: Impressions, schema: Schema, keep_negatives: float) -> Impressions:
    if isinstance(schema.negatives, Negatives):
        rows = draw_negatives(rows, schema, schema.negatives)
    return thin_negatives(rows, schema, keep_negatives)


def draw_negatives(rows: Impressions, schema: Schema, negatives: Negatives) -> Impressions:
    """Adds copies of each positive row that differ in their item and labels alone.

    A draw is repeated only if the user has that item at that very moment. Avoiding all the items that a user ever
    touches would make an item in the history a sure positive.
    """
    rng = np.random.default_rng(negatives.seed)
    order = _by_content(rows)
    source = order[has_any(rows.labels.T, schema.binary)[order]].repeat(negatives.count)
    items = int(rows.item.max()) + 1
    times, rank = np.unique(rows.moment, return_inverse=True)
    occasion = np.unique(rows.user.astype(np.int64) * len(times) + rank, return_inverse=True)[1]
    shown = np.unique(occasion * items + rows.item)

    item = np.full(len(source), -1)
    for period in np.unique(rows.period):
        pool = rows.item[rows.period == period]
        pool = np.sort(pool) if negatives.by == "popularity" else np.unique(pool)
        wanted = np.flatnonzero(rows.period[source] == period)
        for _ in range(_REDRAWS):
            draws = rng.choice(pool, len(wanted))
            pairs = occasion[source[wanted]] * items + draws
            clash = shown.take(np.searchsorted(shown, pairs), mode="clip") == pairs
            item[wanted[~clash]] = draws[~clash]
            wanted = wanted[clash]
    source, item = source[item >= 0], item[item >= 0]

    # The item's features come from its latest row by then, as a real candidate's would, or else from its first.
    by_item = order[np.lexsort((rank[order], rows.item[order]))]
    keys = rows.item[by_item].astype(np.int64) * len(times) + rank[by_item]
    latest = np.searchsorted(keys, item * len(times) + rank[source], side="right") - 1
    donor = by_item[np.maximum(latest, np.searchsorted(keys, item * len(times)))]

    labels = np.full_like(rows.labels[source], np.nan)
    labels[:, schema.binary] = 0 * rows.labels[source][:, schema.binary]  # missing where the row's own is
    added = {"item_row": rows.row[donor], "item": rows.item[donor], "labels": labels}
    extended = rows.take(np.r_[np.arange(len(rows.row)), source])
    return extended.replace(**{name: np.concatenate([getattr(rows, name), values]) for name, values in added.items()})


def thin_negatives(rows: Impressions, schema: Schema, keep: float) -> Impressions:
    """Trains on the share `keep` of the rows without a positive label, and weighs those to stand for all.

    The same weight makes up for the negatives that the log itself left out, in every period.
    """
    if keep == 1 == schema.logged_negatives:
        return rows
    if not schema.binary:
        raise ValueError("`keep_negatives` needs a yes-or-no label. Add one, or leave it out.")
    negative = ~has_any(rows.labels.T, schema.binary)
    thinned = negative & (rows.period == 0)
    order = _by_content(rows)
    scored = ~thinned
    scored[order[thinned[order]]] = np.random.default_rng(0).random(thinned.sum()) < keep
    share = np.where(negative, schema.logged_negatives, 1) * np.where(thinned, keep, 1)
    return rows.replace(weight=(rows.weight / share * scored).astype(np.float32), scored=scored)


def _by_content(rows: Impressions) -> np.ndarray:
    """An order in which to hand out random numbers, so that the log's own order does not matter."""
    return np.lexsort((rows.weight, *rows.labels.T, rows.request, rows.item, rows.time, rows.user))
