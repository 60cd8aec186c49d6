"""Running the app under uvicorn: its socket, idle connections, logging and stopping."""

import asyncio
import gc
import logging
import signal
import socket
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.server.access import Access
from asrlab.server.app import build_app
from asrlab.server.limits import MAX_MESSAGE_BYTES
from asrlab.server.service import Service

_BACKLOG = 2048  # connections that wait to be accepted


def listen(host: str, port: int) -> socket.socket:
    """Open the server's socket. Port 0 takes any free one."""
    address = "127.0.0.1" if host == "localhost" else host  # as no hosts file can change that
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((address, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise AsrlabError(
            f"cannot listen on {host}, port {port}: {error.strerror}; try another --host or --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    return listener


def run(service: Service, access: Access, listener: socket.socket) -> None:
    """Serve until SIGTERM or Ctrl-C, and then until the work in hand is done."""
    server = Server(service, access)
    # uvicorn raises a signal again once it has stopped. This handler makes that a normal exit.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    # These two quote from what clients have sent. `Guard` logs the server's own failures.
    for name in ("uvicorn.error", "python_multipart"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    gc.collect()
    gc.freeze()  # or each full collection walks the model's objects, and stalls every stream
    host, port = listener.getsockname()[:2]
    address = f"[{host}]" if ":" in host else host
    log.info("serving %s at http://%s:%d", service.name, address, port)
    server.run([listener])


class Server(uvicorn.Server):
    """uvicorn's server for one `service`, whose streams get their last results when it stops."""

    def __init__(self, service: Service, access: Access) -> None:
        settings: dict[str, Any] = {
            "http": _HttpProtocol,
            "timeout_keep_alive": service.limits.idle_seconds,
            "ws": _WebSocketProtocol,
            "ws_max_size": MAX_MESSAGE_BYTES,
            "ws_ping_interval": None,  # a pong could wait long behind audio that is not yet read
            "ws_per_message_deflate": False,
            "lifespan": "off",
            "log_config": None,
            "access_log": False,
            "proxy_headers": False,
            "server_header": False,
        }
        super().__init__(uvicorn.Config(build_app(service, access), **settings))
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.stop()
        await super().shutdown(sockets)


class _WebSocketProtocol(WebSocketsSansIOProtocol):
    def shutdown(self) -> None:
        """Leave the connection open, so that the stream can send its last result and close it."""


class _HttpProtocol(H11Protocol):
    """Closes a connection on which no request has begun within the idle time.

    uvicorn's own timer does not run before the first request, and any byte stops it for good.
    """

    _idle_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_idle_timer()

    def on_response_complete(self) -> None:
        self._start_idle_timer()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_idle_timer()
        super().connection_lost(exc)

    def _start_idle_timer(self) -> None:
        self._stop_idle_timer()
        self._idle_timer = self.loop.call_later(self.timeout_keep_alive, self._close_if_idle)

    def _stop_idle_timer(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()

    def _close_if_idle(self) -> None:
        is_websocket = self not in self.connections
        has_request = self.cycle is not None and not self.cycle.response_complete
        if not is_websocket and not has_request:
            self.transport.abort()
