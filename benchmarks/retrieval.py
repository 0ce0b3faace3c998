"""Retrieves and ranks MovieLens films over gRPC: recall against popularity, and NDCG before and after ranking.

python benchmarks/retrieval.py --out results

Models that --out holds are not trained again.
"""

import argparse
import time
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from machine import describe_machine
from tasks import ROLES, write_task

import zoo
from zoo.training import train

RETRIEVED, SHOWN = 100, 10


def ndcg(items: pd.Series, wanted: pd.Series) -> float:
    discounts = 1 / np.log2(np.arange(SHOWN) + 2)
    return float(items[:SHOWN].isin(wanted) @ discounts / discounts[: len(wanted)].sum())


def train_and_export(log: pd.DataFrame, served: Path) -> None:
    roles = ROLES | {"labels": [zoo.Label("rated", always=True)], "event_features": ["click"]}
    data = zoo.prepare(log, zoo.Schema(**roles, negatives=zoo.Negatives(15, "uniform")), history=50, split="split")
    keras.utils.set_random_seed(0)
    zoo.serving.export(zoo.retrieval.train(data), served / "retriever", items=log)
    zoo.serving.export(train(data, zoo.models.BST, "BST", seed=0, epochs=2, verbose=True).model, served / "ranker")


def measure(client: zoo.serving.Client, log: pd.DataFrame, period: str, count: int) -> pd.DataFrame:
    """A request is a user's moment, and wants the films rated at it. Films rated earlier are left out."""
    popular = log.query("split == 'train'")["item_id"].value_counts().index.to_series()
    requests = log.loc[log["split"] == period, ["user_id", "timestamp"]].drop_duplicates()
    timelines, figures = log.groupby("user_id"), []
    for user, moment in requests.sample(count, random_state=0).itertuples(index=False):
        events = timelines.get_group(user)
        history, wanted = events[events["timestamp"] < moment], events.loc[events["timestamp"] == moment, "item_id"]
        start = time.perf_counter()
        ranked = client.recommend({"user_id": user}, history, RETRIEVED, exclude_seen=True, time=moment)
        milliseconds = 1000 * (time.perf_counter() - start)
        retrieved = ranked.sort_values("retrieval_score", ascending=False)["item_id"]
        by_popularity = popular[~popular.isin(history["item_id"])][:RETRIEVED]
        figures.append(
            {
                "user": user,
                "recall, popularity": wanted.isin(by_popularity).mean(),
                "recall, retriever": wanted.isin(retrieved).mean(),
                "NDCG, popularity": ndcg(by_popularity, wanted),
                "NDCG, retriever": ndcg(retrieved, wanted),
                "NDCG, ranker's score alone": ndcg(ranked.sort_values("rated", ascending=False)["item_id"], wanted),
                "NDCG, recommended": ndcg(ranked["item_id"], wanted),
                "milliseconds": milliseconds,
            }
        )
    return pd.DataFrame(figures).set_index("user")


def report(figures: pd.DataFrame) -> None:
    print(figures.mean().round(4).to_string())
    gains = (figures["NDCG, recommended"] - figures["NDCG, retriever"]).groupby("user").agg(["sum", "size"]).to_numpy()
    draws = gains[np.random.default_rng(0).integers(len(gains), size=(2000, len(gains)))].sum(axis=1)
    low, high = np.quantile(draws[:, 0] / draws[:, 1], [0.025, 0.975])
    print(f"Ranking's gain in NDCG: 95% interval [{low:+.4f}, {high:+.4f}], resampling users")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--period", choices=["valid", "test"], default="test")
    parser.add_argument("--requests", type=int, default=3000)
    args = parser.parse_args()
    print(describe_machine(), flush=True)
    log = zoo.read_log(write_task("movielens-liked", args.out))
    served = args.out / "retrieval"
    if not (served / "ranker").exists():
        train_and_export(log, served)
    with (
        zoo.serving.Server(served / "ranker", retriever=served / "retriever", port=0) as server,
        zoo.serving.Client(server.address, "ranker") as client,
    ):
        report(measure(client, log, args.period, args.requests))


if __name__ == "__main__":
    main()
