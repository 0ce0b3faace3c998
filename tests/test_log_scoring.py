import dataclasses

import numpy as np
import pandas as pd
import pytest
from helpers import RICH_SCHEMA, SCHEMA, plain_log, random_log, randomise, small

import zoo

# One brand keeps the column text, although most users' rows have only what looks like numbers.
LOG = random_log(0, 90).assign(brand=lambda log: np.where(log.index == 0, "x", log["item"].map("{}.0".format)))


@pytest.fixture(scope="module")
def model():
    return randomise(small(zoo.models.Pooling, zoo.prepare(LOG, RICH_SCHEMA, history=5).spec))


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    for module in ("log_scoring", "file_shards"):
        monkeypatch.setattr(f"zoo.{module}.PIECE_ROWS", 16)


def predicted(model, log, **tables):
    return zoo.predict(model, zoo.prepare(log, model.spec.schema, spec=model.spec, split=(0, 0, 1), **tables).test)


def as_a_spreadsheet_saves_it(file):
    rows = [f"{row};;" for row in LOG.rename(columns=str.upper).to_csv(sep=";", index=False).splitlines()]
    file.write_text("\r\n".join(["Events;;;;;;;;", *rows[:40], ";;;;;;;;", *rows[40:], ""]), "utf-8-sig")


def in_two_files(folder):
    folder.mkdir()
    LOG[:50].to_parquet(folder / "a.parquet")
    LOG[50:].to_parquet(folder / "b.parquet", index=False)


@pytest.mark.parametrize(
    ("name", "write", "out"),
    [
        ("log.csv.gz", lambda file: LOG.to_csv(file, index=False), "scores.parquet"),
        ("log.csv", as_a_spreadsheet_saves_it, "scores.csv"),
        ("log.jsonl", lambda file: LOG.to_json(file, orient="records", lines=True), "scores.csv"),
        ("log.parquet", lambda file: LOG.set_index("user").to_parquet(file), "scores.csv"),
        ("log", in_two_files, "scores.parquet"),
    ],
)
def test_a_log_scored_in_parts_scores_as_it_does_whole(model, tmp_path, name, write, out):
    write(tmp_path / name)
    assert zoo.score_log(model, tmp_path / name, tmp_path / out, rows_in_memory=20) == len(LOG)
    expected = predicted(model, LOG).reset_index(names="row")
    pd.testing.assert_frame_equal(zoo.read_log(tmp_path / out), expected, check_dtype=False, atol=1e-5)


def test_one_cell_settles_what_a_point_means_in_every_part(tmp_path):
    log = plain_log().assign(price=[12.5, *[1250, 2750, 900] * 13])
    schema = dataclasses.replace(SCHEMA, candidate_features=[zoo.Numeric("price")])
    model = randomise(small(zoo.models.Pooling, zoo.prepare(log, schema).spec))
    log.assign(price=["12,5", *["1.250", "2.750", "900"] * 13]).to_csv(tmp_path / "log.csv", sep=";", index=False)
    zoo.score_log(model, tmp_path / "log.csv", tmp_path / "out.csv", rows_in_memory=10)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv")["click"], predicted(model, log)["click"], atol=1e-5)


def test_positives_are_scored_without_weights_and_a_label_stays_text(tmp_path):
    log, items = plain_log().assign(weight=1), pd.DataFrame({"item": range(7), "brand": list("abcabca")})
    labels = [zoo.Label("=seen", always=True)]
    schema = dataclasses.replace(SCHEMA, labels=labels, negatives=2, weight="weight", item_features=["brand"])
    model = randomise(small(zoo.models.Pooling, zoo.prepare(log, schema, items=items).spec))
    log[["user", "item", "time"]].to_csv(tmp_path / "log.csv", index=False, header=False)
    zoo.score_log(model, tmp_path / "log.csv", tmp_path / "out.csv", columns=["user", "item", "time"], items=items)
    np.testing.assert_allclose(
        pd.read_csv(tmp_path / "out.csv")["'=seen"], predicted(model, log, items=items)["=seen"], atol=1e-5
    )


@pytest.mark.parametrize(
    ("log", "out", "message"),
    [
        (LOG.assign(like=np.where(LOG.index == 77, 5, 0)), "scores.csv", "'like' has 5 in row 77"),
        (LOG.drop(columns="user"), "scores.csv", "'user' is not in the log"),
        (LOG[:0], "scores.csv", "has no rows"),
        (LOG, "scores.xlsx", ".parquet or .csv"),
        (LOG, "log.csv", "would replace the log"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(model, tmp_path, log, out, message):
    log.to_csv(tmp_path / "log.csv", index=False)
    with pytest.raises(ValueError, match=message):
        zoo.score_log(model, tmp_path / "log.csv", tmp_path / out, rows_in_memory=20)
    assert [file.name for file in tmp_path.iterdir()] == ["log.csv"]
