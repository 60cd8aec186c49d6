"""What one server accepts. This module imports nothing heavy, so `--help` can show the defaults."""

from typing import NamedTuple

MAX_MESSAGE_BYTES = 4_000_000  # of one WebSocket message: two minutes at 16 kHz


class Limits(NamedTuple):
    """The limits that `asrlab serve` takes as options."""

    upload_megabytes: float = 100  # of a request's body
    minutes: float = 120  # of audio in one upload or stream
    idle_seconds: float = 30  # in which a client neither sends nor reads
    requests: int = 64  # that are uploading, waiting or being transcribed
    streams: int = 100  # that are open


DEFAULT_LIMITS = Limits()
