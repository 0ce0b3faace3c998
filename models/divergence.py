"""Stops a fit whose loss is no longer finite, and puts the last good weights back."""

import math
from typing import Any

import numpy as np

from zoo.models.training_record import TrainingRecord

type _Copy = tuple[list[np.ndarray], TrainingRecord | None]

_STEPS_APART = 32  # reading the loss makes the host wait for a GPU


class Diverged(ValueError):
    """The loss was not finite. The model has the weights with which it last began an epoch well."""


def weight_not_finite(model: Any) -> str | None:
    return next((weight.path for weight in model.weights if not np.isfinite(weight.numpy()).all()), None)


class DivergenceGuard:
    """Keeps a copy of the model's state from the start of an epoch, once a step has shown it to be good."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._good: _Copy | None = None
        self._pending: _Copy | None = None

    def start_epoch(self) -> None:
        self._pending = [variable.numpy() for variable in self._model.training_state()], self._model.training_record

    def after_step(self, epoch: int, step: int, loss: Any) -> None:
        if self._pending or step % _STEPS_APART == 0:
            self.require_finite(loss, f"by step {step + 1} of epoch {epoch + 1}")
            self._good, self._pending = self._pending or self._good, None

    def require_finite(self, loss: Any, when: str) -> None:
        if not math.isfinite(loss) and (copy := self._good or self._pending):
            arrays, self._model.training_record = copy
            for variable, values in zip(self._model.training_state(), arrays, strict=True):
                variable.assign(values)
            raise Diverged(f"The loss is not finite {when}, so the last good weights were put back. {self._cause()}")

    def _cause(self) -> str:
        model = self._model
        if broken := weight_not_finite(model):
            return f"Weight {broken!r} was not finite before training began."
        if not self._good:
            return (
                "No step had been taken, so look for a 0/0 or log(0) in the model or the loss, as on an empty history."
            )
        if model.compute_dtype == "float16":
            return "float16 has probably overflowed. Use dtype='mixed_bfloat16', or a lower learning rate."
        rates = (float(each.learning_rate.numpy()) for each in (model.optimizer, model.table_optimizer))
        return "The learning rates, {:.2g} and {:.2g} for the tables, are probably too high.".format(*rates)
