"""Let CuPy blocks move between Dask workers that have neither rmm nor numba.

distributed's serialiser for CuPy imports one of the two. Without them a computation that moves a
block never finishes, although pickle would do. This can go when it needs neither.
https://github.com/dask/distributed/blob/main/distributed/protocol/cupy.py
"""

from __future__ import annotations

import functools
import importlib.util
import pickle
import weakref
from typing import Any, NoReturn

from distributed import WorkerPlugin
from distributed.protocol import dask_serialize
from distributed.utils import sync, thread_state

_informed: weakref.WeakSet[Any] = weakref.WeakSet()


def let_blocks_travel() -> None:
    """Mend this process and, when called from a task, every worker of its cluster.

    A worker may be handed blocks, and pass them on, without ever running a task of ours.
    """
    if not _fall_back_on_pickle():
        return
    worker = getattr(thread_state, "execution_state", {}).get("worker")
    if worker is not None and worker not in _informed:
        _informed.add(worker)
        register, plugin = worker.scheduler.register_worker_plugin, pickle.dumps(_Plugin())
        sync(worker.loop, register, plugin=plugin, name="xr_backend-cupy", idempotent=True)


class _Plugin(WorkerPlugin):
    def setup(self, worker: Any) -> None:
        _informed.add(worker)
        if importlib.util.find_spec("cupy"):
            _fall_back_on_pickle()


@functools.cache
def _fall_back_on_pickle() -> bool:
    """Set distributed's serialiser aside if it cannot work, and say whether that was so."""
    import cupy

    try:
        importlib.import_module("distributed.protocol.cupy")
    except ImportError:
        send_by_pickle(cupy.ndarray)
        return True
    return False


def send_by_pickle(kind: type) -> None:
    """Have arrays of this class pickled, wherever they do not go from GPU to GPU."""
    dask_serialize.register(kind, _decline)


def _decline(block: Any) -> NoReturn:
    raise NotImplementedError  # distributed then tries its next serialiser, which is pickle
