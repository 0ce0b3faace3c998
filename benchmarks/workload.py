"""The peers' speed workload, as a log: full histories, and item ids on a 1/rank curve."""

import numpy as np
import pandas as pd

import zoo

SCHEMA = zoo.Schema(user="user", item="item", time="time", labels=["click"], item_features=["category"])
CATEGORIES, MOST_EVENTS = 200, 500_000


def workload(history: int, ids: int, rows: int, candidates: int, steps: int) -> tuple[pd.DataFrame, zoo.Data]:
    """The training period names `ids` users and items, and fills histories. The validation period is timed."""
    rng = np.random.default_rng(0)
    active = min(ids, MOST_EVENTS // history)
    earlier = np.r_[np.arange(ids), np.tile(np.arange(active), history)]
    timed = rng.integers(active, size=steps * (rows // candidates)).repeat(candidates)
    users = np.r_[earlier, timed, 0]
    moments = np.r_[np.arange(len(earlier)), len(earlier) + np.arange(len(timed) + 1) // candidates]
    items = np.r_[np.arange(ids), np.minimum(2 * (ids / 2) ** rng.random(len(users) - ids), ids - 1).astype(int)]
    columns = {"user": users, "item": items, "category": items % CATEGORIES, "time": 1_700_000_000 + moments}
    log = pd.DataFrame({**columns, "click": rng.integers(2, size=len(users))})
    split = log["time"].iloc[len(earlier)], log["time"].iloc[-1]
    return log, zoo.prepare(log, SCHEMA, history=history, batch_size=rows, split=split)
