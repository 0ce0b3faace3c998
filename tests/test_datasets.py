"""The public data sets' loaders, on made-up files in the official layouts."""

import functools
import hashlib
import http.server
import shutil
import threading
from pathlib import Path

import pandas as pd
import pooch
import pytest
from helpers import plain_log

import zoo
from zoo.datasets import public

LOG = plain_log()


def write(path, frame, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(path, index=False, **options)


def write_movielens(root):
    (root / "ml-1m").mkdir(parents=True)
    files = {
        "ratings": [f"{row.user}::{row.item}::{3 + 2 * row.click}::{row.time}" for row in LOG.itertuples()],
        "movies": [f"{item}::Amélie: {item}, The (2001)::Comedy|Drama" for item in range(7)],
        "users": [f"{user}::F::25::10::0{user}" for user in range(4)],
    }
    for name, lines in files.items():
        (root / "ml-1m" / f"{name}.dat").write_text("\n".join(lines), encoding="latin-1")


def write_kuairand(root):
    folder = root / "KuaiRand-Pure" / "data"
    log = pd.DataFrame({"user_id": LOG["user"], "video_id": LOG["item"], "time_ms": LOG["time"] * 1000, "tab": 1})
    log = log.assign(**dict.fromkeys(["is_click", "long_view", "is_like", "play_time_ms"], LOG["click"]))
    write(folder / "log_standard_4_08_to_4_21_pure.csv", log[:20])
    write(folder / "log_standard_4_22_to_5_08_pure.csv", log[20:])
    write(folder / "log_random_4_22_to_5_08_pure.csv", log)
    columns = ["user_active_degree", "is_video_author", "follow_user_num", "fans_user_num", "register_days"]
    write(folder / "user_features_pure.csv", pd.DataFrame(dict.fromkeys(["user_id", *columns], range(4))))
    videos = pd.DataFrame(dict.fromkeys(["video_id", "author_id", "upload_type", "video_duration"], range(7)))
    write(folder / "video_features_basic_pure.csv", videos.assign(tag=["1,2", "3", None, *"4567"]))


def check(dataset, label):
    data = zoo.prepare(*dataset)
    assert len(dataset.log) == 40
    assert data.train.labels[label][~data.train.drawn].tolist() == LOG["click"][:32].tolist()


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a folder's archive on a loopback server, in place of an official download."""
    monkeypatch.setattr(pooch, "os_cache", lambda name: tmp_path / "cache")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()

        def publish(name, folder, checksum=None):
            kind = "zip" if public.DOWNLOADS[name].url.endswith(".zip") else "gztar"
            archive = Path(shutil.make_archive(tmp_path / name, kind, folder))
            url = f"http://127.0.0.1:{server.server_port}/{archive.name}"
            checksum = checksum or hashlib.md5(archive.read_bytes()).hexdigest()
            monkeypatch.setitem(public.DOWNLOADS, name, public.Download(url, f"md5:{checksum}"))
            return archive

        yield publish
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "write_files", "label"),
    [("movielens", write_movielens, "liked"), ("kuairand", write_kuairand, "is_click")],
)
def test_from_a_folder_and_from_a_download_that_is_kept(name, write_files, label, tmp_path, publish):
    load = getattr(zoo.datasets, name)
    write_files(tmp_path / "files")
    check(load(tmp_path / "files"), label)
    archive = publish(name, tmp_path / "files")
    check(load(), label)
    archive.unlink()
    check(load(), label)


def test_a_download_with_another_checksum_is_refused(tmp_path, publish):
    write_movielens(tmp_path / "files")
    publish("movielens", tmp_path / "files", checksum="0" * 32)
    with pytest.raises(ValueError, match="does not match"):
        zoo.datasets.movielens()


def test_movielens_as_csv(tmp_path):
    ratings = pd.DataFrame(
        {"userId": LOG["user"], "movieId": LOG["item"], "rating": 3.5 + LOG["click"], "timestamp": LOG["time"]}
    )
    write(tmp_path / "ratings.csv", ratings)
    write(tmp_path / "movies.csv", pd.DataFrame({"movieId": range(7), "title": "Birds, The", "genres": "Horror|Drama"}))
    check(zoo.datasets.movielens(tmp_path), "liked")


def test_taobao_needs_a_folder(tmp_path):
    with pytest.raises(ValueError, match="needs a login"):
        zoo.datasets.taobao()
    with pytest.raises(ValueError, match=r"no UserBehavior.csv"):
        zoo.datasets.taobao(tmp_path)
    log = LOG.assign(category=1, behaviour=LOG["click"].map({0: "cart", 1: "buy"}))
    write(tmp_path / "UserBehavior.csv.zip", log[["user", "item", "category", "behaviour", "time"]], header=False)
    check(zoo.datasets.taobao(tmp_path), "buy")
