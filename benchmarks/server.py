"""A folder over HTTP on loopback, with an object store's delay, in a process of its own."""

import http.server
import json
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

DELAY_SECONDS = 0.020


class Server:
    """Starts the process, which ends when this one does."""

    def __init__(self, folder: Path) -> None:
        command = [sys.executable, __file__, str(folder)]
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self.url = f"http://127.0.0.1:{self._reply()}"

    def take_ranges(self) -> list[tuple[str, int, int]]:
        """The file, start and size of each range that was sent since the last call."""
        assert self._process.stdin
        self._process.stdin.write(b"\n")
        return list(map(tuple, json.loads(self._reply())))

    def _reply(self) -> str:
        assert self._process.stdout
        return self._process.stdout.readline().decode().strip()


def serve(folder: Path) -> None:
    sent: list[tuple[str, int, int]] = []

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            time.sleep(DELAY_SECONDS)
            if not (path := folder / Path(self.path).name).is_file():
                self.send_error(404)
                return
            wanted = self.headers["Range"] or f"0-{path.stat().st_size - 1}"
            start, last = map(int, wanted.removeprefix("bytes=").split("-"))
            self.send_response(206 if self.headers["Range"] else 200)
            self.send_header("Content-Length", str(size := last + 1 - start))
            self.send_header("ETag", str(path.stat().st_mtime_ns))
            self.end_headers()
            if self.command == "GET":
                sent.append((path.name, start, size))
                with path.open("rb") as file:
                    self.connection.sendfile(file, start, size)

        do_HEAD = do_GET

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Threaded(http.server.ThreadingHTTPServer):
        request_queue_size = 256

        def handle_error(self, request: Any, client_address: Any) -> None:
            if not isinstance(sys.exc_info()[1], ConnectionError):  # Clients may just leave.
                super().handle_error(request, client_address)

    server = Threaded(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    for _ in sys.stdin:
        ranges, sent[:] = list(sent), []
        print(json.dumps(ranges), flush=True)


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
