"""LibriSpeech as it unpacks: `SUBSET/SPEAKER/CHAPTER/` with FLAC files and a `.trans.txt`."""

from collections.abc import Iterator
from pathlib import Path

from asrlab.core.config import Settings, option
from asrlab.core.errors import AsrlabError, suggest
from asrlab.corpora._download import Archive
from asrlab.corpora.base import CorpusAudioFile, match_transcripts
from asrlab.data.manifest import Rejected, Utterance
from asrlab.scoring.transcripts import read_transcripts

TITLE = "LibriSpeech, by Panayotov, Chen, Povey and Khudanpur"
LICENCE = "CC-BY-4.0"

_SITE = "http://www.openslr.org/resources/12"
_MINI_SITE = "http://www.openslr.org/resources/31"
_TOP_FOLDER = "LibriSpeech"
# The MD5 sum of each subset's archive.
MD5 = {
    "train-clean-100": "2a93770f6d5c6c964bc36631d331a522",
    "train-clean-360": "c0e676e450a7ff2f54aeade5171606fa",
    "train-other-500": "d1a0fd59409feb2c614ce4d30c387708",
    "dev-clean": "42e2234ba48799c1f50f24a7926300a1",
    "dev-other": "c8d0bcc9cca99d4f8b62fcc847357931",
    "test-clean": "32fa31d27d2e1cad72775fee3f4849a9",
    "test-other": "fb5a50374b501bb3bac4815ee91d3135",
}
# The same for Mini LibriSpeech, whose clips are among those above.
MINI_MD5 = {
    "train-clean-5": "5df7d4e78065366204ca6845bb08f490",
    "dev-clean-2": "6d7ab67ac6a1d2c993d050e16d61080d",
}
_MINI_SUBSETS = (*MINI_MD5, "test-clean")


class Config(Settings):
    """The `corpora.librispeech` params."""

    subsets: list[str] = option([], "subsets to download and read; empty: those on disk, or all")
    mini: bool = option(False, "with no subsets named, download Mini LibriSpeech and test-clean")


def _top_folder(root: Path) -> Path:
    """Return the folder that holds the subsets: `root/LibriSpeech`, or else `root`."""
    if (root / _TOP_FOLDER).is_dir():
        return root / _TOP_FOLDER
    return root


def _subsets_on_disk(root: Path) -> list[str]:
    """Return the names of the folders that have transcripts where a subset has them."""
    folders = sorted(_top_folder(root).glob("[!.]*"))
    return [folder.name for folder in folders if _is_subset(folder)]


def _is_subset(folder: Path) -> bool:
    return any(folder.glob("*/*/*.trans.txt"))


def _default_subsets(on_disk: list[str], config: Config) -> list[str]:
    """Return the subsets to read if the params name none.

    Downloads share one folder, so Mini LibriSpeech may lie beside the subsets that it is from.
    """
    if not config.mini or not MINI_MD5.keys() <= set(on_disk):
        return on_disk
    return [subset for subset in on_disk if subset in _MINI_SUBSETS or subset not in MD5]


def recognises(root: Path) -> bool:
    """Tell whether `root` holds a subset in LibriSpeech's layout, or is one."""
    return bool(_subsets_on_disk(root)) or _is_subset(root)


def archives(config: Config) -> list[Archive]:
    """List an archive for each subset that the params name, or for all if they name none."""
    all_subsets = _MINI_SUBSETS if config.mini else tuple(MD5)
    subsets = config.subsets or all_subsets
    wanted = []
    for site, md5_sums in [(_SITE, MD5), (_MINI_SITE, MINI_MD5)]:
        for subset, md5 in md5_sums.items():
            if subset in subsets:
                folder = f"{_TOP_FOLDER}/{subset}"
                wanted.append(Archive(f"{site}/{subset}.tar.gz", {folder: folder}, md5))
    return wanted


def read(root: Path, config: Config) -> Iterator[Utterance | Rejected]:
    """List the utterances of the subsets that the params name, or of all that are on disk."""
    top = _top_folder(root)
    on_disk = _subsets_on_disk(root)
    if not on_disk and not config.subsets and _is_subset(root):
        yield from _read_subset(root, root, None)  # unnamed, since a corpus's folder may be renamed
        return
    if not on_disk:
        raise AsrlabError(f"corpus_dir: {top} has no LibriSpeech subset, such as train-clean-100")
    for subset in config.subsets or _default_subsets(on_disk, config):
        if subset not in on_disk:
            raise AsrlabError(
                f"corpora.librispeech.subsets: {top} has no {subset}; {suggest(subset, on_disk)}"
            )
        yield from _read_subset(root, top / subset, subset)


def _read_subset(root: Path, folder: Path, subset: str | None) -> Iterator[Utterance | Rejected]:
    """List the utterances in a subset's `folder`, with their paths relative to `root`."""
    transcripts = {}
    for path in sorted(folder.glob("*/*/[!.]*.trans.txt")):
        transcripts.update(read_transcripts(path))
    files = [
        CorpusAudioFile(path, speaker=path.parent.parent.name, subset=subset)
        for path in sorted(folder.glob("*/*/[!.]*.flac"))
    ]
    yield from match_transcripts(root, files, transcripts, transcript_subset=subset)
