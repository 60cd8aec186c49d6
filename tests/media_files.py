"""Writing audio and video files in the containers that phones, browsers and cameras make."""

from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
import soxr


class Kind(NamedTuple):
    """FFmpeg's names of a container and a codec, and what else a file of that kind has."""

    muxer: str
    codec: str
    rate: int = 48000
    channels: int = 1
    video: str = ""  # the codec of its pictures
    options: tuple = ()  # the muxer's


KINDS = {
    "a.m4a": Kind("ipod", "aac", 44100),
    "lossless.m4a": Kind("ipod", "alac", 16000),
    "a.aac": Kind("adts", "aac", 44100),
    "a.mp4": Kind("mp4", "aac", channels=2, video="mpeg4"),
    "fragments.mp4": Kind(
        "mp4", "aac", options=(("movflags", "empty_moov"), ("frag_duration", "500000"))
    ),
    "a.mov": Kind("mov", "pcm_s24be", video="mpeg4"),
    "a.mkv": Kind("matroska", "ac3", channels=2, video="mpeg4"),
    "browser.webm": Kind("webm", "libopus", options=(("live", "1"),)),  # with no index or length
    "a.wma": Kind("asf", "wmav2", 44100, 2),
    "a.g722": Kind("g722", "g722", 16000),
    "a.3gp": Kind("3gp", "aac", 32000),
    "a.avi": Kind("avi", "libmp3lame", 44100, video="mpeg4"),
    "a.ts": Kind("mpegts", "mp2", video="mpeg2video"),
    "flac.oga": Kind("ogg", "flac", 16000),
}
_PICTURES_PER_SECOND = 5


def write_media(path, samples, kind=None, gaps=()):
    """Write mono `samples` at 16 kHz as a file of `kind`, by default the one that its name has.

    `gaps` are pairs of times in seconds, between which the sound's packets are left out.
    """
    kind = kind or KINDS[path.name]
    samples = soxr.resample(samples.astype(np.float32), 16000, kind.rate)
    layout = f"{kind.channels}c"
    with av.open(str(path), "w", kind.muxer, container_options=dict(kind.options)) as output:
        sound = output.add_stream(kind.codec, kind.rate, layout=layout)
        sound.bit_rate = 96000 * kind.channels
        packets = _encode_pictures(output, kind.video, len(samples) / kind.rate)
        for start in range(0, len(samples), 1024):
            planes = np.tile(samples[start : start + 1024], (kind.channels, 1))
            frame = av.AudioFrame.from_ndarray(planes, "fltp", layout)
            frame.sample_rate = kind.rate
            frame.time_base = Fraction(1, kind.rate)
            frame.pts = start
            packets += [
                packet
                for packet in sound.encode(frame)
                if not any(first <= _seconds(packet) < last for first, last in gaps)
            ]
        packets += sound.encode(None)
        output.mux(sorted(packets, key=_seconds))
    return path


def _seconds(packet):
    return packet.dts * packet.time_base


def _encode_pictures(output, codec, seconds):
    if not codec:
        return []
    video = output.add_stream(codec, _PICTURES_PER_SECOND, width=32, height=32)
    picture = av.VideoFrame.from_ndarray(np.zeros((48, 32), np.uint8), "yuv420p")
    packets = []
    for number in range(int(seconds * _PICTURES_PER_SECOND)):
        picture.pts = number
        packets += video.encode(picture)
    return packets + video.encode(None)
