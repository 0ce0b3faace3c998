"""A log whose signal lies hundreds of events back."""

import numpy as np
import pandas as pd
from scipy.special import expit

from zoo.arguments import require_count
from zoo.datasets.dataset import Dataset
from zoo.schema import Schema

_START = 1_704_067_200  # 1 January 2024
_CATEGORIES, _ITEMS_EACH = 8, 4
_SEARCH = _CATEGORIES * _ITEMS_EACH  # the item id of a visit to the search page


def simulate_long_memory(
    *, users: int = 3000, events: int = 1000, quiet: int = 300, ordered: bool = True, seed: int = 0
) -> Dataset:
    """Simulates users who once searched for two categories, browsed at random since, and now get one request.

    The request shows an item of each category, and the two wanted ones are clicked far more. No other row has a
    label, so neither a user's id nor their earlier clicks give their wish away.

    Args:
        users: How many users.
        events: How many events come before each request.
        quiet: How many of those, the latest, hold no signal.
        ordered: If true, each search is followed by a view of a wanted category, and other views make all
            categories equally common, so that only the order of events tells the wish. If false, the events are
            shuffled and the wanted categories are simply more common.
        seed: Equal seeds give equal logs.

    Returns:
        The log and its schema. Prepare it with `split="split"`. The column `click_probability` is the truth.

    Example:
        >>> log, schema = simulate_long_memory(users=10, events=100, quiet=20)
        >>> len(log), int(log["click"].count())
        (1080, 80)
    """
    require_count("users", users)
    require_count("events", events)
    require_count("quiet", quiet, events)
    rng = np.random.default_rng(seed)
    wishes = rng.permuted(np.tile(np.arange(_CATEGORIES), (users, 1)), axis=1)  # the first two are wanted

    # Pairs of events, by place in `wishes`, with -1 for a search. Five pairs view each category once.
    pairs = np.tile([[-1, 0], [-1, 1], [2, 3], [4, 5], [6, 7]], (users, (events - quiet) // 10, 1))
    views = pairs[:, :, 0] >= 0
    pairs[views] = rng.permuted(pairs[views].reshape(users, -1), axis=1).reshape(-1, 2)
    shuffled = np.argsort(rng.random(pairs.shape[:2]), axis=1)
    old = np.take_along_axis(pairs, shuffled[..., None], axis=1).reshape(users, -1)
    if not ordered:
        old = rng.permuted(np.where(old < 0, rng.integers(2, size=old.shape), old), axis=1)
    shown = np.tile(np.arange(_CATEGORIES), (users, 1))
    places = np.hstack([old, rng.integers(_CATEGORIES, size=(users, events - old.shape[1])), shown])

    category = np.take_along_axis(wishes, places, axis=1)
    item = np.where(places < 0, _SEARCH, category * _ITEMS_EACH + rng.integers(_ITEMS_EACH, size=places.shape))
    request = np.arange(places.shape[1]) >= events
    probability = np.where(request, expit(np.where(places < 2, 1.0, -2.0)), np.nan)
    period = rng.choice(["train", "valid", "test"], (users, 1), p=[0.7, 0.1, 0.2])
    columns = {
        "user_id": np.arange(users)[:, None],
        "item_id": item,
        "category": item // _ITEMS_EACH,
        "timestamp": _START
        + np.cumsum((1 + rng.exponential(600, places.shape)).astype(int) * np.r_[True, ~request[:-1]], axis=1),
        "click": np.where(request, rng.random(places.shape) < probability, np.nan),
        "click_probability": probability,
        "split": np.where(request, period, "train"),
    }
    log = pd.DataFrame({name: np.broadcast_to(values, places.shape).ravel() for name, values in columns.items()})
    schema = Schema(user="user_id", item="item_id", time="timestamp", labels=["click"], item_features=["category"])
    return Dataset(log, schema)
