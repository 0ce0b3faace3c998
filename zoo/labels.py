"""What a model predicts: how a label is read from the log, and what is learned of it."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from zoo.arguments import require_column
from zoo.columns import factorize, find_column, refuse
from zoo.configs import Storable
from zoo.decimals import read_numbers
from zoo.features import Column, Numeric, Quantiles, Wire
from zoo.features.ids import as_strings
from zoo.features.numeric import read_quantities
from zoo.times import Clock

_WORDS = {"false": 0, "no": 0, "true": 1, "yes": 1}
_WIRE = Wire("float32")
_BINARY = Quantiles(_WIRE, np.array([0, 1], np.float32))


@dataclass(frozen=True)
class Label(Storable):
    """A yes-or-no label. A bare column name means one whose column holds 0/1, true/false or yes/no.

    Args:
        name: What the scores are called.
        column: Where it is read from. Left out, it is `name`.
        at_least: It is 1 where the column is at least this.
        values: It is 1 where the column is one of these, whatever the letter case.
        always: It is 1 in every row and needs no column, as in a log of clicks alone.

    Example:
        >>> Label("liked", column="rating", at_least=4).read(pd.DataFrame({"rating": [3.5, 4.0, None]}))
        array([ 0.,  1., nan], dtype=float32)
    """

    name: str
    column: str | None = None
    at_least: float | None = None
    values: Sequence[Any] | None = None
    always: bool = False

    def __post_init__(self) -> None:
        require_column(self.name)
        if (self.at_least is not None) + (self.values is not None) + self.always > 1:
            raise ValueError(f"Label {self.name!r} has several rules. Give one of at_least, values and always.")
        if not isinstance(self.at_least, numbers.Real | None):
            raise ValueError(f"`at_least` must be a number. Received: at_least={self.at_least!r}")
        object.__setattr__(self, "column", None if self.always else self.column or self.name)
        if self.values is not None:
            listed = self.values if pd.api.types.is_list_like(self.values) else [self.values]
            object.__setattr__(self, "values", tuple(listed))

    def read(self, table: pd.DataFrame, source: str = "the log") -> np.ndarray:
        """float32 zeros and ones, and NaN where the label is missing."""
        if self.column is None:
            return np.ones(len(table), np.float32)
        cells = find_column(table, self.column, source)
        if self.values is not None:
            codes, distinct = factorize(cells)
            found, wanted = _folded(distinct), _folded(pd.Series(self.values, dtype=object))
            values = np.append(np.where(found == "", np.nan, found.isin(wanted)), np.nan)[codes]
        elif self.at_least is not None:
            quantities = read_quantities(cells)  # as float32, like the threshold, so that 0.7 is at least 0.7
            values = np.where(np.isnan(quantities), np.nan, quantities >= np.float32(self.at_least))
        else:
            values = read_numbers(cells, _WORDS, remedy=self._remedy())
            refuse(cells, ~np.isin(values, (0, 1)) & ~np.isnan(values), "which is not 0 or 1", self._remedy())
        return values.astype(np.float32)

    def _remedy(self) -> str:
        return (
            f"Write 0 or 1, or state a rule: zoo.Label({self.name!r}, at_least=4), "
            f"zoo.Label({self.name!r}, values=['buy']), or zoo.Numeric({self.name!r}) to predict a quantity."
        )


def read_label(label: Label | Numeric, table: pd.DataFrame, source: str = "the log") -> np.ndarray:
    if isinstance(label, Numeric):
        return read_quantities(find_column(table, label.column, source))
    return label.read(table, source)


def _folded(values: pd.Series) -> pd.Series:
    return pd.Series(as_strings(values), dtype=str).str.strip().str.casefold()


@dataclass(frozen=True)
class Target(Storable):
    """What was learned of a label from the training period.

    Only `feedback` shapes a model's inputs, so equality ignores the rest.

    Attributes:
        numeric: Whether it is a quantity rather than yes or no.
        feedback: Encodes it for a history: from 0 to 1, or -1 if it is missing.
        mean: Where a model's output starts.
        deviation: Its standard deviation.
        signed: Whether it can be below zero.
        gaps: Whether it is ever missing.
    """

    numeric: bool
    feedback: Quantiles
    mean: float = field(compare=False)
    deviation: float = field(compare=False)
    signed: bool = field(compare=False)
    gaps: bool = field(compare=False)

    @classmethod
    def learn(cls, label: Label | Numeric, values: np.ndarray, weights: np.ndarray, clock: Clock) -> Target:
        known = ~np.isnan(values) & (weights > 0)
        if not known.any():
            raise ValueError(f"Label {label.name!r} is empty in the training period. Leave it out of the schema.")
        present, shares = values[known], weights[known].astype(np.float64)
        mean = float(np.average(present, weights=shares))
        deviation = float(np.sqrt(np.average((present - mean) ** 2, weights=shares))) or 1.0
        if isinstance(label, Label) and present.all():
            raise ValueError(
                f"Label {label.name!r} is 1 in every training row, so there is nothing to tell apart. Add the "
                "impressions that got no feedback, or have some drawn with Schema(negatives=4)."
            )
        if isinstance(label, Label) and label.values and not present.any():
            raise ValueError(
                f"Column {label.column!r} has none of {list(label.values)} in the training period. Check their "
                f"spelling, or leave label {label.name!r} out."
            )
        feedback = label.learn(Column.of(values), _WIRE, clock) if isinstance(label, Numeric) else _BINARY
        signed = bool(present.min() < 0 or not mean)
        return cls(isinstance(label, Numeric), feedback, mean, deviation, signed, bool(np.isnan(values).any()))

    @property
    def usual_feedback(self) -> float:
        return 0.5 if self.numeric else self.mean

    def output(self, change: tf.Tensor) -> tf.Tensor:
        """A logit, or a quantity in its own unit, from a head's output. An output of 0 predicts the mean."""
        if not self.numeric:
            rate = np.clip(self.mean, 1e-6, 1 - 1e-6)
            return change + float(np.log(rate / (1 - rate)))
        return (
            self.mean + self.deviation * change
            if self.signed
            else self.mean * tf.exp(tf.clip_by_value(change, -30, 30))
        )

    def score(self, output: tf.Tensor) -> tf.Tensor:
        """What is served: a probability, or the quantity."""
        return output if self.numeric else tf.sigmoid(output)

    def loss(self, truth: tf.Tensor, output: tf.Tensor) -> tf.Tensor:
        """The default loss, for each candidate. Each is least at the true mean, and free of the label's unit.

        A quantity that is never negative gets the Poisson deviance, which a long tail disturbs less than it does
        the squared error.
        """
        if not self.numeric:
            return tf.nn.sigmoid_cross_entropy_with_logits(truth, output)
        if self.signed:
            return tf.square((truth - output) / self.deviation) / 2
        truth, output = tf.maximum(truth, 0) / self.mean, output / self.mean
        return output - truth + tf.math.xlogy(truth, truth) - truth * tf.math.log(output)


def learn_targets(
    labels: Mapping[str, Label | Numeric], values: np.ndarray, weights: np.ndarray, clock: Clock
) -> dict[str, Target]:
    """From the training period's `[rows, labels]` values."""
    return {
        name: Target.learn(label, own, weights, clock)
        for (name, label), own in zip(labels.items(), values.T, strict=True)
    }
