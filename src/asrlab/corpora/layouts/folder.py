"""The folder of a corpus: listing its files, and finding the audio file that a list refers to."""

import hashlib
import os
import posixpath
import re
import subprocess
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from asrlab.audio.endings import AUDIO_ENDINGS, select_recordings
from asrlab.audio.shards import locate
from asrlab.core.errors import AsrlabError, first_few
from asrlab.core.files import atomic, files_under, read_lines, read_start, read_text
from asrlab.data.subsets import subset_in_path

COMMAND_FOLDER = ".asrlab-piped"  # in the corpus's folder; keeps the output of piped commands

_COMMAND_HASH_CHARACTERS = 20
_MAX_PATH_CHARACTERS = 4096
_MAX_FILE_CHARACTERS = 50_000_000  # of a transcript; a TextGrid with ten hours of phones has fewer
# Label Studio's names for a file that was uploaded to it, and for one in its local storage.
_UPLOADED_FILE = re.compile(r".*/data/upload/(?:\d+/)?(?P<prefix>[0-9a-f]{8}-)?(?P<name>[^/]+)")
_LOCAL_STORAGE_FILE = re.compile(r".*/data/local-files/?\?d=/?(?P<path>.+)")
_URL = re.compile(r"[a-z][a-z0-9]+://[^/]*/(?P<path>[^?#]+).*")


def is_audio(name: str) -> bool:
    """Tell whether a file name has the extension of an audio format."""
    return posixpath.splitext(name)[1].lower() in AUDIO_ENDINGS


def strip_audio_extension(name: str) -> str:
    """Remove an audio format's extension. Any other stays, since an id may contain dots."""
    if is_audio(name):
        return posixpath.splitext(name)[0]
    return name


def casefold_name(name: str) -> str:
    """Fold case and Unicode form, so that names which Windows or macOS take for one are equal."""
    return unicodedata.normalize("NFC", name).casefold()


def address_paths(listed_path: str) -> list[str]:
    """Return the local paths that a URL or a name in Label Studio may stand for, if it is one."""
    upload = _UPLOADED_FILE.fullmatch(listed_path)
    if upload:
        name = unquote(upload["name"])
        return [(upload["prefix"] or "") + name, name]
    address = _LOCAL_STORAGE_FILE.fullmatch(listed_path) or _URL.fullmatch(listed_path)
    return [unquote(address["path"])] if address else []


def _only_match(matches: list[str], listed_path: str) -> str:
    """Choose among the audio files that `listed_path` may mean by its extension, or refuse."""
    extension = casefold_name(posixpath.splitext(listed_path)[1])
    matches = [name for name in matches if casefold_name(name).endswith(extension)] or matches
    if len(matches) > 1:
        raise AsrlabError(f"'{listed_path}' could be any of {first_few(matches)}")
    return matches[0]


class CorpusFolder:
    """Access to the files of a corpus, which records the files that the corpus depends on.

    File names are relative to `root`, have forward slashes, and may lead out of it with `..`.
    """

    needs_text = True  # False for transcribing, where a list may have no transcripts
    needs_audio = True  # False for scoring, where a list may have ids that name no file

    def __init__(
        self,
        root: Path,
        run_commands: bool = False,
        dry_run: bool = False,
        encoding: str | None = None,
    ) -> None:
        """Open a folder. `run_commands` allows piped commands; `dry_run` only pretends to run.

        `encoding` is that of the text files without a byte-order mark, as for `read_text`.
        """
        self.root = root
        self.encoding = encoding
        self.notes: Counter[str] = Counter()  # what the readers changed, and how often
        self.used_files: set[str] = set()  # every file that was asked for, even an absent one
        self._real_root = os.path.realpath(root)
        self._run_commands = run_commands
        self._dry_run = dry_run

    @cached_property
    def files(self) -> list[str]:
        """The sorted names of all files that are not hidden, at any depth."""
        paths = files_under(self._real_root)
        return sorted(path.removeprefix(self._real_root).lstrip("/") for path in paths)

    @cached_property
    def audio_files(self) -> list[str]:
        """The sorted names of the audio files."""
        return select_recordings(self.files)

    @cached_property
    def _audio_by_stem(self) -> dict[str, list[str]]:
        """The audio files, by their folded name without folder or extension."""
        index = defaultdict(list)
        for name in self.audio_files:
            stem = strip_audio_extension(posixpath.basename(name))
            index[casefold_name(stem)].append(name)
        return index

    def adapt_row(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Return the fields of a list's row. A subclass fills in those that it can do without."""
        return fields

    def use(self, name: str) -> Path:
        """Record that the corpus depends on the file `name`, and return its path."""
        self.used_files.add(name)
        return self.root / name

    def read_text(self, name: str) -> str:
        """Return the whole of a transcript file."""
        return read_text(self.use(name), self.encoding, _MAX_FILE_CHARACTERS)

    def read_start(self, name: str) -> str:
        """Return the first characters of a text file, after any white space."""
        return read_start(self.use(name), self.encoding)

    def read_lines(self, name: str, keep: str = "") -> Iterator[tuple[int, str]]:
        """Yield the number and the text of each line that is not blank, as `read_lines` does."""
        return read_lines(self.use(name), keep, self.encoding)

    def error_text(self, error: AsrlabError) -> str:
        """Return an error's message with relative paths, so that it can be stored in a result."""
        return str(error).replace(f"{self.root}/", "")

    def resolve(self, listed_path: str, list_file: str) -> str:
        """Return the name of the file that `list_file` refers to as `listed_path`.

        The path is tried relative to the list, then relative to the corpus, and then loosely. If
        no file matches, the result is where it should have been, and decoding it reports that.
        """
        listed_path = listed_path.strip().replace("\\", "/")
        if "\0" in listed_path or len(listed_path) > _MAX_PATH_CHARACTERS:
            raise AsrlabError("the path is not a valid one")
        location = locate(listed_path)
        if location:  # a manifest's clip in a shard
            return location._replace(shard=self.resolve(location.shard, list_file)).path
        beside_list = posixpath.join(posixpath.dirname(list_file), listed_path)
        candidates = [self._relative_name(beside_list), self._relative_name(listed_path)]
        for name in candidates:
            if os.path.isfile(f"{self._real_root}/{name}"):
                self.used_files.add(name)
                return name

        folder_exists = any(
            os.path.isdir(f"{self._real_root}/{posixpath.dirname(name)}") for name in candidates
        )
        name = (
            self._match_but_for_extension(candidates, listed_path)
            or self._match_loosely(listed_path, list_file, folder_exists)
            or self._match_address(listed_path, list_file)
            or candidates[0]
        )
        self.used_files.update(candidates)  # creating one of them would change the result
        self.used_files.add(name)
        return name

    def names_clip(self, cell: str, list_file: str) -> bool:
        """Tell whether a cell is an audio file's name, or an id that matches one in the folder."""
        try:
            return is_audio(cell) or is_audio(self.resolve(cell, list_file))
        except AsrlabError:
            return False

    def _relative_name(self, path: str) -> str:
        """Normalise a relative or absolute path into a name relative to the corpus's folder."""
        if not path.startswith("/"):
            return posixpath.normpath(path)
        root_prefix = f"{os.path.abspath(self.root)}/"
        if path.startswith(root_prefix):
            return posixpath.normpath(path.removeprefix(root_prefix))
        return os.path.relpath(path, self._real_root)

    def _match_but_for_extension(self, candidates: list[str], listed_path: str) -> str | None:
        """Find the audio file that is the first of `candidates`, in any case or extension."""
        for candidate in candidates:
            stem = casefold_name(strip_audio_extension(candidate))
            matches = [
                name
                for name in self._audio_by_stem.get(posixpath.basename(stem), ())
                if casefold_name(strip_audio_extension(name)) == stem
            ]
            if matches:
                return _only_match(matches, listed_path)
        return None

    def _match_address(self, listed_path: str, list_file: str) -> str | None:
        """Find the local copy of a file that is listed by a URL, or by its name in Label Studio.

        Label Studio keeps a project's uploads in one folder, and puts a random prefix before each
        name. Nothing is downloaded.
        """
        for path in address_paths(listed_path):
            match = self._match_loosely(path, list_file, folder_exists=False)
            if match:
                return match
        return None

    def _match_loosely(self, listed_path: str, list_file: str, folder_exists: bool) -> str | None:
        """Find the one audio file whose path ends like `listed_path`, in any case or extension.

        That covers a bare id, and a path from another machine. `folder_exists` says that the listed
        folder is here, so the path is not from elsewhere and none of it may be ignored.
        """
        listed_stem = strip_audio_extension(posixpath.normpath(listed_path))
        listed = "/" + casefold_name(listed_stem).lstrip("/")
        list_subset = subset_in_path(list_file, is_list=True)
        matches = []
        for name in self._audio_by_stem.get(posixpath.basename(listed), ()):
            actual = "/" + casefold_name(strip_audio_extension(name))
            in_other_subset = list_subset and subset_in_path(name) not in (None, list_subset)
            has_foreign_prefix = listed.endswith(actual) and not folder_exists
            is_abbreviation = actual.endswith(listed) and not in_other_subset
            if has_foreign_prefix or is_abbreviation:
                matches.append(name)

        # Among several, prefer those under the list's folder, then those with the listed extension.
        list_folder = posixpath.dirname(list_file) + "/"
        matches = [name for name in matches if name.startswith(list_folder)] or matches
        if not matches:
            return None
        # A path from elsewhere may end in both `a/x.wav` and `x.wav`. It means the longer.
        depth = max(name.count("/") for name in matches)
        if depth < listed.count("/") - 1:
            matches = [name for name in matches if name.count("/") == depth]
        return _only_match(matches, listed_path)

    def run_command(self, command: str) -> str:
        """Run a Kaldi-style piped command once, and return the name of the file with its output."""
        if not self._run_commands:
            raise AsrlabError(
                "its audio comes from a command; set corpora.custom.run_commands: true to run it"
            )
        command_hash = hashlib.sha256(command.encode()).hexdigest()[:_COMMAND_HASH_CHARACTERS]
        name = f"{COMMAND_FOLDER}/{command_hash}.wav"
        if not self._dry_run and name not in self.used_files:
            self._save_output(command, self.root / name)
            self.used_files.add(name)
        return name

    def _save_output(self, command: str, path: Path) -> None:
        """Run a shell command in the corpus's folder, and write its standard output to `path`."""
        with atomic(path) as partial, partial.open("wb") as output:
            process = subprocess.run(
                command,
                shell=True,
                cwd=self.root,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.PIPE,
            )
            if process.returncode:
                errors = process.stderr.decode(errors="replace").strip()
                last_line = errors.rpartition("\n")[2]
                raise AsrlabError(
                    f"its command ended with status {process.returncode}: {last_line}"
                )
