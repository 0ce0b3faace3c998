"""Exports a ranker for TensorFlow Serving, calls it over gRPC, and serves it without Docker."""

from zoo.serving.client import Client
from zoo.serving.exporting import export
from zoo.serving.server import Server

__all__ = ["Client", "Server", "export"]
