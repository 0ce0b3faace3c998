"""The results of a comparison, and their files."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from zoo.comparison.ledger import COSTS, validation_losses
from zoo.comparison.page import render
from zoo.comparison.verdicts import summarise
from zoo.files import file_names, inert, staged
from zoo.models import Ranker

_KEYS = ["model", "seed", "label", "split"]
_IN_TEXT = ["model", "label", "auc", "gauc", "log_loss", "rmse", "mae", "calibration", "ndcg", *COSTS[3:]]


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """What `zoo.compare` found. It renders in a notebook. Its tables have the references among the models.

    Attributes:
        metrics: A row for each model, seed, label and split.
        predictions: The test period's scores: `row` (the 0-based position in the log), `model`, `seed`, and a
            column for each label. If negatives are drawn, `drawn` marks them.
        models: Each model by name, from the seed that did best on the validation period.
        differences: For each `model`, `against` each other, and each `label` and `metric`: the `difference` on the
            test period, its 95% interval from `low` to `high`, and a `verdict`. "total_loss" is over all labels.
        slices: Test figures, averaged over seeds, for each `value` of each `slice`.
        calibration: The `predicted` and `observed` mean in each tenth of the test period, by score.
        curves: What `fit` reported, for each model, seed and epoch.
        baseline: What RelaImpr is relative to.
        failures: The error of each model that is left out.
    """

    metrics: pd.DataFrame
    predictions: pd.DataFrame
    models: dict[str, Ranker]
    differences: pd.DataFrame
    slices: pd.DataFrame
    calibration: pd.DataFrame
    curves: pd.DataFrame
    baseline: str
    failures: dict[str, str]

    @property
    def winner(self) -> str:
        """Of `models`, the one with the lowest validation loss, over all labels and seeds."""
        return self._ranking()[0]

    @property
    def verdict(self) -> str:
        """In plain words, how the winner's test loss compares with each other's."""
        by_loss = self._by_loss()
        return summarise(self.winner, by_loss[: by_loss.index(self.winner)], self.differences)

    @property
    def table(self) -> pd.DataFrame:
        """Test figures averaged over seeds, and their cost, by model and label: the winner first, references last."""
        test, valid = (
            self.metrics[self.metrics["split"] == split].groupby(["model", "label"], sort=False)
            for split in ("test", "valid")
        )
        table = test[list(self.metrics.columns.drop([*_KEYS, "loss", *COSTS]))].mean()
        for name in table.columns.intersection(["auc", "rmse"]) if self.metrics["seed"].nunique() > 1 else ():
            table.insert(table.columns.get_loc(name) + 1, f"{name}_std", test[name].std())
        shown = self.metrics.columns.intersection(["auc", "log_loss", "rmse", "loss"])
        table = table.join(valid[list(shown)].mean().add_prefix("valid_")).join(test[list(COSTS)].mean())
        return table.astype({"parameters": "Int64"}).loc[self._ranking()].reset_index()

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Writes `report.html`, three CSV tables, `predictions.parquet` and each `<model>.keras`.

        If one of them cannot be written, all others are before the error is raised.
        """
        if not self.models[self.winner].is_chief:
            return
        writers: dict[str, Callable[[Path], object]] = {
            "report.html": lambda file: file.write_text(render(self, whole_page=True), encoding="utf-8"),
            "predictions.parquet": functools.partial(self.predictions.to_parquet, index=False),
        }
        for table in ("metrics", "differences", "slices"):
            writers[f"{table}.csv"] = functools.partial(_inert(getattr(self, table)).to_csv, index=False)
        writers |= {f"{file}.keras": self.models[name].save for name, file in file_names(self.models).items()}
        unsaved: dict[str, Exception] = {}
        with staged(Path(folder).expanduser()) as scratch:
            for name, write in writers.items():
                try:
                    write(scratch / name)
                except OSError:  # such as a full disk, after which earlier results must stay whole
                    raise
                except Exception as error:  # such as an argument of a user's model that Keras cannot store
                    (scratch / name).unlink(missing_ok=True)
                    unsaved[name] = error
        for name, cause in unsaved.items():
            raise ValueError(f"All was written but {list(unsaved)}. {name}: {cause}") from cause

    def __repr__(self) -> str:
        table = self.table.filter(_IN_TEXT).round(4).round({"examples_per_second": 0, "scoring_ms": 1})
        failures = (f"{name} failed. {error}" for name, error in self.failures.items())
        return "\n".join([table.to_string(index=False, na_rep=""), self.verdict, *failures])

    def _repr_html_(self) -> str:
        return render(self, whole_page=False)

    def _ranking(self) -> list[str]:
        return sorted(self._by_loss(), key=lambda name: name not in self.models)

    def _by_loss(self) -> list[str]:
        return list(
            validation_losses(self.metrics).groupby("model", sort=False).mean().sort_values(kind="stable").index
        )


def _inert(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(
        **{name: cells.map(inert, na_action="ignore") for name, cells in table.select_dtypes("str").items()}
    )
