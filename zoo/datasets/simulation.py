"""A log whose clicks follow known rules."""

import numpy as np
import pandas as pd

from zoo.arguments import require_count
from zoo.datasets.dataset import Dataset
from zoo.schema import Schema

_START = 1_704_067_200  # 1 January 2024
_HOUR = 3600
_CATEGORIES = 12


def simulate(*, users: int = 1500, items: int = 600, requests: int = 30, candidates: int = 4, seed: int = 0) -> Dataset:
    """Simulates users who browse in sessions, and click by these rules, which add up on the log-odds scale:

    - each item has an appeal of its own, and the "search" tab gets more clicks than the "home" tab;
    - **lasting tastes:** each user likes some categories and dislikes others;
    - **recent intent:** a click raises its category;
    - **order:** the latest click alone also raises the category that follows its own, as a case follows a phone;
    - **elapsed time:** intent and order halve with each hour.

    A clicked item may also be liked, the more so the better it suits the user's tastes.

    Args:
        users: How many users.
        items: How many items.
        requests: How many requests each user makes.
        candidates: How many items each request shows.
        seed: Equal seeds give equal logs.

    Returns:
        The log, in time order, and its schema. The columns `click_probability` and `like_probability`, which the
        schema leaves out, are the truth: no model can expect a higher AUC than theirs.

    Example:
        >>> log, schema = simulate(users=10, requests=5, candidates=2)
        >>> len(log), schema.labels
        (100, ('click', 'like'))
    """
    for name, value in {"users": users, "items": items, "requests": requests}.items():
        require_count(name, value)
    require_count("candidates", candidates, items)
    rng = np.random.default_rng(seed)
    category_of, appeal = rng.integers(_CATEGORIES, size=items), rng.normal(0, 0.5, items)
    popularity = 1 / np.sqrt(np.arange(1, items + 1))
    segment = rng.integers(4, size=users)
    taste = rng.normal(0, 0.4, (4, _CATEGORIES))[segment] + rng.normal(0, 0.7, (users, _CATEGORIES))

    everyone = np.arange(users)
    user = everyone[:, None].repeat(candidates, axis=1)
    time = _START + rng.integers(24 * _HOUR, size=users)
    intent, sequel = np.zeros((2, users, _CATEGORIES))
    steps = []
    for _ in range(requests):
        new_session = rng.random(users) < 0.2
        gap = 1 + np.where(new_session, rng.exponential(24 * _HOUR, users), rng.exponential(180, users)).astype(int)
        time = time + gap
        fading = 0.5 ** (gap[:, None] / _HOUR)
        intent, sequel = intent * fading, sequel * fading

        item = rng.choice(items, user.shape, p=popularity / popularity.sum())
        for slot in range(1, candidates):  # a request shows no item twice
            while (repeated := (item[:, :slot] == item[:, slot, None]).any(axis=1)).any():
                item[repeated, slot] = rng.integers(items, size=repeated.sum())
        category, search = category_of[item], rng.random((users, 1)).repeat(candidates, axis=1) < 0.3
        mood = 1.5 * np.minimum(intent, 1) + 2.5 * sequel
        click_probability = _sigmoid(-1.9 + appeal[item] + 0.4 * search + (taste + mood)[user, category])
        like_if_clicked = _sigmoid(-1.2 + taste[user, category])
        click = rng.random(user.shape) < click_probability
        like = click & (rng.random(user.shape) < like_if_clicked)

        np.add.at(intent, (user, category), click)
        sequel[click.any(axis=1)] = 0
        sequel[user[click], (category[click] + 1) % _CATEGORIES] = 1
        columns = {
            "user_id": np.char.add("u", user.astype(str)),
            "segment": segment[user],
            "tab": np.where(search, "search", "home"),
            "item_id": item,
            "category": np.char.add("c", category.astype(str)),
            "timestamp": time[user],
            "click": click.astype(int),
            "like": like.astype(int),
            "click_probability": click_probability,
            "like_probability": click_probability * like_if_clicked,
        }
        steps.append(pd.DataFrame({name: values.ravel() for name, values in columns.items()}))

    schema = Schema(
        user="user_id",
        item="item_id",
        time="timestamp",
        labels=["click", "like"],
        user_features=["segment"],
        item_features=["category"],
        context_features=["tab"],
    )
    return Dataset(pd.concat(steps).sort_values(["timestamp", "user_id"], kind="stable", ignore_index=True), schema)


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-logits))
