"""What a model remembers of its training."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np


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

    @classmethod
    def after(cls, earlier: TrainingRecord | None, span: tuple[int, int], logs: Mapping[str, Any]) -> TrainingRecord:
        """Once an epoch over requests within `span` has reported `logs`."""
        times = [*span, *((earlier.first, earlier.last) if earlier else ())]
        figures = {name: float(each) for name, each in logs.items() if not (isinstance(each, str) or np.ndim(each))}
        return cls(min(times), max(times), figures)
