"""What a search asks of a multitask decoder, such as Whisper's, which reads windows of audio."""

from typing import NamedTuple


class WindowOptions(NamedTuple):
    """The settings of one search of a batch of windows."""

    beam_size: int | None = None  # None: greedy search
