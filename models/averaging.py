"""The average of an epoch's last weights, which generalises better than the very last."""

import keras
import tensorflow as tf


class WeightAverage:
    """Follows `variables` through an epoch.

    The average covers roughly the epoch's last fifth, and at most its last thousand steps. It starts afresh with
    each epoch, so a saved model needs none of its state.
    """

    def __init__(self, variables: list[keras.Variable]) -> None:
        self._pairs = [(variable, tf.Variable(variable.value, trainable=False)) for variable in variables]
        self._steps = tf.Variable(0.0, trainable=False)

    @property
    def variables(self) -> list[tf.Variable]:
        return [self._steps, *(average for _, average in self._pairs)]

    def update(self) -> None:
        """Takes in the variables' values, after each step."""
        share = tf.maximum(4 / (self._steps + 4), 1e-3)
        self._steps.assign_add(1.0)
        for variable, average in self._pairs:
            average.assign_add(share * (variable.value - average))

    def settle(self) -> None:
        """Sets the variables to their average."""
        if self._steps > 0:
            for variable, average in self._pairs:
                variable.assign(average)

    def restart(self) -> None:
        self._steps.assign(0.0)
