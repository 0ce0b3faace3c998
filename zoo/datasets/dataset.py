"""What every data set returns."""

from typing import NamedTuple

import pandas as pd

from zoo.schema import Schema


class Dataset(NamedTuple):
    """A log and its schema, which are the first two arguments of `zoo.prepare`."""

    log: pd.DataFrame
    schema: Schema
