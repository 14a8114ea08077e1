"""Settings and fixtures for the whole suite. Those for GPUs are in device.py."""

import os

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
