"""Audio that comes through a pipe: a recording in any format, or else bare 16-bit mono PCM."""

import io
import itertools
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from asrlab.audio.containers import needs_pyav
from asrlab.audio.files import DAMAGED, Flaw, scale_pcm
from asrlab.audio.headers import HEAD_BYTES, SIGNATURE
from asrlab.audio.levels import Mixer
from asrlab.audio.loading import CHANNELS_CANCEL, Samples, from_array, read_blocks
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame

_NAME = "standard input"
_PACKET_BYTES = 1 << 16
_SIGNATURE_BYTES = 12
# How a frame of MP3, AAC, AC-3 or MPEG-TS begins. Bare PCM may begin so too, by chance.
_SYNC_WORD = re.compile(rb"\xff[\xe2-\xfd]|\x0b\x77|\x47[\x40-\x5f]|....\x47[\x40-\x5f]", re.DOTALL)
_MP4 = re.compile(rb"....(ftyp|moov|mdat|wide)", re.DOTALL)
_CAF = b"caff"
_MP4_FRAGMENTS = b"mvex"  # the box that announces them
_WAV = re.compile(rb"RIFF....WAVE", re.DOTALL)
_WAV_HEADER_END = re.compile(rb"data....", re.DOTALL)
# Recorders write a WAV's header before they know its length. FFmpeg would look at 5 s of any
# input before it starts.
_LIVE_OPTIONS = {"ignore_length": "1", "max_probe_packets": "1", "analyzeduration": "200000"}


class PipedAudio(NamedTuple):
    """A pipe's sample rate in Hz, and its mono samples in blocks."""

    rate: int
    blocks: Iterator[Samples]


def read_pipe(pipe: io.BufferedReader, pcm_rate: int, live: bool) -> PipedAudio:
    """Read the start of a pipe, and return its audio. `pcm_rate` is the rate of bare PCM.

    If `live`, samples are yielded as they arrive. Otherwise a recording is read to its end first,
    and gives exactly what its file would.
    """
    head = pipe.read(_SIGNATURE_BYTES)
    if not head:
        log.warning("%s is empty", _NAME)
    if live and _WAV.match(head):
        head = _read_wav_header(head, pipe)
        layout = _pcm16_layout(head)
        if layout:  # FFmpeg would wait for the first 64 KB, which can be four seconds
            rate, channels = layout
            return PipedAudio(rate, _read_pcm(_Rewound(b"", pipe), channels))
    has_signature = bool(SIGNATURE.match(head))
    if _MP4.match(head) or (not has_signature and _SYNC_WORD.match(head)):
        head += pipe.read(HEAD_BYTES)
    source = _Rewound(head, pipe)
    with blame(_NAME):
        if not has_signature and not (_SYNC_WORD.match(head) and _is_recording(head)):
            return PipedAudio(pcm_rate, _read_pcm(source, channels=1))
    # A CAF file, or an MP4 file that is not in fragments, may have its index at its end.
    needs_seeking = (_MP4.match(head) and _MP4_FRAGMENTS not in head) or head.startswith(_CAF)
    blocks = _with_name(_decode_live(source) if live and not needs_seeking else _decode_all(source))
    first_block, rate = next(blocks)
    return PipedAudio(rate, itertools.chain([first_block], (block for block, _ in blocks)))


class _Rewound(io.RawIOBase):
    """A pipe with its `head` put back. A read waits only until there are some bytes.

    Ctrl-C while waiting ends it as the end of input does, so a live stream keeps its last words.
    """

    def __init__(self, head: bytes, pipe: io.BufferedReader) -> None:
        self.was_interrupted = False
        self._head = io.BytesIO(head)
        self._pipe = pipe

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self.was_interrupted:
            return 0
        try:
            content = self._head.read(len(buffer)) or self._pipe.read1(len(buffer))
        except KeyboardInterrupt:
            self.was_interrupted = True
            return 0
        buffer[: len(content)] = content
        return len(content)


def _is_recording(head: bytes) -> bool:
    """Say whether FFmpeg finds frames of sound in the first bytes of a pipe."""
    with needs_pyav():
        from asrlab.audio.ffmpeg_track import has_frames
    return has_frames(head)


def _read_wav_header(head: bytes, pipe: io.BufferedReader) -> bytes:
    """Return `head` and what follows it, up to a WAV's first sample or to `HEAD_BYTES` in all."""
    while len(head) < HEAD_BYTES and not _WAV_HEADER_END.fullmatch(head[-8:]):
        byte = pipe.read(1)
        if not byte:
            break
        head += byte
    return head


def _pcm16_layout(wav_header: bytes) -> tuple[int, int] | None:
    """Return the sample rate and channels of a whole WAV header, if it is for 16-bit PCM."""
    import soundfile

    if not _WAV_HEADER_END.fullmatch(wav_header[-8:]):
        return None
    try:
        info = soundfile.info(io.BytesIO(wav_header))
    except soundfile.LibsndfileError:
        return None
    return (info.samplerate, info.channels) if info.subtype == "PCM_16" else None


def _read_pcm(source: _Rewound, channels: int) -> Iterator[Samples]:
    """Yield 16-bit little-endian PCM as mono samples, as it arrives."""
    mixer = Mixer()
    content = b""
    while packet := source.read(_PACKET_BYTES):
        content += packet
        count = len(content) // (2 * channels)
        samples = np.frombuffer(content, "<i2", count * channels)
        content = content[samples.nbytes :]  # a packet may end in the middle of a sample
        yield mixer.mix(scale_pcm(samples).reshape(count, channels))
    if mixer.has_cancelled:
        _warn(CHANNELS_CANCEL)


def _decode_live(source: _Rewound) -> Iterator[tuple[Samples, int]]:
    """Yield mono samples as they arrive, each block with the sample rate."""
    with needs_pyav():
        from asrlab.audio.ffmpeg_decoding import TrackDecoder
        from asrlab.audio.ffmpeg_track import Track
    track = Track(source, None, _LIVE_OPTIONS)
    yield np.zeros(0, np.float32), track.rate
    decoder = TrackDecoder(track, marks=None)
    mixer = Mixer()
    for piece in decoder.decode(track.packets()):
        yield from_array(mixer.mix(piece)), track.rate
    if not source.was_interrupted:
        decoder.require_sound()
        if decoder.last_damage >= 0 or track.is_broken:
            _warn(DAMAGED)
    if mixer.has_cancelled:
        _warn(CHANNELS_CANCEL)


def _decode_all(source: _Rewound) -> Iterator[tuple[Samples, int]]:
    """Copy all of a pipe to a temporary file, and yield what the loader reads from that."""
    flaws: list[Flaw] = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input")
        with path.open("wb") as file:
            shutil.copyfileobj(source, file)
        try:
            yield from read_blocks(path, flaws=flaws)
        except AsrlabError as error:
            raise AsrlabError(str(error).removeprefix(f"{path}: ")) from None
    for flaw in flaws:
        _warn(flaw)


def _with_name(blocks: Iterator[tuple[Samples, int]]) -> Iterator[tuple[Samples, int]]:
    with blame(_NAME):
        yield from blocks


def _warn(flaw: Flaw) -> None:
    log.warning("%s: %s", _NAME, flaw.text)
