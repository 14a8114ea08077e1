"""A pytest plugin that runs xarray's own Zarr and NetCDF tests against xr_backend.

zarr-python and netCDF4 still do every write. Every ``xr.open_*`` call that would use engine="zarr"
or "netcdf4", ``xr.open_zarr`` included, comes to us.
Many of the tests open nothing, so the run reports how many
did, and fails if none did. Under pytest-xdist the workers would keep that count to themselves.
"""

import re
from collections import Counter

import pytest
from expected_failures import EXPECTED_FAILURES
from xarray.backends import plugins

ENGINE = "xr_backend"
# xarray declares these in its repository, and its wheel omits the declarations.
MARKERS = ("flaky", "network", "skip_if_param", "skip_with_dask_array", "slow")

opens = Counter()  # by test


def wanted(item):
    of_trees = item.cls and re.search("Zarr|TestNetCDF4DatatreeIO", item.cls.__name__)
    return (item.path.name != "test_datatree.py" or of_trees) and not item.get_closest_marker(
        "network"
    )


def honour_skip_if_param(item):
    """The code behind this mark of xarray's is missing from its wheel."""
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    for mark in list(item.iter_markers("skip_if_param")):
        match = dict(mark.kwargs)
        reason = str(match.pop("reason", "skip_if_param"))
        if match.pop("condition", True) and all(parameters.get(k) == v for k, v in match.items()):
            item.add_marker(pytest.mark.skip(reason=reason))


def mark_expected_failure(item):
    name = f"{item.cls.__name__}.{item.name}" if item.cls else item.name
    for pattern, reason in EXPECTED_FAILURES.items():
        if re.fullmatch(".*".join(map(re.escape, pattern.split("*"))), name):
            item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


def pytest_configure(config):
    try:
        plugins.get_backend(ENGINE)
    except ValueError as error:
        raise pytest.UsageError(str(error)) from error
    for marker in MARKERS:
        config.addinivalue_line("markers", f"{marker}: used by xarray's tests")


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if not wanted(item)])
    items[:] = filter(wanted, items)
    for item in items:
        honour_skip_if_param(item)
        mark_expected_failure(item)


@pytest.fixture(autouse=True)
def _redirect_reads(request):
    """Swap the engine at the one look-up that every ``xr.open_*`` goes through."""
    look_up = plugins.get_backend

    def get_backend(engine):
        if engine not in ("zarr", "netcdf4", ENGINE):
            return look_up(engine)
        opens[request.node.nodeid] += 1
        return look_up(ENGINE)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plugins, "get_backend", get_backend)
        yield


def pytest_sessionfinish(session):
    if not (opens or session.config.option.collectonly or session.exitstatus):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter):
    line = f"{opens.total()} opens in {len(opens)} tests went to {ENGINE}"
    terminalreporter.write_line(line, red=not opens)
