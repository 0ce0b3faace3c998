"""Lets a caller see the attention weights that layers compute."""

import contextlib
import contextvars
from collections.abc import Iterator

import keras

from zoo.layers.arguments import Tensor

type Recording = dict[keras.layers.Layer, Tensor]

_recording: contextvars.ContextVar[Recording | None] = contextvars.ContextVar("recording", default=None)


@contextlib.contextmanager
def recording() -> Iterator[Recording]:
    """Gives a dict that gets the first `[B, heads, queries, events]` weights of each layer called in the block."""
    found: Recording = {}
    with _recording.set(found):
        yield found


def recorded(layer: keras.layers.Layer, weights: Tensor) -> Tensor:
    """Returns `weights`. A layer with one head may leave that axis out."""
    found = _recording.get()  # not with `:=`, of which AutoGraph warns
    if found is not None:
        found.setdefault(layer, weights if len(weights.shape) == 4 else weights[:, None])
    return weights
