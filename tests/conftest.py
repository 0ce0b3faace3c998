import os
import subprocess
import sys
import warnings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# The trees' threads spin while they wait for each other, which is slow beside another worker.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import hypothesis
import keras
import pytest
from helpers import RANDOM_SPLIT, RICH_SCHEMA, randomise, small
from serving_helpers import LOG

import zoo
from zoo.cli import main

pytest.register_assert_rewrite("zoo.testing")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


@pytest.fixture(scope="session")
def simulated():
    return zoo.datasets.simulate(users=60, items=40, requests=12, candidates=3)


@pytest.fixture(scope="session")
def data(simulated):
    return zoo.prepare(*simulated, history=8, batch_size=128)


@pytest.fixture(scope="session")
def served_model():
    histories = {"all": 5, "clicks": zoo.History(3, where="click")}
    data = zoo.prepare(LOG, RICH_SCHEMA, history=histories, split=RANDOM_SPLIT)
    return randomise(small(zoo.models.BST, data.spec))


@pytest.fixture(scope="session")
def version(served_model, tmp_path_factory):
    return zoo.serving.export(served_model, tmp_path_factory.mktemp("served") / "ranker")


@pytest.fixture(scope="session")
def server(version):
    with zoo.serving.Server(version.parent, port=0) as server:
        yield server


@pytest.fixture(scope="session")
def client(server):
    with zoo.serving.Client(server.address, "ranker") as client:
        yield client


@pytest.fixture
def run(simulated, tmp_path, monkeypatch, capsys):
    """The command in this process, which has imported TensorFlow already. An exception would be a traceback."""
    simulated.log.to_csv(tmp_path / "log.csv", index=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)

    def run(line):
        monkeypatch.setattr(sys, "argv", ["zoo", *line.split()])
        with pytest.raises(SystemExit) as ending:
            main()
        code, (out, errors) = ending.value.code, capsys.readouterr()
        return (
            subprocess.CompletedProcess(line, 1, out, errors + code)
            if isinstance(code, str)
            else subprocess.CompletedProcess(line, code, out, errors)
        )

    return run
