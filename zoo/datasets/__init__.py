"""Logs to try the models on."""

from zoo.datasets.dataset import Dataset
from zoo.datasets.long_memory import simulate_long_memory
from zoo.datasets.public import kuairand, movielens, taobao
from zoo.datasets.simulation import simulate

__all__ = ["Dataset", "kuairand", "movielens", "simulate", "simulate_long_memory", "taobao"]
