"""Fetching a public corpus: resumable, verified, and unpacked without leaving its folder."""

import hashlib
import http.client
import os
import shutil
import tarfile
import urllib.error
import urllib.request
import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.files import remove
from asrlab.core.progress import progress

MIRROR_VARIABLE = "ASRLAB_MIRROR"  # a base URL that has the archives under their own names
STATE = ".downloads"  # in the corpus's folder: unfinished work, and a mark for each finished one

_ATTEMPTS = 4  # in a row that bring no new byte
_TIMEOUT_SECONDS = 60


@dataclass(frozen=True)
class Archive:
    url: str
    moves: dict[str, str]  # from a path in the archive to one in the corpus's folder
    md5: str | None = None
    finish: Callable[[Path], None] | None = None  # checks or completes the unpacked folder

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def missing(root: Path, archives: Iterable[Archive]) -> list[Archive]:
    """Nothing is ever fetched into a folder that the user has filled."""
    if root.is_dir() and not (root / STATE).is_dir() and any(root.glob("[!.]*")):
        return []
    return [archive for archive in archives if not (root / STATE / f"{archive.name}.done").exists()]


def fetch(root: Path, archive: Archive) -> None:
    mirror = os.environ.get(MIRROR_VARIABLE)
    url = f"{mirror.rstrip('/')}/{archive.name}" if mirror else archive.url
    file, unpacked = root / STATE / archive.name, root / STATE / "unpacked"
    file.parent.mkdir(parents=True, exist_ok=True)
    if not archive.md5:  # made on request, so its bytes can differ from one day to the next
        remove(file)
    if not (file.exists() and _md5(file) == archive.md5):
        log.info("downloading %s", url)
        _download(url, file)
    try:
        if archive.md5 and (found := _md5(file)) != archive.md5:
            raise AsrlabError(f"its MD5 sum is {found}, not {archive.md5}")
        remove(unpacked)
        unpack(file, unpacked)
        if absent := [name for name in archive.moves if not (unpacked / name).exists()]:
            raise AsrlabError(f"it has no {absent[0]}")
        if archive.finish:
            archive.finish(unpacked)
    except AsrlabError as error:
        remove(file)
        remove(unpacked)
        raise AsrlabError(f"{url}: {error}. It was deleted; run again to fetch it anew.") from None
    for source, target in archive.moves.items():
        remove(root / target)
        (root / target).parent.mkdir(parents=True, exist_ok=True)
        (unpacked / source).rename(root / target)
    file.with_name(f"{archive.name}.done").touch()
    remove(file)
    remove(unpacked)


def _md5(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _download(url: str, file: Path) -> None:
    failures, furthest = 0, 0
    with file.open("ab") as stream:
        while True:
            try:
                return _append(url, stream)
            except (OSError, ValueError, http.client.HTTPException) as error:
                failures = 1 if stream.tell() > furthest else failures + 1
                furthest = max(furthest, stream.tell())
                if failures == _ATTEMPTS:
                    raise AsrlabError(
                        f"cannot download {url} ({error}). Run again to resume, set "
                        f"{MIRROR_VARIABLE} to a mirror, or set corpus_dir to a copy of your own."
                    ) from None


def _append(url: str, stream: BinaryIO) -> None:
    request = urllib.request.Request(url, headers={"Range": f"bytes={stream.tell()}-"})
    try:
        response = urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # there is no more; the sum will tell whether it is right
        raise
    with response:
        if response.status != http.HTTPStatus.PARTIAL_CONTENT:
            stream.truncate(stream.seek(0))
        length = response.headers.get("Content-Length")
        total = stream.tell() + int(length) if length else None
        with progress("downloading, MB", total and total >> 20) as report:
            while block := response.read(1 << 20):
                stream.write(block)
                report(stream.tell() >> 20)
    if total and stream.tell() < total:
        raise OSError("the connection closed early")


def unpack(file: Path, folder: Path) -> None:
    """Only plain files and folders, and none outside `folder`."""
    try:
        with tarfile.open(file) as archive, progress(f"unpacking {file.name}", None) as report:
            for count, member in enumerate(archive):
                parts = Path(member.name).parts
                if not (member.isfile() or member.isdir()) or {"..", "/"} & {*parts}:
                    raise AsrlabError(f"it holds a link, or a path that leads out: {member.name}")
                if source := archive.extractfile(member):
                    folder.joinpath(*parts).parent.mkdir(parents=True, exist_ok=True)
                    with folder.joinpath(*parts).open("wb") as target:
                        shutil.copyfileobj(source, target)
                report(count)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise AsrlabError(f"it cannot be unpacked ({error})") from None
