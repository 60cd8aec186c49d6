"""Pseudo-labelling: cutting recordings at their pauses, and transcribing and scoring each clip.

A label has two signs of doubt. One is the model's confidence. The other is whether the model gives
the same text for the clip played slower, which is tried only for the least confident clips.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from asrlab.audio.loading import Samples, load_audio, resample, stream_audio
from asrlab.core.errors import AsrlabError
from asrlab.data.clip_checks import MIN_CLIP_SECONDS, measure_clip
from asrlab.data.labels import Label
from asrlab.data.manifest import Utterance
from asrlab.data.mixing import LabelConfig
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.engine import Engine
from asrlab.runtime.recognizer import load_engine
from asrlab.runtime.recordings import CountedBlocks, transcribe_recordings
from asrlab.runtime.transcript import Transcript
from asrlab.runtime.windows import split_into_windows
from asrlab.search.base import reads_phones
from asrlab.search.config import DecodingConfig

_RECHECK_SPEED = 0.9
_DECIMALS = 3  # of times and confidences


def load_labeller(model: str | Path, device: str, language: str | None) -> Engine:
    """Load a model with its own first search, and refuse one that does not give words."""
    engine = load_engine(model, device, None, language=language)
    if engine.acoustic.gives_only_phones and not reads_phones(engine.name):
        raise AsrlabError("it gives phones, and labels must be words; use a bundle with a lexicon")
    return engine


def label_recordings(
    engine: Engine, root: Path, recordings: Sequence[Utterance], config: LabelConfig
) -> list[Label]:
    """Return the labels of `recordings`, whose paths are relative to `root`.

    A recording without speech gives one label with no text, and an unreadable one its `fault`.
    """
    clips: list[Label] = []
    without_clips: list[Label] = []

    def waveforms() -> Iterator[Samples]:
        for recording in recordings:
            for label, samples in _cut(engine.acoustic, root, recording, config.clip_seconds):
                if samples is None:
                    without_clips.append(label)
                else:
                    clips.append(label)
                    yield samples

    transcripts = _transcribe(engine, waveforms())
    labels = [
        replace(clip, text=transcript.text, confidence=_confidence(transcript))
        for clip, transcript in zip(clips, transcripts, strict=True)
    ]
    labels = _recheck(engine, root, labels, config.recheck_share)
    return [_measure(root, label) for label in labels] + without_clips


def _cut(
    acoustic: AcousticModel, root: Path, recording: Utterance, clip_seconds: float
) -> Iterator[tuple[Label, Samples | None]]:
    """Yield each clip of a recording with its waveform, or else one label that says why not."""
    rate = acoustic.rate
    path = root / recording.audio_filepath
    whole = Label(
        recording.id,
        recording.audio_filepath,
        recording.speaker,
        recording.offset,
        channel=recording.channel,
    )
    start, seconds, channel = recording.extent
    if seconds == math.inf:
        seconds = None
    blocks = CountedBlocks(stream_audio(path, rate, start, seconds, channel))
    pieces = split_into_windows(blocks, rate, clip_seconds, acoustic.config.vad)
    clip_count = 0
    digest = None
    try:
        for first_sample, samples in pieces:
            duration = round(len(samples) / rate, _DECIMALS)
            if duration < MIN_CLIP_SECONDS:
                continue
            clip_count += 1
            if len(samples) == blocks.samples:
                yield replace(whole, duration=duration), samples
                continue
            if clip_count == 1:
                digest = _digest_if_short(root, recording)
            offset = round(start + first_sample / rate, _DECIMALS)
            clip_id = f"{recording.id}-{round(offset * 1000):08}"
            clip = replace(whole, id=clip_id, offset=offset, duration=duration)
            yield replace(clip, recording_digest=digest), samples
    except AsrlabError as error:
        yield replace(whole, fault=str(error).removeprefix(f"{path}: ")), None
        return
    if not clip_count:
        yield replace(whole, duration=round(blocks.samples / rate, _DECIMALS)), None


def _measure(root: Path, label: Label) -> Label:
    """Add the exact duration and the digest that a manifest needs, or else a fault."""
    measured = measure_clip(root, label.utterance())
    if measured.fault:
        return replace(label, fault=measured.fault)
    return replace(label, duration=measured.clip.duration, audio_digest=measured.clip.audio_digest)


def _digest_if_short(root: Path, recording: Utterance) -> str | None:
    """Return the digest that a manifest would give the recording, if it could be one clip."""
    return measure_clip(root, recording).clip.audio_digest or None


def _transcribe(engine: Engine, waveforms: Iterable[Samples]) -> list[Transcript]:
    """Transcribe each waveform, in batches."""
    transcripts = []
    for result in transcribe_recordings(engine, ([clip] for clip in waveforms), DecodingConfig()):
        if isinstance(result, AsrlabError):
            raise result
        transcripts.append(result)
    return transcripts


def _confidence(transcript: Transcript) -> float | None:
    """Return the mean confidence of the words, or None if there are none or they have none."""
    if not transcript.words:
        return None
    return round(fmean(word.confidence for word in transcript.words), _DECIMALS)


def _recheck(engine: Engine, root: Path, labels: list[Label], share: float) -> list[Label]:
    """Give a `second_text` to the least confident `share` of the labels that have a text.

    Without a confidence to choose by, all are rechecked, unless `share` is 0.
    """
    rows = [row for row, label in enumerate(labels) if label.text]
    rows.sort(key=lambda row: labels[row].confidence or 0)
    unscored_count = sum(labels[row].confidence is None for row in rows)
    count = max(math.ceil(share * len(rows)), unscored_count) if share else 0
    chosen = sorted(rows[:count])  # so that files are read in order
    slowed = (_load_slower(root, labels[row], engine.acoustic.rate) for row in chosen)
    rechecked = list(labels)
    for row, transcript in zip(chosen, _transcribe(engine, slowed), strict=True):
        rechecked[row] = replace(labels[row], second_text=transcript.text)
    return rechecked


def _load_slower(root: Path, label: Label, rate: int) -> Samples:
    """Return a label's clip as a waveform at `rate` Hz, played at `_RECHECK_SPEED`."""
    seconds = None if label.offset is None else label.duration
    path = root / label.audio_filepath
    samples = load_audio(path, rate, label.offset or 0, seconds, label.channel)
    return resample(samples, rate, round(rate / _RECHECK_SPEED))
