"""The Dask side: layers, selections and names."""

from xr_backend.compat.dask_schedulers import restart_threads_after_fork

restart_threads_after_fork()
