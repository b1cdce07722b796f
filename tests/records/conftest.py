"""Stores on loopback, which the tests start themselves."""

import http.server
import os
import threading
import zlib
from urllib.parse import unquote, urlsplit

import pytest
import webdataset


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    return tmp_path


@pytest.fixture
def write_shards(folder):
    """Writes `count` samples with webdataset's writer, and gives the shards."""

    def write(count, each, ending="tar"):
        with webdataset.ShardWriter(f"s-%02d.{ending}", maxcount=each, verbose=0) as writer:
            for number in range(count):
                data = number.to_bytes(2, "little") * (200 + number % 7 * 300)
                writer.write({"__key__": f"{number:05}", "bin": data, "cls": number})
        return sorted(folder.glob(f"s-*.{ending}"))

    return write


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_HEAD(self):
        self.do_GET()

    def do_GET(self):
        server = self.server
        with server.lock:
            fault = server.faults.pop(0) if server.faults else server.lasting_fault
            server.seen.append((self.path, dict(self.headers)))
        path = server.folder / unquote(urlsplit(self.path).path).lstrip("/")
        if fault == "silent":
            self.close_connection = True
            self.rfile.read(1)  # Until the client gives up.
        elif isinstance(fault, int) or not path.is_file():
            self.reply(fault or 404, b"")
        else:
            self.send_file(path, fault)

    def send_file(self, path, fault):
        data = path.read_bytes()
        status, start, tag = 200, 0, f'"{zlib.crc32(data)}"'
        if (wanted := self.headers["Range"]) and fault != "no ranges":
            start, last = map(int, wanted.removeprefix("bytes=").split("-"))
            data = data[start : last + 1]
            status = 206 if data else 416
        if self.command == "GET":
            self.server.sent.append((path.name, start, len(data)))
        data = {"short": data[:-1], "garbled": data[::-1]}.get(fault, data)
        self.reply(status, data, tag, is_cut=fault == "cut")

    def reply(self, status, data, tag="", is_cut=False):
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("ETag", tag)
        self.end_headers()
        self.close_connection = is_cut
        if self.command == "GET":
            self.wfile.write(data[: len(data) // 2] if is_cut else data)

    def log_message(self, *_):
        pass


class Server(http.server.ThreadingHTTPServer):
    """Serves a folder. Each request meets the next of `faults`, or else `lasting_fault`."""

    request_queue_size = 256

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.url = folder, f"http://127.0.0.1:{self.server_port}"
        self.faults, self.lasting_fault, self.seen, self.sent = [], None, [], []
        self.lock = threading.Lock()

    def bytes_sent(self):
        return sum(size for _, _, size in self.sent)


@pytest.fixture
def server(folder):
    with Server(folder) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def s3():
    """The `storage_options` of an S3 server. With static keys, a client asks nobody for others."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        from moto.server import ThreadedMotoServer

        server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
        server.start()
        yield {
            "key": "test-key",
            "secret": "test-secret",
            "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
            "client_kwargs": {"region_name": "eu-west-1"},
        }
        server.stop()
