"""Corpus to manifests: decode every clip once, and give a reason for each one left out."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from asrlab.audio.loading import decode_audio
from asrlab.core import registry
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.files import digest_bytes
from asrlab.data.manifest import (
    MAX_CLIP_SECONDS,
    SPLITS,
    Rejected,
    Utterance,
    hours,
    write_manifest,
    write_rejected,
)
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.text.normalize import TextConfig, normalize

MIN_CLIP_SECONDS = 0.05


def run(job: Job) -> None:
    name = job.param("corpus")
    corpus = registry.load("corpora", name)
    found = corpus.read(job.corpus_root, job.settings(f"corpora.{name}", corpus.Config))
    inspect = partial(_inspect, job.corpus_root, job.settings("text", TextConfig))
    with ThreadPoolExecutor(job.runtime.thread_count()) as pool:
        items = list(pool.map(inspect, found))
    items = sorted(_without_repeats(items), key=lambda item: item.id)
    rejected = [item for item in items if isinstance(item, Rejected)]
    write_rejected(paths.REJECTED, rejected)
    for split, count in Counter(item.split or "other" for item in rejected).items():
        log.warning("%d %s clips are left out; %s gives the reasons", count, split, paths.REJECTED)
    for split in SPLITS:
        clips = [item for item in items if isinstance(item, Utterance) and item.split == split]
        if not clips:
            example = next((f" ({r.id}: {r.reason})" for r in rejected if r.split == split), "")
            raise AsrlabError(f"{job.corpus_root}: the {split} set has no usable clip{example}")
        write_manifest(paths.manifest(split), clips)
        speakers = len({clip.speaker for clip in clips})
        log.info("%s: %d clips, %.2f hours, %d speakers", split, len(clips), hours(clips), speakers)


def _reject(clip: Utterance, reason: str) -> Rejected:
    return Rejected(clip.id, reason, clip.audio_filepath, clip.split)


def _inspect(root: Path, text: TextConfig, clip: Utterance | Rejected) -> Utterance | Rejected:
    """Measure and digest the decoded samples, since headers can be wrong and tags do not matter."""
    if isinstance(clip, Rejected):
        return clip
    path = root / clip.audio_filepath
    seconds = MAX_CLIP_SECONDS + 1 if clip.offset is None else clip.duration
    try:
        samples, rate = decode_audio(path, clip.offset or 0.0, seconds, clip.channel)
    except AsrlabError as error:
        return _reject(clip, str(error).removeprefix(f"{path}: "))
    if not MIN_CLIP_SECONDS <= len(samples) / rate <= MAX_CLIP_SECONDS:
        return _reject(
            clip, f"the audio is not between {MIN_CLIP_SECONDS} and {MAX_CLIP_SECONDS} s long"
        )
    normalized = normalize(clip.text, text)
    # In dev and test these stay: what the model makes of them counts as errors.
    if clip.split == "train" and not normalized:
        return _reject(clip, "the transcript is empty")
    if clip.split == "train" and not samples.any():
        return _reject(clip, "the audio is silent")
    digest = digest_bytes(f"{rate}:".encode() + samples.tobytes())
    return replace(
        clip, text=normalized, duration=round(len(samples) / rate, 5), audio_digest=digest
    )


def _without_repeats(items: list[Utterance | Rejected]) -> Iterator[Utterance | Rejected]:
    """An id may occur once, and a recording in one set only. Test wins over dev, dev over train."""
    ids: set[str] = set()
    recordings: dict[str, Utterance] = {}
    for item in sorted(items, key=lambda item: -SPLITS.index(item.split or "train")):
        if isinstance(item, Rejected):
            yield item
        elif item.id in ids:
            yield _reject(item, "another clip has the same id")
        elif (first := recordings.setdefault(item.audio_digest, item)).split != item.split:
            yield _reject(item, f"the same audio as {first.split} clip {first.id}")
        else:
            ids.add(item.id)
            yield item
