"""What every request passes through: the access rules, the limits on its body, and its errors."""

import asyncio
import time
from collections.abc import Collection
from http import HTTPStatus

from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from asrlab.server.access import Access
from asrlab.server.errors import Refusal, as_refusal, idle
from asrlab.server.limits import Limits
from asrlab.server.metrics import Metrics

_MIN_BYTES_PER_SECOND = 1000  # a slower upload counts as idle, or a trickle could last for ever
_CLIENT_LEFT = 499  # nginx's status for a request that got no response


class Guard:
    """ASGI middleware. `paths` are the app's own, and those in `public_paths` need no API key."""

    def __init__(
        self,
        app: ASGIApp,
        access: Access,
        limits: Limits,
        metrics: Metrics,
        paths: Collection[str],
        public_paths: Collection[str],
    ) -> None:
        self._app = app
        self._access = access
        self._limits = limits
        self._metrics = metrics
        self._paths = paths
        self._public_paths = public_paths

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.monotonic()
        sender = _Sender(send, self._limits.idle_seconds)
        connection = HTTPConnection(scope)
        is_http = scope["type"] == "http"
        try:
            self._access.check_site(connection)
            if not (is_http and scope["path"] in self._public_paths):
                self._access.check_key(connection)
            if is_http:
                receive = _LimitedBody(connection, receive, self._limits)
            await self._app(scope, receive, sender)
        except ClientDisconnect:
            pass
        except Exception as error:
            refusal = as_refusal(error)
            if sender.status is None:
                await refusal.response()(scope, receive, sender)
        path = scope["path"] if scope["path"] in self._paths else "other"
        self._metrics.responses.labels(path, sender.status or _CLIENT_LEFT).inc()
        if is_http:
            self._metrics.response_seconds.labels(path).observe(time.monotonic() - started)


class _Sender:
    """ASGI's `send`, which notes the status, and gives up on a client that has stopped reading."""

    def __init__(self, send: Send, idle_seconds: float) -> None:
        self.status: int | None = None
        self._send = send
        self._idle_seconds = idle_seconds

    async def __call__(self, message: Message) -> None:
        if message["type"] == "websocket.accept":
            self.status = int(HTTPStatus.SWITCHING_PROTOCOLS)
        elif "status" in message:
            self.status = int(message["status"])
        try:
            async with asyncio.timeout(self._idle_seconds):
                await self._send(message)
        except OSError:  # a timeout is one too
            raise ClientDisconnect from None


class _LimitedBody:
    """ASGI's `receive`, which refuses a body that is too large or that stops arriving."""

    def __init__(self, connection: HTTPConnection, receive: Receive, limits: Limits) -> None:
        self._receive = receive
        self._limits = limits
        self._started = time.monotonic()
        self._size = 0  # bytes so far
        self._is_complete = False
        self._check_size(int(connection.headers.get("content-length", 0)))

    async def __call__(self) -> Message:
        if self._is_complete:
            return await self._receive()
        idle_seconds = self._limits.idle_seconds
        behind = time.monotonic() - self._started - self._size / _MIN_BYTES_PER_SECOND
        try:
            async with asyncio.timeout(idle_seconds - max(0, behind)):
                message = await self._receive()
        except TimeoutError:
            raise idle(idle_seconds) from None
        self._size += len(message.get("body", b""))
        self._check_size(self._size)
        self._is_complete = not message.get("more_body")
        return message

    def _check_size(self, size: int) -> None:
        megabytes = self._limits.upload_megabytes
        if size > megabytes * 1e6:
            message = (
                f"the upload is over {megabytes:g} MB; compress or split it, "
                "or raise --max-megabytes"
            )
            raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "upload_too_large", message, "file")
