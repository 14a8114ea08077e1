"""Let CuPy blocks move between Dask workers that have neither rmm nor numba.

distributed's serialiser for CuPy imports one of the two. Without them a computation that moves a
block never finishes, although pickle would do.
"""

from __future__ import annotations

import functools
import importlib.util
import pickle
import weakref
from typing import Any, NoReturn

from distributed import WorkerPlugin
from distributed.protocol import cuda_deserialize, cuda_serialize, dask_serialize
from distributed.utils import sync, thread_state

from xr_backend.memory.cuda import dense, plain

_informed: weakref.WeakSet[Any] = weakref.WeakSet()


def send_as(kind: type) -> None:
    """Have blocks of this subclass of CuPy's arrive as such: from GPU to GPU, or else by pickle."""
    import cupy

    def send(block: Any) -> tuple[dict[str, Any], list[Any]]:
        header = {"shape": block.shape, "dtype": pickle.dumps(block.dtype)}
        return header, [plain(dense(block, "C")).reshape(-1).view("u1")]

    def receive(header: dict[str, Any], frames: list[Any]) -> Any:
        return kind(header["shape"], pickle.loads(header["dtype"]), cupy.asarray(frames[0]).data)

    cuda_serialize.register(kind, send)
    cuda_deserialize.register(kind, receive)
    dask_serialize.register(kind, _decline)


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
        dask_serialize.register(cupy.ndarray, _decline)
        return True
    return False


def _decline(block: Any) -> NoReturn:
    raise NotImplementedError  # distributed then tries its next serialiser, which is pickle
