"""JetStream streams, made and filled through nats-py."""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

import nats
from nats.js import JetStreamContext

# Messages that are on their way at once.
WINDOW = 2000

T = TypeVar("T")


class Stream:
    """A new stream, stored in files, of the subjects `NAME.>`. Each call connects afresh, so it outlives restarts."""

    def __init__(self, url: str, name: str | None = None, **limits: Any) -> None:
        self.url = url
        self.name = name or f"test_{secrets.token_hex(6)}"
        self.create(**limits)

    def create(self, **limits: Any) -> None:
        self.call(lambda js: js.add_stream(name=self.name, subjects=[f"{self.name}.>"], **limits))

    def publish(self, messages: Iterable[Any], subject: str = "rows", id_key: str | None = None) -> None:
        """Store bytes as they are and all else as JSON, in order, on `NAME.subject`.

        With `id_key`, a message whose value of that key was stored in the last two minutes is passed over, so that a
        call that failed can be repeated.
        """

        async def send(js: JetStreamContext) -> None:
            pending = []
            for message in messages:
                payload = message if isinstance(message, bytes) else json.dumps(message).encode()
                headers = {"Nats-Msg-Id": str(message[id_key])} if id_key else None
                pending.append(await js.publish_async(f"{self.name}.{subject}", payload, headers=headers))
                if len(pending) == WINDOW:
                    await asyncio.wait_for(asyncio.gather(*pending), timeout=10)
                    pending.clear()
            await asyncio.wait_for(asyncio.gather(*pending), timeout=10)

        self.call(send)

    def call(self, action: Callable[[JetStreamContext], Awaitable[T]]) -> T:
        async def connected() -> T:
            async def ignore(_: Exception) -> None: ...

            options: dict[str, Any] = {"allow_reconnect": False, "max_reconnect_attempts": 1, "reconnect_time_wait": 0}
            client = await nats.connect(self.url, error_cb=ignore, **options)
            try:
                return await action(client.jetstream())
            finally:
                await client.close()

        return asyncio.run(connected())
