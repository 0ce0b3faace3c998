"""Public logs, from their official downloads or from a folder. Each keeps its own licence."""

import dataclasses
import os
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import pooch

from zoo.datasets.dataset import Dataset
from zoo.schema_file import SchemaFile

type Folder = str | os.PathLike[str] | None


class Download(NamedTuple):
    url: str
    checksum: str


DOWNLOADS = {
    "movielens": Download(
        "https://files.grouplens.org/datasets/movielens/ml-1m.zip", "md5:c4d9eecfca2ab87c1945afe126590906"
    ),
    "kuairand": Download(
        "https://zenodo.org/records/10439422/files/KuaiRand-Pure.tar.gz", "md5:0820331067a3784d9691136f772b35a7"
    ),
}


def movielens(folder: Folder = None) -> Dataset:
    """Film ratings, labelled `liked` from 4 stars (GroupLens; Harper and Konstan, 2015). For research use.

    Args:
        folder: An unpacked edition, with `ratings.csv` or `ratings.dat`. Left out, MovieLens-1M is downloaded.
    """
    file, root = SchemaFile.read("movielens"), _root(folder, "movielens")
    if not (found := sorted(root.rglob("ratings.dat"))):
        return _joined(file, root)

    def read(name: str, columns: list[str]) -> pd.DataFrame:
        return pd.read_csv(found[0].with_name(name), sep="::", names=columns, encoding="latin-1", engine="python")

    log = read("ratings.dat", ["userId", "movieId", "rating", "timestamp"])
    log = log.merge(read("movies.dat", ["movieId", "title", "genres"]), "left", "movieId", validate="m:1")
    if not found[0].with_name("users.dat").exists():
        return Dataset(log, file.schema)
    users = read("users.dat", ["userId", "gender", "age", "occupation", "zip_code"])
    schema = dataclasses.replace(file.schema, user_features=["gender", "age", "occupation"])
    return Dataset(log.merge(users, "left", "userId", validate="m:1"), schema)


def kuairand(folder: Folder = None) -> Dataset:
    """Short-video impressions with several kinds of feedback (Kuaishou; Gao et al., CIKM 2022). CC BY-SA 4.0.

    Args:
        folder: An unpacked edition. Left out, KuaiRand-Pure is downloaded.
    """
    return _joined(SchemaFile.read("kuairand"), _root(folder, "kuairand"))


def taobao(folder: Folder = None) -> Dataset:
    """Shopping events, positives only (Alibaba; Zhu et al., KDD 2018). CC BY-NC-SA 4.0.

    Args:
        folder: The one that holds `UserBehavior.csv`, which may be compressed. Its download needs a login.
    """
    if folder is None:
        raise ValueError(
            "Taobao's download needs a login. Get UserBehavior.csv from https://tianchi.aliyun.com/dataset/649, "
            "and pass its folder."
        )
    return _joined(SchemaFile.read("taobao"), _root(folder, "taobao"))


def _root(folder: Folder, name: str) -> Path:
    if folder is not None:
        return Path(folder).expanduser()
    url, checksum = DOWNLOADS[name]
    unpack: Any = (pooch.Unzip if url.endswith(".zip") else pooch.Untar)(extract_dir=name)
    cache = pooch.os_cache("rankzoo")
    pooch.retrieve(url, checksum, path=cache, processor=unpack)
    return cache / name


def _joined(file: SchemaFile, root: Path) -> Dataset:
    """The log, with the columns of its tables."""
    if not (found := sorted(root.rglob(file.files["log"]))):
        raise ValueError(f"There is no {file.files['log']} in {str(root)!r}. Pass the folder of the unpacked data.")
    tables = file.read_tables(found[0].parent)
    log = tables.pop("log")
    keys = {"users": file.schema.user_id.column, "items": file.schema.item_id.column}
    for name, table in tables.items():
        log = log.merge(table, "left", keys[name], suffixes=("", f"_of_{name}"), validate="m:1")
    return Dataset(log, file.schema)
