"""From what a corpus lists to checked sets. Every clip is decoded once, and none is lost."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from asrlab.audio.loading import decode_audio
from asrlab.core.errors import AsrlabError
from asrlab.core.files import digest_bytes
from asrlab.core.progress import map_in_threads
from asrlab.data.manifest import MAX_CLIP_SECONDS, Rejected, Utterance
from asrlab.data.splits import SetsConfig, Splitter, map_subsets, role_of
from asrlab.text.normalize import TextConfig, find_tags, normalize

MIN_CLIP_SECONDS = 0.05
MAX_TEXT_CHARACTERS = 20_000
_MAX_OVERRUN_SECONDS = 0.5  # of a segment past the end of its file
_MAX_CHARACTERS_PER_SECOND = 40  # fast speech has about 25
_MAX_SECONDS_PER_CHARACTER = 10
_UNWRITTEN_SPEECH = ("inaudible", "unintelligible", "indistinct", "crosstalk", "foreign", "unk")


class _Measured(NamedTuple):
    clip: Utterance
    problem: str = ""
    rate: int = 0
    silent: bool = False


@dataclass
class Assembly:
    sets: dict[str, list[Utterance]]
    rejected: list[Rejected] = field(default_factory=list)
    doubtful: list[Rejected] = field(default_factory=list)  # kept, since they are scored
    rates: Counter[int] = field(default_factory=Counter)  # clips by their file's sample rate
    problem: str | None = None  # why the pipeline cannot go on


def assemble(
    root: Path,
    items: Iterable[Utterance | Rejected],
    text: TextConfig,
    config: SetsConfig,
    frozen: Mapping[str, Collection[str]],
    threads: int,
) -> Assembly:
    result = Assembly({name: [] for name in ("train", *config.scored)})
    clips, given = _select(list(items), config, result.rejected)
    measured = list(map_in_threads(partial(_measure, root), clips, threads, "checking audio", 64))
    clips.clear()
    try:
        place = Splitter([m.clip for m in measured if not m.problem], given, frozen, config).place
    except AsrlabError as error:
        result.problem = str(error)
        place = lambda clip: (clip.split, "")  # noqa: E731
    for name, ids in frozen.items():
        absent = {*ids} - {m.clip.id for m in measured} - {item.id for item in result.rejected}
        reason = f"sets.{name}_file lists it, but the corpus does not"
        result.rejected += [Rejected(key, reason, None, name) for key in absent]
    rates = {}
    measured.reverse()
    while measured:  # used up as it goes, since a corpus can have a million clips
        found = measured.pop()
        target, reason = place(found.clip)
        clip = replace(found.clip, split=target)
        if not target:
            result.rejected.append(_reject(clip, reason, spare=True))
        else:
            _admit(clip, found, text, result)
            rates[clip.audio_digest] = found.rate
    _drop_repeats(result)
    _drop_overlaps(result)
    result.rates.update(rates[c.audio_digest] for kept in result.sets.values() for c in kept)
    for listed in (result.rejected, result.doubtful):
        listed.sort(key=lambda item: (item.id, item.reason))
    result.problem = _too_many_faults(result, config) or result.problem or _empty_set(result)
    return result


def _select(
    items: list[Utterance | Rejected], config: SetsConfig, rejected: list[Rejected]
) -> tuple[list[Utterance], set[str]]:
    """The clips of the subsets in use, under the name of their set; and the sets given."""
    subsets = {item.split for item in items if item.split}
    sets, clips = map_subsets(subsets, config), []
    for item in items:
        if item.split not in sets:
            reason = f"`sets` does not use its subset, {item.split}"
            meant = bool(role_of(item.split) or config.train)  # or else it may be a slip
            rejected.append(Rejected(item.id, reason, item.audio_filepath, spare=meant))
        elif isinstance(item, Rejected):
            rejected.append(replace(item, split=item.split and sets[item.split]))
        else:
            clips.append(replace(item, split=sets[item.split]))
    return clips, set(sets.values())


def _measure(root: Path, clip: Utterance) -> _Measured:
    """Measure and digest the decoded samples, since headers can be wrong and tags do not matter."""
    path, whole = root / clip.audio_filepath, clip.offset is None
    asked = min(MAX_CLIP_SECONDS + 1, math.inf if whole else clip.duration)
    try:
        samples, rate = decode_audio(path, clip.offset or 0.0, asked, clip.channel)
    except AsrlabError as error:
        return _Measured(clip, str(error).removeprefix(f"{path}: "))
    seconds = len(samples) / rate
    if not whole and (not seconds or seconds + _MAX_OVERRUN_SECONDS < asked == clip.duration):
        return _Measured(clip, "the segment goes past the end of its file")
    if not MIN_CLIP_SECONDS <= seconds <= MAX_CLIP_SECONDS:
        problem = f"the audio is not between {MIN_CLIP_SECONDS} and {MAX_CLIP_SECONDS} s long"
        hint = "; give it times, or set corpora.custom.aligner" * (whole and seconds > 1)
        return _Measured(clip, problem + hint)
    if len(clip.text) > MAX_TEXT_CHARACTERS:
        return _Measured(clip, f"the transcript is over {MAX_TEXT_CHARACTERS:,} characters long")
    digest = digest_bytes(f"{rate}:".encode() + samples.tobytes())
    clip = replace(clip, duration=round(seconds, 5), audio_digest=digest)
    return _Measured(clip, "", rate, samples.min() == samples.max())


def _reject(clip: Utterance, reason: str, spare: bool = False) -> Rejected:
    return Rejected(clip.id, reason, clip.audio_filepath, clip.split, spare)


def _admit(clip: Utterance, found: _Measured, config: TextConfig, result: Assembly) -> None:
    """A doubtful clip is not trained on, but is scored: leaving it out would flatter the model."""
    if found.problem:
        result.rejected.append(_reject(clip, found.problem))
        return
    tags, clip = find_tags(clip.text, config), replace(clip, text=normalize(clip.text, config))
    doubt = None
    if tag := next((t for t in tags if t[1:].lower().startswith(_UNWRITTEN_SPEECH)), None):
        doubt = _reject(clip, f"it has speech that is not written down: {tag}", spare=True)
    elif tags and not clip.text:
        doubt = _reject(clip, "the transcript has only tags", spare=True)
    elif reason := "the audio is silent" if found.silent else _mismatch(clip):
        doubt = _reject(clip, reason)
    if doubt:
        (result.rejected if clip.split == "train" else result.doubtful).append(doubt)
    if not doubt or clip.split != "train":
        result.sets[clip.split or ""].append(clip)


def _mismatch(clip: Utterance) -> str:
    if not clip.text:
        return "the transcript is empty"
    if len(clip.text) > _MAX_CHARACTERS_PER_SECOND * clip.duration + 10:
        return "the transcript does not match the audio: it is too long"
    if len(clip.text) * _MAX_SECONDS_PER_CHARACTER < clip.duration:
        return "the transcript does not match the audio: it is too short"
    return ""


def _drop_repeats(result: Assembly) -> None:
    """An id and a recording may occur once. Test wins over further sets, and those over dev."""
    ids: dict[str, str] = {}
    recordings: dict[str, Utterance] = {}
    further = [name for name in result.sets if name not in ("train", "dev", "test")]
    for name in ("test", *further, "dev", "train"):
        kept = []
        for clip in sorted(result.sets[name], key=lambda clip: clip.id):
            first = recordings.setdefault(clip.audio_digest, clip)
            if first is not clip:
                reason = f"the same audio as {first.split} clip {first.id}"
                result.rejected.append(_reject(clip, reason))
            elif ids.get(clip.id) == name:
                del recordings[clip.audio_digest]
                result.rejected.append(_reject(clip, "another clip has the same id"))
            else:
                ids[clip.id] = name
                kept.append(clip)
        result.sets[name] = kept


def _drop_overlaps(result: Assembly) -> None:
    """Training must not hear part of a scored clip, as when two speakers talk at once."""
    scored: dict[str, list[Utterance]] = {}
    for clip in (c for name, clips in result.sets.items() if name != "train" for c in clips):
        scored.setdefault(clip.audio_filepath, []).append(clip)

    def overlap(a: Utterance, b: Utterance) -> bool:
        end = min((clip.offset or 0) + clip.duration for clip in (a, b))
        shared = end - max(a.offset or 0, b.offset or 0)
        return shared > 0.1 and (a.channel == b.channel or None in (a.channel, b.channel))

    kept = []
    for clip in result.sets["train"]:
        same_file = scored.get(clip.audio_filepath, ())
        if other := next((c for c in same_file if overlap(clip, c)), None):
            reason = f"it overlaps {other.split} clip {other.id}"
            result.rejected.append(_reject(clip, reason, spare=True))
        else:
            kept.append(clip)
    result.sets["train"] = kept


def _too_many_faults(result: Assembly, config: SetsConfig) -> str | None:
    faulty = [item for item in result.rejected if not item.spare]
    total = len(faulty) + sum(map(len, result.sets.values()))
    if len(faulty) <= config.max_rejected * total:
        return None
    return (
        f"{len(faulty):,} of {total:,} clips are faulty, more than sets.max_rejected allows "
        f"({config.max_rejected:.0%}). The first is {faulty[0].id}: {faulty[0].reason}"
    )


def _empty_set(result: Assembly) -> str | None:
    empty = next((name for name, clips in result.sets.items() if not clips), None)
    return empty and f"the {empty} set has no usable clip"
