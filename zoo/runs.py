"""The outcome of one training, and the files from which it is resumed or read back."""

import json
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from zoo.files import staged
from zoo.models import Ranker
from zoo.run_folder import require_same


@dataclass(frozen=True)
class Run:
    """A trained model, with the weights of its best epoch.

    Attributes:
        model: The model.
        best_epoch: Counted from 1.
        seconds: The whole run's.
        examples_per_second: In the training steps, without their compilation.
        curves: What `fit` reported for each `epoch`.
    """

    model: Ranker
    best_epoch: int
    seconds: float
    examples_per_second: float
    curves: pd.DataFrame


class RunFiles:
    """One training's files: what the model was made with, its checkpoint, and then the model and its figures."""

    def __init__(self, stem: Path, model: Ranker) -> None:
        self._model = model
        made, self.checkpoint, self._saved, self._figures = (
            stem.with_name(stem.name + ending) for ending in (".model.json", ".npz", ".keras", ".json")
        )
        facts = {
            "class": type(model).__name__,
            **model.arguments(),
            "learning rate": float(model.optimizer.learning_rate.numpy()),
        }
        description = json.dumps(facts, default=repr)
        if made.exists():
            require_same(made.read_text(), description, made.parent)
        with staged(made.parent) as scratch:
            (scratch / made.name).write_text(description)

    def finished(self) -> Run | None:
        if not self._figures.exists():
            return None
        self._model.load_weights(self._saved)
        figures = json.loads(self._figures.read_text())
        return Run(self._model, **figures | {"curves": pd.DataFrame(figures["curves"])})

    def finish(self, run: Run) -> None:
        with staged(self._saved.parent) as scratch:
            run.model.save(scratch / self._saved.name)
        figures = {name: value for name, value in vars(run).items() if name != "model"}
        with staged(self._saved.parent) as scratch:  # last, since it marks the run as finished
            (scratch / self._figures.name).write_text(json.dumps(figures | {"curves": run.curves.to_dict("list")}))
        self.checkpoint.unlink(missing_ok=True)
