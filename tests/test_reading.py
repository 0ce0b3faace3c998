import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import SCHEMA, examples, plain_log

import zoo

CLEAN = plain_log().to_csv(index=False)


def read(tmp_path, text, name="log.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return zoo.read_log(tmp_path / name)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["007", "7"], ["007", "7"]),
        (["NA", "null"], ["NA", "null"]),
        (["9007199254740993", ""], [9007199254740993, None]),
        (["18446744073709551615", "1"], ["18446744073709551615", "1"]),
        (["1.1", "1.10"], ["1.1", "1.10"]),
        (["1e5", "2e5"], ["1e5", "2e5"]),
        (["3.5", "4"], [3.5, 4.0]),
    ],
)
def test_a_csv_column_loses_nothing(tmp_path, cells, values):
    log = read(tmp_path, "id,other\n" + "".join(f"{cell},x\n" for cell in cells))
    assert [None if pd.isna(value) else value for value in log["id"]] == values


def test_parquet_integers_with_gaps_stay_exact(tmp_path):
    pq.write_table(pa.table({"id": [2**62 + 1, None]}), tmp_path / "log.parquet")
    assert zoo.read_log(tmp_path / "log.parquet")["id"].tolist() == [2**62 + 1, pd.NA]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n"),
        CLEAN + ",,,\n,,,\n",
        CLEAN.upper(),
        "\ufeff" + CLEAN,
        "Events of November\n" + CLEAN,
        "Events of November,,,\n,,,\n" + CLEAN,
    ],
    ids=lambda text: repr(text[:24]),
)
def test_a_file_as_people_save_it_prepares_like_a_clean_one(tmp_path, text):
    data, clean = zoo.prepare(read(tmp_path, text), SCHEMA), zoo.prepare(plain_log(), SCHEMA)
    assert (data.spec, examples(data)) == (clean.spec, examples(clean))


def test_a_name_is_not_a_pattern(tmp_path):
    read(tmp_path, "a,b\n1,2\n", "log1.csv")
    assert len(read(tmp_path, CLEAN, "log[1].csv")) == 40


@pytest.mark.parametrize("line", [3, 38])
def test_a_ragged_row_is_refused_and_never_skipped(tmp_path, line):
    lines = CLEAN.splitlines()
    lines[line] += ",extra"
    with pytest.raises(ValueError, match=r"Cannot read|is not in the log"):
        zoo.prepare(read(tmp_path, "\n".join(lines)), SCHEMA)


def test_unreadable_files_are_named(tmp_path):
    with pytest.raises(ValueError, match=r"no file at .*absent.csv"):
        zoo.read_log(tmp_path / "absent.csv")
    with pytest.raises(ValueError, match=r"Cannot read .*log.parquet"):
        read(tmp_path, CLEAN, "log.parquet")
