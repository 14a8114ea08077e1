"""Replacements for the functions of ``cupy_backends.cuda.api.runtime``."""

from collections.abc import Callable

from . import transfers
from .errors import Status, cuda_error
from .machine import DEFAULT_STREAM_HANDLES, Machine
from .streams import Event

CUDA_VERSION = 13000

# cudaDeviceAttr -> value, for a compute capability 8.0 device. The rest read as 0.
DEVICE_ATTRIBUTES = {
    1: 1024,  # threads per block
    2: 1024,  # block size in x
    3: 1024,  # block size in y
    4: 64,  # block size in z
    5: 2**31 - 1,  # grid size in x
    6: 65535,  # grid size in y
    7: 65535,  # grid size in z
    8: 48 * 1024,  # shared memory per block
    10: 32,  # warp size
    16: 4,  # multiprocessors
    39: 2048,  # threads per multiprocessor
    41: 1,  # unified addressing
    75: 8,  # compute capability, major
    76: 0,  # compute capability, minor
}

# cudaMemoryType
_UNREGISTERED, _HOST, _DEVICE = 0, 1, 2


class RuntimeApi:
    """Each method has the name and the argument order of the one it replaces."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._events: dict[int, Event] = {}

    # Devices

    def _ensure_context(self) -> None:
        pass

    def driverGetVersion(self) -> int:
        return CUDA_VERSION

    def runtimeGetVersion(self) -> int:
        return CUDA_VERSION

    def getDeviceCount(self) -> int:
        return len(self._machine.arenas)

    def getDevice(self) -> int:
        return self._machine.thread.device

    def setDevice(self, device: int) -> None:
        self._check_device(device)
        self._machine.thread.device = device

    def deviceGetAttribute(self, attribute: int, device: int) -> int:
        self._check_device(device)
        return DEVICE_ATTRIBUTES.get(attribute, 0)

    def getDeviceProperties(self, device: int) -> dict[str, object]:
        self._check_device(device)
        return {
            "name": b"Emulated GPU",
            "totalGlobalMem": self._machine.arenas[device].limit,
            "maxThreadsPerBlock": DEVICE_ATTRIBUTES[1],
            "sharedMemPerBlock": DEVICE_ATTRIBUTES[8],
            "warpSize": DEVICE_ATTRIBUTES[10],
            "multiProcessorCount": DEVICE_ATTRIBUTES[16],
            "major": DEVICE_ATTRIBUTES[75],
            "minor": DEVICE_ATTRIBUTES[76],
        }

    def deviceCanAccessPeer(self, device: int, peer: int) -> int:
        return 0

    def _deviceEnsurePeerAccess(self, peer: int) -> None:
        raise cuda_error(Status.PEER_ACCESS_UNSUPPORTED, "devices have no peer access")

    def deviceSynchronize(self) -> None:
        self._machine.counters.waits += 1
        self._machine.synchronize(self.getDevice())

    def _check_device(self, device: int) -> None:
        if not 0 <= device < self.getDeviceCount():
            raise cuda_error(Status.INVALID_DEVICE, f"no device {device}")

    # Memory

    def malloc(self, size: int) -> int:
        if size == 0:
            return 0
        with self._machine.lock:
            self._machine.collect_freed()
            return self._machine.arenas[self.getDevice()].allocate(size)

    def free(self, address: int) -> None:
        if address:
            self._machine.free_later(address)

    def hostAlloc(self, size: int, flags: int) -> int:
        return self._machine.pinned.allocate(size)

    def freeHost(self, address: int) -> None:
        self.free(address)

    def hostRegister(self, address: int, size: int, flags: int) -> None:
        self._machine.pinned.register(address, size)

    def hostUnregister(self, address: int) -> None:
        self._machine.pinned.release(address)

    def memGetInfo(self) -> tuple[int, int]:
        self._machine.collect_freed()
        arena = self._machine.arenas[self.getDevice()]
        return max(arena.limit - arena.used, 0), arena.limit

    def pointerGetMemoryType(self, address: int) -> int:
        if self._machine.device_of(address) is not None:
            return _DEVICE
        return _HOST if address in self._machine.pinned else _UNREGISTERED

    def pointerGetAttributes(self, address: int) -> object:
        from cupy_backends.cuda.api.runtime import PointerAttributes

        kind = self.pointerGetMemoryType(address)
        if kind == _DEVICE:
            return PointerAttributes(self._machine.device_of(address), address, 0, kind)
        if kind == _HOST:
            return PointerAttributes(self.getDevice(), address, address, kind)
        return PointerAttributes(-2, 0, address, kind)

    # Copies and fills

    def memcpy(self, destination: int, source: int, size: int, kind: int) -> None:
        self.memcpyAsync(destination, source, size, kind, 0)

    def memcpyAsync(self, destination: int, source: int, size: int, kind: int, stream: int) -> None:
        transfers.copy(self._machine, destination, source, size, kind, stream)

    def memcpyPeer(
        self, destination: int, to_device: int, source: int, from_device: int, size: int
    ) -> None:
        self.memcpy(destination, source, size, transfers.INFER_KIND)

    def memcpyPeerAsync(
        self,
        destination: int,
        to_device: int,
        source: int,
        from_device: int,
        size: int,
        stream: int,
    ) -> None:
        self.memcpyAsync(destination, source, size, transfers.INFER_KIND, stream)

    def memset(self, address: int, value: int, size: int) -> None:
        self.memsetAsync(address, value, size, 0)

    def memsetAsync(self, address: int, value: int, size: int, stream: int) -> None:
        transfers.fill(self._machine, address, value, size, stream)

    # Streams

    def streamCreate(self) -> int:
        return self._machine.create_stream(flags=0, priority=0)

    def streamCreateWithFlags(self, flags: int) -> int:
        return self._machine.create_stream(flags, priority=0)

    def streamCreateWithPriority(self, flags: int, priority: int) -> int:
        return self._machine.create_stream(flags, priority)

    def streamDestroy(self, stream: int) -> None:
        self._machine.stream(stream).destroyed = True

    def streamGetFlags(self, stream: int) -> int:
        return self._machine.stream(stream).flags

    def streamGetPriority(self, stream: int) -> int:
        return self._machine.stream(stream).priority

    def streamIsCapturing(self, stream: int) -> bool:
        return False

    def streamSynchronize(self, stream: int) -> None:
        self._machine.counters.waits += 1
        self._machine.synchronize_stream(stream)

    def streamQuery(self, stream: int) -> int:
        with self._machine.lock:
            queue = self._machine.stream(stream)
            return Status.SUCCESS if queue.poll(queue.submitted) else Status.NOT_READY

    def streamWaitEvent(self, stream: int, event: int, flags: int = 0) -> None:
        self._machine.submit(stream, self._events[event].wait)

    def launchHostFunc(self, stream: int, callback: Callable[[int], object], argument: int) -> None:
        self._machine.submit(stream, lambda: callback(argument))

    # Events

    def eventCreate(self) -> int:
        handle = self._machine.new_handle()
        self._events[handle] = Event()
        return handle

    def eventCreateWithFlags(self, flags: int) -> int:
        return self.eventCreate()

    def eventDestroy(self, event: int) -> None:
        del self._events[event]

    def eventRecord(self, event: int, stream: int) -> None:
        with self._machine.lock:
            if stream in DEFAULT_STREAM_HANDLES:
                self._machine.synchronize_stream(stream)
            queue = self._machine.stream(stream)
            self._events[event] = Event(queue, queue.submitted)

    def eventQuery(self, event: int) -> int:
        with self._machine.lock:
            return Status.SUCCESS if self._events[event].poll() else Status.NOT_READY

    def eventSynchronize(self, event: int) -> None:
        with self._machine.lock:
            self._machine.counters.waits += 1
            self._events[event].wait()

    def eventElapsedTime(self, start: int, end: int) -> float:
        """Return zero: time on the emulator says nothing about time on a GPU."""
        return 0.0
