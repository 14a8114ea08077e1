import numpy as np
import pytest
import xarray as xr

from tests import cases


@pytest.fixture(scope="session")
def climate(tmp_path_factory):
    """A store of 16 days on 16 x 24 cells, in 4 x 4 x 4 chunks and 8 shards, and its values."""
    path = tmp_path_factory.mktemp("climate")
    return path, cases.write_climate(path, days=16, chunks=(4, 4, 6), shards=(8, 8, 12)).t2m


@pytest.fixture
def regions(climate):
    """Three regions in the first two chunks of a map: a large one, a small one and an empty one."""
    inside = np.zeros((3, 16, 24), bool)
    inside[0, :4, 1:11] = inside[1, 2, 7] = True
    coords = {"region": ["plain", "hill", "sea"], "lat": climate[1].lat, "lon": climate[1].lon}
    return xr.DataArray(inside, coords)
