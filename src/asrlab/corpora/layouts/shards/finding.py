"""Finding shards by their file names, and telling which subset each is in. No shard is opened."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_lines
from asrlab.corpora.layouts.folder import CorpusFolder
from asrlab.data.subsets import standard_set, subset_in_path

_SHARD_ENDING = re.compile(r"\.(parquet|tar|tar\.gz|tgz)$", re.IGNORECASE)
# What numbers a shard: `-000012`, or Hugging Face's `-00003-of-00012` with or without a hash.
_SHARD_NUMBER = re.compile(r"[-_.]?\d+(-of-\d+(-[0-9a-f]+)?)?$")
_SHAR_CUTS = re.compile(r"cuts(?P<number>\.\d+)?\.jsonl(\.gz)?")
_SHAR_RECORDINGS = re.compile(r"recording(?P<number>\.\d+)?\.tar")
_SHAR_FIELD = re.compile(r"[^.]+(?P<number>\.\d+)?\.tar")  # such as `features.000000.tar`
_SHARD_LIST_ENDINGS = (".list", ".lst", ".txt")
_MAX_SHARD_LISTS_TRIED = 200


class Shard(NamedTuple):
    """One shard of a corpus. Names are relative to the corpus's folder."""

    name: str  # of the file that holds the audio
    subset: str | None
    cuts: str | None = None  # Shar keeps the transcripts in this second file
    is_subset_fixed: bool = False  # by the user's params, so the clips' own subsets do not count
    has_local_ids: bool = False  # other shards use the same, so its name goes before them

    @property
    def files(self) -> tuple[str, ...]:
        """The files that the shard consists of."""
        return (self.name, self.cuts) if self.cuts else (self.name,)


def search_folder(folder: CorpusFolder) -> list[Shard]:
    """Return the shards in a folder. A list of shards such as `dev/data.list` gives the subset."""
    shards = _group_files(folder.files)
    if not shards:
        return []
    lists = [
        name
        for name in folder.files
        if name.lower().endswith(_SHARD_LIST_ENDINGS) and subset_in_path(name, is_list=True)
    ]
    subsets = {shard.name: shard.subset for shard in shards}
    for name in lists[:_MAX_SHARD_LISTS_TRIED]:
        for listed in _read_list(folder, name):
            subsets[listed.name] = _prevailing(subsets.get(listed.name), listed.subset)
    return [shard._replace(subset=subsets[shard.name]) for shard in shards]


def _prevailing(known: str | None, listed: str | None) -> str | None:
    """Choose between two subsets of a shard, so that one which is scored is never trained on."""
    is_held_out = standard_set(known) == "train" and standard_set(listed) in ("dev", "test")
    return listed if is_held_out or not known else known


def find_named(folder: CorpusFolder, name: str, subset: str = "") -> list[Shard]:
    """Return the shards that the user means by `name`, or [] if it is any other kind of list.

    It may name a shard, a folder of them, a glob pattern, or a file with a shard's path on each
    line, as WeNet's `data.list` is. A `subset` other than "" overrides that of the clips.
    """
    name = posixpath.normpath(name.replace("\\", "/"))
    path = folder.root / name
    if path.is_dir():
        if (path / "wav.scp").is_file():
            return []
        shards = _shards_matching(
            folder, [file for file in folder.files if name == "." or file.startswith(f"{name}/")]
        )
    elif not path.is_file():
        shards = _shards_matching(folder, [f for f in folder.files if fnmatchcase(f, name)])
        if not shards and _SHARD_ENDING.search(name):
            raise AsrlabError(f"{name}: no shard in {folder.root} has such a name")
    elif name.lower().endswith(_SHARD_LIST_ENDINGS):
        shards = _read_list(folder, name)
    elif _SHARD_ENDING.search(name) or _SHAR_CUTS.fullmatch(path.name):
        beside = [posixpath.join(posixpath.dirname(name), f.name) for f in path.parent.iterdir()]
        shards = [shard for shard in _group_files(beside) if name in shard.files]
    else:
        return []
    if subset:
        return [shard._replace(subset=subset, is_subset_fixed=True) for shard in shards]
    return shards


def _shards_matching(folder: CorpusFolder, names: Iterable[str]) -> list[Shard]:
    """Return the folder's shards that have a file among `names`."""
    wanted = set(names)
    return [shard for shard in _group_files(folder.files) if not wanted.isdisjoint(shard.files)]


def _group_files(names: Iterable[str]) -> list[Shard]:
    """Return the shards that the files `names` make up, sorted."""
    files_by_folder = defaultdict(list)
    for name in names:
        if _SHARD_ENDING.search(name) or name.endswith((".jsonl", ".jsonl.gz")):
            directory, file_name = posixpath.split(name)
            files_by_folder[directory].append(file_name)
    shards = []
    for directory, file_names in files_by_folder.items():
        for audio_file, cuts_file in _pair_files(file_names).items():
            name = posixpath.join(directory, audio_file)
            cuts = posixpath.join(directory, cuts_file) if cuts_file else None
            shards.append(Shard(name, _subset_of_shard(name), cuts))
    return sorted(shards, key=lambda shard: shard.name)


def _pair_files(file_names: Sequence[str]) -> dict[str, str | None]:
    """Return each shard among one folder's files, with its file of cuts if it is Shar's.

    If one file of a Shar shard is missing, it is still named here, so that reading reports it.
    """
    cuts = {
        match["number"] or "": match.string
        for match in map(_SHAR_CUTS.fullmatch, sorted(file_names))
        if match
    }
    numbers = {m["number"] or "" for m in map(_SHAR_RECORDINGS.fullmatch, file_names) if m}
    pairs: dict[str, str | None] = {}
    shar_numbers = numbers | set(cuts) if cuts and numbers else set()
    for number in shar_numbers:
        pairs[f"recording{number}.tar"] = cuts.get(number, f"cuts{number}.jsonl.gz")
    for file_name in file_names:
        field = _SHAR_FIELD.fullmatch(file_name)
        is_shar_field = field and (field["number"] or "") in shar_numbers
        if _SHARD_ENDING.search(file_name) and not is_shar_field:
            pairs[file_name] = None
    return pairs


def id_prefix(shard: Shard) -> str:
    """Return what makes an id within a shard unique in the corpus, such as `data/train-003-`."""
    stem = _SHARD_ENDING.sub("", shard.name).replace("../", "")
    return "_".join(stem.split()) + "-"


def _subset_of_shard(name: str) -> str | None:
    """Return the subset that a shard's name states before its number, or else its folder's."""
    stem = _SHARD_ENDING.sub("", posixpath.basename(name).lower())
    stem = _SHARD_NUMBER.sub("", stem)
    subset = stem if standard_set(stem) else subset_in_path(name)
    return subset.replace(".", "_") if subset else None  # a set's name has no dots


def _read_list(folder: CorpusFolder, list_file: str) -> list[Shard]:
    """Return the shards in a file that has a shard's path on each line; [] for any other file."""
    list_subset = subset_in_path(list_file, is_list=True)
    paths = []
    try:
        for _, line in read_lines(folder.root / list_file, encoding=folder.encoding):
            if not _SHARD_ENDING.search(line):
                return []
            paths.append(line.replace("\\", "/"))
    except AsrlabError:  # whichever reader takes the file reports it
        return []
    folder.use(list_file)
    files_by_name = defaultdict(list)
    for name in folder.files if paths else ():
        files_by_name[posixpath.basename(name)].append(name)
    shards = {}
    for path in paths:
        name = folder.resolve(path, list_file)
        if not os.path.isfile(folder.root / name):  # `Path.is_file` raises for an overlong name
            name = _local_copy(path, files_by_name[posixpath.basename(path)]) or name
        shards[name] = Shard(name, list_subset or _subset_of_shard(name))
    return list(shards.values())


def _local_copy(listed_path: str, namesakes: Sequence[str]) -> str | None:
    """Return the longest of `namesakes` that a URL, or a path on another machine, ends with."""
    matches = [name for name in namesakes if f"/{listed_path}".endswith(f"/{name}")]
    return max(matches, key=len, default=None)
