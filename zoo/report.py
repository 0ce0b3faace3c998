"""The results of a comparison, and their files."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from pathlib import Path

import jinja2
import pandas as pd

from zoo.files import staged
from zoo.models import Ranker

_HEADINGS = {
    "auc": "AUC",
    "gauc": "GAUC",
    "log_loss": "Log loss",
    "rmse": "RMSE",
    "mae": "MAE",
    "pair_accuracy": "Pairs in order",
}


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """What `zoo.compare` found. It renders in a notebook.

    Attributes:
        metrics: A row for each model, seed, label and split.
        predictions: The test period's scores: `row` (the 0-based position in the log), `model`, `seed`, and a
            column for each label. If negatives are drawn, `drawn` marks them.
        models: Each model by name, from the seed that did best on the validation period.
    """

    metrics: pd.DataFrame
    predictions: pd.DataFrame
    models: dict[str, Ranker]

    @property
    def winner(self) -> str:
        """The model with the lowest validation loss, summed over labels and averaged over seeds."""
        return str(self._validation_loss().index[0])

    @property
    def table(self) -> pd.DataFrame:
        """A row for each model and label, the winner first: test figures averaged over seeds, and their cost."""
        test, valid = (
            self.metrics[self.metrics["split"] == split].groupby(["model", "label"], sort=False)
            for split in ("test", "valid")
        )
        table = test[[name for name in _HEADINGS if name in self.metrics]].mean()
        for name in table.columns.intersection(["auc", "rmse"]) if self.metrics["seed"].nunique() > 1 else ():
            table.insert(table.columns.get_loc(name) + 1, f"{name}_std", test[name].std())
        shown = self.metrics.columns.intersection(["auc", "log_loss", "rmse"])
        table = table.join(valid[list(shown)].mean().add_prefix("valid_"))
        table = table.join(test[["epochs", "seconds"]].mean()).join(test["parameters"].first())
        return table.loc[self._validation_loss().index].reset_index()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes `report.html`, `metrics.csv`, `predictions.parquet` and each `<model>.keras`."""
        files = {name: re.sub(r"[^\w+-]+", "_", name) + ".keras" for name in self.models}
        if len({file.lower() for file in files.values()}) < len(files):
            raise ValueError(
                f"The models {list(files)} would share a file. Make their names differ in a letter or digit."
            )
        metrics = self.metrics.copy()
        for column in ("model", "label"):  # a spreadsheet would run these as formulas
            metrics[column] = metrics[column].str.replace(r"^([=+\-@\t\r])", r"'\1", regex=True)
        with staged(Path(folder).expanduser()) as scratch:
            (scratch / "report.html").write_text(self._render(page=True), encoding="utf-8")
            metrics.to_csv(scratch / "metrics.csv", index=False)
            self.predictions.to_parquet(scratch / "predictions.parquet", index=False)
            for name, model in self.models.items():
                model.save(scratch / files[name])

    def __repr__(self) -> str:
        table = self.table.round({"epochs": 1, "seconds": 0}).round(4).to_string(index=False, na_rep="")
        return f"{table}\nBest on the validation period: {self.winner}"

    def _repr_html_(self) -> str:
        return self._render(page=False)

    def _validation_loss(self) -> pd.Series:
        valid = self.metrics[self.metrics["split"] == "valid"]
        return valid.groupby("model", sort=False)["loss"].mean().sort_values(kind="stable")

    def _render(self, page: bool) -> str:
        templates = jinja2.Environment(loader=jinja2.PackageLoader("zoo", "."), autoescape=True, trim_blocks=True)
        return templates.get_template("report.html.jinja").render(
            page=page,
            winner=self.winner,
            headings=_HEADINGS,
            labels=[
                (label, table.dropna(axis=1, how="all")) for label, table in self.table.groupby("label", sort=False)
            ],
            seeds=self.metrics["seed"].nunique(),
            rows=self.predictions["row"].nunique(),
        )
