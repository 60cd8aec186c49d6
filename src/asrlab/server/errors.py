"""Refusing a request, in the form of errors that OpenAI's clients read."""

import traceback
from http import HTTPStatus

from starlette.responses import JSONResponse

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError

_HEADERS = {
    HTTPStatus.UNAUTHORIZED: {"WWW-Authenticate": "Bearer"},
    HTTPStatus.TOO_MANY_REQUESTS: {"Retry-After": "1"},
    HTTPStatus.SERVICE_UNAVAILABLE: {"Retry-After": "1"},
}


class Refusal(AsrlabError):
    """Why a request gets no result. `code` is for programs, and `param` is the field at fault."""

    def __init__(
        self, status: HTTPStatus, code: str, message: str, param: str | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.param = param

    def body(self) -> dict[str, dict[str, str | None]]:
        """Return the error as JSON values."""
        kind = "invalid_request_error"
        if self.status == HTTPStatus.TOO_MANY_REQUESTS:
            kind = "rate_limit_error"
        elif self.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            kind = "server_error"
        error = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        return {"error": error}

    def response(self) -> JSONResponse:
        """Return the error as an HTTP response."""
        return JSONResponse(self.body(), self.status, _HEADERS.get(self.status))


def invalid(param: str | None, message: str) -> Refusal:
    """Return the refusal of a request whose field `param` has a value that cannot be used."""
    return Refusal(HTTPStatus.BAD_REQUEST, "invalid_value", message, param)


def too_long(minutes: float) -> Refusal:
    """Return the refusal of an upload or a stream with more than `minutes` of audio."""
    message = f"the audio lasts over {minutes:g} minutes; split it, or raise --max-minutes"
    return Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "audio_too_long", message, "file")


def idle(seconds: float) -> Refusal:
    """Return the refusal of a client that has stopped sending."""
    message = f"too little has arrived for {seconds:g} s; keep sending, or raise --idle-seconds"
    return Refusal(HTTPStatus.REQUEST_TIMEOUT, "idle_timeout", message)


def stopping() -> Refusal:
    """Return the refusal of any further work, once the server has been told to stop."""
    return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "stopping", "the server is stopping")


def as_refusal(error: Exception) -> Refusal:
    """Return what to tell the client of any error. One that is not the client's fault is logged.

    The log gets the error's type and place, but not its message, which could quote a transcript.
    """
    if isinstance(error, Refusal):
        return error
    if isinstance(error, AsrlabError):
        return invalid(None, str(error))
    place = "".join(traceback.format_tb(error.__traceback__))
    log.error("error: a request failed with %s, at:\n%s", type(error).__name__, place)
    message = "the server failed on this request; its log says where"
    return Refusal(HTTPStatus.INTERNAL_SERVER_ERROR, "internal_error", message)
