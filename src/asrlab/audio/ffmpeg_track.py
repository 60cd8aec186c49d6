"""The sound track of a file or a pipe, as FFmpeg's libraries find it through PyAV.

The input is only ever audio. FFmpeg gets an open file with no name, may take it only for one of
`_CONTAINERS`, and has no way to open anything else. So a playlist, a concat script or a movie that
refers to other files opens no file and no address.
"""

import io
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NoReturn

import av
from av.stream import Discard, Disposition

from asrlab.audio.files import MAX_CHANNELS, ByteRanges
from asrlab.core.errors import AsrlabError

_CONTAINERS = (  # FFmpeg's names of demuxers
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dss,eac3,flac,flv,g722,gsm,loas,matroska,mov,mp3,mpeg,"
    "mpegts,mxf,nistsphere,ogg,rm,shn,w64,wav,wv"
)
_TS_PACKET_BYTES = (188, 192)  # of MPEG-TS; a camcorder puts four bytes before the sync byte
_TS_SYNC = 0x47
_NOT_AUDIO = (
    "cannot be read as audio: it is damaged, or in no known format. WAV, FLAC, MP3, Ogg, M4A, "
    "WebM, MP4 and most other audio and video files are supported, but not playlists."
)


def _refuse_to_open(url: str, flags: int, options: Any) -> NoReturn:
    raise AsrlabError("refers to another file or address, which is never opened")


class Track:
    """The packets of one sound track: the default one, if there are several.

    `demuxer` names the format of input that has no header. `options` are FFmpeg's, for the demuxer.
    """

    def __init__(
        self, file: io.RawIOBase, demuxer: str | None, options: Mapping[str, str] | None = None
    ) -> None:
        limits = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
        try:
            self.container: Any = av.open(
                file,
                "r",
                demuxer,
                container_options={**(options or {}), **limits},
                metadata_errors="replace",
                io_open=_refuse_to_open,
            )
        except (av.FFmpegError, ValueError, MemoryError):
            raise AsrlabError(_NOT_AUDIO) from None
        streams = self.container.streams
        if not streams.audio:
            raise AsrlabError("has no sound track")
        usable: list[Any] = [stream for stream in streams.audio if _can_decode(stream)]
        if not usable:
            raise AsrlabError("cannot be read as audio: it is damaged, or of an unknown codec")
        self._stream = max(usable, key=lambda stream: Disposition.default in stream.disposition)
        for stream in streams:
            if stream is not self._stream:
                stream.discard = Discard.all
        self.count = len(usable)  # of the file's sound tracks
        self.number = usable.index(self._stream) + 1
        self.codec = str(self._stream.codec_context.name)
        self.rate = int(self._stream.codec_context.sample_rate)
        self.channels = int(self._stream.codec_context.channels)
        self.tick_seconds = float(self._stream.time_base)  # the unit of a packet's `pts`
        # The time stamp at which a player starts the file, pictures included.
        self.start_seconds = max(0, self.container.start_time or 0) / av.time_base
        self.is_broken = False  # reading stopped at damage, before the file's end

    def declared_seconds(self) -> float:
        """Return the track's length as its header states it, or 0 if FFmpeg could only guess."""
        kind = self.container.format.name.split(",")[0]
        if kind in ("mov", "flac") and self._stream.duration:
            return float(self._stream.duration * self.tick_seconds)
        if kind == "matroska" and len(self.container.streams) == 1:
            return float((self.container.duration or 0) / av.time_base - self.start_seconds)
        return 0.0

    def packets(self) -> Iterator[Any]:
        """Yield the packets from the present place to the end."""
        self.is_broken = False
        try:
            for packet in self.container.demux(self._stream):
                if packet.size:
                    yield packet
        except av.FFmpegError:
            self.is_broken = True
        except IndexError:
            pass  # PyAV raises this after the last packet if a track began in mid-file

    def seek(self, pts: int) -> bool:
        """Go to a packet at or before the time stamp `pts`. Returns whether FFmpeg could."""
        try:
            self.container.seek(pts, stream=self._stream)
        except (av.FFmpegError, OverflowError):
            return False
        return True

    def new_decoder(self) -> Any:
        """Return a decoder that has seen no packet. A flushed one keeps its noise generator."""
        # PyAV copies all of a codec's parameters only to a stream of an output, so one is made.
        output = av.open(io.BytesIO(), "w", "null")
        return output.add_stream_from_template(self._stream, opaque=True).codec_context


def has_frames(head: bytes) -> bool:
    """Say whether the first bytes of a stream with no signature are frames, and not bare PCM."""
    for size in _TS_PACKET_BYTES:
        if set(head[size - _TS_PACKET_BYTES[0] :: size]) == {_TS_SYNC} and len(set(head)) > 2:
            return True  # its first sound may come after many pictures
    try:
        track = Track(ByteRanges(io.BytesIO(head), range(len(head))), None)
    except AsrlabError:
        return False
    decoder = track.new_decoder()
    decoded_bytes = 0
    for packet in track.packets():
        with suppress(av.FFmpegError):
            decoder.decode(packet)
            decoded_bytes += packet.size
    return 2 * decoded_bytes > len(head)


def _can_decode(stream: Any) -> bool:
    decoder = stream.codec_context
    if not decoder or not stream.time_base:
        return False
    return bool(decoder.sample_rate > 0 and 0 < decoder.channels <= MAX_CHANNELS)
