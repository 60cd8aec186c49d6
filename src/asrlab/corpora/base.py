"""The interface of a corpus importer, and helpers that several importers share.

An importer is a module of this package that defines:

    class Config(Settings): ...
    def read(root: Path, config: Config) -> Iterator[Utterance | Rejected]: ...

It may also define:

    TITLE, LICENCE                Name the corpus and its licence in a model card.
    recognises(root)              Tells `asrlab check` whether a folder is in this corpus's layout.
    archives(config)              Lists the archives to download into an empty folder.
    prepare(root, config)         Generates the audio, for a corpus that takes no `corpus_dir`.
    files_outside(root, config)   Lists the files that `read` uses and a digest of `root` misses.
                                  An importer that has it accepts a single list file as `root`.
    list_shards(root, config)     Lists the shards that `read` goes through, if there are any.
    read_shard(root, shard, config)   Does what `read` does, for one of them.
    speaker_merger()              Returns a function that unifies speakers' names across shards.

Every run imports every importer to check the params, so import heavy libraries where they are used.
"""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from asrlab.core.seeds import derive_seed
from asrlab.data.manifest import Rejected, Utterance


class CorpusAudioFile(NamedTuple):
    """An audio file that holds one utterance, and is named after the utterance's id."""

    path: Path
    speaker: str
    subset: str | None


def stable_order(names: Iterable[str], purpose: str) -> list[str]:
    """Shuffle the distinct `names` by a hash of each, salted with `purpose`.

    The order is the same on every machine, and adding names does not reorder the old ones.
    """
    return sorted(set(names), key=lambda name: derive_seed(purpose, name))


def match_transcripts(
    root: Path,
    files: Iterable[CorpusAudioFile],
    transcripts: Mapping[str, str],
    transcript_subset: str | None,
) -> Iterator[Utterance | Rejected]:
    """Pair audio files with `transcripts` by utterance id, and reject what has no partner.

    `transcript_subset` is the subset to report for a transcript without audio, if that is known.
    """
    matched_ids = set()
    for file in files:
        utterance_id = file.path.stem
        audio_filepath = file.path.relative_to(root).as_posix()
        if utterance_id in transcripts:
            matched_ids.add(utterance_id)
            text = transcripts[utterance_id]
            yield Utterance(utterance_id, audio_filepath, text, file.speaker, file.subset)
        else:
            yield Rejected(utterance_id, "no transcript", audio_filepath, file.subset)
    for utterance_id in transcripts:
        if utterance_id not in matched_ids:
            yield Rejected(utterance_id, "no audio file", split=transcript_subset)
