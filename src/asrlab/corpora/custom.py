"""The `custom` corpus: the user's own audio and transcripts, in any layout that `layouts` reads."""

from collections.abc import Iterator
from pathlib import Path

from asrlab.core.console import log
from asrlab.corpora.layouts.config import CustomConfig
from asrlab.corpora.layouts.detect import SpeakerSpellings, choose_shards, read_corpus
from asrlab.corpora.layouts.folder import CorpusFolder
from asrlab.corpora.layouts.shards import reading
from asrlab.corpora.layouts.shards.finding import Shard
from asrlab.data.manifest import Rejected, Utterance, corpus_list, corpus_root


class Config(CustomConfig):
    """The `corpora.custom` params."""


def read(root: Path, config: Config) -> Iterator[Utterance | Rejected]:
    """List the utterances of a folder, or of the single list file that `root` names."""
    folder = CorpusFolder(corpus_root(root), config.run_commands, encoding=config.encoding)
    return read_corpus(folder, corpus_list(root), config, log.info)


def list_shards(root: Path, config: Config) -> list[Shard]:
    """List the shards of a corpus that consists of shards. Any other corpus has none."""
    folder = CorpusFolder(corpus_root(root), encoding=config.encoding)
    shards = choose_shards(folder, corpus_list(root), config)
    for sentence in reading.describe_unnamed(shards):
        log.warning("%s", sentence)
    return reading.mark_local_ids(folder, shards, config) if shards else []


def read_shard(root: Path, shard: Shard, config: Config) -> Iterator[Utterance | Rejected]:
    """List one shard's utterances in their stored order, without decoding any audio."""
    folder = CorpusFolder(corpus_root(root), encoding=config.encoding)
    return reading.read_shard(folder, shard, config)


def speaker_merger() -> SpeakerSpellings:
    """Return what `read` applies to the utterances of all shards, and `read_shard` cannot."""
    return SpeakerSpellings()


def files_outside(root: Path, config: Config) -> list[str]:
    """List the files that `read` depends on and a digest of `root` does not cover.

    A folder's digest misses hidden files and files outside it. A single list's digest misses all
    the files that it names. No piped command is run.
    """
    folder = CorpusFolder(
        corpus_root(root), config.run_commands, dry_run=True, encoding=config.encoding
    )
    single_list = corpus_list(root)
    shards = choose_shards(folder, single_list, config)
    if shards:
        reading.use_files(folder, shards, config)
    else:
        for _ in read_corpus(folder, single_list, config, announce=lambda message: None):
            pass  # reading fills `folder.used_files`
    if single_list:
        return sorted(folder.used_files)
    return sorted(name for name in folder.used_files if _is_hidden_or_outside(name))


def _is_hidden_or_outside(name: str) -> bool:
    """Tell whether a part of a relative path starts with a dot, as `..` does too."""
    return name.startswith(".") or "/." in name
