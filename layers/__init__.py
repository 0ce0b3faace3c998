"""Keras layers for sequences of events. They take masks as arguments and fit in any Keras model."""

from zoo.layers.attention import Attention
from zoo.layers.dice import Dice
from zoo.layers.din_attention import DinAttention
from zoo.layers.encoder import Encoder
from zoo.layers.hstu_encoder import HstuEncoder
from zoo.layers.local_time_position import LocalTimePosition
from zoo.layers.masked_conv1d import MaskedConv1D
from zoo.layers.projection import Projection
from zoo.layers.subspace_mixing import SubspaceMixing
from zoo.layers.swiglu import SwiGLU

__all__ = [
    "Attention",
    "Dice",
    "DinAttention",
    "Encoder",
    "HstuEncoder",
    "LocalTimePosition",
    "MaskedConv1D",
    "Projection",
    "SubspaceMixing",
    "SwiGLU",
]
