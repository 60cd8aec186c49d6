"""The user's own audio and transcripts, in any layout that `layouts` can tell."""

from collections.abc import Iterator
from pathlib import Path

from asrlab.core.console import log
from asrlab.data.manifest import Rejected, Utterance
from asrlab.layouts.config import CustomConfig
from asrlab.layouts.detect import read_corpus
from asrlab.layouts.folder import Folder


class Config(CustomConfig):
    pass


def _split(root: Path) -> tuple[Path, str | None]:
    return (root.parent, root.name) if root.is_file() else (root, None)


def read(root: Path, config: Config) -> Iterator[Utterance | Rejected]:
    """`root` is a folder, or one list in the folder that paths are relative to."""
    top, only = _split(root)
    return read_corpus(Folder(top, config.run_commands), only, config, log.info)


def files_outside(root: Path, config: Config) -> list[str]:
    """What `read` depends on that a digest of `root` does not cover. Runs no command."""
    top, only = _split(root)
    folder = Folder(top, config.run_commands, dry=True)
    for _ in read_corpus(folder, only, config, lambda message: None):
        pass
    return sorted(name for name in folder.used if only or name.startswith(".") or "/." in name)
