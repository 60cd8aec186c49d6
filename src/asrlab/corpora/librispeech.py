"""LibriSpeech as it unpacks: `SUBSET/SPEAKER/CHAPTER/` with FLAC files and a `.trans.txt`."""

from collections.abc import Iterator
from pathlib import Path

from asrlab.core.config import Settings, option
from asrlab.core.errors import AsrlabError, suggest
from asrlab.corpora._download import Archive
from asrlab.corpora.base import pair_up
from asrlab.data.manifest import Rejected, Utterance
from asrlab.scoring.transcripts import read_transcripts

MD5 = {
    "train-clean-100": "2a93770f6d5c6c964bc36631d331a522",
    "train-clean-360": "c0e676e450a7ff2f54aeade5171606fa",
    "train-other-500": "d1a0fd59409feb2c614ce4d30c387708",
    "dev-clean": "42e2234ba48799c1f50f24a7926300a1",
    "dev-other": "c8d0bcc9cca99d4f8b62fcc847357931",
    "test-clean": "32fa31d27d2e1cad72775fee3f4849a9",
    "test-other": "fb5a50374b501bb3bac4815ee91d3135",
}


class Config(Settings):
    subsets: list[str] = option([], "to download and read; empty: those there, or else all")


def _top(root: Path) -> Path:
    return root / "LibriSpeech" if (root / "LibriSpeech").is_dir() else root


def _present(root: Path) -> list[str]:
    folders = sorted(_top(root).glob("[!.]*"))
    return [folder.name for folder in folders if any(folder.glob("*/*/*.trans.txt"))]


def recognises(root: Path) -> bool:
    return bool(_present(root))


def archives(config: Config) -> list[Archive]:
    site = "http://www.openslr.org/resources/12"
    return [
        Archive(f"{site}/{name}.tar.gz", {f"LibriSpeech/{name}": f"LibriSpeech/{name}"}, md5)
        for name, md5 in MD5.items()
        if name in (config.subsets or MD5)
    ]


def read(root: Path, config: Config) -> Iterator[Utterance | Rejected]:
    top, present = _top(root), _present(root)
    if not present:
        raise AsrlabError(f"corpus_dir: {top} has no LibriSpeech subset, such as train-clean-100")
    for name in config.subsets or present:
        if name not in present:
            raise AsrlabError(
                f"corpora.librispeech.subsets: {top} has no {name}; {suggest(name, present)}"
            )
        texts = {}
        for file in sorted((top / name).glob("*/*/[!.]*.trans.txt")):
            texts.update(read_transcripts(file))
        files = sorted((top / name).glob("*/*/[!.]*.flac"))
        yield from pair_up(root, [(file, file.parts[-3], name) for file in files], texts, name)
