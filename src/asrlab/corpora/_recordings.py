"""Listing the recordings of a corpus for a model to label. Any transcripts are ignored."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from asrlab.core import registry
from asrlab.core.errors import AsrlabError
from asrlab.corpora.layouts.config import CustomConfig
from asrlab.corpora.layouts.detect import choose_shards, read_corpus
from asrlab.corpora.layouts.folder import CorpusFolder, strip_audio_extension
from asrlab.corpora.layouts.shards.clips import NO_TRANSCRIPT
from asrlab.data.manifest import Rejected, Utterance, corpus_list, corpus_root
from asrlab.data.subsets import subset_in_path


class _RecordingFolder(CorpusFolder):
    """The folder of a corpus whose lists need no texts."""

    needs_text = False

    def adapt_row(self, fields: dict[str, Any]) -> dict[str, Any]:
        return fields | {"text": ""}


def read_recordings(path: Path, kind: str, settings: Any) -> Iterator[Utterance | Rejected]:
    """Yield each recording of the folder or list at `path`, with no text.

    `kind` names the importer, and `settings` is its `Config`.
    """
    if not isinstance(settings, CustomConfig):
        return _without_texts(registry.load("corpora", kind).read(path, settings))
    folder = _RecordingFolder(corpus_root(path), settings.run_commands, encoding=settings.encoding)
    if _is_plain_folder(folder, path, settings):
        return _read_plain_folder(folder, settings)
    return _without_texts(_read_lists(folder, corpus_list(path), settings))


def files_of_recordings(path: Path, settings: Any) -> list[str]:
    """List the files that `read_recordings` depends on, and that a digest of `path` may miss."""
    if not isinstance(settings, CustomConfig):
        return []
    root = corpus_root(path)
    folder = _RecordingFolder(root, settings.run_commands, True, settings.encoding)
    if _is_plain_folder(folder, path, settings):
        return []
    for _ in _read_lists(folder, corpus_list(path), settings):
        pass  # reading fills `folder.used_files`
    return sorted(folder.used_files)


def _is_plain_folder(folder: CorpusFolder, path: Path, settings: CustomConfig) -> bool:
    """Tell whether the recordings are the folder's audio files, and not those of a list."""
    if path.is_file() or settings.lists or choose_shards(folder, "", settings):
        return False
    return bool(folder.audio_files)


def _read_lists(
    folder: CorpusFolder, single_list: str, settings: CustomConfig
) -> Iterator[Utterance | Rejected]:
    return read_corpus(folder, single_list, settings, announce=lambda message: None)


def _read_plain_folder(folder: CorpusFolder, settings: CustomConfig) -> Iterator[Utterance]:
    """Yield every audio file, with its speaker and subset if a list there gives just one."""
    speakers = defaultdict(set)
    subsets = defaultdict(set)
    with suppress(AsrlabError):  # most such folders have no list
        for item in _read_lists(folder, "", settings):
            if isinstance(item, Utterance):
                speakers[item.audio_filepath].add(item.speaker)
                subsets[item.audio_filepath].add(item.split)
    stem_counts = Counter(map(strip_audio_extension, folder.audio_files))
    for file in folder.audio_files:
        stem = strip_audio_extension(file)
        recording_id = stem if stem_counts[stem] == 1 else file
        speaker = speakers[file].pop() if len(speakers[file]) == 1 else ""
        subset = subsets[file].pop() if len(subsets[file]) == 1 else subset_in_path(file)
        yield Utterance(recording_id, file, "", speaker, subset)


def _without_texts(items: Iterable[Utterance | Rejected]) -> Iterator[Utterance | Rejected]:
    """Blank each transcript, and take back the audio that an importer rejected for having none."""
    for item in items:
        if isinstance(item, Utterance):
            yield replace(item, text="")
        elif item.audio_filepath and item.reason.startswith(NO_TRANSCRIPT):
            yield Utterance(item.id, item.audio_filepath, "", "", item.split)
        else:
            yield item
