"""A stand-in for a schema registry, whose makers publish no server that the tests could install.

Confluent's own client works against it, which the tests use to write and read Avro.
"""

import json
import threading
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

LOGIN = "reg:registry-s3cret"


@contextmanager
def schema_registry() -> Iterator[str]:
    """Yield its URL. It takes a subject's new version only if each new field has a default."""
    schemas: list[str] = []
    subjects: dict[str, set[str]] = {}

    def register(subject: str, schema: str) -> tuple[int, dict[str, Any]]:
        fields = json.loads(schema)["fields"]
        known = subjects.setdefault(subject, {field["name"] for field in fields})
        if any(field["name"] not in known and "default" not in field for field in fields):
            return 409, {"error_code": 409, "message": "Schema being registered is incompatible with an earlier schema"}
        if schema not in schemas:
            schemas.append(schema)
        return 200, {"id": schemas.index(schema) + 1}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            status, answer = self.answer(self.path.partition("?")[0].strip("/").split("/"), body)
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        do_POST = do_GET  # noqa: N815

        def answer(self, path: list[str], body: bytes) -> tuple[int, dict[str, Any]]:
            match path:
                case _ if self.headers["authorization"] != f"Basic {b64encode(LOGIN.encode()).decode()}":
                    return 401, {"error_code": 401, "message": "Unauthorized"}
                case ["schemas", "ids", number] if 0 < int(number) <= len(schemas):
                    return 200, {"schema": schemas[int(number) - 1]}
                case ["schemas", "ids", _]:
                    return 404, {"error_code": 40403, "message": "Schema not found"}
                case ["subjects", subject, "versions"]:
                    return register(subject, json.loads(body)["schema"])
            return 404, {"error_code": 404, "message": "HTTP 404 Not Found"}

        def log_message(self, *_: Any) -> None:
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://{LOGIN}@127.0.0.1:{server.server_port}"
        server.shutdown()
