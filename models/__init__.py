"""The rankers. Importing this package lets `keras.models.load_model` find them."""

from zoo.models.bst import BST
from zoo.models.bstdin import BSTDIN
from zoo.models.ccformer import CCFormer
from zoo.models.din import DIN
from zoo.models.fields import EmbeddedHistory, Fields
from zoo.models.gru import GRU
from zoo.models.hstu import HSTU
from zoo.models.pooling import Pooling
from zoo.models.ranker import Ranker
from zoo.models.rowwise_adagrad import RowwiseAdagrad
from zoo.models.two_tower import TwoTower
from zoo.models.wide_deep import WideDeep

__all__ = [
    "BST",
    "BSTDIN",
    "DIN",
    "GRU",
    "HSTU",
    "CCFormer",
    "EmbeddedHistory",
    "Fields",
    "Pooling",
    "Ranker",
    "RowwiseAdagrad",
    "TwoTower",
    "WideDeep",
]
