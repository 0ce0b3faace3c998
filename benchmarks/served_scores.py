"""Checks a comparison's winner over gRPC against its scores in evaluation."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd

import zoo
import zoo.models
from zoo.comparison.ledger import validation_losses


def check_winner(
    results: Path, log: pd.DataFrame, users: pd.DataFrame | None = None, items: pd.DataFrame | None = None
) -> str:
    """Sends 300 of the test period's rows raw, each alone and with its user's earlier events only.

    Equal scores show that evaluation used nothing else. `items` travels in the export.
    """
    losses = validation_losses(pd.read_csv(results / "metrics.csv").dropna(subset="parameters"))  # references have none
    winner = losses.groupby("model").mean().idxmin()
    model = keras.models.load_model(results / f"{winner}.keras")
    schema = model.spec.schema
    user, labels = schema.user_id.column, list(schema.targets)
    evaluated = pd.read_parquet(results / "predictions.parquet")
    evaluated = evaluated[(evaluated["model"] == winner) & (evaluated["seed"] == losses[winner].idxmin())]
    evaluated = (evaluated[~evaluated["drawn"]] if "drawn" in evaluated else evaluated).sample(300, random_state=0)
    profiles = log if users is None else log.merge(users, "left", user)

    version, gaps = zoo.serving.export(model, results / "served", items=items), []
    with zoo.serving.Server(version.parent, port=0) as server, zoo.serving.Client(server.address, "served") as client:
        for row, expected in zip(evaluated["row"], evaluated[labels].to_numpy(), strict=True):
            earlier = (log[user] == log[user][row]) & (log[schema.time] < log[schema.time][row])
            request = {"history": log[earlier], "candidates": log.iloc[[row]]}
            scores = client.score(user=profiles.iloc[row], time=log[schema.time][row], **request)
            gaps.append(np.abs(scores.to_numpy() - expected).max())
    return f"{winner} over gRPC is within {max(gaps):.1e} of its evaluation scores"
