"""The one way in which `compare` and the command line train every model."""

import importlib.util
import math
import time
import warnings
from collections.abc import Callable, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

import keras
import pandas as pd
from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from zoo.arguments import require_count
from zoo.batches import Batches
from zoo.checkpoint import Checkpoint
from zoo.data import Data
from zoo.models import Ranker
from zoo.models.divergence import Diverged
from zoo.models.training_record import TrainingRecord
from zoo.runs import Run, RunFiles
from zoo.spec import Spec

type ModelFactory = Callable[[Spec], Ranker]

MAX_EPOCHS = 10
# A short epoch without a gain is weak evidence, so training waits for this many steps, or epochs at most.
_PATIENT_STEPS, _MOST_PATIENCE = 300, 3
_MIN_GAIN = 1e-4


def most_epochs(epochs: int | None) -> int:
    epochs = MAX_EPOCHS if epochs is None else epochs
    require_count("epochs", epochs)
    return epochs


def train(
    data: Data,
    make_model: ModelFactory,
    name: str,
    seed: int,
    epochs: int | None,
    verbose: bool,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    stem: Path | None = None,
) -> Run:
    """Trains a fresh model until its validation loss stops falling. Equal seeds give all models equal batches.

    With a `stem`, the run keeps its state in files of that name, from which the same call resumes.
    """
    epochs = most_epochs(epochs)
    if data.valid.blank:
        raise ValueError("No row of the validation period has a label, so no epoch can be chosen. Change `split`.")
    keras.utils.set_random_seed(seed)
    model = make_model(data.spec)
    if not isinstance(model, Ranker):
        raise ValueError(f"{name} gave a {type(model).__name__}, not a zoo.models.Ranker.")
    files = RunFiles(stem, model) if stem else None
    if files and (run := files.finished()):
        return run
    run = _fit(model, data, f"{name}, seed {seed}", epochs, verbose, callbacks, files.checkpoint if files else None)
    if files:
        files.finish(run)
    return run


def _fit(
    model: Ranker,
    data: Data,
    title: str,
    epochs: int,
    verbose: bool,
    callbacks: Sequence[keras.callbacks.Callback],
    file: Path | None,
) -> Run:
    clock, batches = _StepClock(), model.training_batches(data.train)
    patience = min(-(-_PATIENT_STEPS // len(batches)), _MOST_PATIENCE)
    stopping = keras.callbacks.EarlyStopping(min_delta=_MIN_GAIN, patience=patience, restore_best_weights=True)
    checkpoint = Checkpoint(file, stopping)
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    console = Console(stderr=True, quiet=not verbose)
    no_bar = console.is_jupyter and not importlib.util.find_spec("ipywidgets")
    with Progress(*columns, console=console, transient=True, refresh_per_second=2, disable=no_bar) as bar:
        callbacks = [clock, *callbacks, stopping, checkpoint, _ShowProgress(bar, escape(title)), clock.starter]
        try:
            model.fit(data.train, validation_data=data.valid, epochs=epochs, callbacks=callbacks, verbose=0)
        except Diverged as error:
            if not checkpoint.curves:
                raise
            stopping.on_train_end()
            warnings.warn(f"{title} keeps its best epoch. {error}", stacklevel=2)
    # The best epoch may have come before a resumption.
    model.training_record = TrainingRecord.after(
        model.training_record, batches.span, checkpoint.curves[stopping.best_epoch]
    )
    curves = pd.DataFrame(checkpoint.curves).assign(epoch=lambda table: table.index + 1)
    return Run(model, stopping.best_epoch + 1, checkpoint.seconds, clock.examples_per_second(batches), curves)


class _StepClock(keras.callbacks.Callback):
    """Times each step, with the gathering of its batch. Other callbacks go between it and its `starter`."""

    def __init__(self) -> None:
        super().__init__()
        self._seconds: list[float] = []
        self._since = 0.0
        self.starter = keras.callbacks.LambdaCallback(
            on_epoch_begin=self._start, on_train_batch_begin=self._start, on_train_batch_end=self._start
        )

    def _start(self, number: int, logs: Any = None) -> None:
        self._since = time.perf_counter()

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._seconds.append(time.perf_counter() - self._since)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._seconds[-1] += time.perf_counter() - self._since

    def examples_per_second(self, batches: Batches) -> float:
        """The slowest steps are left out, one for each batch shape: those are the ones that compiled."""
        steady = sorted(self._seconds)[: -len(batches.shapes)]
        return batches.size / len(batches) * len(steady) / sum(steady) if steady else math.nan


class _ShowProgress(keras.callbacks.Callback):
    """A bar for each epoch, which leaves a line with its validation figures."""

    def __init__(self, bar: Progress, title: str) -> None:
        super().__init__()
        self._bar, self._title, self._task = bar, title, bar.add_task(title)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._bar.reset(self._task, total=self.params["steps"], description=f"{self._title}, epoch {epoch + 1}")

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._bar.update(self._task, completed=batch + 1)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        figures = escape(", ".join(f"{name} {value:.4f}" for name, value in logs.items() if isinstance(value, Real)))
        self._bar.console.print(f"{self._title}, epoch {epoch + 1}: {figures}", highlight=False, soft_wrap=True)
