"""Scores beside the log."""

import pandas as pd

from zoo.batches import Batches
from zoo.models import Ranker


def predict(model: Ranker, data: Batches, *, verbose: int | str = 0) -> pd.DataFrame:
    """A period's scores: its part of the log's index, in the log's order, and a column for each label."""
    return pd.DataFrame(model.predict(data, verbose=verbose), data.index)[~data.drawn]
