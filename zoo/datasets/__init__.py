"""Logs to try the models on."""

from zoo.datasets.dataset import Dataset
from zoo.datasets.simulation import simulate

__all__ = ["Dataset", "simulate"]
