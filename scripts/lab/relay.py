"""A loopback TCP relay in front of a test's server, which can stop passing bytes on without closing anything."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit


class Relay:
    def __init__(self, url: str) -> None:
        self.url = url
        # A connection goes silent once the server has sent this much on it, or the client has sent this text.
        self.silent_after_bytes: int | None = None
        self.silent_at_request: bytes | None = None
        # Whether all others, old and new, then go silent too, as when the server's machine loses power.
        self.silences_all = False
        self.is_silent = False
        self.silenced = 0

    def carry(self, client: socket.socket, server: socket.socket) -> None:
        silent = threading.Event()

        def pump(source: socket.socket, target: socket.socket) -> None:
            carried = 0
            with suppress(OSError):
                while data := source.recv(1 << 16):
                    carried += len(data)
                    if self._is_cue(source is client, data, carried) and not silent.is_set():
                        silent.set()
                        self.silenced += 1
                        self.is_silent = self.silences_all
                        self.silent_after_bytes = self.silent_at_request = None
                    if silent.is_set() or self.is_silent:
                        return
                    target.sendall(data)
                target.shutdown(socket.SHUT_WR)

        for ends in [(client, server), (server, client)]:
            threading.Thread(target=pump, args=ends, daemon=True).start()

    def _is_cue(self, is_request: bool, data: bytes, carried: int) -> bool:
        if is_request:
            return self.silent_at_request is not None and self.silent_at_request in data
        return self.silent_after_bytes is not None and carried > self.silent_after_bytes


@contextmanager
def relay(url: str) -> Iterator[Relay]:
    """Yield a relay whose `url` is this one with another port."""
    parts = urlsplit(url)
    listener = socket.create_server(("127.0.0.1", 0))
    sockets = [listener]
    made = Relay(url.replace(f":{parts.port}", f":{listener.getsockname()[1]}", 1))

    def accept() -> None:
        with suppress(OSError):
            while True:
                pair = listener.accept()[0], socket.create_connection((parts.hostname, parts.port or 0))
                sockets.extend(pair)
                made.carry(*pair)

    threading.Thread(target=accept, daemon=True).start()
    try:
        yield made
    finally:
        for each in sockets:
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()
