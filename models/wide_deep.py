"""The baseline that BST is measured against."""

from typing import Any

import tensorflow as tf
from keras import ops

from zoo.layers.arguments import Tensor, require_positive
from zoo.models.fields import Fields
from zoo.models.ranker import Ranker
from zoo.spec import Spec

_PRIME = 1_000_003


class WideDeep(Ranker):
    """A linear model of crossed ids beside the head, and no encoder (Cheng et al., arXiv:1606.07792).

    The candidate's id and each of its categories has a weight alone, one with each category of the user and context,
    and one with the same feature of each recent event, apart for events with and without feedback.

    Args:
        spec: `data.spec`.
        buckets: How many weights the crosses are hashed to.
        recent: How many of each history's latest events are crossed.
        **options: Those of `Ranker`.
    """

    def __init__(self, spec: Spec, *, buckets: int = 2**17, recent: int = 3, **options: Any) -> None:
        super().__init__(spec, **options)
        require_positive(buckets=buckets, recent=recent)
        self.buckets, self.recent = buckets, recent
        self.wide_table = self.tables.add_table(buckets, len(spec.targets), "zeros")

    def interest(self, fields: Fields) -> list[Tensor]:
        return []

    def _read(self, inputs: dict[str, Any], labels: dict[str, Tensor] | None) -> Tensor:
        profile = [inputs["profile"][name][:, None] for name in self._categories("profile")[1:]]
        alone = tf.zeros_like(inputs["profile"][self.spec.schema.user_id.name][:, None])
        crosses: list[Tensor] = []
        present = []
        for name in self._categories("items"):
            partners = [(ids, tf.ones_like(ids, tf.bool)) for ids in (alone, *profile)]
            for history in inputs["histories"].values():
                answered = tf.cast(tf.reduce_any(history["feedback"][:, : self.recent] > 0.5, axis=-1), tf.int64)
                partners.append(
                    (2 * history["items"][name][:, : self.recent] + answered, history["mask"][:, : self.recent])
                )
            for ids, mask in partners:
                crosses.append(
                    ((inputs["candidates"][name][..., None] * _PRIME + ids[:, None]) * 251 + len(crosses))
                    % self.buckets
                )
                present.append(mask)
        weights = ops.cast(self.tables(tf.concat(crosses, -1), table=self.wide_table, dropout=0), "float32")
        wide = ops.sum(ops.where(tf.concat(present, -1)[:, None, :, None], weights, 0), axis=2)
        return super()._read(inputs, labels) + wide

    def _categories(self, group: str) -> list[str]:
        return [name for name, encoding in self.spec.encodings[group].items() if encoding.rows and not encoding.shape]
