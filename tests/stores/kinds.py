"""Every kind of source that `open_store` takes, filled by another library than ours."""

import base64
import uuid
import zipfile
from dataclasses import dataclass, field

import fsspec
import obstore.store
import zarr
from zarr.core.buffer.cpu import Buffer
from zarr.core.sync import sync

from xr_backend.runtime.options import Options, Remote
from xr_backend.stores.resolve import open_store

AZURE_KEY = base64.b64encode(b"dummy-azure-key").decode()


def opened(source, storage_options=None, *, writable=False, io="buffered", **remote):
    options = Options(io=io, remote=Remote(**remote))
    return open_store(source, options, storage_options, writable=writable)


def whole(store, key):
    with store.open(key) as reader:
        return bytes(reader.read_all(2**30))


def write_folder(folder, objects):
    for key, data in objects.items():
        (folder / key).parent.mkdir(parents=True, exist_ok=True)
        (folder / key).write_bytes(data)
    return folder


def write_zip(path, objects, compression=zipfile.ZIP_STORED, prefix=""):
    with zipfile.ZipFile(path, "w", compression) as file:
        for key, data in objects.items():
            file.writestr(prefix + key, data)
    return path


def azure_options(server):
    settings = f"AccountName=me;AccountKey={AZURE_KEY};BlobEndpoint={server.url}"
    return {"connection_string": f"DefaultEndpointsProtocol=http;{settings}"}


class CountingStore(zarr.storage.MemoryStore):
    """A subclass, which must be asked for its objects."""

    gets = 0

    async def get(self, *args, **kwargs):
        self.gets += 1
        return await super().get(*args, **kwargs)


@dataclass
class Source:
    source: object
    storage_options: dict | None = None
    io: str = "buffered"
    writes: bool = True
    lists: bool = True

    def open(self, **keywords):
        return opened(self.source, self.storage_options, io=self.io, **keywords)


@dataclass
class Maker:
    """Each public method is one kind. Where a source can name a path, the objects are under it."""

    objects: dict
    fixture: object
    tmp: object = field(init=False)

    def __post_init__(self):
        self.tmp = self.fixture("tmp_path")

    def _folder(self):
        return write_folder(self.tmp / "top" / "a store", self.objects)

    def _web(self):
        self._folder()
        return self.fixture("web")

    def _s3(self):
        bucket = self.fixture("s3")
        bucket.upload(self._folder(), "top/a store")
        bucket.put("top/a store too/zarr.json", b"a neighbour")
        return bucket

    def _memory(self):
        root = f"memory://{uuid.uuid4().hex}/store"
        for key, data in self.objects.items():
            fsspec.filesystem("memory").pipe_file(f"{root}/{key}", data)
        return root

    def _filled(self, store, prefix=""):
        for key, data in self.objects.items():
            sync(store.set(prefix + key, Buffer.from_bytes(data)))
        return store

    def path(self):
        return Source(self._folder())

    def mmap(self):
        return Source(str(self._folder()), io="mmap")

    def direct(self):
        return Source(f"{self._folder()}/", io="direct")

    def file_url(self):
        return Source(self._folder().as_uri())

    def zip(self):
        return Source(write_zip(self.tmp / "a.zip", self.objects), writes=False)

    def zip_direct(self):
        return Source(write_zip(self.tmp / "a.zip", self.objects), io="direct", writes=False)

    def zip_of_folder(self):
        path = write_zip(self.tmp / "a.zip", self.objects, zipfile.ZIP_DEFLATED, "a.zarr/")
        return Source(path, writes=False)

    def zip_over_http(self):
        write_zip(self.tmp / "a b.zip", self.objects)
        return Source(f"{self.fixture('web').url}/a%20b.zip?v=1", writes=False)

    def zip_chained(self):
        return Source(f"zip::{write_zip(self.tmp / 'a.zip', self.objects)}", writes=False)

    def http(self):
        return Source(f"{self._web().url}/top/a store", writes=False, lists=False)

    def s3(self):
        bucket = self._s3()
        return Source(f"{bucket.url}/top/a store/", bucket.options)

    def s3fs(self):
        bucket = self._s3()
        return Source(f"{bucket.url}/top/a store", bucket.options | {"default_block_size": 2**23})

    def s3_cached(self):
        bucket = self._s3()
        options = {"s3": bucket.options, "simplecache": {"cache_storage": str(self.tmp / "cache")}}
        return Source(f"simplecache::{bucket.url}/top/a store", options, writes=False)

    def gcs(self):
        """Only the reading side of the protocol, which is plain HTTP."""
        options = {"token": "anon", "endpoint_url": self._web().url}
        return Source("gs://top/a store", options, writes=None, lists=None)

    def azure(self):
        return Source("az://top/a store", azure_options(self._web()), writes=None, lists=None)

    def memory_url(self):
        return Source(self._memory())

    def mapper(self):
        return Source(fsspec.get_mapper(self._memory()))

    def dirfs_mapper(self):
        self._folder()
        fs = fsspec.filesystem("dir", path=str(self.tmp / "top"), fs=fsspec.filesystem("file"))
        return Source(fs.get_mapper("a store"))

    def references(self):
        (self.tmp / "all").write_bytes(b"".join(self.objects.values()))
        references, at = {}, 0
        for key, data in self.objects.items():
            references[key] = [str(self.tmp / "all"), at, len(data)] if data else ""
            at += len(data)
        return Source("reference://", {"fo": references}, writes=False)

    def dict(self):
        return Source(dict(self.objects))

    def zarr_local(self):
        self._folder()
        return Source(zarr.storage.StorePath(zarr.storage.LocalStore(self.tmp), "top/a store"))

    def zarr_memory(self):
        store = self._filled(zarr.storage.MemoryStore(), "g/h/")
        return Source(zarr.storage.StorePath(store, "g/h"))

    def zarr_subclass(self):
        return Source(self._filled(CountingStore()))

    def zarr_wrapper(self):
        return Source(zarr.storage.WrapperStore(zarr.storage.LocalStore(self._folder())))

    def zarr_zip(self):
        path = write_zip(self.tmp / "a.zip", self.objects)
        return Source(zarr.storage.ZipStore(path, mode="r"), writes=False)

    def zarr_fsspec(self):
        bucket = self._s3()
        url = f"{bucket.url}/top/a store"
        return Source(zarr.storage.FsspecStore.from_url(url, storage_options=bucket.options))

    def zarr_obstore(self):
        bucket = self._s3()
        client = obstore.store.S3Store(
            bucket.name,
            prefix="top",
            endpoint=bucket.endpoint,
            access_key_id="dummy-key",
            secret_access_key="dummy-secret",
            client_options={"allow_http": True},
        )
        return Source(zarr.storage.StorePath(zarr.storage.ObjectStore(client), "a store"))

    def obstore_local(self):
        return Source(obstore.store.LocalStore(self._folder()))

    def obstore_memory(self):
        client = obstore.store.MemoryStore()
        for key, data in self.objects.items():
            client.put(key, data)
        return Source(client)


KINDS = [name for name, value in vars(Maker).items() if callable(value) and name[0] != "_"]
