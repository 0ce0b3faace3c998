"""What the scripts that compare variants of models share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import zoo
from zoo.training import ModelFactory


def variant(model_class: Any, **arguments: Any) -> ModelFactory:
    """Without XLA, since these runs are too short to repay its compilation."""

    def make(spec: zoo.Spec) -> zoo.models.Ranker:
        model = model_class(spec, **arguments)
        model.compile(jit_compile=False)
        return model

    return make


def study(folder: Path, prepare: Callable[[], zoo.Data], models: dict[str, ModelFactory]) -> None:
    """Compares the models over three seeds, unless `folder` holds the results."""
    if not (folder / "metrics.csv").exists():
        zoo.compare(prepare(), models, seeds=3).save(folder)


def mean_figures(folder: Path, columns: list[str]) -> pd.DataFrame:
    test = pd.read_csv(folder / "metrics.csv").query("split == 'test'")
    return test.groupby("model", sort=False)[columns].mean()


def auc_gap(folder: Path, model: str, against: str) -> str:
    row = pd.read_csv(folder / "differences.csv").set_index(["model", "against", "metric"]).loc[model, against, "auc"]
    return (
        f"{model} minus {against}: {row['difference']:+.4f} [{row['low']:+.4f}, {row['high']:+.4f}], {row['verdict']}"
    )
