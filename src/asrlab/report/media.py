"""Plots, spectrograms and sound as data URLs.

None holds a date or a random id, so the same run always gives the same page.
"""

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

MAX_SECONDS = 20  # embedded of one clip

_RATE = 16000  # Hz
_MIN_SAMPLES = _RATE // 10  # enough for a few frames of MP3 and of the spectrogram
_WINDOW = 256  # samples
_HOP = 80  # samples
_PRE_EMPHASIS = 0.97
_MAX_FRAMES = 800  # columns of a spectrogram
_RANGE_DB = 70  # between its brightest and its darkest colour
_MAX_POINTS = 400  # of one curve
_MAX_MARKED_POINTS = 60  # a curve with more is a plain line


def plot_curves(curves: Table, columns: Sequence[str], label: str) -> str:
    """Plot those `columns` that `curves` has by epoch, as SVG. `label` names the y axis."""
    figure = Figure(figsize=(4.8, 2.6), layout="constrained")
    axes = figure.subplots()
    values = np.array(curves.rows, float).reshape(-1, len(curves.columns))
    series = dict(zip(curves.columns, values.T, strict=True))
    for column in columns:
        if column not in series:
            continue
        shown = np.flatnonzero(np.isfinite(series[column]))
        shown = shown[_even_indices(len(shown), _MAX_POINTS)]
        marker = "." if len(shown) <= _MAX_MARKED_POINTS else None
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
    """Return the `sound` and the `spectrogram` of a clip's first `MAX_SECONDS`, as data URLs."""
    offset, duration, channel = clip.extent
    seconds = min(duration or MAX_SECONDS, MAX_SECONDS)
    samples = load_audio(corpus_root / clip.audio_filepath, _RATE, offset, seconds, channel)
    samples = np.pad(samples, (0, max(0, _MIN_SAMPLES - len(samples))))
    return {"sound": _sound(samples), "spectrogram": _spectrogram(samples)}


def _sound(samples: Samples) -> str:
    """Encode audio as MP3, which every browser plays. An Ogg stream has a random serial number."""
    sound = io.BytesIO()
    soundfile.write(sound, samples.clip(-1, 1), _RATE, format="MP3")
    return _data_url("audio/mpeg", sound)


def _spectrogram(samples: Samples) -> str:
    """Draw a spectrogram as a JPEG: 0 to 8 kHz upwards, in dB below its loudest point."""
    emphasised = samples[1:] - _PRE_EMPHASIS * samples[:-1]
    frames = np.lib.stride_tricks.sliding_window_view(emphasised, _WINDOW)[::_HOP]
    frames = frames[_even_indices(len(frames), _MAX_FRAMES)] * np.hanning(_WINDOW)
    magnitudes = np.abs(np.fft.rfft(frames)).T  # (frequency bins, frames)
    levels = 20 * np.log10(magnitudes + 1e-9)
    top = max(levels.max(), -_RANGE_DB)  # silence stays dark
    image = io.BytesIO()
    imsave(image, levels, top - _RANGE_DB, top, "magma", format="jpeg", origin="lower")
    return _data_url("image/jpeg", image)


def _even_indices(count: int, most: int) -> list[int]:
    """Return at most `most` evenly spaced indices below `count`, with the first and the last."""
    return [round(index) for index in np.linspace(0, count - 1, min(count, most))]


def _data_url(media_type: str, content: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content.getvalue()).decode()}"
