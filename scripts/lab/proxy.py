"""A loopback proxy in front of a test's S3 server, which fails chosen requests."""

import http.client
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from email.message import Message
from enum import Enum, auto
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


class Fault(Enum):
    NONE = auto()
    # 503, without passing the request on.
    BUSY = auto()
    # The connection closes, without passing the request on.
    DOWN = auto()
    # The request takes effect, and the client is told that it failed.
    LOST_REPLY = auto()


@dataclass
class Refusal:
    status: int
    code: str
    message: str
    headers: dict[str, str] = field(default_factory=dict)


class Proxy:
    def __init__(self) -> None:
        self.endpoint = ""
        # Given a request's method and its path with the query.
        self.fault: Callable[[str, str], Fault] = lambda method, path: Fault.NONE
        self.injected = 0
        # A rule of the service that MinIO lacks. Given also the headers, it may answer in the server's place.
        self.refusal: Callable[[str, str, Message], Refusal | None] = lambda method, path, headers: None


@contextmanager
def s3_proxy(upstream: str) -> Iterator[Proxy]:
    proxy, address = Proxy(), urlsplit(upstream).netloc

    class Handler(BaseHTTPRequestHandler):
        def relay(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if refusal := proxy.refusal(self.command, self.path, self.headers):
                proxy.injected += 1
                xml = f"<Error><Code>{refusal.code}</Code><Message>{refusal.message}</Message></Error>"
                text = b"" if self.command == "HEAD" else xml.encode()
                return self.reply(refusal.status, [("Content-Length", str(len(text))), *refusal.headers.items()], text)
            fault = proxy.fault(self.command, self.path)
            proxy.injected += fault != Fault.NONE
            if fault == Fault.DOWN:
                return
            if fault == Fault.BUSY:
                return self.reply(503, [("Content-Length", "0")], b"")
            server = http.client.HTTPConnection(address)
            server.request(self.command, self.path, body, dict(self.headers))
            response = server.getresponse()
            content = response.read()
            server.close()
            if fault == Fault.LOST_REPLY:
                return self.reply(500, [("Content-Length", "0")], b"")
            headers = [header for header in response.getheaders() if header[0].lower() != "transfer-encoding"]
            self.reply(response.status, headers, content)

        def reply(self, status: int, headers: list[tuple[str, str]], content: bytes) -> None:
            self.send_response_only(status)
            for header in headers:
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        proxy.endpoint = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            server.shutdown()
