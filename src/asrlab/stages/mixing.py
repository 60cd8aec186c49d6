"""The part of the `manifests` stage that adds the corpora of `mix` to the training set."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from asrlab.core.console import log
from asrlab.core.on_disk import DiskDict
from asrlab.core.parts import Part
from asrlab.core.progress import progress
from asrlab.data.assembly import StoredAssembly
from asrlab.data.clip_checks import MeasuredClip, find_doubt, reject
from asrlab.data.labels import read_labels
from asrlab.data.leaks import LeakFinder
from asrlab.data.manifest import Rejected, Utterance, utterance_values
from asrlab.data.mixing import LabelConfig
from asrlab.data.splits import SetsConfig
from asrlab.stages import paths
from asrlab.stages.checking import CorpusCheck
from asrlab.stages.job import Job
from asrlab.stages.label_filter import reason_to_drop
from asrlab.stages.mix_corpora import MixCorpus, described_corpora, find_corpora, is_for_training
from asrlab.stages.spec import ScanContext
from asrlab.text.normalize import TextConfig, find_tags, normalize
from asrlab.text.written import written_form

_LEAKS_NAMED = 5  # in a warning; the list of rejected clips has all


class _Candidate(NamedTuple):
    """A clip of a mixed corpus that is fit for training, unless another corpus has it."""

    clip: Utterance  # measured and normalised
    recording_digest: str | None = None  # as in a `Label`


def mixed_corpora(context: ScanContext) -> list[MixCorpus]:
    """Return every corpus of the mix."""
    return find_corpora(context.params.mix, context.home)


def mix_params(context: ScanContext) -> dict[str, Any]:
    """Return what decides the mix's clips. That leaves out weights and locations."""
    corpora = mixed_corpora(context)
    params: dict[str, Any] = {}
    if corpora:
        params["mix"] = {corpus.name: corpus.describe() for corpus in corpora}
    if any(corpus.needs_labels for corpus in corpora):
        limits = {"min_confidence", "min_agreement"}
        params["labels"] = context.params.labels.model_dump(include=limits)
    return params


def mix_modules(context: ScanContext) -> list[str]:
    """Name the importers of the mix."""
    return [f"corpora.{corpus.kind}" for corpus in mixed_corpora(context)]


def check_part(job: Job, part: Part) -> None:
    """Decode a share of the clips of each corpus with transcripts. `label` decoded the others."""
    for corpus in described_corpora(job):
        if not corpus.needs_labels:
            _corpus_check(job, corpus).run(part)


def add_mix(job: Job, assembly: StoredAssembly) -> None:
    """Add the mix's clips to the main corpus's training set, or to its rejected clips.

    Sets `assembly.problem` if the result cannot be trained on.
    """
    corpora = described_corpora(job)
    if not corpora or assembly.problem:
        return
    if not assembly.sets["dev"]:
        assembly.problem = "training on `mix` needs a dev set, and the main corpus has none"
        return
    scored = [clip for name, clips in assembly.sets.items() if name != "train" for clip in clips]
    leaks = LeakFinder(job.corpus_root, scored)
    originals = DiskDict()  # the id of each training clip, by its audio's digest
    for clip in assembly.sets["train"]:
        originals[clip.audio_digest] = clip.id
    for number, corpus in enumerate(corpora):
        tally = _Tally(corpus.name)
        with progress(f"adding {corpus.name}", None):
            for item in _sift(job, corpus, leaks, originals, tally):
                item = replace(item, id=f"{corpus.name}/{item.id}", split="train")
                tally.add(item)
                if isinstance(item, Rejected):
                    assembly.leave_out(item)
                else:
                    values = utterance_values(replace(item, corpus=corpus.name))
                    assembly.sets["train"].add(f"{number:06}{item.id}", values)
        tally.log()
        max_rejected = job.settings("sets", SetsConfig).max_rejected
        assembly.problem = assembly.problem or tally.problem(max_rejected)


class _Tally:
    """What became of one corpus's clips."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._clips = 0
        self._seconds = 0.0
        self._spare_causes: Counter[str] = Counter()
        self._faults = 0
        self._first_fault = ""
        self._leaks = 0
        self._first_leaks: list[str] = []

    def add(self, item: Utterance | Rejected) -> None:
        if isinstance(item, Utterance):
            self._clips += 1
            self._seconds += item.duration
        elif not item.spare:
            self._faults += 1
            self._first_fault = self._first_fault or f"{item.id}: {item.reason}"
        else:
            self._spare_causes[item.reason.partition(":")[0]] += 1

    def add_leak(self, clip_id: str, reason: str) -> None:
        self._leaks += 1
        if self._leaks <= _LEAKS_NAMED:
            self._first_leaks.append(f"{clip_id} ({reason})")

    def _describe_left_out(self) -> str:
        counts = self._spare_causes + Counter({"faulty": self._faults})
        return "; ".join(f"{count:,} {cause}" for cause, count in counts.most_common())

    def log(self) -> None:
        hours = self._seconds / 3600
        left_out = self._describe_left_out() or "none"
        log.info("%s: %d clips, %.2f hours. Left out: %s", self._name, self._clips, hours, left_out)
        if self._leaks:
            log.warning(
                "%s: %d clips are left out, so that no scored clip or speaker is trained on. "
                "Among them: %s",
                self._name,
                self._leaks,
                ", ".join(self._first_leaks),
            )

    def problem(self, max_rejected: float) -> str | None:
        """Return a message if the corpus has too many faults, or gives no clip."""
        total = self._faults + self._clips + self._spare_causes.total()
        if self._faults > max_rejected * total:
            return (
                f"{self._name}: {self._faults:,} of {total:,} clips are faulty, more than "
                f"sets.max_rejected allows ({max_rejected:.0%}). The first is {self._first_fault}"
            )
        if not self._clips:
            return f"{self._name}: no clip is left to train on: {self._describe_left_out()}"
        return None


def _sift(
    job: Job, corpus: MixCorpus, leaks: LeakFinder, originals: DiskDict, tally: _Tally
) -> Iterator[Utterance | Rejected]:
    """Yield each clip of a corpus, or why it is left out. Kept clips are added to `originals`."""
    read = _labelled_candidates if corpus.needs_labels else _transcribed_candidates
    root = corpus.root
    kept_ids = DiskDict()
    for candidate in read(job, corpus):
        if isinstance(candidate, Rejected):
            yield candidate
            continue
        clip, recording_digest = candidate
        leak = leaks.reason_against(root, clip, recording_digest)
        original = originals.get(clip.audio_digest) or originals.get(recording_digest or "")
        if leak:
            tally.add_leak(clip.id, leak)
            yield reject(clip, f"shared with a scored set: {leak}", spare=True)
        elif original:
            yield reject(clip, f"already in training: the same audio as {original}", spare=True)
        elif kept_ids.get(clip.id):
            yield reject(clip, "another clip has the same id")
        else:
            kept_ids[clip.id] = True
            originals[clip.audio_digest] = f"{corpus.name}/{clip.id}"
            yield clip


def _corpus_check(job: Job, corpus: MixCorpus) -> CorpusCheck:
    folder = job.checkpoint_dir / "checked" / corpus.name
    threads = job.machine.thread_count()
    return CorpusCheck(corpus.kind, corpus.path, corpus.settings, corpus.read, folder, threads)


def _transcribed_candidates(job: Job, corpus: MixCorpus) -> Iterator[_Candidate | Rejected]:
    """Check each clip of a corpus that has transcripts, as the main corpus's are."""
    text = job.settings("text", TextConfig)
    check = _corpus_check(job, corpus)
    check.run()
    for entry in check:
        item = entry if isinstance(entry, Rejected) else entry.clip
        if not is_for_training(item):
            yield _in_scored_subset(item)
        elif isinstance(entry, Rejected):
            yield entry
        elif entry.fault:
            yield reject(entry.clip, entry.fault)
        else:
            clip = _normalized(entry.clip, text)
            yield find_doubt(clip, find_tags(entry.clip.text, text), entry) or _Candidate(clip)


def _labelled_candidates(job: Job, corpus: MixCorpus) -> Iterator[_Candidate | Rejected]:
    """Filter the labels of a corpus, and reject its items that `label` passed over."""
    text = job.settings("text", TextConfig)
    config = job.settings("labels", LabelConfig)
    for item in corpus.read():
        if not is_for_training(item):
            yield _in_scored_subset(item)
        elif isinstance(item, Rejected):
            yield item
    for label in read_labels(paths.labels(corpus.name)):
        clip = _normalized(label.utterance(), text)
        if label.fault:
            yield reject(clip, label.fault)
            continue
        reason = reason_to_drop(label, config, text)
        if not reason:
            doubt = find_doubt(clip, find_tags(label.text, text), MeasuredClip(clip))
            reason = doubt.reason if doubt else ""
        if reason:
            yield reject(clip, reason, spare=True)
        else:
            yield _Candidate(clip, label.recording_digest)


def _normalized(clip: Utterance, text: TextConfig) -> Utterance:
    normalized = normalize(clip.text, text)
    return replace(clip, text=normalized, written=written_form(clip.text, normalized, text))


def _in_scored_subset(item: Utterance | Rejected) -> Rejected:
    reason = f"in its corpus's own dev or test subset: {item.split}"
    return Rejected(item.id, reason, item.audio_filepath, spare=True)
