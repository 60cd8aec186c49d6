"""Fetching a public corpus: downloading its archives, verifying them and unpacking them safely."""

import hashlib
import os
import posixpath
import tarfile
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.files import remove
from asrlab.core.progress import progress

# The environment variable for a base URL that has the archives under their own names.
MIRROR_VARIABLE = "ASRLAB_MIRROR"
# The folder, inside the corpus's, for unfinished downloads and a marker file per finished archive.
STATE = ".downloads"

_MEGABYTE = 1 << 20


@dataclass(frozen=True)
class Archive:
    """A tar archive of a public corpus, and what to do with its content."""

    url: str
    moves: dict[str, str]  # what to keep: from a path in the archive to one in the corpus's folder
    md5: str | None = None  # None for an archive that the server builds anew on each request
    after_unpacking: Callable[[Path], None] | None = None  # checks or completes the unpacked folder

    @property
    def name(self) -> str:
        """The archive's file name."""
        return posixpath.basename(self.url)


def missing(root: Path, archives: Iterable[Archive]) -> list[Archive]:
    """Return the archives that are still to be fetched into the corpus folder `root`.

    A folder that the user has filled is left alone: nothing counts as missing from it.
    """
    has_content = root.is_dir() and any(root.glob("[!.]*"))
    if has_content and not (root / STATE).is_dir():
        return []
    return [archive for archive in archives if not _done_marker(root, archive).exists()]


def _done_marker(root: Path, archive: Archive) -> Path:
    return root / STATE / f"{archive.name}.done"


def fetch(root: Path, archive: Archive) -> None:
    """Download, verify and unpack an archive, and move its content into the corpus folder `root`.

    An interrupted download is kept, so that the next run resumes it. An archive that fails a
    check is deleted, with all that was unpacked from it.
    """
    url = archive.url
    mirror = os.environ.get(MIRROR_VARIABLE)
    if mirror:
        url = f"{mirror.rstrip('/')}/{archive.name}"
    file = root / STATE / archive.name
    unpacked = root / STATE / "unpacked"
    file.parent.mkdir(parents=True, exist_ok=True)

    if not archive.md5:  # its bytes can differ from one request to the next, so it cannot resume
        remove(file)
    is_complete = file.exists() and _md5(file) == archive.md5
    if not is_complete:
        _download(url, file)
    try:
        if not is_complete:
            _verify_md5(archive, file)
        _unpack_and_check(archive, file, unpacked)
    except AsrlabError as error:
        remove(file)
        remove(unpacked)
        raise AsrlabError(f"{url}: {error}. It was deleted; run again to fetch it anew.") from None

    for source, target in archive.moves.items():
        remove(root / target)
        (root / target).parent.mkdir(parents=True, exist_ok=True)
        (unpacked / source).rename(root / target)
    _done_marker(root, archive).touch()
    remove(file)
    remove(unpacked)


def _download(url: str, file: Path) -> None:
    """Download or resume `url` into `file`, and tell the user what to do if that fails."""
    from asrlab.corpora._http import download  # urllib and ssl are slow to import

    log.info("downloading %s", url)
    try:
        download(url, file)
    except ConnectionError as error:
        raise AsrlabError(
            f"cannot download {url} ({error}). Run again to resume, set "
            f"{MIRROR_VARIABLE} to a mirror, or set corpus_dir to a copy of your own."
        ) from None


def _megabytes(file: Path) -> int:
    return file.stat().st_size // _MEGABYTE


def _md5(file: Path) -> str:
    """Return a file's MD5 sum, showing progress, since an archive can have 30 GB."""
    md5 = hashlib.md5(usedforsecurity=False)
    label = f"checking {file.name}, MB"
    with file.open("rb") as stream, progress(label, _megabytes(file)) as report:
        while block := stream.read(_MEGABYTE):
            md5.update(block)
            report(stream.tell() // _MEGABYTE)
    return md5.hexdigest()


def _verify_md5(archive: Archive, file: Path) -> None:
    """Refuse a download whose MD5 sum is not the published one, if the archive has one."""
    if not archive.md5:
        return
    actual = _md5(file)
    if actual != archive.md5:
        raise AsrlabError(f"its MD5 sum is {actual}, not {archive.md5}")


def _unpack_and_check(archive: Archive, file: Path, folder: Path) -> None:
    """Unpack the downloaded `file` into a fresh `folder`, and refuse it if content is missing."""
    remove(folder)
    with progress(f"unpacking {file.name}, MB", _megabytes(file)) as report:
        unpack(file, folder, report)
    for name in archive.moves:
        if not (folder / name).exists():
            raise AsrlabError(f"it has no {name}")
    if archive.after_unpacking:
        archive.after_unpacking(folder)


def unpack(file: Path, folder: Path, report: Callable[[int], None] | None = None) -> None:
    """Unpack a tar file into `folder`, refusing links and paths that lead out of it.

    `report` is called after each member with the megabytes of `file` that have been read.
    """
    try:
        with file.open("rb") as stream, tarfile.open(fileobj=stream) as archive:
            for member in archive:
                _extract_member(archive, member, folder)
                if report:
                    report(stream.tell() // _MEGABYTE)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise AsrlabError(f"it cannot be unpacked ({error})") from None


def _extract_member(archive: tarfile.TarFile, member: tarfile.TarInfo, folder: Path) -> None:
    """Extract one file or folder through tarfile's `data` filter, which keeps it inside `folder`.

    The filter would accept a link within `folder`, and turn an absolute path into a relative one.
    Both are refused here: no corpus has them, and a link can point outside once it is moved.
    """
    refusal = f"it holds a link, or a path that leads out: {member.name}"
    if member.issym() or member.islnk() or posixpath.isabs(member.name):
        raise AsrlabError(refusal)
    # The filter judges only where a path ends, so `../new/../FOLDER/a` would create `../new`.
    member.name = posixpath.normpath(member.name)
    try:
        archive.extract(member, folder, set_attrs=False, filter="data")
    except tarfile.FilterError:
        raise AsrlabError(refusal) from None
