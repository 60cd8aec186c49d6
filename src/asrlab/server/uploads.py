"""Reading an uploaded recording through the one audio loader, within the limit on its duration."""

import os
import shutil
import tempfile
from collections.abc import Generator, Iterator
from http import HTTPStatus
from pathlib import Path, PurePosixPath

from starlette.datastructures import UploadFile

from asrlab.audio.endings import HEADERLESS
from asrlab.audio.ffmpeg import forget_marks
from asrlab.audio.files import Flaw
from asrlab.audio.loading import Resampler, Samples, measure_seconds, read_blocks
from asrlab.core.errors import AsrlabError
from asrlab.server.errors import Refusal, too_long

# A longer recording is decoded to its end first, since a header's length can be wrong. So one that
# is over the limit is refused before the model has seen any of it.
_UNMEASURED_SECONDS = 60


class Upload:
    """A recording that a client has sent, to be read at `rate` Hz if it has `max_minutes` or less.

    The loader needs a file, so there is a private one until `blocks` has ended or is closed.
    """

    def __init__(self, file: UploadFile, rate: int, max_minutes: float) -> None:
        self.seconds = 0.0  # that have been read
        self.flaws: list[Flaw] = []  # known once all has been read
        self._file = file
        self._rate = rate
        self._max_minutes = max_minutes

    def blocks(self) -> Generator[Samples, None, None]:
        """Yield the waveform in blocks."""
        # Nothing of the client's name for the file is used, but an ending that names its codec.
        ending = PurePosixPath(self._file.filename or "").suffix.lower()
        descriptor, name = tempfile.mkstemp(ending if ending in HEADERLESS else "", "asrlab-")
        try:
            with open(descriptor, "wb") as copy:
                shutil.copyfileobj(self._file.file, copy)
            yield from self._read(Path(name))
        except Refusal:
            raise
        except AsrlabError as error:
            message = "file: " + str(error).removeprefix(f"{name}: ")
            raise Refusal(HTTPStatus.BAD_REQUEST, "invalid_audio", message, "file") from None
        finally:
            os.unlink(name)
            forget_marks()

    def _read(self, path: Path) -> Iterator[Samples]:
        max_seconds = 60 * self._max_minutes
        is_measured = False
        resampler = None
        for block, rate in read_blocks(path, flaws=self.flaws):
            self.seconds += len(block) / rate
            if not is_measured and self.seconds > min(_UNMEASURED_SECONDS, max_seconds):
                if measure_seconds(path, 0, max_seconds + 1) > max_seconds:
                    raise too_long(self._max_minutes)
                is_measured = True
            resampler = resampler or Resampler(rate, self._rate)
            yield resampler.convert(block)
        assert resampler is not None  # there is always a block
        yield resampler.flush()
