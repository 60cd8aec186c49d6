"""Downloading the ARPA file that `lm.download_url` names, once for a project."""

import hashlib
import os
import posixpath
from pathlib import Path
from urllib.parse import urlsplit

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError
from asrlab.core.files import digest_value, remove
from asrlab.core.locks import wait_for_lock
from asrlab.corpora._download import MIRROR_VARIABLE

DOWNLOADS = Path(".asrlab/language_models")  # in the main project, so experiments share it


def download_arpa(url: str, sha256: str | None, home: Path) -> Path:
    """Return the copy of `url` in the project `home`, and download it first if there is none.

    An interrupted download is kept, so that the next run resumes it. One whose SHA-256 sum is not
    `sha256` is deleted.
    """
    name = posixpath.basename(urlsplit(url).path)
    folder = home / DOWNLOADS / digest_value([url, sha256])
    path = folder / "model.arpa"  # it may be gzipped, which readers tell by its content
    mirror = os.environ.get(MIRROR_VARIABLE)
    if mirror:
        url = f"{mirror.rstrip('/')}/{name}"
    with wait_for_lock(folder / "lock", f"downloading {name}"):
        if not path.is_file():
            unfinished = folder / "unfinished"
            _download(url, unfinished)
            if sha256:
                _verify(unfinished, sha256, url)
            unfinished.rename(path)
    return path


def _download(url: str, file: Path) -> None:
    """Download or resume `url` into `file`, and tell the user what to do if that fails."""
    from asrlab.corpora._http import download  # urllib and ssl are slow to import

    log.info("downloading %s", url)
    try:
        download(url, file)
    except ConnectionError as error:
        raise AsrlabError(
            f"cannot download {url} ({error}). Run again to resume, set {MIRROR_VARIABLE} to a "
            "mirror, or set lm.arpa_file to a copy of your own."
        ) from None


def _verify(file: Path, sha256: str, url: str) -> None:
    """Delete and refuse a download whose SHA-256 sum is not the expected one."""
    with file.open("rb") as stream:
        actual = hashlib.file_digest(stream, "sha256").hexdigest()
    if actual != sha256:
        remove(file)
        raise AsrlabError(
            f"{url}: its SHA-256 sum is {actual}, but lm.download_sha256 is {sha256}. It was "
            "deleted; run again to fetch it anew, or correct the param."
        )
