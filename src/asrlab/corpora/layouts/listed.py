"""Reading a list for a command, which names each clip as the list does.

`transcribe` prints these names, and `score` matches them.
"""

from pathlib import Path
from typing import Any

from asrlab.core.files import decode_blocks
from asrlab.corpora.layouts.folder import CorpusFolder
from asrlab.corpora.layouts.rows import clean_label, parse_seconds

_SPHERE_START = "NIST_1A\n"  # its header is text, and mu-law samples may have no zero byte


def is_text_file(path: Path) -> bool:
    """Tell whether a file starts as text in any encoding, and not as audio or other binary data."""
    start = next(decode_blocks(path, None, errors="replace"))
    return "\0" not in start and not start.startswith(_SPHERE_START)


def segment_suffix(start: Any, channel: Any) -> str:
    """Return what tells apart the clips of one file that have no id, such as `-12.5-c1`."""
    suffix = ""
    seconds = parse_seconds(start, "start")
    if seconds:
        suffix += f"-{start if type(start) is int else seconds}"
    if channel is not None:
        suffix += f"-c{channel}"
    return suffix


class ListedFolder(CorpusFolder):
    """The folder of a list, where a row without an id is named by its path as it is written."""

    def __init__(self, root: Path, encoding: str, run_commands: bool = False) -> None:
        super().__init__(root, run_commands, encoding=encoding)
        self.given_ids: set[str] = set()
        self.file_stems: dict[str, str] = {}  # for each other name, that of its output file

    def adapt_row(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Give a row a name if it has no id."""
        given_id = clean_label(fields.get("id"))
        if given_id:
            self.given_ids.add(given_id)
        if given_id or "path" not in fields:
            return fields
        suffix = segment_suffix(fields.get("start"), fields.get("channel"))
        name = clean_label(fields["path"] + suffix)
        self.file_stems[name] = Path(fields["path"].replace("\\", "/")).stem + suffix
        return fields | {"id": name}
