"""Building checked train, dev and test sets from the clips that a corpus lists.

Every clip is decoded once. Each ends up in a set, or among the rejected clips with a reason. The
sets are sorted and compared on disk, and only the scored ones are ever in memory.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from asrlab.core.errors import AsrlabError
from asrlab.core.on_disk import DiskDict, SortedOnDisk
from asrlab.core.progress import progress
from asrlab.core.threads import map_in_threads
from asrlab.data.clip_checks import FlawTally, MeasuredClip, find_doubt, measure_clip, reject
from asrlab.data.manifest import (
    SPLITS,
    Rejected,
    Utterance,
    rejected_values,
    utterance_values,
)
from asrlab.data.overlaps import ScoredAudio
from asrlab.data.splits import SetsConfig, Splitter, log_subsets, require_subsets, set_of_subset
from asrlab.data.subsets import standard_set
from asrlab.text.normalize import TextConfig, find_tags, normalize
from asrlab.text.written import written_form

CLIPS_PER_TASK = 64  # that a thread decodes at a time

Entry = MeasuredClip | Rejected  # what checking makes of one item of a corpus
# Returns (a clip's set, ""), or (None, the reason why the clip is in no set).
_AssignSet = Callable[[Utterance], tuple[str | None, str]]


@dataclass
class Assembly:
    """A checked corpus in memory: the clips of each set, and everything that was left out."""

    sets: dict[str, list[Utterance]]  # by set name, each sorted by utterance id
    rejected: list[Rejected] = field(default_factory=list)
    # Scored clips whose transcript may not fit their audio. They stay in their sets.
    doubtful: list[Rejected] = field(default_factory=list)
    rates: Counter[int] = field(default_factory=Counter)  # clips by their file's sample rate
    audio_flaws: list[str] = field(default_factory=list)  # sentences about clips that are kept
    problem: str | None = None  # why the pipeline cannot go on


class StoredAssembly:
    """An `Assembly` whose sets and rejected clips are on disk, and can only be iterated over."""

    def __init__(self, set_names: Iterable[str]) -> None:
        self.sets = {name: SortedOnDisk(Utterance) for name in set_names}
        self.rejected = SortedOnDisk(Rejected)
        self.doubtful: list[Rejected] = []
        self.rates: Counter[int] = Counter()
        self.audio_flaws: list[str] = []
        self.problem: str | None = None

    def leave_out(self, record: Rejected) -> None:
        self.rejected.add(f"{record.id}\0{record.reason}", rejected_values(record))

    def exclude(self, ids: Collection[str]) -> list[str]:
        """Leave out the clips that `sets.exclude` lists, and return those `ids` that name none.

        This comes after the sets are formed, so that no other clip changes its set. An id that
        several sets have needs its set in front, as in `train/0042`.
        """
        if not ids:
            return []
        excluded = set(ids)
        unmatched = excluded.difference(record.id for record in self.rejected)
        first_sets: dict[str, str] = {}  # by listed id
        for name, clips in self.sets.items():
            kept = SortedOnDisk(Utterance)
            for clip in clips:
                listed = excluded & {clip.id, f"{name}/{clip.id}"}
                if not listed:
                    kept.add("", utterance_values(clip))
                    continue
                unmatched -= listed
                self.leave_out(reject(clip, "sets.exclude lists it", spare=True))
                if clip.id in listed and first_sets.setdefault(clip.id, name) != name:
                    first = first_sets[clip.id]
                    self.problem = self.problem or (
                        f"sets.exclude: {first} and {name} both have a clip {clip.id}; write "
                        f"{first}/{clip.id} or {name}/{clip.id}"
                    )
            if len(clips) and not len(kept):
                self.problem = self.problem or f"sets.exclude lists every clip of the {name} set"
            self.sets[name] = kept
        self.doubtful = [
            record
            for record in self.doubtful
            if excluded.isdisjoint([record.id, f"{record.split}/{record.id}"])
        ]
        return sorted(unmatched)

    def load(self) -> Assembly:
        """Read all of it into memory."""
        sets = {name: list(clips) for name, clips in self.sets.items()}
        rejected = list(self.rejected)
        return Assembly(sets, rejected, self.doubtful, self.rates, self.audio_flaws, self.problem)


def assemble(
    root: Path,
    items: Iterable[Utterance | Rejected],
    text: TextConfig,
    config: SetsConfig,
    frozen: Mapping[str, Collection[str]],
    threads: int,
) -> Assembly:
    """Decode every clip of the corpus at `root`, and return `form_sets`'s result in memory.

    `items` are what the corpus's importer read, and `threads` threads decode their audio.
    """
    listed = list(items)
    require_subsets({item.split for item in listed if item.split}, config)
    entries = list(measure_items(root, listed, config, threads))
    del listed  # `entries` holds copies
    corpus = form_sets(entries, text, config, frozen)
    corpus.exclude(config.exclude)
    return corpus.load()


def measure_items(
    root: Path,
    items: Sequence[Utterance | Rejected],
    config: SetsConfig | None,
    threads: int,
    label: str = "checking audio",
) -> Iterator[Entry]:
    """Yield an entry for each item, in order. Clips of a subset that `config` skips stay unread."""

    def measure(item: Utterance | Rejected) -> Entry:
        if isinstance(item, Rejected):
            return item
        if config and not set_of_subset(item.split, config):
            return MeasuredClip(item)
        return measure_clip(root, item)

    return map_in_threads(measure, items, threads, label, CLIPS_PER_TASK)


def form_sets(
    entries: Iterable[Entry],
    text: TextConfig,
    config: SetsConfig,
    frozen: Mapping[str, Collection[str]],
) -> StoredAssembly:
    """Normalise the transcript of every measured clip, and put the clip in its set.

    A corpus that cannot be trained on gives a result with a `problem`, not an error, so that the
    caller can still show what was rejected. One that has only scored sets is no problem here: its
    training set is empty, and dev or test may be.

    Args:
        entries: The results of `measure_items`. They are iterated over several times.
        text: How to normalise transcripts.
        config: The `sets` params.
        frozen: The utterance ids that `sets.dev_file` and `sets.test_file` list, by set.
    """
    corpus = StoredAssembly(("train", *config.scored))
    with progress("forming the sets", None):
        survey = _survey(entries, config, frozen, corpus)
        is_only_scored = bool(survey.sets_with_clips) and "train" not in survey.sets_with_clips
        # If it is, there is nothing to hold a missing dev or test set out of.
        corpus_sets = survey.sets | set(SPLITS) if is_only_scored else survey.sets
        measured = _InSets(entries, survey.set_of_subset)
        assign_set: _AssignSet
        try:
            assign_set = Splitter(_Usable(measured), corpus_sets, frozen, config).assign
        except AsrlabError as error:
            corpus.problem = str(error)
            assign_set = _keep_set
        _drop_repeats(_propose_sets(measured, assign_set, text, corpus), corpus)

    corpus.doubtful.sort(key=lambda record: (record.id, record.reason))
    corpus.problem = _too_many_faults(corpus, config) or corpus.problem
    if not is_only_scored or not any(corpus.sets.values()):
        corpus.problem = corpus.problem or _empty_set(corpus)
    return corpus


@dataclass
class _Survey:
    """What a first pass over a corpus shows of its subsets."""

    set_of_subset: dict[str | None, str | None] = field(default_factory=lambda: {None: "train"})
    sets_with_clips: set[str] = field(default_factory=set)

    @property
    def sets(self) -> set[str]:
        """The names of the sets that the corpus's own subsets provide."""
        return {name for name in self.set_of_subset.values() if name}


def _survey(
    entries: Iterable[Entry],
    config: SetsConfig,
    frozen: Mapping[str, Collection[str]],
    corpus: StoredAssembly,
) -> _Survey:
    """Map the subsets to sets, and record in `corpus` all that needs no split of the training set.

    That is the items that are no clips of a used subset, flaws of the audio, and frozen ids that
    the corpus no longer has.
    """
    survey = _Survey()
    flaws = FlawTally()
    absent = {set_name: set(ids) for set_name, ids in frozen.items()}
    for entry in entries:
        item = entry if isinstance(entry, Rejected) else entry.clip
        for ids in absent.values():
            ids.discard(item.id)
        if item.split not in survey.set_of_subset:
            survey.set_of_subset[item.split] = set_of_subset(item.split, config)
        set_name = survey.set_of_subset[item.split]
        if not set_name:
            reason = f"`sets` does not use its subset, {item.split}"
            # An unknown name may be a typing error, unless the user chose the training subsets.
            is_deliberate = bool(standard_set(item.split) or config.train)
            corpus.leave_out(Rejected(item.id, reason, item.audio_filepath, spare=is_deliberate))
        elif isinstance(entry, Rejected):
            corpus.leave_out(replace(entry, split=set_name) if entry.split else entry)
        else:
            survey.sets_with_clips.add(set_name)
            flaws.add(entry)

    require_subsets([subset for subset in survey.set_of_subset if subset], config)
    log_subsets(survey.set_of_subset)
    corpus.audio_flaws = flaws.describe()
    for set_name, ids in absent.items():
        reason = f"sets.{set_name}_file lists it, but the corpus does not"
        for utterance_id in ids:
            corpus.leave_out(Rejected(utterance_id, reason, split=set_name))
    return survey


@dataclass(frozen=True)
class _InSets:
    """The measured clips of the subsets in use, each with its subset's set in `split`."""

    entries: Iterable[Entry]
    set_of_subset: Mapping[str | None, str | None]

    def __iter__(self) -> Iterator[MeasuredClip]:
        for entry in self.entries:
            if isinstance(entry, Rejected):
                continue
            set_name = self.set_of_subset[entry.clip.split]
            if not set_name:
                continue
            if set_name == entry.clip.split:
                yield entry
            else:
                yield entry._replace(clip=replace(entry.clip, split=set_name))


@dataclass(frozen=True)
class _Usable:
    """The measured clips that have no fault."""

    measured: Iterable[MeasuredClip]

    def __iter__(self) -> Iterator[Utterance]:
        return (entry.clip for entry in self.measured if not entry.fault)


def _keep_set(clip: Utterance) -> tuple[str | None, str]:
    """Leave a clip in the set of its subset, for a corpus that is too small to split."""
    return clip.split, ""


_Proposed = SortedOnDisk[tuple[int, Utterance]]  # a set's clips by id, each with its sample rate


def _propose_sets(
    measured: Iterable[MeasuredClip],
    assign_set: _AssignSet,
    text: TextConfig,
    corpus: StoredAssembly,
) -> dict[str, _Proposed]:
    """Return the clips that are fit for each set on their own, and reject the others."""
    proposed = {
        name: _Proposed(lambda rate, values: (rate, Utterance(*values))) for name in corpus.sets
    }
    for entry in measured:
        clip = entry.clip
        set_name, reason = assign_set(clip)
        if not set_name:
            corpus.leave_out(reject(replace(clip, split=None), reason, spare=True))
            continue
        if entry.fault:
            corpus.leave_out(reject(replace(clip, split=set_name), entry.fault))
            continue

        tags = find_tags(clip.text, text)
        normalized = normalize(clip.text, text)
        written = written_form(clip.text, normalized, text)
        clip = replace(clip, split=set_name, text=normalized, written=written)
        doubt = find_doubt(clip, tags, entry)
        if doubt and set_name == "train":
            corpus.leave_out(doubt)
            continue
        if doubt:  # it is still scored, since leaving it out would flatter the model
            corpus.doubtful.append(doubt)
        proposed[set_name].add(clip.id, (entry.sample_rate, utterance_values(clip)))
    return proposed


def _drop_repeats(proposed: dict[str, _Proposed], corpus: StoredAssembly) -> None:
    """Fill the corpus's sets with the proposed clips that neither repeat nor overlap another."""
    duplicates = Duplicates()
    scored = ScoredAudio()
    for set_name in _by_precedence(corpus.sets):
        for rate, clip in proposed.pop(set_name):
            reason = duplicates.reason_against(clip)
            if reason:
                corpus.leave_out(reject(clip, reason))
                continue
            if set_name != "train":
                scored.add(clip)
            overlapped = scored.overlapped_by(clip) if set_name == "train" else None
            if overlapped:
                reason = f"it overlaps {overlapped.split} clip {overlapped.id}"
                corpus.leave_out(reject(clip, reason, spare=True))
                continue
            corpus.sets[set_name].add("", utterance_values(clip))  # they come sorted
            corpus.rates[rate] += 1


def _by_precedence(set_names: Iterable[str]) -> list[str]:
    """Order sets by their claim to audio that several have: test, further sets, dev, train."""
    further_sets = [name for name in set_names if name not in SPLITS]
    return ["test", *further_sets, "dev", "train"]


class Duplicates:
    """Finds repeated audio in any sets, and repeated ids within a set.

    Give it the clips set by set, and those of a set sorted by id. The first copy is the original.
    """

    def __init__(self) -> None:
        self._originals = DiskDict()  # by audio digest: how a message names the clip
        self._latest: tuple[str | None, str] | None = None  # the last original's set and id

    def reason_against(self, clip: Utterance) -> str:
        """Return why `clip` is a duplicate, or else "", and then remember it as an original."""
        original = self._originals.get(clip.audio_digest)
        if original:
            return f"the same audio as {original}"
        if self._latest == (clip.split, clip.id):
            return "another clip has the same id"
        self._originals[clip.audio_digest] = f"{clip.split} clip {clip.id}"
        self._latest = (clip.split, clip.id)
        return ""


def drop_duplicates(corpus: Assembly) -> None:
    """Reject the duplicates of a corpus in memory, and sort each set by id."""
    duplicates = Duplicates()
    for set_name in _by_precedence(corpus.sets):
        kept = []
        for clip in sorted(corpus.sets[set_name], key=lambda clip: clip.id):
            reason = duplicates.reason_against(clip)
            if reason:
                corpus.rejected.append(reject(clip, reason))
            else:
                kept.append(clip)
        corpus.sets[set_name] = kept


def _too_many_faults(corpus: StoredAssembly, config: SetsConfig) -> str | None:
    """Return a message if more clips are faulty than `sets.max_rejected` allows."""
    faulty = (record for record in corpus.rejected if not record.spare)
    first = next(faulty, None)
    if first is None:
        return None
    count = 1 + sum(1 for _ in faulty)
    total = count + sum(len(clips) for clips in corpus.sets.values())
    if count <= config.max_rejected * total:
        return None
    return (
        f"{count:,} of {total:,} clips are faulty, more than sets.max_rejected allows "
        f"({config.max_rejected:.0%}). The first is {first.id}: {first.reason}"
    )


def _empty_set(corpus: StoredAssembly) -> str | None:
    """Return a message if a set has no clips."""
    for set_name, clips in corpus.sets.items():
        if not clips:
            return f"the {set_name} set has no usable clip"
    return None
