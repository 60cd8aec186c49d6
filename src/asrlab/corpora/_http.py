"""Downloading one file over HTTP, resuming where an earlier attempt stopped."""

import http.client
import urllib.error
import urllib.request
from pathlib import Path
from typing import BinaryIO

from asrlab.core.progress import progress

_MAX_FAILURES = 4  # in a row, with no new byte between them
_TIMEOUT_SECONDS = 60
_MEGABYTE = 1 << 20


def download(url: str, file: Path) -> None:
    """Append the rest of `url` to `file`, and try again for as long as new bytes arrive.

    Raises ConnectionError, with the last attempt's error as its message, on giving up. What has
    arrived stays in `file`, for the next call to resume from.
    """
    failures = 0
    most_bytes = 0
    with file.open("ab") as stream:
        while True:
            try:
                _download_rest(url, stream)
                return
            except (OSError, ValueError, http.client.HTTPException) as error:
                if stream.tell() > most_bytes:
                    most_bytes = stream.tell()
                    failures = 0
                failures += 1
                if failures == _MAX_FAILURES:
                    raise ConnectionError(str(error)) from None


def _download_rest(url: str, stream: BinaryIO) -> None:
    """Make one request for the bytes that `stream` lacks, and append them."""
    request = urllib.request.Request(url, headers={"Range": f"bytes={stream.tell()}-"})
    try:
        response = urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS)
    except urllib.error.HTTPError as error:
        if error.code == http.HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # there are no more bytes; the checksum will tell whether the file is right
        raise
    with response:
        if response.status != http.HTTPStatus.PARTIAL_CONTENT:  # the server sends the whole file
            stream.seek(0)
            stream.truncate()
        total_bytes = 0  # unknown
        if response.headers.get("Content-Length"):
            total_bytes = stream.tell() + int(response.headers["Content-Length"])
        with progress("downloading, MB", total_bytes // _MEGABYTE or None) as report:
            while block := response.read(_MEGABYTE):
                stream.write(block)
                report(stream.tell() // _MEGABYTE)
    if stream.tell() < total_bytes:
        raise OSError("the connection closed early")
