import os
from pathlib import Path

import pytest
from keras import ops

import zoo
from zoo.testing import RankerContract


@pytest.mark.slow
class Contract(RankerContract):
    # `make test` sets it to TensorFlow 2.19, since servers lag the library.
    other_runtimes = [Path(folder) for folder in [os.environ.get("OLD_TENSORFLOW")] if folder]


class TestBST(Contract):
    model_class = zoo.models.BST
    unusual_arguments = {"heads": 3, "blocks": 2}


class TestBSTDIN(Contract):
    model_class = zoo.models.BSTDIN
    unusual_arguments = {"heads": 6, "blocks": 2, "attention_hidden": (7,)}


class TestCCFormer(Contract):
    model_class = zoo.models.CCFormer
    unusual_arguments = {
        "heads": 2,
        "blocks": 3,
        "user_tokens": 3,
        "group_size": 3,
        "channel_width": 6,
        "time_scale": 60,
    }


class TestDIN(Contract):
    model_class = zoo.models.DIN
    unusual_arguments = {"attention_hidden": (9, 4), "activation": "dice", "softmax": False}


class TestHSTU(Contract):
    model_class = zoo.models.HSTU
    unusual_arguments = {"heads": 3, "blocks": 3}


class TestGRU(Contract):
    model_class = zoo.models.GRU
    unusual_arguments = {"attention_hidden": (5,), "position": "none", "next_item_weight": 0}


class TestPooling(Contract):
    model_class = zoo.models.Pooling
    unusual_arguments = {"position": "sines", "summaries": False, "experts": 3}


class TestWideDeep(Contract):
    model_class = zoo.models.WideDeep
    unusual_arguments = {"buckets": 101, "recent": 9}


class Latest(zoo.models.Ranker):
    """A model as a user would add one."""

    def __init__(self, spec, events=2, **options):
        super().__init__(spec, **options)
        self.events = events

    def interest(self, fields):
        tokens, mask, _ = fields.histories[0]
        return ops.sum(ops.where(mask[..., None], tokens, 0)[:, : self.events], axis=1)


class TestAUsersOwnModel(Contract):
    model_class = Latest
    unusual_arguments = {"events": 3}
