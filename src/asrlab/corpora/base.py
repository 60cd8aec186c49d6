"""What a corpus module offers.

    class Config(Settings): ...
    def read(root: Path, config: Config) -> Iterator[Utterance | Rejected]: ...

It may also have:

    recognises(root)              whether a folder is in its layout, for `asrlab check`
    archives(config)              what to download into an empty folder
    prepare(root, config)         makes its own audio, and then never reads a folder of the user
    files_outside(root, config)   what else it reads; `root` may then be a file
"""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from asrlab.core.seeds import derive_seed
from asrlab.data.manifest import Rejected, Utterance


def stable_order(names: Iterable[str], purpose: str) -> list[str]:
    """A shuffle that is the same on every machine, and in which new names move no old one."""
    return sorted(set(names), key=lambda name: derive_seed(purpose, name))


def pair_up(
    root: Path,
    files: Iterable[tuple[Path, str, str]],
    texts: Mapping[str, str],
    split: str | None,
) -> Iterator[Utterance | Rejected]:
    """Match (audio file, speaker, split) with `texts` by the file's stem, and reject what is left.

    `split` is the set of a transcript that has no audio, if that is known.
    """
    unheard = dict.fromkeys(texts)
    for file, speaker, own_split in files:
        relative = file.relative_to(root).as_posix()
        if file.stem in texts:
            unheard.pop(file.stem, None)
            yield Utterance(file.stem, relative, texts[file.stem], speaker, own_split)
        else:
            yield Rejected(file.stem, "no transcript", relative, own_split)
    yield from (Rejected(key, "no audio file", None, split) for key in unheard)
