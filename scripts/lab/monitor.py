"""Reads a job's monitor as its users do: over HTTP, with Prometheus's own parser, and in a browser."""

import http.client
import json
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

PATIENCE_SECONDS = 90
BROWSERS = ["chromium", "chromium-browser", "google-chrome"]
# Without these, the browser also calls its maker's servers.
QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str


class Monitor:
    def __init__(self, stderr: str) -> None:
        """Find the address in what the job has printed."""
        announced = re.search(r"the monitor is at http://([\d.]+):(\d+)/", stderr)
        if not announced:
            raise AssertionError(f"the job announced no monitor\n{stderr}")
        self.host, self.port = announced[1], int(announced[2])
        self.url = f"http://{self.host}:{self.port}/"

    def get(self, path: str, method: str = "GET", **headers: str) -> Reply:
        with closing(http.client.HTTPConnection(self.host, self.port, timeout=PATIENCE_SECONDS)) as connection:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())

    def status(self, until: Callable[[Any], object] = lambda status: True) -> Any:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not until(status := json.loads(self.get("/api/status").text)):
            if time.monotonic() > deadline:
                raise AssertionError(f"the status did not get there: {status}")
            time.sleep(0.05)
        return status

    def metrics(self) -> dict[tuple[str, ...], float]:
        """Each sample by its name and the values of its labels, less the job's name."""
        from prometheus_client.parser import text_string_to_metric_families

        families = text_string_to_metric_families(self.get("/metrics").text)
        return {
            (sample.name, *(text for label, text in sample.labels.items() if label != "job_name")): sample.value
            for family in families
            for sample in family.samples
        }

    def everything(self) -> str:
        return "".join(self.get(path).text for path in ["/", "/api/status", "/metrics", "/healthz"])


@contextmanager
def browser_page(width: int = 1280, height: int = 800) -> Iterator[Any]:
    """A Playwright page in the headless Chromium on the PATH."""
    from playwright.sync_api import sync_playwright

    program = next(filter(None, map(shutil.which, BROWSERS)), None)
    if program is None:
        raise AssertionError(f"none of {BROWSERS} is on the PATH; scripts/test installs one")
    with sync_playwright() as playwright:
        with closing(playwright.chromium.launch(executable_path=program, args=["--disable-gpu", *QUIET])) as browser:
            page = browser.new_page(viewport={"width": width, "height": height})
            page.set_default_timeout(PATIENCE_SECONDS * 1000)
            yield page
