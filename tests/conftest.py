"""Settings and fixtures for the whole suite. Those for GPUs are in device.py."""

import gc
import os
import random
import signal
import threading
from collections import defaultdict
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

from tests.servers import s3, s3_endpoint, web  # noqa: F401 - fixtures

settings.register_profile(
    "repeatable",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("repeatable")


def keep_tests_local():
    """Hide the user's cloud accounts from this process and its children, and bypass proxies."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_", "GCS_", "GCSFS_", "FSSPEC_")):
            del os.environ[name]
    os.environ["AWS_CONFIG_FILE"] = os.environ["AWS_SHARED_CREDENTIALS_FILE"] = os.devnull
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1,localhost"


keep_tests_local()


# The GPU bundle has no netCDF4, and runs none of these.
collect_ignore = [] if find_spec("netCDF4") else ["netcdf"]


def pytest_addoption(parser):
    parser.addoption("--cases", type=int, help="run at most so many of each test's parameter sets")


def pytest_collection_modifyitems(config, items):
    """The sample is seeded by the test's name, so it is the same in every run."""
    if most := config.getoption("--cases"):
        tests = defaultdict(list)
        for item in items:
            tests[item.nodeid.partition("[")[0]].append(item)
        kept = {
            item
            for name, cases in tests.items()
            for item in random.Random(name).sample(cases, min(most, len(cases)))
        }
        config.hook.pytest_deselected(items=[item for item in items if item not in kept])
        items[:] = [item for item in items if item in kept]


@pytest.fixture
def ctrl_c():
    """A function that interrupts the test from any thread."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    gc.disable()  # Python drops what is raised in a collection's callbacks, such as distributed's
    yield lambda: signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
    gc.enable()
    signal.signal(signal.SIGINT, before)


@pytest.fixture(scope="session")
def client(tmp_path_factory):
    """A cluster of two worker processes. It is not the default: pass ``scheduler=client``."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=2,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(tmp_path_factory.mktemp("cluster")),
            preload=["tests.device"],
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
