"""The clips of a list or a corpus that `transcribe` or `align` names, read as `check` reads it."""

import os
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from asrlab.audio.shards import containing_file
from asrlab.core.errors import AsrlabError
from asrlab.core.files import files_under
from asrlab.corpora.layouts.config import CustomConfig
from asrlab.corpora.layouts.detect import read_corpus
from asrlab.corpora.layouts.folder import CorpusFolder, is_audio
from asrlab.corpora.layouts.listed import ListedFolder, is_text_file
from asrlab.corpora.layouts.shards.finding import search_folder
from asrlab.data.manifest import Rejected, Utterance, corpus_list, corpus_root
from asrlab.project.list_settings import read_with_settings
from asrlab.runtime.inputs import Source, clip_source

# Files that are no recordings, although they are not text either.
_BINARY_EXTENSIONS = (".xlsx", ".xls", ".ods", ".parquet", ".tar", ".gz", ".tgz")


class _AudioFolder(ListedFolder):
    """The folder of a list, whose audio may also be in `corpus_dir`, or near the command."""

    def __init__(
        self, root: Path, config: CustomConfig, corpus_dir: Path | None, needs_text: bool
    ) -> None:
        super().__init__(root, config.encoding, config.run_commands)
        self.needs_text = needs_text
        self.found_elsewhere: dict[str, Path] = {}  # as the user would type it, by absolute path
        self._corpus = CorpusFolder(corpus_dir) if corpus_dir else None

    def adapt_row(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Name a row. For transcribing, its text is neither needed nor checked."""
        if not self.needs_text:
            fields = fields | {"text": ""}
        return super().adapt_row(fields)

    def resolve(self, listed_path: str, list_file: str) -> str:
        """Look in `corpus_dir`, or else beside the list, here, and in the project's corpus."""
        if self._corpus and _exists(self._corpus.root / listed_path):
            return self._remember(self._corpus.root / listed_path)
        if self._corpus:
            return self._remember(self._corpus.root / self._corpus.resolve(listed_path, ""))
        if _exists(self.root / listed_path):
            return listed_path
        if _exists(Path(listed_path)):
            return self._remember(Path(listed_path))
        if self._project_corpus and _exists(self._project_corpus / listed_path):
            return self._remember(self._project_corpus / listed_path)
        return super().resolve(listed_path, list_file)

    def _remember(self, path: Path) -> str:
        name = str(path.absolute())
        self.found_elsewhere[name] = path
        return name

    @cached_property
    def _project_corpus(self) -> Path | None:
        if not Path("dvc.yaml").is_file():
            return None
        from asrlab.pipeline.project import Project

        return Project().corpus_root


def _exists(audio_path: Path) -> bool:
    """Tell whether an audio file is there, or else the shard that its path leads through."""
    return os.path.isfile(containing_file(audio_path))


def read_sources(
    path: Path, corpus_dir: Path | None, encoding: str | None, needs_text: bool
) -> list[Source] | None:
    """Return the clips of a list or a corpus, or None if `path` is audio or a folder of audio.

    A folder is read as a corpus if the texts are needed, or if it has no audio files of its own.
    """
    if os.path.isdir(path):
        if not needs_text and any(map(is_audio, files_under(str(path)))):
            return None
        if not needs_text and os.path.isfile(path / "wav.scp"):
            return read_sources(path / "wav.scp", corpus_dir, encoding, needs_text)
        if needs_text or not search_folder(CorpusFolder(path)):  # shards need no texts
            return _read_corpus(path, encoding)
    elif not _is_list(path):
        return None
    read = partial(_read_list, path, corpus_dir=corpus_dir, needs_text=needs_text)
    return read_with_settings(path, encoding, read)


def _is_list(path: Path) -> bool:
    """Tell a list from a recording, whose name need not have an audio format's extension."""
    if is_audio(path.name) or not os.path.isfile(path):
        return False
    return path.name.lower().endswith(_BINARY_EXTENSIONS) or is_text_file(path)


def _read_list(
    path: Path, config: CustomConfig, corpus_dir: Path | None, needs_text: bool
) -> list[Source]:
    folder = _AudioFolder(corpus_root(path), config, corpus_dir, needs_text)
    list_name = corpus_list(path)
    sources = []
    for item in _without_spare(read_corpus(folder, list_name, config, lambda message: None)):
        if list_name and isinstance(item, Rejected) and item.id.startswith(list_name):
            item = replace(item, id=f"{path}{item.id.removeprefix(path.name)}")
        source = clip_source(item, folder.root)
        audio_path = folder.found_elsewhere.get(str(source.path), source.path)
        stem = folder.file_stems.get(source.name, source.stem)
        sources.append(replace(source, path=audio_path, stem=stem))
    if not sources:
        raise AsrlabError(f"{path}: lists no recordings")
    return sources


def _read_corpus(path: Path, encoding: str | None) -> list[Source]:
    from asrlab.project.corpus import open_corpus

    corpus = open_corpus(path, None, encoding)
    return [clip_source(item, corpus.root) for item in _without_spare(corpus.read())]


def _without_spare(items: Iterable[Utterance | Rejected]) -> list[Utterance | Rejected]:
    """Drop what a rule leaves out, such as a cue without speech. That is no fault to report."""
    return [item for item in items if isinstance(item, Utterance) or not item.spare]
