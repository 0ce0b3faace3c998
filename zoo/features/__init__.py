"""The kinds of feature. Each file holds what the user states and the one transform that follows from it."""

from zoo.features.base import Column, Encoding, Feature, Wire
from zoo.features.calendar import Calendar, Hour, Weekday
from zoo.features.category import Category, Vocabulary
from zoo.features.cross import Cross
from zoo.features.hashed import Hashed
from zoo.features.numeric import Numeric, Quantiles
from zoo.features.tags import Tags
from zoo.features.vector import Vector

__all__ = [
    "Calendar",
    "Category",
    "Column",
    "Cross",
    "Encoding",
    "Feature",
    "Hashed",
    "Hour",
    "Numeric",
    "Quantiles",
    "Tags",
    "Vector",
    "Vocabulary",
    "Weekday",
    "Wire",
]
