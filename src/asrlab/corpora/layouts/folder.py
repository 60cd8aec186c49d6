"""The files of a corpus, and finding the one that a list means."""

import hashlib
import os
import posixpath
import subprocess
import unicodedata
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from asrlab.audio.containers import AUDIO_ENDINGS
from asrlab.core.errors import AsrlabError, first_few
from asrlab.core.files import atomic, files_under
from asrlab.data.splits import subset_in_path

COMMAND_FOLDER = ".asrlab-piped"


def is_audio(name: str) -> bool:
    return posixpath.splitext(name)[1].lower() in AUDIO_ENDINGS


def without_ending(name: str) -> str:
    return posixpath.splitext(name)[0] if is_audio(name) else name


def fold(name: str) -> str:
    """Equal for names that Windows or macOS would take for one."""
    return unicodedata.normalize("NFC", name).casefold()


class Folder:
    """Names are relative to `root`, with forward slashes, and may lead out of it."""

    def __init__(self, root: Path, run_commands: bool = False, dry: bool = False) -> None:
        self.root = root
        self.used: set[str] = set()  # every file that was read or asked for, even if it is absent
        self._top = os.path.realpath(root)
        self._run_commands = run_commands
        self._dry = dry

    @cached_property
    def files(self) -> list[str]:
        return sorted(path[len(self._top) :].lstrip("/") for path in files_under(self._top))

    @cached_property
    def _audio_by_stem(self) -> dict[str, list[str]]:
        index = defaultdict(list)
        for name in filter(is_audio, self.files):
            index[fold(without_ending(posixpath.basename(name)))].append(name)
        return index

    def open(self, name: str) -> Path:
        self.used.add(name)
        return self.root / name

    def find(self, written: str, listing: str) -> str:
        """The file that `listing` calls `written`, or where it should have been."""
        written, base = written.strip().replace("\\", "/"), posixpath.dirname(listing)
        if "\0" in written or len(written) > 4096:
            raise AsrlabError("the path is not a valid one")
        places = [self._relative(posixpath.join(folder, written)) for folder in (base, "")]
        found = next((p for p in places if os.path.isfile(f"{self._top}/{p}")), None)
        if found is None:
            is_local = any(os.path.isdir(f"{self._top}/{posixpath.dirname(p)}") for p in places)
            found = self._search(written, listing, is_local) or places[0]
            self.used.update(places)
        self.used.add(found)
        return found

    def _relative(self, name: str) -> str:
        if not name.startswith("/"):
            return posixpath.normpath(name)
        inside = name.removeprefix(f"{os.path.abspath(self.root)}/")
        return posixpath.normpath(inside) if inside != name else os.path.relpath(name, self._top)

    def _search(self, written: str, listing: str, is_local: bool) -> str | None:
        """For a bare id, a path from another machine, another ending, or another case.

        A path whose folder is here was not written for another place, so all of it must match.
        """
        wanted = "/" + fold(without_ending(posixpath.normpath(written))).lstrip("/")
        subset, fitting = subset_in_path(listing, is_list=True), []
        for name in self._audio_by_stem.get(posixpath.basename(wanted), ()):
            own = "/" + fold(without_ending(name))
            in_another_set = subset and subset_in_path(name) not in (None, subset)
            if (wanted.endswith(own) and not is_local) or (
                own.endswith(wanted) and not in_another_set
            ):
                fitting.append(name)
        base, ending = posixpath.dirname(listing) + "/", fold(posixpath.splitext(written)[1])
        fitting = [name for name in fitting if name.startswith(base)] or fitting
        fitting = [name for name in fitting if fold(name).endswith(ending)] or fitting
        if len(fitting) > 1:
            raise AsrlabError(f"'{written}' could be any of {first_few(fitting)}")
        return fitting[0] if fitting else None

    def run(self, command: str) -> str:
        """The file that keeps the output of a piped command, which runs in the corpus's folder."""
        if not self._run_commands:
            raise AsrlabError(
                "its audio comes from a command; set corpora.custom.run_commands: true to run it"
            )
        name = f"{COMMAND_FOLDER}/{hashlib.sha256(command.encode()).hexdigest()[:20]}.wav"
        if not self._dry and name not in self.used:
            with atomic(self.root / name) as partial, partial.open("wb") as output:
                streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": subprocess.PIPE}
                done = subprocess.run(command, shell=True, cwd=self.root, **streams)  # type: ignore[call-overload]
                if done.returncode:
                    last = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
                    raise AsrlabError(f"its command ended with status {done.returncode}: {last}")
            self.used.add(name)
        return name
