"""Choosing the decoder for an audio file, by its content.

libsndfile reads what it can: it is quick to open, and seeks by samples. FFmpeg reads all else.
Both are imported only when a file needs them, since a host for training may lack either.
"""

import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import BinaryIO

from asrlab.audio import headers, ogg_pages
from asrlab.audio.endings import HEADERLESS
from asrlab.audio.files import DAMAGED, ByteRanges, Flaw, Recording, cut_short
from asrlab.audio.shards import locate, open_file, read_member
from asrlab.audio.versions import FileVersion
from asrlab.core.errors import AsrlabError

_OGG_CUT_SHORT = Flaw("is cut short: it ends within an Ogg page")


@contextmanager
def open_audio(path: Path) -> Iterator[Recording]:
    """Open an audio file, or one in a shard. Any failure is an `AsrlabError` that names it."""
    try:
        # While `member` lives, the decoders share its bytes.
        member = read_member(path) if locate(path) else None
        version = member.version if member else _regular_file_version(path)
        if not version.size:
            raise AsrlabError("the file is empty")
        with open_file(path) as file, closing(_open(file, version)) as recording:
            yield recording
    except AsrlabError as error:
        raise AsrlabError(f"{path}: {error}") from None
    except (FileNotFoundError, NotADirectoryError):
        raise AsrlabError(f"{path}: no such file") from None
    except OSError as error:
        raise AsrlabError(f"{path}: cannot be read ({error.strerror})") from None
    except ValueError:
        if path.exists():
            raise
        raise AsrlabError(f"{path}: is not a valid name for a file") from None


def _regular_file_version(path: Path) -> FileVersion:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise AsrlabError("is a folder" if path.is_dir() else "is a pipe or a device, not a file")
    return FileVersion.of(path, status)


@contextmanager
def needs_pyav() -> Iterator[None]:
    """Explain a failure to import PyAV in the block."""
    try:
        yield
    except ImportError as error:
        raise AsrlabError(
            f"cannot be read as audio without PyAV ({error}): pip install av"
        ) from None


def _open(file: BinaryIO, version: FileVersion) -> Recording:
    head = file.read(headers.HEAD_BYTES)
    if not head.startswith(ogg_pages.SIGNATURE):
        return _open_by_head(file, version, head)
    faults = ogg_pages.find_faults(version)
    if faults & {ogg_pages.Fault.HOLE, ogg_pages.Fault.OVERFULL}:
        recording = _open_with_ffmpeg(version)
    else:
        recording = _open_by_head(file, version, head)
    if ogg_pages.Fault.HOLE in faults:
        recording.flaws.append(DAMAGED)
    if ogg_pages.Fault.CUT in faults:
        recording.flaws.append(_OGG_CUT_SHORT)
    return recording


def _open_by_head(file: BinaryIO, version: FileVersion, head: bytes) -> Recording:
    """Open a file whose first bytes are `head`, with libsndfile if that reads all of it."""
    import soundfile

    from asrlab.audio.libsndfile import LibsndfileRecording

    if not headers.SIGNATURE.match(head):
        demuxer = HEADERLESS.get(Path(version.path).suffix.lower())
        if demuxer:
            return _open_with_ffmpeg(version, demuxer)
    if head.startswith(b"fLaC") and not headers.has_true_flac_length(file, version):
        return _open_with_ffmpeg(version)
    parts = headers.find_wav_streams(file, head, version.size)
    streams = [ByteRanges(file, part) for part in parts]
    data = None if streams else headers.measure_data_chunk(file, head, version.size)
    if data and data.found > data.declared and head.startswith(b"RIFF"):
        streams = [ByteRanges(file, *headers.without_sizes(data))]
        data = None
    try:
        recording = LibsndfileRecording(file, version, streams)
    except soundfile.LibsndfileError:
        return _open_with_ffmpeg(version)
    if recording.would_stop_early():
        recording.close()
        return _open_with_ffmpeg(version)
    if data:
        recording.flaws.append(_wrong_length(data, recording.declared_samples / recording.rate))
    return recording


def _open_with_ffmpeg(version: FileVersion, demuxer: str | None = None) -> Recording:
    with needs_pyav():
        from asrlab.audio.ffmpeg import FfmpegRecording
    return FfmpegRecording(version, demuxer)


def _wrong_length(data: headers.DataChunk, seconds_read: float) -> Flaw:
    """Describe a file with more or less data than it declares. The lesser amount is read."""
    seconds_per_byte = seconds_read / max(1, min(data.declared, data.found))
    declared = data.declared * seconds_per_byte
    seconds = data.found * seconds_per_byte
    if data.found < data.declared:
        return cut_short(declared, seconds)
    text = f"is read only in part: its header says {declared:.1f} s, but it has {seconds:.1f} s"
    return Flaw(text, loses_speech=True)
