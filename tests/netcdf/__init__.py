import pytest

pytest.register_assert_rewrite("tests.netcdf.oracle")
