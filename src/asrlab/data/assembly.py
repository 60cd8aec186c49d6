"""Building checked train, dev and test sets from the clips that a corpus lists.

Every clip is decoded once. Each ends up in a set, or among the rejected clips with a reason.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from asrlab.core.errors import AsrlabError
from asrlab.core.threads import map_in_threads
from asrlab.data.clip_checks import MeasuredClip, describe_flaws, find_doubt, measure_clip, reject
from asrlab.data.manifest import MAX_CLIP_SECONDS, SPLITS, Rejected, Utterance
from asrlab.data.splits import SetsConfig, Splitter, map_subsets
from asrlab.data.subsets import standard_set
from asrlab.text.normalize import TextConfig, find_tags, normalize
from asrlab.text.written import written_form

CLIPS_PER_TASK = 64  # that a thread decodes at a time
_MAX_OVERLAP_SECONDS = 0.1  # that a training clip may share with a scored clip

# Returns (a clip's set, ""), or (None, the reason why the clip is in no set).
_AssignSet = Callable[[Utterance], tuple[str | None, str]]


@dataclass
class Assembly:
    """A checked corpus: the clips of each set, and everything that was left out."""

    sets: dict[str, list[Utterance]]  # by set name, each sorted by utterance id
    rejected: list[Rejected] = field(default_factory=list)
    # Scored clips whose transcript may not fit their audio. They stay in their sets.
    doubtful: list[Rejected] = field(default_factory=list)
    rates: Counter[int] = field(default_factory=Counter)  # clips by their file's sample rate
    audio_flaws: list[str] = field(default_factory=list)  # sentences about clips that are kept
    problem: str | None = None  # why the pipeline cannot go on


def assemble(
    root: Path,
    items: Iterable[Utterance | Rejected],
    text: TextConfig,
    config: SetsConfig,
    frozen: Mapping[str, Collection[str]],
    threads: int,
) -> Assembly:
    """Check every clip of a corpus, normalise its transcript, and put it in its set.

    A corpus that cannot be trained on gives a result with a `problem`, not an error, so that the
    caller can still show what was rejected. One that has only scored sets is no problem here: its
    training set is empty, and dev or test may be.

    Args:
        root: The folder that the audio paths are relative to.
        items: What the corpus's importer read.
        text: How to normalise transcripts.
        config: The `sets` params.
        frozen: The utterance ids that `sets.dev_file` and `sets.test_file` list, by set.
        threads: How many threads decode audio.
    """
    corpus = Assembly(sets={name: [] for name in ("train", *config.scored)})
    clips, corpus_sets = _select_subsets(list(items), config, corpus.rejected)
    measure = partial(measure_clip, root)
    measured = list(map_in_threads(measure, clips, threads, "checking audio", CLIPS_PER_TASK))
    del clips  # a corpus can have a million, and `measured` holds copies

    is_only_scored = bool(measured) and all(entry.clip.split != "train" for entry in measured)
    if is_only_scored:  # there is nothing to hold a missing dev or test set out of
        corpus_sets |= set(SPLITS)

    assign_set: _AssignSet
    try:
        usable = [entry.clip for entry in measured if not entry.fault]
        assign_set = Splitter(usable, corpus_sets, frozen, config).assign
    except AsrlabError as error:
        corpus.problem = str(error)
        assign_set = _keep_set
    del usable

    _reject_absent_frozen_ids(frozen, measured, corpus)
    rate_of_digest = {entry.clip.audio_digest: entry.sample_rate for entry in measured}
    corpus.audio_flaws = describe_flaws(measured)
    _fill_sets(measured, assign_set, text, corpus)
    drop_duplicates(corpus)
    _drop_overlaps(corpus)

    for kept in corpus.sets.values():
        corpus.rates.update(rate_of_digest[clip.audio_digest] for clip in kept)
    for records in (corpus.rejected, corpus.doubtful):
        records.sort(key=lambda record: (record.id, record.reason))
    corpus.problem = _too_many_faults(corpus, config) or corpus.problem
    if not is_only_scored or not any(corpus.sets.values()):
        corpus.problem = corpus.problem or _empty_set(corpus)
    return corpus


def _select_subsets(
    items: list[Utterance | Rejected], config: SetsConfig, rejected: list[Rejected]
) -> tuple[list[Utterance], set[str]]:
    """Return the clips of the subsets in use, and the names of the sets that those provide.

    Each clip's `split` changes from its subset to its set. All other items go to `rejected`.
    """
    subsets = {item.split for item in items if item.split}
    set_of_subset = map_subsets(subsets, config)
    clips = []
    for item in items:
        if item.split not in set_of_subset:
            reason = f"`sets` does not use its subset, {item.split}"
            # An unknown name may be a typing error, unless the user chose the training subsets.
            is_deliberate = bool(standard_set(item.split) or config.train)
            rejected.append(Rejected(item.id, reason, item.audio_filepath, spare=is_deliberate))
        elif isinstance(item, Utterance):
            clips.append(replace(item, split=set_of_subset[item.split]))
        elif item.split:
            rejected.append(replace(item, split=set_of_subset[item.split]))
        else:
            rejected.append(item)
    return clips, set(set_of_subset.values())


def _keep_set(clip: Utterance) -> tuple[str | None, str]:
    """Leave a clip in the set of its subset, for a corpus that is too small to split."""
    return clip.split, ""


def _reject_absent_frozen_ids(
    frozen: Mapping[str, Collection[str]], measured: list[MeasuredClip], corpus: Assembly
) -> None:
    """Record a fault for each id that a frozen set lists and the corpus no longer has."""
    for set_name, ids in frozen.items():
        absent = set(ids)
        absent.difference_update(entry.clip.id for entry in measured)
        absent.difference_update(record.id for record in corpus.rejected)
        reason = f"sets.{set_name}_file lists it, but the corpus does not"
        for utterance_id in absent:
            corpus.rejected.append(Rejected(utterance_id, reason, split=set_name))


def _fill_sets(
    measured: list[MeasuredClip], assign_set: _AssignSet, text: TextConfig, corpus: Assembly
) -> None:
    """Move each measured clip to its set or to the rejected clips, in order.

    `measured` is emptied on the way, so that a large corpus is not in memory twice.
    """
    measured.reverse()
    while measured:
        entry = measured.pop()
        set_name, reason = assign_set(entry.clip)
        clip = replace(entry.clip, split=set_name)
        if not set_name:
            corpus.rejected.append(reject(clip, reason, spare=True))
            continue
        if entry.fault:
            corpus.rejected.append(reject(clip, entry.fault))
            continue

        tags = find_tags(clip.text, text)
        normalized = normalize(clip.text, text)
        clip = replace(clip, text=normalized, written=written_form(clip.text, normalized, text))
        doubt = find_doubt(clip, tags, entry)
        if doubt and set_name == "train":
            corpus.rejected.append(doubt)
            continue
        if doubt:  # it is still scored, since leaving it out would flatter the model
            corpus.doubtful.append(doubt)
        corpus.sets[set_name].append(clip)


def drop_duplicates(corpus: Assembly) -> None:
    """Reject repeated audio in any sets, and repeated ids within a set, and sort each set by id.

    Where clips have the same audio, test keeps its copy before further scored sets, dev and train.
    """
    further_sets = [name for name in corpus.sets if name not in SPLITS]
    kept_by_digest: dict[str, Utterance] = {}
    for set_name in ("test", *further_sets, "dev", "train"):
        kept_by_id: dict[str, Utterance] = {}
        for clip in sorted(corpus.sets[set_name], key=lambda clip: clip.id):
            original = kept_by_digest.get(clip.audio_digest)
            if original:
                reason = f"the same audio as {original.split} clip {original.id}"
                corpus.rejected.append(reject(clip, reason))
            elif clip.id in kept_by_id:
                corpus.rejected.append(reject(clip, "another clip has the same id"))
            else:
                kept_by_digest[clip.audio_digest] = clip
                kept_by_id[clip.id] = clip
        corpus.sets[set_name] = list(kept_by_id.values())


def _drop_overlaps(corpus: Assembly) -> None:
    """Reject training clips that share audio with a scored clip, as when speakers talk at once."""
    scored_by_file: dict[str, list[Utterance]] = {}
    for set_name, clips in corpus.sets.items():
        if set_name != "train":
            for clip in clips:
                scored_by_file.setdefault(clip.audio_filepath, []).append(clip)

    for clips in scored_by_file.values():
        clips.sort(key=_start)

    kept = []
    for clip in corpus.sets["train"]:
        scored_clips = scored_by_file.get(clip.audio_filepath, [])
        first = bisect_left(scored_clips, _start(clip) - MAX_CLIP_SECONDS, key=_start)
        last = bisect_left(scored_clips, _start(clip) + clip.duration, key=_start)
        nearby = scored_clips[first:last]
        overlapped = next((scored for scored in nearby if _overlap(clip, scored)), None)
        if overlapped:
            reason = f"it overlaps {overlapped.split} clip {overlapped.id}"
            corpus.rejected.append(reject(clip, reason, spare=True))
        else:
            kept.append(clip)
    corpus.sets["train"] = kept


def _start(clip: Utterance) -> float:
    return clip.offset or 0.0


def _overlap(first: Utterance, second: Utterance) -> bool:
    """Tell whether two clips of one file share too much time on a common channel."""
    first_start = first.offset or 0
    second_start = second.offset or 0
    shared_end = min(first_start + first.duration, second_start + second.duration)
    shared_seconds = shared_end - max(first_start, second_start)
    one_is_downmix = first.channel is None or second.channel is None
    shares_channel = one_is_downmix or first.channel == second.channel
    return shares_channel and shared_seconds > _MAX_OVERLAP_SECONDS


def _too_many_faults(corpus: Assembly, config: SetsConfig) -> str | None:
    """Return a message if more clips are faulty than `sets.max_rejected` allows."""
    faulty = [record for record in corpus.rejected if not record.spare]
    total = len(faulty) + sum(len(clips) for clips in corpus.sets.values())
    if len(faulty) <= config.max_rejected * total:
        return None
    return (
        f"{len(faulty):,} of {total:,} clips are faulty, more than sets.max_rejected allows "
        f"({config.max_rejected:.0%}). The first is {faulty[0].id}: {faulty[0].reason}"
    )


def _empty_set(corpus: Assembly) -> str | None:
    """Return a message if a set has no clips."""
    for set_name, clips in corpus.sets.items():
        if not clips:
            return f"the {set_name} set has no usable clip"
    return None
