"""A ranker's compiled steps."""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf
from keras import ops

from zoo.batch_plans import Batch
from zoo.batches import Batches
from zoo.layers.arguments import Tensor
from zoo.models.averaging import WeightAverage
from zoo.models.loops import Loops
from zoo.models.objective import Objective
from zoo.models.replicas import own_rows, own_table_rows
from zoo.models.rowwise_adagrad import RowwiseAdagrad

# Steps are traced for each batch shape, and graphs for each model, which TensorFlow would warn of.
tf.get_logger().addFilter(
    lambda record: not re.search(r"(Trainer\.|Graph\.|_sum_slices).* retracing", record.getMessage())
)


class Trainer(Loops):
    """A model with embedding `tables`, whose steps cost the same however large those are.

    The forward and backward passes can be an XLA program for each batch shape. The dense update is another, which all
    shapes share. The tables' update stays outside XLA, because the number of distinct rows differs from batch to batch.
    """

    jit_compile: bool
    train_function: Callable[..., Any] | None
    predict_function: Callable[..., Any] | None

    @property
    def tables(self) -> keras.layers.Layer:
        raise NotImplementedError

    def compile(
        self,
        optimizer: Any = None,
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        weighted_metrics: Any = None,
        *,
        listwise_weight: float = 0.0,
        table_optimizer: Any = None,
        jit_compile: bool | str = "auto",
        **kwargs: Any,
    ) -> None:
        """Overrides the defaults that the model comes with. What is left out gets its default.

        Args:
            optimizer: For the dense weights.
            loss: Gets `[B, C]` labels and logits, with padded candidates masked out. One that is set to
                `from_logits=False` gets probabilities. A numeric label's gets values in its own unit. A dict
                gives each label its own.
            loss_weights: A weight for each label.
            metrics: Keras metrics, which get the real candidates' probabilities.
            weighted_metrics: The same as `metrics`.
            listwise_weight: Adds this much of a listwise loss over each request's candidates to the loss of each
                yes-or-no label. The scores stay calibrated.
            table_optimizer: For the embedding tables. It gets each row of the batch once, with its gradient summed
                over the examples, so that a rare id learns as fast at any batch size.
            jit_compile: Compile the steps with XLA, once for each batch shape. "auto" does so on a GPU, and
                for a period that is large enough to repay it.
            **kwargs: As for `keras.Model.compile`. `steps_per_execution` has no effect.
        """
        with self.distribute_strategy.scope() if self._distribute_strategy else contextlib.nullcontext():
            optimizer = keras.optimizers.Adam(2e-3) if optimizer is None else keras.optimizers.get(optimizer)
            if optimizer.use_ema:
                raise ValueError("A ranker averages its weights by itself. Leave use_ema=True out of the optimizer.")
            self.table_optimizer = (
                RowwiseAdagrad() if table_optimizer is None else keras.optimizers.get(table_optimizer)
            )
            if metrics and weighted_metrics:
                raise ValueError("Padding is left out of all metrics alike. Pass them all as `metrics`.")
            given = {"loss": loss, "loss_weights": loss_weights, "metrics": metrics or weighted_metrics}
            given["listwise_weight"] = listwise_weight
            self._objective = Objective(self.spec.targets, **given)
            super().compile(optimizer, jit_compile=not kwargs.get("run_eagerly") and jit_compile, **kwargs)
            self._compile_config.config.update(given, table_optimizer=self.table_optimizer, jit_compile=jit_compile)
            self._jit_always, self._jit_if_large = self.jit_compile, jit_compile == "auto" and not self.run_eagerly

            self.listwise = self._objective.listwise
            self.optimizer.build(self._dense_weights())
            self.table_optimizer.build(self.tables.trainable_weights)
            self._average = WeightAverage(self._dense_weights())
            self._traced = functools.cache(self._trace)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        self.compile(**keras.saving.deserialize_keras_object(config))

    @property
    def metrics(self) -> list[keras.metrics.Metric]:
        return [*super().metrics, *(self._objective.metrics if self.compiled else [])]

    def train_step(self, data: Batch) -> dict[str, Tensor]:
        data, share = own_rows(data)
        dense, ids, slices = self._traced(self._gradients, self.jit_compile)(data)
        if self._distribute_strategy:  # the replicas can meet only outside any inner function
            self._update_dense([each if each is None else share * each for each in dense])
        else:
            self._traced(self._update_dense, self.jit_compile)(dense)
        if tables := self.tables.trainable_weights:
            gradients = self._by_row(ids, slices, self.jit_compile)
            if self._distribute_strategy:
                gradients = self._by_row(*own_table_rows(gradients), jit_compile=False)
            self.table_optimizer.apply(gradients, tables)
        return self.get_metrics_result()

    def test_step(self, data: Batch) -> dict[str, Tensor]:
        return self.measure_batch(data)[0]

    def predict_step(self, data: tuple[Any, ...]) -> dict[str, Tensor]:
        return self._scores(self(data[0], training=False))

    def measure_batch(self, batch: Batch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        inputs, labels, weights = batch
        logits = self(inputs, training=False)
        self._total_loss(labels, logits, weights)
        return self.get_metrics_result(), self._scores(logits)

    def measurer_for(self, batches: Batches, steps: int) -> Callable[..., Any]:
        jit_compile = self._wants_jit(batches, steps)
        if not self._distribute_strategy:
            return self._traced(self.measure_batch, jit_compile)
        return functools.partial(self._traced(self._measure_on_replicas), jit_compile=jit_compile)

    def traced_for(self, step: Callable[..., Any], batches: Batches, steps: int) -> Callable[..., Any]:
        return self._traced(step, self._wants_jit(batches, steps))

    def start_fit(self, batches: Batches, steps: int) -> None:
        if not self.jit_compile and self._wants_jit(batches, steps):
            self.jit_compile, self.train_function = True, None

    def training_state(self) -> list[Any]:
        optimizers = *self.optimizer.variables, *self.table_optimizer.variables
        return [*self.variables, *optimizers, *self._average.variables, *self._loss_tracker.variables]

    def start_epoch(self) -> None:
        self._average.restart()

    def finish_epoch(self) -> None:
        self._average.settle()

    def make_train_function(self, force: bool = False) -> None:
        if self.train_function is None or force:
            step = self._trace(self._train_on_replicas if self._distribute_strategy else self.train_step)
            self.train_function = lambda batches: step(next(batches))

    def make_predict_function(self, force: bool = False) -> None:
        if self.predict_function is None or force:
            step = self._traced(self.predict_step, self._jit_always)
            self.predict_function = lambda batches: step(batches[0])

    def _train_on_replicas(self, batch: Batch) -> dict[str, Tensor]:
        self.distribute_strategy.run(self.train_step, (batch,))
        return self.get_metrics_result()

    def _measure_on_replicas(self, batch: Batch, jit_compile: bool) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        strategy, measure = self.distribute_strategy, self._traced(self.measure_batch, jit_compile)
        parts = strategy.run(lambda: measure(own_rows(batch)[0])[1])
        scores = {name: strategy.gather(each, axis=0)[: batch[2].shape[0]] for name, each in parts.items()}
        return self.get_metrics_result(), scores

    def _by_row(self, ids: Sequence[Tensor], slices: Sequence[Tensor], jit_compile: bool) -> list[tf.IndexedSlices]:
        """Each table's gradient. An adaptive optimiser given the same row many times takes far too large a step."""
        tables = self.tables.trainable_weights
        rows, places = zip(*map(tf.unique, ids), strict=True)
        sums = self._traced(_sum_slices, jit_compile)(slices, places, [table.shape[0] for table in tables])
        return [
            tf.IndexedSlices(total[: tf.size(distinct)], distinct, tf.constant([*table.shape], tf.int64))
            for total, distinct, table in zip(sums, rows, tables, strict=True)
        ]

    def _wants_jit(self, batches: Batches, steps: int) -> bool:
        if not (self._jit_if_large and batches.repays_compilation(steps)):
            return self._jit_always
        # Keras's setter refuses a model with a layer that XLA cannot run.
        usual, self.jit_compile = self.jit_compile, True
        allowed, self.jit_compile = self.jit_compile, usual
        return allowed

    def _gradients(self, batch: Batch) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        """Updates the metrics. Returns the dense gradients, each table's looked-up ids, and their gradients."""
        inputs, labels, weights = batch
        with tf.GradientTape() as tape:
            total = self._total_loss(labels, self(inputs, labels=labels, training=True), weights)
            # Over all slots, not the real ones, so that an example counts the same in a part-filled batch.
            slots = ops.cast(ops.size(weights), total.dtype)
            loss = self.optimizer.scale_loss(total / slots + sum(self.losses))
        dense = self._dense_weights()
        gradients, sparse = tape.gradient(loss, (dense, self.tables.trainable_weights))
        slices = [gradient.values * slots for gradient in sparse]
        if isinstance(self.optimizer, keras.optimizers.LossScaleOptimizer):
            scale = self.optimizer.scale_loss(1.0)
            slices = [tf.where(tf.math.is_finite(values), values / scale, 0.0) for values in slices]
        # A look-up in a dense weight gives a slice for each use, which Adam would square before summing.
        gradients = [each if each is None else tf.convert_to_tensor(each) for each in gradients]
        return gradients, [gradient.indices for gradient in sparse], slices

    def _update_dense(self, gradients: list[Tensor]) -> None:
        self.optimizer.apply(gradients, self._dense_weights())
        self._average.update()

    def _scores(self, outputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return {name: target.score(outputs[name]) for name, target in self.spec.targets.items()}

    def _total_loss(self, labels: Any, logits: Any, weights: Tensor) -> Tensor:
        total, count = self._objective.total_loss(labels, logits, weights), ops.sum(weights)
        self._loss_tracker.update_state(ops.divide_no_nan(total, count), sample_weight=count)
        self._objective.update_metrics(labels, logits, weights)
        return total

    def _trace(self, step: Callable[..., Any], jit_compile: bool = False) -> Callable[..., Any]:
        """One trace for each batch shape, since layers choose the order of their products by it."""
        return step if self.run_eagerly else tf.function(step, jit_compile=jit_compile, autograph=False)

    def _dense_weights(self) -> list[keras.Variable]:
        tables = {id(table) for table in self.tables.weights}
        return [weight for weight in self.trainable_weights if id(weight) not in tables]


def _sum_slices(slices: list[Tensor], places: list[Tensor], table_rows: list[int]) -> list[Tensor]:
    """Sums each table's slices by place, into as many rows as there can be. XLA is three times as fast at it."""
    return [
        tf.math.unsorted_segment_sum(values, place, tf.minimum(rows, tf.size(place)))
        for values, place, rows in zip(slices, places, table_rows, strict=True)
    ]
