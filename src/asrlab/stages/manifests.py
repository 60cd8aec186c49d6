"""Corpus to manifests, with a reason for each clip left out."""

from collections import Counter
from collections.abc import Callable, Iterable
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
from asrlab.text.normalize import TextConfig


def _aligner_modules(context: ScanContext) -> list[str]:
    """Name the code that cuts long recordings, if the corpus's settings give a bundle for that."""
    settings = context.params.corpora.get(context.params.corpus, {})
    if not settings.get("aligner", {}).get("model_from"):
        return []
    # The bundle may be of any family and have any encoder.
    families = [f"models.{name}.model" for name in registry.names("models")]
    encoders = [f"nn.encoders.{name}.model" for name in registry.names("nn.encoders")]
    return ["stages.segments", "models.backend", *families, *encoders]


SPEC = StageSpec(reads_corpus=True, extra_modules=_aligner_modules)


def run(job: Job) -> None:
    name, config = job.param("corpus"), job.settings("sets", SetsConfig)
    corpus = registry.load("corpora", name)
    settings = job.settings(f"corpora.{name}", corpus.Config)
    text, frozen = job.settings("text", TextConfig), read_frozen(config, job.input_file)
    items = read_items(name, job.corpus_path, settings, job.home, text)
    found = assemble(job.corpus_root, items, text, config, frozen, job.machine.thread_count())
    write_rejected(paths.REJECTED, found.rejected)
    if found.problem:
        raise AsrlabError(f"{found.problem}\n{paths.REJECTED} lists what was left out, and why.")
    for split, count in Counter(item.split or "other" for item in found.rejected).items():
        ids = [item.id for item in found.rejected if item.split == split != "train"]
        named = f" ({first_few(ids)})" if ids else ""
        log.warning("%d %s clips are left out%s; %s says why", count, split, named, paths.REJECTED)
    if doubtful := [f"{item.id} ({item.reason})" for item in found.doubtful]:
        log.warning(
            "%d doubtful clips are scored all the same: %s", len(doubtful), first_few(doubtful)
        )
    for split, clips in found.sets.items():
        write_manifest(paths.manifest(split), clips)
        speakers = count_speakers(clips) or "unknown"
        log.info("%s: %d clips, %.2f hours, %s speakers", split, len(clips), hours(clips), speakers)


def read_items(
    name: str, path: Path, settings: Any, home: Path, text: TextConfig
) -> Iterable[Utterance | Rejected]:
    items: Iterable[Utterance | Rejected] = registry.load("corpora", name).read(path, settings)
    if (aligner := getattr(settings, "aligner", None)) and aligner.model_from:
        cut = import_module("asrlab.stages.segments").cut_recordings
        items = cut(items, corpus_root(path), home, aligner, text)
    return items


def read_frozen(config: SetsConfig, find: Callable[[str], Path]) -> dict[str, set[str]]:
    files = {"test": config.test_file, "dev": config.dev_file}
    return {name: {*read_transcripts(find(file))} for name, file in files.items() if file}
