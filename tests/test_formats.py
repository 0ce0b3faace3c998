"""Models saved by each released format must open, and score as they did. Never write their files again."""

from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest

import zoo
import zoo.models

FILES = sorted((Path(__file__).parent / "formats").glob("*/*.keras"))


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("file", FILES, ids=lambda file: f"{file.parent.name}-{file.stem}")
def test_a_stored_model_opens_whole(file):
    model = keras.models.load_model(file)
    data = zoo.prepare(zoo.read_log(file.with_name("log.parquet")), model.spec.schema, spec=model.spec)
    expected = pd.read_parquet(file.with_name("scores.parquet")).loc[file.stem]
    np.testing.assert_allclose(zoo.predict(model, data.test), expected, rtol=1e-5, atol=1e-5)
    assert int(model.optimizer.iterations) == int(model.table_optimizer.iterations) == 1
