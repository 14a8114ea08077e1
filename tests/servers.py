"""HTTP and S3 servers on loopback. tests/conftest.py makes the fixtures here available."""

import gzip
import html
import ipaddress
import logging
import os
import re
import socket
import ssl
import struct
import threading
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import pytest

FAULTS = (429, 503, "reset", "stall", "short")


@dataclass
class Request:
    path: str  # decoded, without the query
    target: str  # as it was sent
    headers: dict  # with names in lower case
    status: int = 0
    sent: int = 0  # bytes of body


class WebServer(ThreadingHTTPServer):
    """Serves the folder `root` at `url`, and logs to `requests`. Set attributes to misbehave."""

    request_queue_size = 256
    latency = 0.0
    ranges = "all"  # or "ignored", "suffix ignored", "suffix refused", "capped", "no total"
    etags = "strong"  # or "weak", "none"
    encoding = None  # "gzip" compresses every object; "stored gzip" and others only label it
    chunked = False
    index_pages = False

    def __init__(self, root, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.root = Path(root)
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}"
        self.requests = []
        self.connections = self.in_flight = self.most_in_flight = 0
        self.lock, self.closing = threading.Lock(), threading.Event()

    def fault(self, request):
        """Replace this to return a status, (status, headers[, body]) or one of FAULTS."""

    def handle_error(self, *_):
        """A client may hang up at any time."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        with self.server.lock:
            self.server.connections += 1

    def do_GET(self):
        server = self.server
        headers = {name.lower(): value for name, value in self.headers.items()}
        self.entry = Request(unquote(urlsplit(self.path).path), self.path, headers)
        with server.lock:
            server.requests.append(self.entry)
            self.fault = server.fault(self.entry)
            server.in_flight += 1
            server.most_in_flight = max(server.most_in_flight, server.in_flight)
        time.sleep(server.latency)
        with server.lock:
            server.in_flight -= 1
        if self.fault == "reset":
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
            self.connection.close()
        elif isinstance(self.fault, int):
            self.reply(self.fault)
        elif isinstance(self.fault, tuple):
            self.reply(*self.fault)
        else:
            self.serve(server.root / self.entry.path.lstrip("/"))

    do_HEAD = do_GET

    def serve(self, path):
        server = self.server
        if path.is_dir() and server.index_pages:
            names = ["../", *(p.name + "/" * p.is_dir() for p in path.iterdir())]
            links = "".join(f'<a href="{quote(n)}">{html.escape(n)}</a>' for n in names)
            page = f"<title>Index of this</title>{links}".encode()
            return self.reply(200, {"Content-Type": "text/html"}, page)
        if ".." in path.parts or not path.is_file():
            return self.reply(404, {}, b"Not found")
        with path.open("rb") as file:
            status, body = os.fstat(file.fileno()), file.read()
        headers = {"Last-Modified": formatdate(status.st_mtime, usegmt=True)}
        tag = f'"{status.st_ino:x}-{status.st_mtime_ns:x}-{status.st_size:x}"'
        if server.etags != "none":
            headers["ETag"] = tag if server.etags == "strong" else f"W/{tag}"
        wanted = self.headers.get("If-Match")
        if wanted and (wanted != tag or server.etags != "strong"):
            return self.reply(412)
        if server.encoding:
            headers["Content-Encoding"] = server.encoding.removeprefix("stored ")
            body = gzip.compress(body, mtime=0) if server.encoding == "gzip" else body
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", ""))
        first, last = asked.groups() if asked else ("", "")
        if (
            not asked
            or server.ranges == "ignored"
            or (server.ranges, first) == ("suffix ignored", "")
        ):
            return self.reply(200, headers, body)
        if (server.ranges, first) == ("suffix refused", ""):
            return self.reply(400)
        start = int(first) if first else max(0, len(body) - int(last))
        stop = min(len(body), int(last) + 1) if first and last else len(body)
        if start >= stop:
            return self.reply(416)
        if server.ranges == "capped":
            stop = min(stop, start + 3000)
        total = "*" if server.ranges == "no total" else len(body)
        headers["Content-Range"] = f"bytes {start}-{stop - 1}/{total}"
        self.reply(206, headers, body[start:stop])

    def reply(self, status, headers=(), body=b""):
        self.entry.status, self.entry.sent = status, len(body) * (self.command == "GET")
        self.send_response(status)
        for name, value in dict(headers).items():
            self.send_header(name, value)
        if self.server.chunked:
            self.send_header("Transfer-Encoding", "chunked")
            body = (b"%x\r\n%s\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n"
        else:
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "HEAD":
            return
        if self.fault in ("stall", "short"):
            self.wfile.write(body[: len(body) // 2])
            self.server.closing.wait(10 if self.fault == "stall" else 0)
            self.close_connection = True
        else:
            self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextmanager
def serve(root, tls=None):
    with WebServer(root, tls) as server:
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()


@pytest.fixture
def web(tmp_path):
    """A `WebServer` for `tmp_path`."""
    with serve(tmp_path) as server:
        yield server


def certificate(folder):
    """The path of a self-signed certificate for 127.0.0.1, and a server's context with it."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives import serialization as pem
    from cryptography.hazmat.primitives.asymmetric import ec

    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    hosts = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1).add_extension(hosts, False)
    builder = builder.not_valid_before(now - timedelta(1)).not_valid_after(now + timedelta(1))
    (path := folder / "both.pem").write_bytes(
        builder.sign(key, hashes.SHA256()).public_bytes(pem.Encoding.PEM)
        + key.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
    )
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(path)
    return path, tls


@dataclass
class Bucket:
    name: str
    endpoint: str

    @property
    def url(self):
        return f"s3://{self.name}"

    @property
    def options(self):
        """The `storage_options` that reach it, through obstore or s3fs."""
        return {"key": "dummy-key", "secret": "dummy-secret", "endpoint_url": self.endpoint}

    def put(self, key, data):
        """Store an object without a request, which is much quicker."""
        self._backend().put_object(self.name, key, data)

    def upload(self, folder, prefix):
        for path in Path(folder).rglob("*"):
            if path.is_file():
                self.put(f"{prefix}/{path.relative_to(folder).as_posix()}", path.read_bytes())

    def _backend(self):
        from moto.core import DEFAULT_ACCOUNT_ID
        from moto.s3.models import s3_backends

        return s3_backends[DEFAULT_ACCOUNT_ID]["aws"]


@pytest.fixture(scope="session")
def s3_endpoint():
    """The URL of moto's S3 server."""
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    app, lock = create_backend_app("s3"), threading.Lock()

    def one_at_a_time(environ, start_response):
        """S3 replaces an object atomically, and moto does not."""
        with lock:
            return list(app(environ, start_response))

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, one_at_a_time, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield f"http://127.0.0.1:{server.port}"
    server.shutdown()


@pytest.fixture
def s3(s3_endpoint):
    """A new, empty `Bucket`."""
    bucket = Bucket(f"bucket-{uuid.uuid4().hex}", s3_endpoint)
    bucket._backend().create_bucket(bucket.name, "us-east-1")
    return bucket
