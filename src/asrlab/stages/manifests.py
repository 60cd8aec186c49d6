"""The `manifests` stage: a manifest for each set of the corpus, and why any clip is left out."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from asrlab.core import registry
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few
from asrlab.data.assembly import assemble
from asrlab.data.manifest import (
    Rejected,
    Utterance,
    corpus_root,
    count_speakers,
    hours,
    write_manifest,
    write_rejected,
)
from asrlab.data.splits import SetsConfig
from asrlab.scoring.transcripts import read_transcripts
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.spec import ScanContext, StageSpec
from asrlab.stages.starting_point import locate_model
from asrlab.text.normalize import TextConfig

# The module that cuts long recordings with a trained model. It is imported by this name, which
# `scan` does not follow, so that the stage depends on model code only when an aligner is set.
_ALIGNER_MODULE = "runtime.segmentation"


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
    modules = [_ALIGNER_MODULE]
    # The bundle may be of any family and have any encoder.
    packages: tuple[registry.Package, ...] = ("models", "nn.encoders")
    for package in packages:
        for name in registry.names(package):
            modules += [f"{package}.{name}.config", f"{package}.{name}.model"]
    return modules


SPEC = StageSpec(reads_corpus=True, derived_params=_aligner_params, extra_modules=_aligner_modules)


def run(job: Job) -> None:
    """Import the corpus, check each clip, assign the clips to sets and write the manifests."""
    name = job.param("corpus")
    settings = job.settings(f"corpora.{name}", registry.load("corpora", name).Config)
    sets_config = job.settings("sets", SetsConfig)
    text_config = job.settings("text", TextConfig)
    frozen_ids = read_frozen(sets_config, job.input_file)
    language = job.params.get("language")
    items = read_items(name, job.corpus_path, settings, job.home, text_config, language)
    threads = job.machine.thread_count()
    corpus = assemble(job.corpus_root, items, text_config, sets_config, frozen_ids, threads)

    write_rejected(paths.REJECTED, corpus.rejected)
    if corpus.problem:
        raise AsrlabError(f"{corpus.problem}\n{paths.REJECTED} lists what was left out, and why.")
    _warn_about_rejected(corpus.rejected)
    for sentence in corpus.audio_flaws:
        log.warning("%s", sentence)
    doubtful = [f"{item.id} ({item.reason})" for item in corpus.doubtful]
    if doubtful:
        log.warning(
            "%d doubtful clips are scored all the same: %s", len(doubtful), first_few(doubtful)
        )
    for split, clips in corpus.sets.items():
        write_manifest(paths.manifest(split), clips)
        speakers = count_speakers(clips) or "unknown"
        log.info("%s: %d clips, %.2f hours, %s speakers", split, len(clips), hours(clips), speakers)


def _warn_about_rejected(rejected: Sequence[Rejected]) -> None:
    """Count the clips left out of each set. Those of a scored set are named, as WER misses them."""
    for split, count in Counter(item.split or "other" for item in rejected).items():
        ids = [item.id for item in rejected if item.split == split]
        is_training_set = split == "train"
        examples = f" ({first_few(ids)})" if ids and not is_training_set else ""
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
