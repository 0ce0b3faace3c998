"""What a model's `interest` method receives."""

from typing import NamedTuple

from zoo.layers.arguments import Tensor


class EmbeddedHistory(NamedTuple):
    """One history, newest first and padded at the end.

    Attributes:
        tokens: `[B, T, dim]`: each event's item, item features, feedback, event features, age and
            rank. Padding is zero.
        mask: `[B, T]`, true for real events.
        age: `[B, T]`, int64 milliseconds before the request.
    """

    tokens: Tensor
    mask: Tensor
    age: Tensor


class Fields(NamedTuple):
    """A batch of requests, embedded.

    Attributes:
        profile: `[B, features, dim]`: the user's id, their features and the context.
        histories: In the order of `spec.histories`.
        candidates: `[B, C, dim]`, from the same tables as the events.
        candidate_mask: `[B, C]`, true for real candidates.
    """

    profile: Tensor
    histories: list[EmbeddedHistory]
    candidates: Tensor
    candidate_mask: Tensor
