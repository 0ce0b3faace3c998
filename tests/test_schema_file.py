import pytest
from helpers import COLUMNS, examples, plain_log

import zoo
from zoo.schema_file import to_toml

ROLES = 'user = "user"\nitem = "item"\ntime = "time"\nlabels = ["click"]\n'


def read(tmp_path, text):
    (tmp_path / "schema.toml").write_text(text, encoding="utf-8")
    return zoo.SchemaFile.read(tmp_path / "schema.toml")


def test_a_file_prepares_a_folder(tmp_path):
    log, items = plain_log(), plain_log(7).assign(brand=[*"aabbccd"])[["item", "brand"]]
    log.to_csv(tmp_path / "day-1.csv.gz", header=False, index=False)
    items.to_parquet(tmp_path / "items.parquet")
    text = """item_features = ["brand"]
        negatives = { count = 2, by = "uniform" }
        [files]
        log = "day-*"
        columns = ["user", "item", "time", "click"]
        items = "items.parquet"
        [prepare]
        history = { length = 3, where = "click" }
        split = [2023-11-14T22:30:00Z, 2023-11-14T22:40:00Z]
    """
    schema = zoo.Schema(**COLUMNS, item_features=["brand"], negatives=zoo.Negatives(2, "uniform"))
    split = "2023-11-14 22:30", "2023-11-14 22:40"
    expected = zoo.prepare(log, schema, items=items, history=zoo.History(3, "click"), split=split)
    data = read(tmp_path, ROLES + text).prepare(tmp_path)
    assert (data.spec, examples(data)) == (expected.spec, examples(expected))


def test_names_stay_text(tmp_path):
    schema = zoo.Schema(**COLUMNS, item_features=['a"]\nweight = "b', "品牌 😀\\"])
    assert read(tmp_path, to_toml(schema)).schema == schema


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ROLES + 'item_feature = ["brand"]', r"'item_feature'.*item_features"),
        (ROLES + 'item_features = [{ type = "Number", column = "price" }]', r"'Number'.*known `type`"),
        (ROLES + 'item_features = [{ type = "Tags", col = "genres" }]', r"'col'.*column, min_count"),
        (ROLES + "[prepare]\nepochs = 3", r"\[prepare\] has .*'epochs'"),
        ('user = "user"', "'item', 'time', and 'labels'"),
        ("user = user", "line 1"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    with pytest.raises(ValueError, match=f"schema.toml.*{message}"):
        read(tmp_path, text)
