"""WebDataset and WeNet tars, in which a clip is the files that share a key: `KEY.wav`, `KEY.txt`.

WebDataset's key ends at the first dot of a file's name, and WeNet's at the last. The files beside
the audio are taken for the clip's columns. `KEY.txt` is the column `txt`, `KEY.speaker.txt` is
`speaker`, and each key of `KEY.json` is a column too.
"""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from asrlab.audio.shards import Location
from asrlab.core.errors import AsrlabError
from asrlab.core.files import parse_json, read_text
from asrlab.corpora.layouts.columns import USUAL_NAMES
from asrlab.corpora.layouts.config import Columns, CustomConfig
from asrlab.corpora.layouts.folder import CorpusFolder, is_audio
from asrlab.corpora.layouts.rows import extract_fields
from asrlab.corpora.layouts.shards.clips import (
    explain_no_text,
    find_clip_columns,
    make_clip,
    reject_shard,
)
from asrlab.corpora.layouts.shards.finding import Shard
from asrlab.corpora.layouts.shards.members import MAX_TEXT_BYTES, TarMember, list_members
from asrlab.data.manifest import Rejected, Utterance
from asrlab.data.subsets import subset_in_path

_TEXT_ENDINGS = {"json", "lab", *USUAL_NAMES["text"], *USUAL_NAMES["speaker"]}
_PICKLE_ENDINGS = {"data", "pickle", "pkl", "pyd", "pt", "pth"}  # Lhotse's export has `KEY.data`


def read_tar(
    folder: CorpusFolder, shard: Shard, config: CustomConfig
) -> Iterator[Utterance | Rejected]:
    """Yield each clip of a tar in the order of their audio, and then any damage to the tar."""
    configured = {str(name).lower() for name in config.columns.model_dump().values() if name}
    text_endings = _TEXT_ENDINGS | configured

    def is_text(name: str) -> bool:
        return _ending(name) in text_endings and not is_audio(name)

    damage: list[str] = []
    members = list(list_members(folder.use(shard.name), is_text, damage))
    if not any(is_audio(member.name) for member in members):
        yield reject_shard(shard, damage[0] if damage else _explain_no_audio(members))
        return
    used = [member for member in members if is_audio(member.name) or is_text(member.name)]
    for audio, texts in _group_samples(used):
        if audio is None:
            if not damage:  # which explains it, and is reported once
                yield Rejected(
                    f"{shard.name}, {texts[0].name}", "no audio file", split=shard.subset
                )
        elif texts or not damage:
            yield _read_sample(folder, shard, audio, texts, config.columns)
    if damage:
        yield reject_shard(shard, f"{damage[0]}; its whole clips are read")


def _ending(name: str) -> str:
    return posixpath.splitext(name)[1][1:].lower()


def _explain_no_audio(members: Sequence[TarMember]) -> str:
    if any(_ending(member.name) in _PICKLE_ENDINGS for member in members):
        return "holds pickles, which are never loaded; write it as audio files, or as Lhotse Shar"
    return "holds no audio files"


def _short_key(member: TarMember) -> str:
    """Return a member's name up to the first dot after its folders, as WebDataset does."""
    directory, slash, file_name = member.name.rpartition("/")
    return directory + slash + file_name.partition(".")[0]


def _long_key(member: TarMember) -> str:
    """Return a member's name up to the last dot, as WeNet does."""
    return posixpath.splitext(member.name)[0]


def _group_samples(
    members: Sequence[TarMember],
) -> Iterator[tuple[TarMember | None, list[TarMember]]]:
    """Yield each audio file with its text files, and None with those that have no audio.

    A clip's files need not be adjacent, since `tar` packs a folder in no particular order.
    """
    for run in _runs_of_distinct_names(members):
        samples: list[tuple[TarMember | None, list[TarMember]]] = []
        for group in _group_by(_short_key, run):
            has_one_audio_file = sum(is_audio(member.name) for member in group) == 1
            for files in [group] if has_one_audio_file else _group_by(_long_key, group):
                audio_files = [member for member in files if is_audio(member.name)]
                texts = [member for member in files if not is_audio(member.name)]
                samples.append((audio_files[0] if audio_files else None, texts))
        yield from sorted(samples, key=lambda sample: (sample[0] or sample[1][0]).offset)


def _runs_of_distinct_names(members: Iterable[TarMember]) -> Iterator[list[TarMember]]:
    """Split the members wherever a name comes again, so that no clip gets another's text."""
    run: dict[str, TarMember] = {}
    for member in members:
        if member.name in run:
            yield list(run.values())
            run = {}
        run[member.name] = member
    yield list(run.values())


def _group_by(
    key: Callable[[TarMember], str], members: Iterable[TarMember]
) -> list[list[TarMember]]:
    groups = defaultdict(list)
    for member in members:
        groups[key(member)].append(member)
    return list(groups.values())


def _read_sample(
    folder: CorpusFolder, shard: Shard, audio: TarMember, texts: list[TarMember], columns: Columns
) -> Utterance | Rejected:
    """Return the utterance of one audio file and its text files, or the reason why it has none."""
    key = _long_key(audio)
    if texts and all(_long_key(text) != key for text in texts):
        key = _short_key(audio)
    file_name = posixpath.basename(audio.name)
    audio_file = Location(shard.name, audio.offset, file_name, audio.size).path
    if shard.subset is None:
        shard = shard._replace(subset=subset_in_path(audio.name))
    try:
        record = _read_columns(key, texts, folder.encoding)
        names = tuple(record)
        positions = find_clip_columns(names, columns)
        fields = extract_fields(list(record.values()), names, positions)
    except AsrlabError as error:
        return Rejected(key, str(error), audio_file, shard.subset)
    if columns.id is None or fields.get("id") is None:
        fields["id"] = "_".join(key.split())
    return make_clip(folder, shard, audio_file, fields, explain_no_text(names))


def _read_columns(key: str, texts: Iterable[TarMember], encoding: str | None) -> dict[str, Any]:
    """Return a clip's values by column. A file of its own counts before a key of the JSON."""
    from_files: dict[str, Any] = {}
    from_json: dict[str, Any] = {}
    for member in texts:
        if member.content is None:
            raise AsrlabError(f"{member.name}: has over {MAX_TEXT_BYTES:,} bytes")
        value: Any = read_text(Path(member.name), encoding, content=member.content).strip()
        if _ending(member.name) == "json":
            value = parse_json(value, member.name)
        if isinstance(value, dict):
            from_json |= value
            continue
        column = _ending(member.name)
        if _long_key(member) != key and column in ("txt", "json"):
            column = _long_key(member).rpartition(".")[2]
        from_files["txt" if column == "lab" else column] = value
    if "txt" in from_files:
        from_files.setdefault("text", from_files["txt"])
    return from_json | from_files
