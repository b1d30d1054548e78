import signal
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from tests.services.deployment import Deployment
from tests.services.kafka import Cluster
from tests.services.support import ROOT

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_configure():
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that fixtures stop their brokers and workers


def pytest_addoption(parser):
    parser.addoption("--kafka", metavar="HOST:PORT", help="Use this running broker (`make kafka`) for the tests.")


@pytest.fixture(scope="session")
def kafka(request):
    """One broker for all tests. A test that stops a broker starts its own Cluster."""
    if address := request.config.getoption("--kafka"):
        yield SimpleNamespace(address=address)
    else:
        with Cluster() as cluster:
            yield cluster


@pytest.fixture
def deployment(kafka, tmp_path):
    with Deployment(kafka.address, tmp_path) as deployment:
        yield deployment
    for worker in deployment.workers:
        print(worker.logs()[-5000:])  # pytest shows it when the test has failed


@pytest.fixture(scope="session")
def shared_data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public forecast logs are not beside this checkout")
    return folder
