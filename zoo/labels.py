"""Reads feedback columns."""

from __future__ import annotations

import numpy as np
import pandas as pd

from zoo.columns import refuse

_SPELLINGS = {"0": 0, "0.0": 0, "false": 0, "no": 0, "1": 1, "1.0": 1, "true": 1, "yes": 1}


def read_label(column: pd.Series) -> np.ndarray:
    """A label as int8 zeros and ones."""
    codes, distinct = pd.factorize(column, use_na_sentinel=False)
    values = np.array([_SPELLINGS.get(str(value).strip().lower(), -1) for value in distinct], np.int8)[codes]
    remedy = f"Write 0 or 1 in every row, for example with log[{column.name!r}] >= 4 for a rating."
    refuse(column, values < 0, "which is not a label", remedy)
    return values
