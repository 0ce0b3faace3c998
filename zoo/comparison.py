"""Trains several models alike, and measures them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from zoo.arguments import require_count
from zoo.batches import Batches
from zoo.metrics import measure, measure_quantity
from zoo.models import BST, BSTDIN, DIN, CCFormer, Ranker
from zoo.preparation import Data
from zoo.report import Report
from zoo.training import ModelFactory, train

DEFAULT_MODELS = (BST, BSTDIN, CCFormer, DIN)
_PREDICTION_KEYS = ("row", "model", "seed", "drawn")


def compare(
    data: Data,
    models: Iterable[ModelFactory] | Mapping[str, ModelFactory] = DEFAULT_MODELS,
    *,
    seeds: int = 1,
    epochs: int | None = None,
    verbose: bool = True,
) -> Report:
    """Trains each model from fresh weights, on the same batches and with the same stopping rule.

    Training stops when the validation loss stops falling, and the best epoch's weights are kept.

    Args:
        data: From `zoo.prepare`.
        models: Model classes; or a dict from names to anything that makes a model of `data.spec`, such as
            `functools.partial(BST, blocks=2)`.
        seeds: How many times to train each model. The seeds are 0, 1, and so on.
        epochs: The most epochs. Left out, it is `zoo.training.MAX_EPOCHS`.
        verbose: Show progress.
    """
    if not isinstance(data, Data):
        raise ValueError(f"`data` must be what zoo.prepare returned, not {type(data).__name__}.")
    require_count("seeds", seeds)
    factories, periods = _by_name(models), {"valid": data.valid, "test": data.test}
    for label in data.spec.targets:
        if label in _PREDICTION_KEYS:
            raise ValueError(f"Label {label!r} has the name of a column of the predictions. Rename it.")

    metrics, predictions = [], []
    best: dict[str, tuple[float, Ranker]] = {}
    for name, factory in factories.items():
        for seed in range(seeds):
            run = train(data, factory, name, seed, epochs, verbose)
            cost = {"epochs": run.best_epoch, "seconds": run.seconds, "parameters": run.model.count_params()}
            scores = {split: run.model.predict(period, verbose=0) for split, period in periods.items()}
            rows = [
                {"model": name, "seed": seed, "label": label, "split": split, **_measure(period, label, values), **cost}
                for split, period in periods.items()
                for label, values in scores[split].items()
            ]
            metrics += rows
            drawn = {"drawn": data.test.drawn} if data.spec.schema.negatives else {}
            predictions.append(
                pd.DataFrame({"row": data.test.rows, "model": name, "seed": seed, **drawn, **scores["test"]})
            )
            loss = np.nansum([row["loss"] for row in rows if row["split"] == "valid"])
            if name not in best or loss < best[name][0]:
                best[name] = loss, run.model
    return Report(
        pd.DataFrame(metrics), pd.concat(predictions, ignore_index=True), {name: best[name][1] for name in best}
    )


def _measure(period: Batches, label: str, scores: np.ndarray) -> dict[str, float]:
    """A label's metrics, and `loss`: its default training loss, which labels of both kinds can be summed by."""
    target, truth, weights = period.spec.targets[label], period.labels[label].to_numpy(), period.weights
    if not target.numeric:
        figures = measure(truth, scores, period.users, weights)
        return figures | {"loss": figures["log_loss"]}
    losses = np.ma.masked_invalid(target.loss(truth, scores).numpy())
    loss = np.ma.average(losses, weights=weights) if losses.count() else np.nan
    return measure_quantity(truth, scores, weights) | {"loss": float(loss)}


def _by_name(models: Iterable[ModelFactory] | Mapping[str, ModelFactory]) -> dict[str, ModelFactory]:
    if isinstance(models, Mapping):
        pairs = [(str(name), factory) for name, factory in models.items()]
    else:
        listed = models if isinstance(models, Iterable) else [models]
        pairs = [(getattr(getattr(each, "func", each), "__name__", "model"), each) for each in listed]
    if not pairs:
        raise ValueError("`models` is empty. Pass at least one, such as [zoo.models.BST].")
    for _, factory in pairs:
        if isinstance(factory, Ranker) or not callable(factory):
            raise ValueError(f"Each run needs fresh weights, so pass a class such as zoo.models.BST, not {factory!r}.")
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"The models' names repeat: {[name for name, _ in pairs]}. Pass a dict that names each.")
    return dict(pairs)
