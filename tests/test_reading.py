import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import COLUMNS, SCHEMA, examples, plain_log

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
        (["3", "3.0", ""], [3, 3, None]),
        (["true", "FALSE"], [True, False]),
        (["7", r"\N"], [7, None]),
        (["950", "1.250"], ["950", "1.250"]),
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
        CLEAN.replace("\n", "\r\n", 9),
        CLEAN.replace("\n", "\n  \n", 3),
        "Exported,2024-01-01,,\n" + CLEAN,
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
    with pytest.raises(ValueError, match=f"Cannot read .*Line: {line + 1}"):
        zoo.prepare(read(tmp_path, "\n".join(lines)), SCHEMA)


def test_unreadable_files_are_named(tmp_path):
    with pytest.raises(ValueError, match=r"no file with data at .*absent.csv"):
        zoo.read_log(tmp_path / "absent.csv")
    with pytest.raises(ValueError, match=r"Cannot read .*log.parquet"):
        read(tmp_path, CLEAN, "log.parquet")


RICH = plain_log().assign(
    item=["007", "NA", "北京", "a,b"] * 10,
    price=[1234.5, 0.25, None, 7] * 10,
    tags=["x|y", None, "y", "x"] * 10,
    shop=[2**62 + 1, 2**62, 3, 4] * 10,
)
RICH_SCHEMA = zoo.Schema(**COLUMNS, item_features=[zoo.Numeric("price"), zoo.Tags("tags"), "shop"])
WRITERS = {
    **{f"log.csv{end}": lambda log, path: log.to_csv(path, index=False) for end in ("", ".gz", ".bz2", ".xz", ".zip")},
    "log.tsv": lambda log, path: log.to_csv(path, sep="\t"),
    "excel.csv": lambda log, path: log.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig", index=False),
    "log.jsonl": lambda log, path: log.to_json(path, orient="records", lines=True),
    "lists.ndjson.gz": lambda log, path: log.assign(tags=log["tags"].str.split("|")).to_json(
        path, orient="records", lines=True
    ),
    "log.parquet": lambda log, path: log.assign(tags=log["tags"].str.split("|")).to_parquet(path),
}


def assert_prepares_as_rich(log):
    data, clean = zoo.prepare(log, RICH_SCHEMA), zoo.prepare(RICH, RICH_SCHEMA)
    assert data.spec == clean.spec
    np.testing.assert_equal(list(data.train), list(clean.train))


@pytest.mark.parametrize("name", WRITERS)
def test_each_format_as_a_file_a_folder_and_a_glob(tmp_path, name):
    WRITERS[name](RICH, tmp_path / name)
    assert_prepares_as_rich(zoo.read_log(tmp_path / name))
    for day in range(2):
        (folder := tmp_path / "parts" / f"day={day}").mkdir(parents=True)
        WRITERS[name](RICH[20 * day : 20 * day + 20], folder / name)
        (folder / "_SUCCESS").write_text("done")
    for path in (tmp_path / "parts", tmp_path / "parts" / "*" / name):
        assert_prepares_as_rich(log := zoo.read_log(path))
        assert log["day"].tolist() == [0] * 20 + [1] * 20


def test_files_agree_on_a_columns_type_and_must_agree_on_their_columns(tmp_path):
    read(tmp_path, "id,x\n7,1\n", "a.csv")
    read(tmp_path, "X,ID\n2,007\n", "b.csv")
    assert zoo.read_log(tmp_path).to_dict("list") == {"id": ["7", "007"], "x": [1, 2]}
    read(tmp_path, "id,title\n7,Birds\n", "c.csv")
    with pytest.raises(ValueError, match=r"c.csv has the columns \['id', 'title'\], but a.csv"):
        zoo.read_log(tmp_path)


def test_only_double_quotes_quote_and_nothing_is_a_comment(tmp_path):
    cells = ["'80s", "x", "rockin'", "#1", "C#", *["y"] * 30_000, "a,b", '12" vinyl']
    assert read(tmp_path, pd.DataFrame({"tag": cells, "n": 1}).to_csv(index=False))["tag"].tolist() == cells


def test_no_row_vanishes_into_a_quote_or_as_a_title(tmp_path):
    with pytest.raises(ValueError, match="a quote opens at 'red shoes"):
        read(tmp_path, 'id\tname\n1\t"red shoes\n2\that\n3\ttv 55"\n4\tcap\n', "log.tsv")
    (tmp_path / "log.csv").write_text("1,2\n" + "1,2,3\n" * 9)
    with pytest.raises(ValueError, match="Line: 1"):
        zoo.read_log(tmp_path / "log.csv", columns=["a", "b", "c"])
