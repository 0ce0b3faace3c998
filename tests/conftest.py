import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
# The trees' threads spin while they wait for each other, which is slow beside another worker.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import hypothesis
import keras
import pytest

import zoo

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
