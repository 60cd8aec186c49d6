"""AISHELL-1, with its speakers' archives unpacked: `wav/{train,dev,test}/SPEAKER/ID.wav`."""

from collections.abc import Iterator
from pathlib import Path

from asrlab.core.config import Settings
from asrlab.core.errors import AsrlabError
from asrlab.core.progress import progress
from asrlab.corpora._download import Archive, unpack
from asrlab.corpora.base import CorpusAudioFile, match_transcripts
from asrlab.data.manifest import SPLITS, Rejected, Utterance
from asrlab.scoring.transcripts import read_transcripts

TITLE = "AISHELL-1, by Beijing Shell Shell Technology"
LICENCE = "Apache-2.0"

MD5 = "2f494334227864a8a8fec932999db9d8"
_URL = "http://www.openslr.org/resources/33/data_aishell.tgz"
_TOP_FOLDER = "data_aishell"
_TRANSCRIPTS = "transcript/aishell_transcript_v0.8.txt"


class Config(Settings):
    """The `corpora.aishell` params. There are none."""


def recognises(root: Path) -> bool:
    """Tell whether `root` is AISHELL-1's top folder, or the folder that holds it."""
    return (root / _TRANSCRIPTS).is_file() or (root / _TOP_FOLDER / _TRANSCRIPTS).is_file()


def archives(config: Config) -> list[Archive]:
    """List the one archive to download, which holds a further archive for each speaker."""
    return [Archive(_URL, {_TOP_FOLDER: _TOP_FOLDER}, MD5, after_unpacking=_unpack_speakers)]


def _unpack_speakers(unpacked: Path) -> None:
    """Replace each speaker's archive in `wav/` by its content."""
    speaker_archives = sorted(unpacked.glob(f"{_TOP_FOLDER}/wav/*.tar.gz"))
    with progress("unpacking speakers", len(speaker_archives)) as report:
        for count, file in enumerate(speaker_archives, 1):
            unpack(file, file.parent)
            file.unlink()
            report(count)


def read(root: Path, config: Config) -> Iterator[Utterance | Rejected]:
    """List the utterances of the official train, dev and test sets."""
    top = root
    if (root / _TOP_FOLDER).is_dir():
        top = root / _TOP_FOLDER
    if not (top / "wav/train").is_dir():
        raise AsrlabError(
            f"corpus_dir: {top} has no wav/train. Point it at data_aishell, and unpack the "
            "speakers' archives inside its wav folder."
        )
    transcripts = read_transcripts(top / _TRANSCRIPTS)
    files = []
    for split in SPLITS:
        for path in sorted((top / "wav" / split).glob("*/[!.]*.wav")):
            files.append(CorpusAudioFile(path, speaker=path.parent.name, subset=split))
    yield from match_transcripts(root, files, transcripts, transcript_subset=None)
