"""Exports a ranker for TensorFlow Serving, checks it, calls it over gRPC, and serves it without Docker."""

from zoo.serving.checking import check
from zoo.serving.client import AsyncClient, Client
from zoo.serving.deployment import write_configs
from zoo.serving.exporting import export
from zoo.serving.findings import Findings
from zoo.serving.server import Server

__all__ = ["AsyncClient", "Client", "Findings", "Server", "check", "export", "write_configs"]
