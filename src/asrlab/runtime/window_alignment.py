"""Forced alignment with a model that reads windows, and times words by its decoder's attention.

Attention can time only the words that a window holds. So a longer recording is transcribed first,
and the known words are shared out among its windows by their edit alignment with that text.
"""

from collections.abc import Sequence

import numpy as np
from kaldialign import align

from asrlab.audio.loading import Samples
from asrlab.core.errors import AsrlabError
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.engine import Engine
from asrlab.runtime.recordings import transcribe_recordings
from asrlab.runtime.transcript import Word
from asrlab.runtime.windows import fit_words
from asrlab.search.config import DecodingConfig
from asrlab.search.interface.network import WindowNetwork
from asrlab.text.normalize import normalize, split_words

Window = tuple[int, Samples]  # its first sample's index in the recording, and its waveform

_GAP = ""  # in an edit alignment


def align_windows(
    acoustic: AcousticModel, windows: Sequence[Window], words: Sequence[str]
) -> list[Word]:
    """Time the normalised `words` of a recording, which `split_into_windows` has cut."""
    if not windows:
        raise AsrlabError("the audio is silent, so the text is not what it says")
    shares = [list(words)]
    if len(windows) > 1:
        shares = _share_out(words, _recognize(acoustic, windows))
    timed = []
    for window, share in zip(windows, shares, strict=True):
        if share:
            timed += _align_window(acoustic, window, share)
    return timed


def _recognize(acoustic: AcousticModel, windows: Sequence[Window]) -> list[list[str]]:
    """Return the normalised words that greedy search finds in each window."""
    engine = Engine(acoustic, "greedy").for_long_recording()
    recordings = ([samples] for _, samples in windows)
    transcripts = transcribe_recordings(engine, recordings, DecodingConfig())
    return [split_words(normalize(str(text), acoustic.config.text)) for text in transcripts]


def _share_out(words: Sequence[str], recognized: Sequence[Sequence[str]]) -> list[list[str]]:
    """Give each word to the window of the recognised word that it is aligned with.

    A word that is aligned with none goes to the window of the word before it.
    """
    hypothesis = [word for window in recognized for word in window]
    owners = iter(np.repeat(range(len(recognized)), list(map(len, recognized))).tolist())
    shares: list[list[str]] = [[] for _ in recognized]
    window = next((index for index, found in enumerate(recognized) if found), 0)
    for word, recognized_word in align(words, hypothesis, _GAP):
        if recognized_word != _GAP:
            window = next(owners)
        if word != _GAP:
            shares[window].append(word)
    return shares


def _align_window(acoustic: AcousticModel, window: Window, words: Sequence[str]) -> list[Word]:
    first_sample, samples = window
    start = first_sample / acoustic.rate
    assert isinstance(acoustic.backend, WindowNetwork)
    (clip,) = acoustic.encode([samples])
    timed = acoustic.backend.align_window(clip, [word.lower() for word in words])
    if timed is None:
        raise AsrlabError(
            f"the text is too long for the audio, or is not what it says: {len(words)} words do "
            f"not fit the {len(samples) / acoustic.rate:.2f} s from {start:.2f} s on"
        )
    timed = [found._replace(text=word) for found, word in zip(timed, words, strict=True)]
    return [word.later(start) for word in fit_words(timed, samples, acoustic.rate)]
