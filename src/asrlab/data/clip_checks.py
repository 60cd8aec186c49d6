"""Checks on a single clip: that its audio decodes, and that its transcript can fit the audio."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from asrlab.audio.files import Flaw
from asrlab.audio.loading import decode_audio
from asrlab.core.errors import AsrlabError
from asrlab.data.clips import audio_digest
from asrlab.data.manifest import MAX_CLIP_SECONDS, Rejected, Utterance

MIN_CLIP_SECONDS = 0.05
MAX_TEXT_CHARACTERS = 20_000

_MAX_OVERRUN_SECONDS = 0.5  # how far a segment may end past the end of its file
_DURATION_DECIMALS = 5
_CLIPS_NAMED = 5  # for each kind of flaw
_MAX_CHARACTERS_PER_SECOND = 40  # fast speech has about 25
_EXTRA_CHARACTERS = 10  # allowed on top of that rate, for very short clips
_MAX_SECONDS_PER_CHARACTER = 10
# A tag that starts with one of these, such as [inaudible 0:12], stands for untranscribed speech.
_UNTRANSCRIBED_TAGS = ("inaudible", "unintelligible", "indistinct", "crosstalk", "foreign", "unk")


class MeasuredClip(NamedTuple):
    """What decoding a clip showed."""

    clip: Utterance  # with its true duration and its digest, unless there is a fault
    fault: str = ""  # why the clip cannot be used; empty if it can
    sample_rate: int = 0  # of the clip's file, in Hz
    is_silent: bool = False  # all samples are equal
    flaws: tuple[Flaw, ...] = ()  # of its file, which could still be read


def measure_clip(root: Path, clip: Utterance, max_seconds: int = MAX_CLIP_SECONDS) -> MeasuredClip:
    """Decode a clip of the corpus at `root`, and measure and digest its samples.

    The duration comes from the samples, since a file's header can be wrong.
    """
    path = clip.audio_path(root)
    is_segment = clip.offset is not None
    seconds_to_decode: float = max_seconds + 1  # enough to show that a clip is too long
    if is_segment:
        seconds_to_decode = min(seconds_to_decode, clip.duration)
    flaws: list[Flaw] = []
    try:
        samples, rate = decode_audio(path, clip.offset or 0, seconds_to_decode, clip.channel, flaws)
    except AsrlabError as error:
        fault = str(error).removeprefix(f"{path}: ")
        if fault == "no such file":
            fault += f": {clip.audio_filepath}"
        return MeasuredClip(clip, fault)

    seconds = len(samples) / rate
    fault = _length_fault(clip, seconds, max_seconds)
    if fault:
        return MeasuredClip(clip, fault)
    duration = round(seconds, _DURATION_DECIMALS)
    clip = replace(clip, duration=duration, audio_digest=audio_digest(samples, rate))
    is_silent = bool(samples.min() == samples.max())
    return MeasuredClip(clip, sample_rate=rate, is_silent=is_silent, flaws=tuple(flaws))


class FlawTally:
    """Counts the clips with each kind of flaw that leaves them usable."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._first_ids: dict[str, list[str]] = {}  # by kind: the few that sort first, quoted

    def add(self, entry: MeasuredClip) -> None:
        for flaw in entry.flaws:
            if not flaw.loses_speech:  # `find_doubt` names the others
                kind = flaw.text.partition(":")[0]
                self._counts[kind] += 1
                ids = [*self._first_ids.get(kind, []), repr(entry.clip.id)]
                self._first_ids[kind] = sorted(ids)[:_CLIPS_NAMED]

    def describe(self) -> list[str]:
        """Return a sentence for each kind of flaw, which names the first few clips."""
        sentences = []
        for kind, count in sorted(self._counts.items()):
            named = ", ".join(self._first_ids[kind])
            if count > _CLIPS_NAMED:
                named += f" and {count - _CLIPS_NAMED} more"
            sentences.append(f"The audio of {count:,} of the clips {kind}: {named}.")
        return sentences


def _length_fault(clip: Utterance, seconds: float, max_seconds: int) -> str:
    """Say what is wrong with the length of a clip that decoded to `seconds`; "" if nothing is."""
    is_segment = clip.offset is not None
    if is_segment:
        was_decoded_in_full = clip.duration <= max_seconds + 1
        falls_short = seconds + _MAX_OVERRUN_SECONDS < clip.duration
        if seconds == 0 or (was_decoded_in_full and falls_short):
            return "the segment goes past the end of its file"
    if not MIN_CLIP_SECONDS <= seconds <= max_seconds:
        fault = f"the audio is not between {MIN_CLIP_SECONDS} and {max_seconds} s long"
        if seconds > max_seconds and not is_segment:
            fault += "; give it times, or set corpora.custom.aligner"
        return fault
    if len(clip.text) > MAX_TEXT_CHARACTERS:
        return f"the transcript is over {MAX_TEXT_CHARACTERS:,} characters long"
    return ""


def reject(clip: Utterance, reason: str, spare: bool = False) -> Rejected:
    """Return the record that leaves `clip` out. `spare` means by a rule, and not for a fault."""
    return Rejected(clip.id, reason, clip.audio_filepath, clip.split, spare)


def find_doubt(clip: Utterance, tags: Sequence[str], audio: MeasuredClip) -> Rejected | None:
    """Return a reason to doubt that the transcript is what the audio says, or None.

    `clip.text` is normalised, and `tags` are the bracketed tags, such as `[laughs]`, that the
    transcript had before.
    """
    for tag in tags:
        if tag[1:].lower().startswith(_UNTRANSCRIBED_TAGS):
            return reject(clip, f"it has speech that is not written down: {tag}", spare=True)
    if tags and not clip.text:
        return reject(clip, "the transcript has only tags", spare=True)
    for flaw in audio.flaws:
        if flaw.loses_speech:
            return reject(clip, f"the audio {flaw.text}")
    if audio.is_silent:
        return reject(clip, "the audio is silent")
    if not clip.text:
        return reject(clip, "the transcript is empty")
    characters = len(clip.text)
    if characters > _MAX_CHARACTERS_PER_SECOND * clip.duration + _EXTRA_CHARACTERS:
        return reject(clip, "the transcript does not match the audio: it is too long")
    if characters * _MAX_SECONDS_PER_CHARACTER < clip.duration:
        return reject(clip, "the transcript does not match the audio: it is too short")
    return None
