"""The embedding tables' optimiser."""

from typing import Any

import keras
import tensorflow as tf


@keras.saving.register_keras_serializable(package="zoo")
class RowwiseAdagrad(keras.optimizers.Optimizer):
    """Adagrad with one accumulator a row. A step costs in proportion to the batch, whatever the table's size.

    For each row with a gradient g:

        total += mean(g ** 2)
        row -= learning_rate * (g / sqrt(total + epsilon) + row_decay * row)

    Args:
        learning_rate: A number or a Keras schedule.
        row_decay: Shrinks the rows that a step touches, against overfitting to ids.
        epsilon: Until a row's total nears this, its steps are in proportion to its gradients. A small value would
            move an id seen once as far as one seen often, and fill the table with noise.
    """

    def __init__(self, learning_rate: Any = 0.1, row_decay: float = 0.0, epsilon: float = 2.5, **kwargs: Any) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.row_decay, self.epsilon = row_decay, epsilon

    def build(self, variables: list[keras.Variable]) -> None:
        if self.built:
            return
        super().build(variables)
        self._totals = [self.add_variable((table.shape[0],), name=f"{table.name}_total") for table in variables]

    def update_step(self, gradient: Any, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        """`gradient` must name each row once."""
        if not isinstance(gradient, tf.IndexedSlices):
            gradient = tf.IndexedSlices(gradient, tf.range(variable.shape[0]))
        rows, values = gradient.indices, gradient.values
        totals = self._totals[self._get_variable_index(variable)].value
        total = tf.gather(totals, rows) + tf.reduce_mean(tf.square(values), axis=1)
        totals.scatter_update(tf.IndexedSlices(total, rows))
        step = values * (learning_rate * tf.math.rsqrt(total + self.epsilon))[:, None]
        if self.row_decay:
            step += tf.gather(variable, rows) * (learning_rate * self.row_decay)
        variable.scatter_sub(tf.IndexedSlices(step, rows))

    def load_own_variables(self, store: Any) -> None:
        # `load_weights` hands over the state of whichever optimiser was saved.
        if [store[key].shape for key in sorted(store.keys(), key=int)] == [
            tuple(each.shape) for each in self.variables
        ]:
            super().load_own_variables(store)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "row_decay": self.row_decay, "epsilon": self.epsilon}
