"""Finding the scored sets' clips and speakers in another corpus, so as not to train on them."""

import os
import posixpath
import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from asrlab.audio.loading import Samples
from asrlab.core.files import digest_file
from asrlab.data.clips import load_clip
from asrlab.data.manifest import Utterance
from asrlab.data.overlaps import ScoredAudio
from asrlab.text.normalize import split_words

# A copy in another codec or at another rate has other samples. Its length, and its name or its
# words, single out a few scored clips, whose waveforms are then compared with it.
_COPY_SECONDS = 0.15  # an MP3 encoder adds up to about 0.1 s
_NEAREST_CLIPS = 100  # in length, on either side, whose words are compared
_MIN_SHARED_WORDS = 0.5  # of the distinct words of either; a model's label has errors
_WAVEFORMS_COMPARED = 3
_COMPARISON_RATE = 4000  # Hz; a codec keeps the shape of low frequencies best
_MIN_CORRELATION = 0.7
_FILES_REMEMBERED = 1 << 12


class LeakFinder:
    """Knows the scored clips of the main corpus, whose folder is `root`."""

    def __init__(self, root: Path, scored: Iterable[Utterance]) -> None:
        self._root = root
        self._by_duration = sorted(scored, key=_duration)
        self._by_name = {_name(clip): clip for clip in self._by_duration}
        self._words = [frozenset(split_words(clip.text)) for clip in self._by_duration]
        self._by_digest = {clip.audio_digest: clip for clip in self._by_duration}
        self._by_speaker = {_fold(clip.speaker): clip for clip in self._by_duration if clip.speaker}
        self._audio = ScoredAudio()
        self._files_by_size: defaultdict[int, set[str]] = defaultdict(set)
        for clip in self._by_duration:
            self._audio.add(clip)
            path = root / clip.audio_filepath
            if os.path.isfile(path):  # a clip in a shard is no file
                self._files_by_size[os.path.getsize(path)].add(clip.audio_filepath)
        self._digest_file = lru_cache(_FILES_REMEMBERED)(digest_file)

    def reason_against(self, root: Path, clip: Utterance, recording_digest: str | None) -> str:
        """Say what a clip of the corpus at `root` shares with a scored set; "" if nothing.

        `clip` is measured and normalised. `recording_digest` is the `audio_digest` of the recording
        that it was cut from, if that is known.
        """
        same = self._by_digest.get(clip.audio_digest) or self._by_digest.get(recording_digest or "")
        if same:
            return f"it has the audio of {same.split} clip {same.id}"
        overlapped = self._overlapped_by(root, clip)
        if overlapped:
            return f"it overlaps {overlapped.split} clip {overlapped.id}"
        original = self._original_of(root, clip)
        if original:
            return f"it is a copy of {original.split} clip {original.id}"
        for name in _possible_speakers(clip):
            spoken = self._by_speaker.get(_fold(name))
            if spoken:
                return f"its speaker, {spoken.speaker}, is in the {spoken.split} set"
        return ""

    def _overlapped_by(self, root: Path, clip: Utterance) -> Utterance | None:
        """Return a scored clip from the same stretch of a file that has the same bytes."""
        path = root / clip.audio_filepath
        if not os.path.isfile(path):
            return None
        for name in sorted(self._files_by_size.get(os.path.getsize(path), ())):
            if self._digest_file(path) == self._digest_file(self._root / name):
                overlapped = self._audio.overlapped_by(replace(clip, audio_filepath=name))
                if overlapped:
                    return overlapped
        return None

    def _original_of(self, root: Path, clip: Utterance) -> Utterance | None:
        """Return a scored clip that has almost the waveform of `clip`."""
        candidates = self._similar_clips(clip)[:_WAVEFORMS_COMPARED]
        if not candidates:
            return None
        samples = load_clip(root, clip, _COMPARISON_RATE)
        for scored in candidates:
            original = load_clip(self._root, scored, _COMPARISON_RATE)
            if _peak_correlation(samples, original) >= _MIN_CORRELATION:
                return scored
        return None

    def _similar_clips(self, clip: Utterance) -> list[Utterance]:
        """Return the scored clips of about its length with its name or words, likeliest first."""

        def length_gap(scored: Utterance) -> float:
            return abs(scored.duration - clip.duration)

        middle = bisect_left(self._by_duration, clip.duration, key=_duration)
        nearest = slice(max(0, middle - _NEAREST_CLIPS), middle + _NEAREST_CLIPS)
        words = frozenset(split_words(clip.text))
        similar = [
            scored
            for scored, its_words in zip(
                self._by_duration[nearest], self._words[nearest], strict=True
            )
            if len(words & its_words) >= _MIN_SHARED_WORDS * max(len(words), len(its_words))
        ]
        similar.sort(key=length_gap)
        namesake = self._by_name.get(_name(clip))
        if namesake:
            similar.insert(0, namesake)
        return [scored for scored in similar if length_gap(scored) <= _COPY_SECONDS]


def _peak_correlation(first: Samples, second: Samples) -> float:
    """Return the normalised cross-correlation of two waveforms at its best lag, from 0 to 1."""
    first = first - first.mean()
    second = second - second.mean()
    size = 1 << (len(first) + len(second)).bit_length()
    products = np.fft.irfft(np.fft.rfft(first, size) * np.fft.rfft(second, size).conj())
    scale = np.linalg.norm(first) * np.linalg.norm(second)
    return float(np.abs(products).max() / scale) if scale else 0.0


def _duration(clip: Utterance) -> float:
    return clip.duration


def _name(clip: Utterance) -> str:
    """Return a clip's id without the folders that some layouts put before it."""
    return posixpath.basename(clip.id)


def _fold(speaker: str) -> str:
    """Return a speaker's name without differences of case, spacing and Unicode form."""
    return " ".join(unicodedata.normalize("NFC", speaker).casefold().split())


def _possible_speakers(clip: Utterance) -> list[str]:
    """Return the clip's speaker or, if that is unknown, its folders and its file name's start."""
    if clip.speaker:
        return [clip.speaker]
    *folders, file_name = clip.audio_filepath.split("/")
    start, *rest = re.split("[-_]", file_name, maxsplit=1)
    return [*folders, start] if rest else folders
