"""Trains several models alike, and measures them."""

import contextlib
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import keras
import numpy as np
import pandas as pd
from rich.text import Text

from zoo.arguments import require_count
from zoo.comparison.latency import scoring_milliseconds
from zoo.comparison.ledger import PREDICTION_KEYS, Ledger, validation_losses
from zoo.comparison.references import ITEM_RATE, REFERENCES, TREES, BoostedTrees, ItemRate
from zoo.comparison.report import Report
from zoo.data import Data, require_data
from zoo.files import file_names
from zoo.models import BST, BSTDIN, DIN, CCFormer, Pooling, Ranker, WideDeep
from zoo.models.replicas import require_one_worker
from zoo.run_folder import AnotherRun, RunFolder
from zoo.runs import Run
from zoo.training import ModelFactory, most_epochs, train

DEFAULT_MODELS = BST, BSTDIN, CCFormer, DIN, Pooling, WideDeep
_LOGGER = logging.getLogger("zoo")
type Callbacks = Sequence[keras.callbacks.Callback]


def compare(
    data: Data,
    models: Iterable[ModelFactory] | Mapping[str, ModelFactory] = DEFAULT_MODELS,
    *,
    seeds: int = 1,
    epochs: int | None = None,
    slices: Iterable[str] = (),
    baseline: str = TREES,
    callbacks: Callbacks | Callable[[str, int], Callbacks] = (),
    tensorboard: str | os.PathLike[str] | None = None,
    checkpoints: str | os.PathLike[str] | RunFolder | None = None,
    verbose: bool = True,
) -> Report:
    """Trains each model from fresh weights, on the same batches and with the same stopping rule.

    Training stops when the validation loss stops falling, and the best epoch's weights are kept. Each item's rate
    and boosted trees are measured beside the models. A model that fails is listed in `Report.failures`, unless all
    do, which raises the first error.

    Args:
        data: From `zoo.prepare`.
        models: Model classes; or a dict from names to anything that makes a model of `data.spec`, such as
            `functools.partial(BST, blocks=2)`.
        seeds: How many times to train each model. The seeds are 0, 1, and so on. A firm verdict needs several.
        epochs: The most epochs. Left out, it is `zoo.training.MAX_EPOCHS`.
        slices: Columns of the log, to measure each of their values apart.
        baseline: The model or reference that RelaImpr is relative to.
        callbacks: For every `fit`; or a function that makes them of a model's name and a seed.
        tensorboard: A folder for each run's curves.
        checkpoints: A folder for each model as it finishes and for the one in training. The same call resumes from it.
        verbose: Show progress.
    """
    require_data(data)
    require_count("seeds", seeds)
    epochs = most_epochs(epochs)
    factories = _by_name(models)
    if baseline not in (*factories, *REFERENCES):
        raise ValueError(f"`baseline` must be one of {[*factories, *REFERENCES]}. Received: baseline={baseline!r}")
    for label in data.spec.targets:
        if label in PREDICTION_KEYS:
            raise ValueError(f"Label {label!r} has the name of a column of the predictions. Rename it.")
    files = file_names(factories)
    callbacks_of = _for_each_run(callbacks, tensorboard, files)
    slices = [slices] if isinstance(slices, str) else list(slices)
    ledger = Ledger(data, slices)
    if folder := RunFolder.of(checkpoints):
        require_one_worker("`checkpoints`")
        folder.claim(models=list(factories), seeds=seeds, epochs=epochs, slices=slices, **data.train.description())

    errors: dict[str, Exception] = {}

    @contextlib.contextmanager
    def isolated(name: str) -> Iterator[None]:
        try:
            yield
        except AnotherRun:
            raise
        except Exception as error:  # a user's model can raise anything
            errors[name] = error
            _LOGGER.warning("%s failed, and is left out: %s", name, _describe(error))

    best: dict[str, Ranker] = {}
    curves: list[pd.DataFrame] = []
    for name, factory in factories.items():
        with isolated(name):
            runs = []
            for seed in range(seeds):
                stem = folder.path / f"{files[name]}-seed-{seed}" if folder else None
                runs.append(train(data, factory, name, seed, epochs, verbose, callbacks_of(name, seed), stem))
            _enter(ledger, name, runs)
            best[name] = runs[validation_losses(ledger.metrics(baseline))[name].idxmin()].model
            curves += [run.curves.assign(model=name, seed=seed) for seed, run in enumerate(runs)]
    if not best:
        raise next(iter(errors.values()))
    for name, make in ((ITEM_RATE, ItemRate), (TREES, BoostedTrees)):
        with isolated(name):
            start, reference = time.perf_counter(), make(data)
            cost = {"seconds": time.perf_counter() - start}
            ledger.add(name, 0, {split: reference.predict(period) for split, period in ledger.periods.items()}, cost)

    return Report(
        metrics=ledger.metrics(baseline),
        predictions=ledger.predictions(),
        models=best,
        differences=ledger.differences(),
        slices=ledger.slices(),
        calibration=ledger.calibration(),
        curves=pd.concat(curves).set_index(["model", "seed", "epoch"]).reset_index(),
        baseline=baseline,
        failures={name: _describe(error) for name, error in errors.items()},
    )


def _enter(ledger: Ledger, name: str, runs: list[Run]) -> None:
    """Enters all of a model's runs or, if one fails, none."""
    scores = [{split: run.model.predict(each, verbose=0) for split, each in ledger.periods.items()} for run in runs]
    if not all(np.isfinite(values).all() for values in keras.tree.flatten(scores)):
        raise ValueError(f"Some scores of {name} are not finite. Check that it can take an empty history.")
    try:
        milliseconds = scoring_milliseconds(runs[0].model, ledger.periods["test"])
    except Exception as error:  # such as a user's model that needs the history's length while it is traced
        milliseconds = np.nan
        _LOGGER.warning("%s cannot score requests of any size, so it cannot be exported: %s", name, _describe(error))
    for seed, run in enumerate(runs):
        cost = {
            "epochs": run.best_epoch,
            "seconds": run.seconds,
            "parameters": run.model.count_params(),
            "examples_per_second": run.examples_per_second,
            "scoring_ms": milliseconds,
        }
        ledger.add(name, seed, scores[seed], cost)


def _for_each_run(
    callbacks: Callbacks | Callable[[str, int], Callbacks],
    tensorboard: str | os.PathLike[str] | None,
    folders: dict[str, str],
) -> Callable[[str, int], Callbacks]:
    shared = [] if callable(callbacks) else keras.tree.flatten(callbacks or [])
    for callback in shared:
        if not isinstance(callback, keras.callbacks.Callback):
            raise ValueError(f"`callbacks` must be Keras callbacks, or a function that makes them, not {callback!r}.")
    # Keras's callbacks keep the best figure that they saw, which would hold a later model to an earlier one's.
    fresh = [(callback, callback.best) for callback in shared if hasattr(callback, "best")]

    def callbacks_of(name: str, seed: int) -> Callbacks:
        for callback, best in fresh:
            callback.best = best
        own = keras.tree.flatten(callbacks(name, seed)) if callable(callbacks) else shared
        if tensorboard is None:
            return own
        folder = Path(tensorboard).expanduser() / folders[name] / f"seed-{seed}"
        return [*own, keras.callbacks.TensorBoard(str(folder), write_graph=False)]

    return callbacks_of


def _describe(error: Exception) -> str:
    """Without the colours and the list of tensors that Keras adds."""
    message = Text.from_ansi(str(error)).plain.partition("\n\nArguments received by")[0]
    return f"{type(error).__name__}: {' '.join(message.split())[:1000]}"


def _by_name(models: Iterable[ModelFactory] | Mapping[str, ModelFactory]) -> dict[str, ModelFactory]:
    if isinstance(models, Mapping):
        pairs = [(str(name), factory) for name, factory in models.items()]
    else:
        listed = models if isinstance(models, Iterable) else [models]
        pairs = [(getattr(getattr(each, "func", each), "__name__", "model"), each) for each in listed]
    if not pairs:
        raise ValueError("`models` is empty. Pass at least one, such as [zoo.models.BST].")
    for name, factory in pairs:
        if name in REFERENCES:
            raise ValueError(f"{name!r} is the name of a reference in every comparison. Give the model another.")
        if isinstance(factory, Ranker) or not callable(factory):
            raise ValueError(f"Each run needs fresh weights, so pass a class such as zoo.models.BST, not {factory!r}.")
    if len(dict(pairs)) < len(pairs):
        raise ValueError(f"The models' names repeat: {[name for name, _ in pairs]}. Pass a dict that names each.")
    return dict(pairs)
