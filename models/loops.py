"""`fit`, `evaluate` and `predict` over a prepared period."""

import dataclasses
import itertools
import json
import random
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

import keras
import numpy as np

from zoo.batch_plans import Batch
from zoo.batches import Batches
from zoo.metrics import Outcomes, auc
from zoo.models.divergence import DivergenceGuard
from zoo.models.replicas import shared_seed, without_writing
from zoo.models.training_record import TrainingRecord
from zoo.spec import Spec

type Verbosity = int | str

_RECORD = "training_record"
_FEW_BATCHES = 4  # are scored sooner than a step can be traced


class Loops(keras.Model):
    """Keras's three loops, with their callbacks, fed straight from `Batches`.

    Keras's own would pass each batch through `tf.data`, which costs several times as much as gathering it,
    and would report a binned AUC, whose error is as large as the gaps between models.
    """

    spec: Spec
    _initial_epoch: int | None
    _initial_step = 0
    listwise = False  # whether the loss needs each request in one row

    def __init__(self, **kwargs: Any) -> None:
        # Drawn before any weights, so that after one `set_random_seed` every model sees the same batches.
        shuffle_seed = random.getrandbits(31)
        super().__init__(**kwargs)
        self.shuffle_seed = shuffle_seed
        self.training_record: TrainingRecord | None = None

    @property
    def is_chief(self) -> bool:
        """Whether this process writes files. Of several workers, only one does."""
        return not self._distribute_strategy or self.distribute_strategy.extended.should_checkpoint

    def save(self, *args: Any, **kwargs: Any) -> None:
        """As `keras.Model.save`. Of several workers, only the chief writes."""
        if self.is_chief:
            super().save(*args, **kwargs)

    def save_weights(self, *args: Any, **kwargs: Any) -> None:
        if self.is_chief:
            super().save_weights(*args, **kwargs)

    def start_fit(self, batches: Batches, steps: int) -> None:
        """Called before the training step is made, with the most steps that will follow."""

    def start_epoch(self) -> None:
        """Called before an epoch's first step."""

    def finish_epoch(self) -> None:
        """Called after an epoch's last step, before validation."""

    def training_state(self) -> list[Any]:
        """Every variable that the next step depends on."""
        raise NotImplementedError

    def resume_at(self, epoch: int, step: int) -> None:
        """Called from `on_train_begin`, it makes `fit` skip what comes before."""
        self._initial_epoch, self._initial_step = epoch, step

    def fit(
        self,
        x: Batches,
        *,
        epochs: int = 1,
        validation_data: Batches | None = None,
        callbacks: Any = None,
        verbose: Verbosity = "auto",
        shuffle: bool = True,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_freq: int | Container[int] = 1,
        **unsupported: Any,
    ) -> keras.callbacks.History:
        """Trains on `data.train`. The arguments are those of `keras.Model.fit`."""
        x = self.training_batches(self._accept(x, unsupported))
        if validation_data is not None:
            self._accept(validation_data, {})
        steps = steps_per_epoch or len(x)
        callbacks = self._callback_list(callbacks, verbose, steps, epochs=epochs, add_history=True)
        # The step count enters the seed so that a second `fit` does not replay the first one's order.
        seed = self.shuffle_seed + int(self.optimizer.iterations.numpy())
        if isinstance(validation_freq, int):
            validation_freq = range(0, epochs + 1, validation_freq)

        self._aim(callbacks)
        self.start_fit(x, steps * (epochs - initial_epoch))
        self.make_train_function()
        self.stop_training = False
        callbacks.on_train_begin()
        logs: dict[str, float] = {}
        records: dict[int, TrainingRecord] = {}
        first_epoch, first_step = self._initial_epoch or initial_epoch, self._initial_step
        self._initial_epoch, self._initial_step = None, 0
        if self._distribute_strategy:
            validated = validation_data and (len(validation_data), validation_data.size, validation_steps)
            plan = [validated and epoch + 1 in validation_freq for epoch in range(first_epoch, epochs)]
            facts = x.size, len(x), x.span, steps, shuffle, initial_epoch, first_epoch, first_step, validated, plan
            seed = shared_seed(self.distribute_strategy, seed, repr(facts))
        stream = x.stream(seed if shuffle else None, skip=max(first_epoch - initial_epoch, 0) * steps + first_step)
        guard = DivergenceGuard(self)
        for epoch in range(first_epoch, epochs):
            logs = self._train_epoch(
                epoch, stream, range(first_step if epoch == first_epoch else 0, steps), callbacks, guard
            )
            if validation_data is not None and epoch + 1 in validation_freq:
                validation = self.evaluate(
                    validation_data, steps=validation_steps, callbacks=callbacks, return_dict=True
                )
                guard.require_finite(validation["loss"], f"in validation after epoch {epoch + 1}")
                logs |= {f"val_{name}": value for name, value in validation.items()}
            self.training_record = records[epoch] = TrainingRecord.after(self.training_record, x.span, logs)
            callbacks.on_epoch_end(epoch, logs)
            if self.stop_training:
                break
        callbacks.on_train_end(logs)
        for callback in callbacks.callbacks:
            if getattr(callback, "restore_best_weights", False) and getattr(callback, "best_weights", None):
                self.training_record = records.get(callback.best_epoch, self.training_record)
        return self.history

    def evaluate(
        self,
        x: Batches,
        *,
        callbacks: Any = None,
        verbose: Verbosity = "auto",
        steps: int | None = None,
        return_dict: bool = False,
        **unsupported: Any,
    ) -> Any:
        """A period's loss, any metrics given to `compile`, and each label's exact AUC or RMSE."""
        x = self._accept(x, unsupported)
        x = x.undivided if self.listwise else x
        callbacks = self._callback_list(callbacks, verbose, steps or len(x))
        outcomes: dict[str, list[np.ndarray]] = {name: [] for name in self.spec.targets}
        measure = self.measurer_for(x, steps or len(x))

        def step(batch: Batch) -> dict[str, Any]:
            logs, scores = measure(batch)
            for name, pairs in outcomes.items():
                pairs.append(np.stack([batch[1][name], scores[name], batch[2]])[:, batch[2] > 0])
            return logs

        self.reset_metrics()
        self.stop_evaluating = False
        callbacks.on_test_begin()
        for _ in _steps("test", step, itertools.islice(x, steps), callbacks):
            if self.stop_evaluating:
                break
        logs = {name: float(value) for name, value in self.get_metrics_result().items()}
        for label, name in self._exact_names().items():
            truth, scores, weights = np.hstack(outcomes[label])
            numeric = self.spec.targets[label].numeric
            logs[name] = Outcomes(truth, weights).rmse(scores) if numeric else auc(truth, scores, weights)
        callbacks.on_test_end(logs)
        return logs if return_dict else list(logs.values())

    def predict(
        self, x: Batches, *, callbacks: Any = None, verbose: Verbosity = "auto", **unsupported: Any
    ) -> dict[str, np.ndarray]:
        """Each label's scores for a period's examples, in the log's order. `zoo.predict` adds the index."""
        x = self._accept(x, unsupported)
        callbacks = self._callback_list(callbacks, verbose, len(x))
        callbacks.on_predict_begin()
        score = self.traced_for(self.predict_step, x, len(x)) if len(x) > _FEW_BATCHES else self.predict_step

        def step(batch: Batch) -> dict[str, Any]:
            return {"outputs": {name: values.numpy() for name, values in score(batch[:1]).items()}}

        steps = _steps("predict", step, x, callbacks)
        outputs = [logs["outputs"] for logs in steps]
        callbacks.on_predict_end()
        return {name: x.in_log_order([output[name] for output in outputs]) for name in self.spec.targets}

    def training_batches(self, period: Batches) -> Batches:
        """The batches that `fit` makes of a period."""
        return period.labelled.undivided if self.listwise else period.labelled

    def measurer_for(self, batches: Batches, steps: int) -> Callable[[Batch], tuple[dict[str, Any], dict[str, Any]]]:
        """A function that updates the metrics with a batch, and returns them with its scores."""
        raise NotImplementedError

    def traced_for(self, step: Callable[..., Any], batches: Batches, steps: int) -> Callable[..., Any]:
        """A method that scores a batch, in the form that suits so many of these."""
        raise NotImplementedError

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        if self.training_record:
            store[_RECORD] = np.frombuffer(json.dumps(dataclasses.asdict(self.training_record)).encode(), np.uint8)

    def load_own_variables(self, store: Any) -> None:
        stored = {key: store[key] for key in store.keys()}  # noqa: SIM118
        record = stored.pop(_RECORD, None)
        super().load_own_variables(stored)
        self.training_record = None if record is None else TrainingRecord(**json.loads(np.asarray(record).tobytes()))

    def _train_epoch(
        self, epoch: int, stream: Iterator[Batch], steps: range, callbacks: Any, guard: DivergenceGuard
    ) -> dict[str, Any]:
        if not steps.start:
            self.reset_metrics()
            self.start_epoch()
        guard.start_epoch()
        callbacks.on_epoch_begin(epoch)
        batches = itertools.islice(stream, len(steps))
        for step, logs in enumerate(_steps("train", self._train_batch, batches, callbacks, steps.start), steps.start):
            guard.after_step(epoch, step, logs["loss"])
            if self.stop_training:
                break
        self.finish_epoch()
        logs = self.get_metrics_result()
        guard.require_finite(logs["loss"], f"at the end of epoch {epoch + 1}")
        return logs

    def _train_batch(self, batch: Batch) -> dict[str, Any]:
        return self.train_function(iter([batch]))

    def _callback_list(
        self, callbacks: Any, verbose: Verbosity, steps: int, epochs: int = 1, add_history: bool = False
    ) -> keras.callbacks.CallbackList:
        if isinstance(callbacks, keras.callbacks.CallbackList):
            return callbacks
        if not self.is_chief:
            callbacks = without_writing(callbacks)
        return keras.callbacks.CallbackList(
            callbacks, add_history, add_progbar=verbose != 0, model=self, verbose=verbose, epochs=epochs, steps=steps
        )

    def _accept(self, data: Any, unsupported: dict[str, Any]) -> Batches:
        if not self.compiled:  # as after `load_model(compile=False)`
            self.compile()
        if not isinstance(data, Batches):
            raise ValueError(
                f"Expected a period of prepared data, such as data.train from zoo.prepare, not {type(data).__name__}."
            )
        if difference := self.spec.difference(data.spec):
            raise ValueError(
                f"This data was encoded for another spec: it has {difference}. "
                "Prepare it with zoo.prepare(log, model.spec.schema, spec=model.spec)."
            )
        for name, value in unsupported.items():
            if value is not None:
                raise ValueError(f"A ranker takes no `{name}` here. zoo.prepare sets the labels, split and batch size.")
        return data

    def _aim(self, callbacks: keras.callbacks.CallbackList) -> None:
        """Tells the callbacks that watch a figure which way is better. Keras can tell only for its own metrics."""
        rising = {metric.name: getattr(metric, "_direction", None) == "up" for metric in self.metrics}
        rising |= {name: not name.endswith("rmse") for name in self._exact_names().values()}
        for callback in callbacks.callbacks:
            watched = getattr(callback, "monitor", "").removeprefix("val_")
            if watched in rising and getattr(callback, "mode", None) == "auto":
                callback.mode = "max" if rising[watched] else "min"

    def _exact_names(self) -> dict[str, str]:
        """For each label, the name of the figure that `evaluate` adds."""
        targets = self.spec.targets
        return {
            label: (f"{label}_" if len(targets) > 1 else "") + ("rmse" if target.numeric else "auc")
            for label, target in targets.items()
        }

    @property
    def metrics_names(self) -> list[str]:
        """The names of what `evaluate` returns."""
        return list(dict.fromkeys([*super().metrics_names, *self._exact_names().values()]))


def _steps(
    mode: str, step: Callable[[Batch], dict[str, Any]], batches: Iterable[Batch], callbacks: Any, first: int = 0
) -> Iterator[dict[str, Any]]:
    begin, end = getattr(callbacks, f"on_{mode}_batch_begin"), getattr(callbacks, f"on_{mode}_batch_end")
    for number, batch in enumerate(batches, first):
        begin(number)
        logs = step(batch)
        end(number, logs)
        yield logs
