"""Collects each run's figures, and turns them into a report's tables."""

import collections
import itertools
from collections.abc import Iterable
from typing import Any

import pandas as pd

from zoo.comparison.intervals import Estimate, UserBootstrap
from zoo.comparison.measuring import Scorecard
from zoo.comparison.references import REFERENCES, Scores
from zoo.comparison.slices import slice_test_period
from zoo.comparison.verdicts import TOTAL_LOSS, judge
from zoo.data import Data

PREDICTION_KEYS = "row", "model", "seed", "drawn"
_METRICS = "auc", "gauc", "log_loss", "calibration", "relaimpr", "ndcg", "rmse", "mae", "pair_accuracy", "loss"
COSTS = "epochs", "seconds", "parameters", "examples_per_second", "scoring_ms"


class Ledger:
    """It keeps a run's figures and test scores, and nothing else for each row.

    Args:
        data: What the models were trained on.
        slices: The log's columns to slice the test period by, beside the usual slices.
    """

    def __init__(self, data: Data, slices: Iterable[str]) -> None:
        self.periods = {"valid": data.valid, "test": data.test}
        self._scorecards = {
            (split, label): Scorecard(period, label)
            for split, period in self.periods.items()
            for label in data.spec.targets
        }
        self._slices = slice_test_period(data, slices)
        self._bootstrap = UserBootstrap(data.test.users)
        self._rows: dict[str, list[dict[str, Any]]] = collections.defaultdict(list)
        self._estimates: dict[str, list[dict[tuple[str, str], Estimate]]] = collections.defaultdict(list)
        self._predictions: list[pd.DataFrame] = []

    def add(self, name: str, seed: int, scores: dict[str, Scores], cost: dict[str, float]) -> None:
        """Takes a run's scores for each period."""
        estimates: dict[tuple[str, str], Estimate] = {}
        for (split, label), scorecard in self._scorecards.items():
            values, keys = scores[split][label], {"model": name, "seed": seed, "label": label}
            means = scorecard.means(values)
            self._rows["metrics"].append({**keys, "split": split, **scorecard.figures(values, means), **cost})
            if split == "valid":
                continue
            estimates |= {(label, metric): self._bootstrap.estimate(*sides) for metric, sides in means.items()}
            self._rows["slices"] += [keys | row for row in scorecard.by_slice(values, self._slices)]
            self._rows["calibration"] += [keys | row for row in scorecard.calibration_curve(values)]

        losses = [each for (_, metric), each in estimates.items() if metric == "loss"]
        total = Estimate.total([each for each in losses if each.users] or losses)
        self._estimates[name].append({("", TOTAL_LOSS): total, **estimates})
        test = self.periods["test"]
        drawn = {"drawn": test.drawn} if test.spec.schema.negatives else {}
        self._predictions.append(
            pd.DataFrame({"row": test.rows, "model": name, "seed": seed, **drawn, **scores["test"]})
        )

    def metrics(self, baseline: str) -> pd.DataFrame:
        metrics = pd.DataFrame(self._rows["metrics"])
        if "auc" in metrics:
            own = metrics["auc"].where(metrics["model"] == baseline)
            base = own.groupby([metrics["label"], metrics["split"]]).transform("mean")
            metrics["relaimpr"] = (metrics["auc"] - 0.5) / (base - 0.5).where(base > 0.5) - 1
        return metrics[["model", "seed", "label", "split", *(name for name in (*_METRICS, *COSTS) if name in metrics)]]

    def differences(self) -> pd.DataFrame:
        rows = []
        for (model, first), (against, second) in itertools.permutations(self._estimates.items(), 2):
            seeds_known = all(len(self._estimates[name]) > 1 or name in REFERENCES for name in (model, against))
            for label, metric in first[0]:
                interval = self._bootstrap.interval(*([run[label, metric] for run in runs] for runs in (first, second)))
                rows.append((model, against, label, metric, *interval, judge(metric, interval, seeds_known)))
        return pd.DataFrame(
            rows, columns=["model", "against", "label", "metric", "difference", "low", "high", "verdict"]
        )

    def slices(self) -> pd.DataFrame:
        return self._over_seeds("slices", ["label", "slice", "value", "rows", "model"])

    def calibration(self) -> pd.DataFrame:
        return self._over_seeds("calibration", ["label", "model", "bin"])

    def predictions(self) -> pd.DataFrame:
        return pd.concat(self._predictions, ignore_index=True)

    def _over_seeds(self, table: str, keys: list[str]) -> pd.DataFrame:
        if not self._rows[table]:  # the test period has no labels
            return pd.DataFrame(columns=[*keys, "predicted", "observed"])
        return pd.DataFrame(self._rows[table]).drop(columns="seed").groupby(keys, sort=False, as_index=False).mean()


def validation_losses(metrics: pd.DataFrame) -> pd.Series:
    """By model and seed, the sum over the labels, by which winners are chosen."""
    return metrics[metrics["split"] == "valid"].groupby(["model", "seed"], sort=False)["loss"].sum()
