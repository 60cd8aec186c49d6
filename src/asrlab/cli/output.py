"""Where transcripts go: to standard output, or to a file for each recording."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from asrlab.core.console import EXIT_USER_ERROR, escape_controls, log
from asrlab.core.errors import AsrlabError
from asrlab.core.files import write_bytes
from asrlab.core.progress import no_progress
from asrlab.core.system import IS_WINDOWS
from asrlab.runtime.formats import FORMATS
from asrlab.runtime.inputs import Source
from asrlab.runtime.transcript import Transcript

_UNSAFE_IN_A_NAME = re.compile(r"^\.+$|[\0\\]")  # a name of dots alone, NUL or a backslash
_NOT_IN_A_WINDOWS_NAME = re.compile(r'[<>:"|?*\x01-\x1f]')
_CONTROL_IN_JSON = re.compile(r"[\x7f-\x9f]")  # those that `json` does not escape itself


class Output:
    """Writes transcripts in one format, reports failed recordings, and remembers if any failed.

    `folder` is `--output-dir`, or None for standard output. The constructor refuses `sources`
    whose results could not be told apart or would replace a file, before any work is done.
    """

    def __init__(self, format_name: str, folder: Path | None, sources: Sequence[Source]) -> None:
        self.format_name = format_name
        self.folder = folder
        self._format = FORMATS[format_name]
        self._failed = False
        readable = [source for source in sources if not source.error]
        if not folder and not self._format.joins and len(readable) > 1:
            raise AsrlabError(
                f"{format_name} holds one recording per file, so name an --output-dir"
            )
        if folder or format_name == "ctm":  # CTM lines name a recording as its file would be named
            self._require_distinct_names(readable)
        if folder:
            self._require_new_files(readable)

    def _require_distinct_names(self, sources: Sequence[Source]) -> None:
        source_by_file: dict[Path, Source] = {}
        for source in sources:
            first = source_by_file.setdefault(self._file_for(source), source)
            if first != source:
                raise AsrlabError(
                    f"{first.name} and {source.name} would both be called {source.stem} in the "
                    "output; name a folder that holds both, or give them ids in a manifest"
                )

    def _require_new_files(self, sources: Sequence[Source]) -> None:
        for source in sources:
            file = self._file_for(source)
            if os.path.exists(file):
                raise AsrlabError(f"{file}: exists already; remove it, or name another folder")

    def _file_for(self, source: Source) -> Path:
        """Return a recording's output file, which is inside the folder even for the id `../x`."""
        parts = [_UNSAFE_IN_A_NAME.sub("_", part) for part in source.stem.split("/")]
        relative_path = "/".join(parts).lstrip("/")
        if IS_WINDOWS:  # where `C:x` would lead out of the folder
            relative_path = _NOT_IN_A_WINDOWS_NAME.sub("_", relative_path)
        return Path(self.folder or "", relative_path + self._format.ending)

    def write(
        self, channels: Sequence[Source], results: Sequence[Transcript | AsrlabError]
    ) -> None:
        """Write one recording, given a result for each of its channels, or report its error."""
        try:
            transcribed = []
            for channel, result in zip(channels, results, strict=True):
                if isinstance(result, AsrlabError):
                    raise result
                transcribed.append((channel, result))
            content = self._escape(self._format.render(transcribed))
            if self.folder:
                write_bytes(self._file_for(channels[0]), content.encode(errors="surrogateescape"))
        except (AsrlabError, OSError) as error:
            log.error("error: %s", error)
            self._failed = True
            return
        if not self.folder:  # outside the `try`, since a closed pipe must end the command
            print_utf8(content)

    def _escape(self, content: str) -> str:
        """Write the control characters of ids and texts as escapes. JSON gets its own kind."""
        if self.format_name == "json":
            return _CONTROL_IN_JSON.sub(lambda control: f"\\u{ord(control[0]):04x}", content)
        return escape_controls(content)

    def exit_if_failed(self) -> None:
        """End the program with the status of a user's mistake if any recording failed."""
        if self._failed:
            raise SystemExit(EXIT_USER_ERROR)


def print_utf8(text: str) -> None:
    """Write to standard output as UTF-8 whatever the locale. File names keep their own bytes."""
    # On a terminal, a progress bar has to be erased first.
    with no_progress() if sys.stdout.isatty() else nullcontext():
        sys.stdout.buffer.write(text.encode(errors="surrogateescape"))
        sys.stdout.buffer.flush()
