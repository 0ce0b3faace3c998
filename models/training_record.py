"""What a model remembers of its training."""

from dataclasses import dataclass


@dataclass(frozen=True)
class TrainingRecord:
    """It is saved and loaded with the weights.

    Attributes:
        first, last: The times of the earliest and the latest request trained on, in Unix milliseconds.
        metrics: What `fit` reported for the epoch whose weights the model has.
    """

    first: int
    last: int
    metrics: dict[str, float]
