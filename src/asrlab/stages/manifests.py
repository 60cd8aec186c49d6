"""The `manifests` stage: a manifest for each set of the corpus, and why any clip is left out."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from asrlab.core import registry
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few
from asrlab.core.files import remove
from asrlab.core.parts import Part
from asrlab.core.progress import progress
from asrlab.data.assembly import form_sets
from asrlab.data.manifest import (
    Rejected,
    SetSize,
    Utterance,
    corpus_root,
    write_manifest,
    write_rejected,
)
from asrlab.data.manifest_index import write_index
from asrlab.data.splits import SetsConfig
from asrlab.scoring.transcripts import read_transcripts
from asrlab.stages import mixing, paths
from asrlab.stages.checking import CorpusCheck
from asrlab.stages.job import Job
from asrlab.stages.spec import ScanContext, StageSpec
from asrlab.stages.starting_point import any_model_modules, locate_model
from asrlab.text.normalize import TextConfig

# The module that cuts long recordings with a trained model. It is imported by this name, which
# `scan` does not follow, so that the stage depends on model code only when an aligner is set.
_ALIGNER_MODULE = "runtime.segmentation"
_CHECKED = "checked"  # the folder, among the job's checkpoints, with the results of decoding
_LARGE_SCORED_SET = 50_000  # clips


def _has_aligner(context: ScanContext) -> bool:
    settings = context.params.corpora.get(context.params.corpus, {})
    return bool(settings.get("aligner", {}).get("model_from"))


def _aligner_params(context: ScanContext) -> dict[str, str | None]:
    """Return the language for an aligner. Without one, the stage does not depend on it."""
    return {"language": context.params.language} if _has_aligner(context) else {}


def _aligner_modules(context: ScanContext) -> list[str]:
    """Name the code that cuts long recordings, if the corpus's settings give a model for that."""
    if not _has_aligner(context):
        return []
    return [_ALIGNER_MODULE, *any_model_modules()]


SPEC = StageSpec(
    reads_corpus=True,
    reads_mix=mixing.mixed_corpora,
    derived_params=lambda context: _aligner_params(context) | mixing.mix_params(context),
    extra_modules=lambda context: _aligner_modules(context) + mixing.mix_modules(context),
)


def run(job: Job) -> None:
    """Import the corpus, check each clip, assign the clips to sets and write the manifests."""
    sets_config = job.settings("sets", SetsConfig)
    frozen_ids = read_frozen(sets_config, job.input_file)
    check = _corpus_check(job)
    check.run()
    corpus = form_sets(check, job.settings("text", TextConfig), sets_config, frozen_ids)
    mixing.add_mix(job, corpus)

    unknown_ids = corpus.exclude(sets_config.exclude)
    if unknown_ids:
        log.warning("sets.exclude: no clip has the id %s", first_few(unknown_ids))

    write_rejected(paths.REJECTED, corpus.rejected)
    if corpus.problem:
        _remove_checked(job)
        raise AsrlabError(f"{corpus.problem}\n{paths.REJECTED} lists what was left out, and why.")
    _warn_about_rejected(corpus.rejected)
    for sentence in corpus.audio_flaws:
        log.warning("%s", sentence)
    doubtful = [f"{item.id} ({item.reason})" for item in corpus.doubtful]
    if doubtful:
        log.warning(
            "%d doubtful clips are scored all the same: %s", len(doubtful), first_few(doubtful)
        )
    with progress("writing the manifests", None):
        for split, clips in corpus.sets.items():
            _write_set(split, clips)
        write_index(paths.manifest("train"))
    _remove_checked(job)


def run_part(job: Job, part: Part) -> None:
    """Decode a share of the corpus's clips, so that `run` finds them checked."""
    settings = _corpus_settings(job)
    aligner = getattr(settings, "aligner", None)
    if not aligner or not aligner.model_from:  # or each part would cut all recordings again
        _corpus_check(job).run(part)
    mixing.check_part(job, part)


def _corpus_settings(job: Job) -> Any:
    name = job.param("corpus")
    return job.settings(f"corpora.{name}", registry.load("corpora", name).Config)


def _corpus_check(job: Job) -> CorpusCheck:
    """Return the check of the job's corpus, with its results in the job's checkpoint folder."""
    name = job.param("corpus")
    path = job.corpus_path
    settings = _corpus_settings(job)
    text = job.settings("text", TextConfig)
    language = job.params.get("language")
    list_items = partial(read_items, name, path, settings, job.home, text, language)
    folder = job.checkpoint_dir / _CHECKED
    threads = job.machine.thread_count()
    sets = job.settings("sets", SetsConfig)
    return CorpusCheck(name, path, settings, list_items, folder, threads, sets)


def _remove_checked(job: Job) -> None:
    """Delete the results of checking, which take as much room as the manifests."""
    remove(job.checkpoint_dir / _CHECKED)
    with suppress(OSError):  # it holds something else
        job.checkpoint_dir.rmdir()


def _write_set(name: str, clips: Iterable[Utterance]) -> None:
    """Write the manifest of the set `name`, and say how large it is."""
    size = SetSize()
    write_manifest(paths.manifest(name), size.counting(clips))
    speakers = len(size.speakers) or "unknown"
    log.info("%s: %d clips, %.2f hours, %s speakers", name, size.clips, size.hours, speakers)
    if name != "train" and size.clips > _LARGE_SCORED_SET:
        log.warning(
            "%s is large for a scored set, which is held in memory and decoded whole. "
            "sets.dev_share and sets.test_share say how much is held out.",
            name,
        )


def _warn_about_rejected(rejected: Iterable[Rejected]) -> None:
    """Count the clips left out of each set. Those of a scored set are named, as WER misses them."""
    counts: Counter[str] = Counter()
    scored_ids = defaultdict(list)
    for item in rejected:
        counts[item.split or "other"] += 1
        if item.split and item.split != "train":
            scored_ids[item.split].append(item.id)
    for split, count in counts.items():
        examples = f" ({first_few(scored_ids[split])})" if split in scored_ids else ""
        log.warning(
            "%d %s clips are left out%s; %s says why", count, split, examples, paths.REJECTED
        )


def read_items(
    name: str, path: Path, settings: Any, home: Path, text: TextConfig, language: str | None = None
) -> Iterable[Utterance | Rejected]:
    """Read the corpus at `path` with the importer `name`, whose `Config` is `settings`.

    If the settings name an aligner, by its id or relative to the project `home`, long recordings
    are cut into clips with it.
    """
    items: Iterable[Utterance | Rejected] = registry.load("corpora", name).read(path, settings)
    aligner = getattr(settings, "aligner", None)
    if aligner and aligner.model_from:
        segments = import_module(f"asrlab.{_ALIGNER_MODULE}")
        model = locate_model(aligner.model_from, home)
        items = segments.cut_recordings(items, corpus_root(path), model, aligner, text, language)
    return items


def read_frozen(config: SetsConfig, find: Callable[[str], Path]) -> dict[str, set[str]]:
    """Return the clip ids of each set that a file freezes. `find` turns a name into its path."""
    files = {"test": config.test_file, "dev": config.dev_file}
    return {split: set(read_transcripts(find(file))) for split, file in files.items() if file}
