"""Makes a token of each past event."""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from zoo.layers.arguments import Shape, Tensor
from zoo.layers.masking import zero_padding
from zoo.layers.projection import project
from zoo.models.fields import EmbeddedHistory

POSITIONS = "age", "sines", "none"
# In milliseconds: any age at all, then 2 seconds to 2 years by doubling.
_AGE_STEPS = np.array([1, *(1000 * 2**power for power in range(1, 27))], np.float32)
_RANK_STEPS = 2 ** np.arange(8, dtype=np.int32)
# One label must make itself heard beside many steps of age.
_FEEDBACK_SCALE = 4.0


class EventTokens(keras.layers.Layer):
    """`item * (1 + code Wg + event We) + code Ws + event + rank Wr`.

    `code` holds the event's feedback and age, and `event` is the embedding of its event features. The gate lets a
    skipped item count against its like, and an old one count less. An age or a rank in the history is coded by
    the steps that it has passed, so neighbours share most of their embedding. A candidate, of age 0 and with no
    feedback yet, has a code of zeros: its token is its item's vector.

    Args:
        gaps: Whether feedback can be missing, which is -1, in training. It is then told from feedback of 0.
        position: "age" is as above. The others leave age and rank out, and "sines" adds the Transformer's sines.
    """

    def __init__(self, gaps: bool, position: str, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.gaps, self.position = gaps, position

    def build(self, items_shape: Shape, feedback_shape: Shape, event_shape: Shape | None = None) -> None:
        shape = feedback_shape[-1] * (1 + self.gaps) + len(_AGE_STEPS) * (self.position == "age"), items_shape[-1]
        if event_shape:
            self.event_gate = self.add_weight(name="event_gate", shape=(shape[1], shape[1]), initializer="zeros")
        self.gate = self.add_weight(name="gate", shape=shape, initializer="zeros")
        self.shift = self.add_weight(
            name="shift", shape=shape, initializer=keras.initializers.RandomNormal(stddev=0.01)
        )
        if self.position == "age":
            self.rank = self.add_weight(name="rank", shape=(len(_RANK_STEPS), shape[1]), initializer="zeros")

    def embed(self, history: dict[str, Any], items: Tensor, event: Tensor | None) -> EmbeddedHistory:
        """The tokens of what is `visible` of a history, given the vectors of its items and its event features."""
        if event is not None and "arrived" in history:
            event = zero_padding(event, history["arrived"])
        tokens = self(items, history["feedback"], history["age"], event=event)
        return EmbeddedHistory(zero_padding(tokens, history["mask"]), history["mask"], history["age"])

    def call(self, items: Tensor, feedback: Tensor, age: Tensor, event: Tensor | None = None) -> Tensor:
        code = ops.concatenate(
            [ops.relu(feedback) * _FEEDBACK_SCALE, *([ops.relu(-feedback)] if self.gaps else [])], -1
        )
        # Comparisons, not a logarithm, whose rounding differs between runtimes and would move ages across steps.
        passed = ops.sum(ops.cast(ops.cast(age, "float32")[:, None] >= _AGE_STEPS[:, None], "float32"), axis=1)
        passed = ops.cast(passed, "int64")
        gate, shift = self._embed(code, passed, self.gate, 1), self._embed(code, passed, self.shift, 0)
        if event is not None:
            gate, shift = gate + project(event, self.event_gate), shift + event
        return items * gate + shift + self._embed_ranks(ops.arange(ops.shape(age)[1])[:, None], items.shape[-1])

    def _embed(self, feedback: Tensor, passed: Tensor, kernel: Tensor, offset: float) -> Tensor:
        """`offset + code kernel`. Looking up the sum of the steps that an age has passed is faster than the product."""
        of_feedback, of_steps = ops.split(kernel, [feedback.shape[-1]])
        if self.position != "age":
            return project(feedback, of_feedback) + offset
        sums = ops.pad(ops.cumsum(ops.cast(of_steps, "float32"), axis=0), [[1, 0], [0, 0]]) + offset
        return project(feedback, of_feedback) + tf.gather(ops.cast(sums, self.compute_dtype), passed)

    def _embed_ranks(self, ranks: Tensor, width: int) -> Tensor:
        if self.position == "age":
            return ops.matmul(ops.cast(ranks < _RANK_STEPS, self.compute_dtype), self.rank)
        if self.position == "none":
            return 0
        channels = np.arange(width, dtype=np.float32)
        angles = ops.cast(ranks, "float32") / 10_000 ** (channels // 2 * 2 / width) + channels % 2 * (np.pi / 2)
        # The Transformer scales its embeddings up by this factor instead.
        return ops.cast(ops.sin(angles) * width**-0.5, self.compute_dtype)
