"""The corpora of the param `mix`: what stages depend on in each, and how they read it.

A stage is told no corpus's location, so a corpus can move. It finds the folder by a link that the
launcher keeps in `MIX_LINKS`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asrlab.core import registry
from asrlab.core.config import Settings, parse
from asrlab.core.errors import AsrlabError, blame
from asrlab.corpora._kinds import detect_kind
from asrlab.corpora._recordings import files_of_recordings, read_recordings
from asrlab.data.manifest import MIX_LINKS, Rejected, Utterance, corpus_list, corpus_root
from asrlab.data.mixing import MixEntry, name_entries
from asrlab.data.subsets import standard_set
from asrlab.stages import paths
from asrlab.stages.job import Job, input_path


@dataclass(frozen=True)
class MixCorpus:
    """One corpus of the mix, and the importer that reads it."""

    name: str  # such as mix1
    path: Path  # its folder or list
    kind: str  # the importer's name
    settings: Settings  # that importer's `Config`
    needs_labels: bool

    @property
    def root(self) -> Path:
        """The folder that its audio paths are relative to."""
        return corpus_root(self.path)

    def read(self) -> Iterator[Utterance | Rejected]:
        """List its clips, unchecked. Those that need labels are recordings without a text."""
        with self._blamed():
            if self.needs_labels:
                yield from read_recordings(self.path, self.kind, self.settings)
            else:
                yield from registry.load("corpora", self.kind).read(self.path, self.settings)

    def files_outside(self) -> list[str]:
        """List the files that `read` depends on, and that a digest of `path` misses."""
        importer = registry.load("corpora", self.kind)
        with self._blamed():
            if self.needs_labels:
                return files_of_recordings(self.path, self.settings)
            if hasattr(importer, "files_outside"):
                return list(importer.files_outside(self.path, self.settings))
        return []

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        """Name the corpus in an error, and the remedy if it has no transcripts."""
        with blame(self.name):
            try:
                yield
            except AsrlabError as error:
                if self.needs_labels or "no transcripts" not in str(error):
                    raise
                raise AsrlabError(f"{error} Or give the entry a `label_from`.") from None

    def describe(self) -> dict[str, Any]:
        """Return all but the location, as a derived param that `described_corpora` reads."""
        return {
            "list": corpus_list(self.path),
            "corpus": self.kind,
            "settings": self.settings.model_dump(),
            "needs_labels": self.needs_labels,
        }


def described_corpora(job: Job) -> list[MixCorpus]:
    """Return the corpora that the job's derived param `mix` describes."""
    corpora = []
    for name, description in job.params.get("mix", {}).items():
        kind = description["corpus"]
        settings = parse(registry.load("corpora", kind).Config, description["settings"])
        path = (MIX_LINKS / name).resolve() / description["list"]
        corpora.append(MixCorpus(name, path, kind, settings, description["needs_labels"]))
    return corpora


def is_for_training(item: Utterance | Rejected) -> bool:
    """Tell whether an item of a mixed corpus is outside that corpus's own dev and test subsets."""
    return standard_set(item.split) in (None, "train")


def find_corpora(mix: Sequence[MixEntry], home: Path) -> list[MixCorpus]:
    """Check each entry of the param `mix`, and return its corpus. `home` is the project."""
    corpora = []
    for name, entry in name_entries(mix).items():
        with blame(f"params.yaml: {name}"):
            corpora.append(_find_corpus(name, entry, home))
    return corpora


def _find_corpus(name: str, entry: MixEntry, home: Path) -> MixCorpus:
    path = input_path(entry.corpus_dir, home)
    if not path.exists():
        raise AsrlabError(f"corpus_dir: there is no folder or list {entry.corpus_dir}")
    if (home / paths.MANIFESTS).resolve().is_relative_to(path.resolve()):
        raise AsrlabError(
            f"corpus_dir: {entry.corpus_dir} holds the pipeline's own outputs; give the corpus a "
            "folder of its own"
        )
    kind = entry.corpus or detect_kind(path)
    registry.require("corpora", kind, "corpus")
    importer = registry.load("corpora", kind)
    if hasattr(importer, "prepare"):
        raise AsrlabError(f"corpus: {kind} makes its own audio, so only the main corpus can be it")
    if path.is_file() and not hasattr(importer, "files_outside"):
        raise AsrlabError(f"corpus_dir: a corpus of the kind {kind} is a folder, not a list")
    settings = parse(importer.Config, entry.settings, "settings")
    if entry.settings.get("aligner", {}).get("model_from"):
        raise AsrlabError("settings.aligner: only the main corpus can have an aligner")
    return MixCorpus(name, path, kind, settings, needs_labels=bool(entry.label_from))
