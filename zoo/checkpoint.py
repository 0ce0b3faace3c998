"""Saves all that a fit needs to go on as if it had never stopped."""

import json
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np

from zoo.files import staged

SECONDS_APART = 60.0
_MOST_SHARE = 0.05  # of the time spent saving, which large tables would otherwise pass
_STOPPING = "best", "best_epoch", "wait"


class Checkpoint(keras.callbacks.Callback):
    """Resumes from `file` if it exists, and writes it after each epoch and every minute. It goes after `stopping`.

    Keras's `BackupAndRestore` keeps neither the place within an epoch nor early stopping's state.

    Attributes:
        curves: What `fit` reported for each epoch, those before a resumption included.
    """

    def __init__(self, file: Path | None, stopping: keras.callbacks.EarlyStopping | None = None) -> None:
        super().__init__()
        self._file, self._stopping = file, stopping
        self.curves: list[dict[str, Any]] = []
        self._start = time.perf_counter()
        self._due = self._start + SECONDS_APART

    @property
    def seconds(self) -> float:
        """Since the run began, without the time for which it was stopped."""
        return time.perf_counter() - self._start

    def on_train_begin(self, logs: Any = None) -> None:
        if not (self._file and self._file.exists()):
            return
        with np.load(self._file) as stored:
            state = json.loads(stored["state"].item())
            for number, variable in enumerate(self.model.training_state()):
                variable.assign(stored[f"variable_{number}"])
            if self._stopping and self._stopping.restore_best_weights and state["curves"]:
                vars(self._stopping).update(state["stopping"])
                self._stopping.best_weights = [stored[f"best_{number}"] for number in range(len(self.model.weights))]
        self.curves = state["curves"]
        self._start -= state["seconds"]
        self.model.resume_at(len(self.curves), state["step"])

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        # After an epoch's last step, its end is near. Diverged weights must not replace good ones.
        if time.perf_counter() >= self._due and batch + 1 < self.params["steps"] and np.isfinite(logs["loss"]):
            self._save(batch + 1)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.curves.append(dict(logs))
        if not self.model.stop_training and epoch + 1 < self.params["epochs"]:  # or else the model is saved next
            self._save(0)

    def _save(self, step: int) -> None:
        if not self._file:
            return
        start = time.perf_counter()
        stopping = {name: getattr(self._stopping, name, None) for name in _STOPPING}
        state = {"step": step, "curves": self.curves, "seconds": self.seconds, "stopping": stopping}
        arrays = {f"variable_{number}": each.numpy() for number, each in enumerate(self.model.training_state())}
        arrays |= {
            f"best_{number}": each for number, each in enumerate(getattr(self._stopping, "best_weights", None) or [])
        }
        with staged(self._file.parent) as scratch:
            np.savez(scratch / self._file.name, state=json.dumps(state, default=float), allow_pickle=False, **arrays)
        end = time.perf_counter()
        self._due = end + max(SECONDS_APART, (end - start) / _MOST_SHARE)
