"""Plots, spectrograms and sound as data URLs. None holds a date or a random id."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl
import numpy as np
import soundfile
from matplotlib.figure import Figure
from matplotlib.image import imsave
from matplotlib.ticker import MaxNLocator

from asrlab.audio.loading import Samples, load_audio
from asrlab.data.manifest import Utterance
from asrlab.scoring.breakdown import Table

MAX_SECONDS = 20  # of a clip

_RATE = 16000
_WINDOW, _HOP = 256, 80  # samples
_MAX_COLUMNS = 800
_RANGE_DB = 70
_MAX_POINTS = 400


def plot_curves(curves: Table, columns: Sequence[str], label: str) -> str:
    figure = Figure(figsize=(4.8, 2.6), layout="constrained")
    axes = figure.subplots()
    values = np.array(curves.rows, float).reshape(-1, len(curves.columns))
    series = dict(zip(curves.columns, values.T, strict=True))
    for column in (column for column in columns if column in series):
        shown = np.flatnonzero(np.isfinite(series[column]))
        shown = shown[_spread(len(shown), _MAX_POINTS)]
        marker = "." if len(shown) <= 60 else None
        axes.plot(series["epoch"][shown], series[column][shown], marker=marker, label=column)
    axes.set(xlabel="epoch", ylabel=label, ylim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    if axes.lines:
        axes.legend(loc="upper right")
    image = io.BytesIO()
    with mpl.rc_context({"svg.hashsalt": "asrlab"}):
        figure.savefig(image, format="svg", metadata={"Date": None, "Creator": None})
    return _data_url("image/svg+xml", image)


def embed_clip(corpus_root: Path, clip: Utterance) -> dict[str, str]:
    """The `sound` and the `spectrogram` of its first `MAX_SECONDS`."""
    offset, duration, channel = clip.extent
    seconds = min(duration or MAX_SECONDS, MAX_SECONDS)
    samples = load_audio(corpus_root / clip.audio_filepath, _RATE, offset, seconds, channel)
    samples = np.pad(samples, (0, max(0, _RATE // 10 - len(samples))))  # a few frames of each
    return {"sound": _sound(samples), "spectrogram": _spectrogram(samples)}


def _sound(samples: Samples) -> str:
    """MP3, because every browser plays it, and an Ogg stream has a random serial number."""
    sound = io.BytesIO()
    soundfile.write(sound, samples.clip(-1, 1), _RATE, format="MP3")
    return _data_url("audio/mpeg", sound)


def _spectrogram(samples: Samples) -> str:
    """0 to 8 kHz from bottom to top, in decibels below the loudest point."""
    emphasised = samples[1:] - 0.97 * samples[:-1]
    frames = np.lib.stride_tricks.sliding_window_view(emphasised, _WINDOW)[::_HOP]
    frames = frames[_spread(len(frames), _MAX_COLUMNS)] * np.hanning(_WINDOW)
    levels = 20 * np.log10(np.abs(np.fft.rfft(frames)).T + 1e-9)
    top = max(levels.max(), -_RANGE_DB)  # silence stays dark
    image = io.BytesIO()
    imsave(image, levels, top - _RANGE_DB, top, "magma", format="jpeg", origin="lower")
    return _data_url("image/jpeg", image)


def _spread(count: int, most: int) -> list[int]:
    """Evenly spaced indices, with the first and the last."""
    return [round(index) for index in np.linspace(0, count - 1, min(count, most))]


def _data_url(kind: str, content: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(content.getvalue()).decode()}"
