"""The user's own audio and transcripts, in any layout that `layouts` can tell."""

from collections.abc import Iterator
from pathlib import Path

from asrlab.core.console import log
from asrlab.corpora.layouts.config import CustomConfig
from asrlab.corpora.layouts.detect import read_corpus
from asrlab.corpora.layouts.folder import Folder
from asrlab.data.manifest import Rejected, Utterance, corpus_list, corpus_root


class Config(CustomConfig):
    pass


def read(root: Path, config: Config) -> Iterator[Utterance | Rejected]:
    """`root` is a folder, or one list in the folder that paths are relative to."""
    folder = Folder(corpus_root(root), config.run_commands)
    return read_corpus(folder, corpus_list(root), config, log.info)


def files_outside(root: Path, config: Config) -> list[str]:
    """What `read` depends on that a digest of `root` does not cover. Runs no command."""
    folder, only = Folder(corpus_root(root), config.run_commands, dry=True), corpus_list(root)
    for _ in read_corpus(folder, only, config, lambda message: None):
        pass
    return sorted(name for name in folder.used if only or name.startswith(".") or "/." in name)
