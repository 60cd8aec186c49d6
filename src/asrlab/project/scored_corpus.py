"""Checking a corpus that is only scored, so that none of it is held out or trained on."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

from asrlab.core.threads import map_in_threads
from asrlab.data.assembly import CLIPS_PER_TASK, Assembly, drop_duplicates
from asrlab.data.clip_checks import find_doubt, measure_clip, reject
from asrlab.data.manifest import SPLITS, Rejected, Utterance
from asrlab.data.subsets import standard_set
from asrlab.scoring.evaluation import ALL_CLIPS
from asrlab.text.normalize import TextConfig, find_tags, normalize

# Decoding cuts a recording into pieces, so it may be longer than a training clip.
MAX_RECORDING_SECONDS = 1800


def assemble_for_scoring(
    root: Path, items: Iterable[Utterance | Rejected], threads: int
) -> Assembly:
    """Check every clip of a corpus, and keep its transcript as it is written.

    A clip's set is the standard one that its subset is named after, or else `ALL_CLIPS`.
    """
    corpus = Assembly(sets={name: [] for name in (*SPLITS, ALL_CLIPS)})
    clips = []
    for item in items:
        if isinstance(item, Rejected):
            corpus.rejected.append(item)
        else:
            clips.append(replace(item, split=standard_set(item.split) or ALL_CLIPS))
    measure = partial(measure_clip, root, max_seconds=MAX_RECORDING_SECONDS)
    text = TextConfig()
    for entry in map_in_threads(measure, clips, threads, "checking audio", CLIPS_PER_TASK):
        clip = entry.clip
        if entry.fault:
            corpus.rejected.append(reject(clip, entry.fault))
            continue
        normalized = replace(clip, text=normalize(clip.text, text))
        doubt = find_doubt(normalized, find_tags(clip.text, text), entry)
        if doubt:
            corpus.doubtful.append(doubt)
        corpus.sets[clip.split or ALL_CLIPS].append(clip)
    drop_duplicates(corpus)
    return corpus


def all_clips(corpus: Assembly) -> list[Utterance]:
    """Return the clips of all sets. An id that several sets use gets its set's name in front."""
    clips = [clip for members in corpus.sets.values() for clip in members]
    uses = Counter(clip.id for clip in clips)
    return [
        replace(clip, id=f"{clip.split}/{clip.id}") if uses[clip.id] > 1 else clip for clip in clips
    ]
