"""Which model is best, and how sure that is."""

from zoo.comparison.report import Report
from zoo.comparison.running import DEFAULT_MODELS, compare

__all__ = ["DEFAULT_MODELS", "Report", "compare"]
