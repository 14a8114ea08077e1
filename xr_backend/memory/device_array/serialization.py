"""How blocks move between Dask workers. This imports distributed."""

from __future__ import annotations

import pickle
from typing import Any

import cupy
from distributed.protocol import cuda_deserialize, cuda_serialize

from xr_backend.compat.distributed_blocks import send_by_pickle
from xr_backend.memory.cuda import dense, plain


def send_as(kind: type) -> None:
    """Have blocks of this subclass of CuPy's arrive as such: from GPU to GPU, or else by pickle."""

    def send(block: Any) -> tuple[dict[str, Any], list[Any]]:
        header = {"shape": block.shape, "dtype": pickle.dumps(block.dtype)}
        return header, [plain(dense(block, "C")).reshape(-1).view("u1")]

    def receive(header: dict[str, Any], frames: list[Any]) -> Any:
        return kind(header["shape"], pickle.loads(header["dtype"]), cupy.asarray(frames[0]).data)

    cuda_serialize.register(kind, send)
    cuda_deserialize.register(kind, receive)
    send_by_pickle(kind)
