"""Opening an audio file so that it can be read to its real end.

libsndfile stops where a header, or its estimate from the first frame, says that the file ends.
That is too early in an MP3 of varying bit rate with no header, and in files joined with `cat`.
Such a file is opened as several parts, each starting where libsndfile stopped in the one before.
"""

import io
import mmap
import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from asrlab.core.errors import AsrlabError

# Formats that cannot be read are listed too, so that such files are reported and not passed over.
AUDIO_ENDINGS = {
    *(".wav", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".sph", ".aif", ".aiff", ".au", ".caf"),
    *(".m4a", ".aac", ".wma", ".mp4", ".webm", ".amr"),
}
_MP3_START = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]|ID3[\x02-\x04]")
_OGG_START = b"OggS\x00\x02"
_MAX_HEADER_BYTES = 1 << 13


@contextmanager
def open_audio(path: Path) -> Iterator[Iterator[Any]]:
    """Open an audio file as an iterator of `SoundFile` parts. Nearly every file has one part.

    Read a part to its end before asking for the next. A failure to open or to read the file
    becomes an `AsrlabError` that names it.
    """
    import soundfile

    try:
        if not path.is_file():
            raise AsrlabError(f"{path}: {'is a folder' if path.is_dir() else 'no such file'}")
        if not (size := path.stat().st_size):
            raise AsrlabError(f"{path}: the file is empty")
        with path.open("rb", buffering=0) as stream, closing(_parts(stream, size, path)) as parts:
            yield parts
    except soundfile.LibsndfileError as error:
        raise AsrlabError(
            f"{path}: cannot be read as audio ({error.error_string.rstrip('.')}). "
            "WAV, FLAC, MP3, OGG and uncompressed SPHERE files are supported."
        ) from None
    except OSError as error:
        raise AsrlabError(f"{path}: cannot be read ({error.strerror})") from None
    except UnicodeError:
        raise AsrlabError(f"{path}: is not a valid name for a file") from None


def _parts(stream: BinaryIO, size: int, path: Path) -> Any:
    """Yield a `SoundFile` for each part of an open file of `size` bytes."""
    import soundfile

    # An open file makes libsndfile go by the content, whatever the name's ending or encoding.
    with soundfile.SoundFile(stream.fileno(), closefd=False) as file:
        if not file.frames and size > _MAX_HEADER_BYTES:
            raise AsrlabError(
                f"{path}: its header says that it is empty, as when a recorder is stopped by "
                "force; mend it with `sox --ignore-length` or ffmpeg"
            )
        yield file
        kind, start = file.format, 0
    while kind in ("MP3", "OGG") and (start := _next_start(stream, kind, start)) > 0:
        with soundfile.SoundFile(_Tail(stream, start)) as file:
            yield file


def _next_start(stream: BinaryIO, kind: str, previous: int) -> int:
    """Return the byte offset of the part after the one at `previous`, or -1 if there is none.

    `kind` is "OGG" or "MP3". An MP3 part can start only where reading has stopped.
    """
    with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if kind == "OGG":
            return content.find(_OGG_START, previous + 1024)
        read = max(stream.tell(), previous + 1)
        read += 128 * (content[read : read + 3] == b"TAG")  # the first file's ID3v1 tag
        return read if len(content) - read > 2048 and _MP3_START.match(content, read) else -1


class _Tail(io.RawIOBase):
    """A view of an open file from byte `start` on, which libsndfile takes for a whole file."""

    def __init__(self, stream: BinaryIO, start: int) -> None:
        self._stream, self._start = stream, start
        stream.seek(start)

    def readinto(self, buffer: Any) -> int:
        return os.readv(self._stream.fileno(), [buffer])

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = self._start if whence == os.SEEK_SET else 0
        return self._stream.seek(origin + offset, whence) - self._start

    def tell(self) -> int:
        return self._stream.tell() - self._start
