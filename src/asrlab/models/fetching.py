"""Copying a family's checkpoint from a folder or from Hugging Face. Imports no torch."""

import logging
import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, needs_extra
from asrlab.core.files import digest_file, digest_value, read_json
from asrlab.core.progress import Task, progress
from asrlab.models.config import CheckpointConfig

RECORD_FILE = "source.json"  # beside the fetched files: where they came from, and their digests

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_NO_ACCESS_STATUSES = (401, 403, 404)
_ERROR_CHARACTERS = 150  # of the HTTP client's message that are shown
_MEGABYTE = 10**6


def fetch_checkpoint(config: CheckpointConfig, local: Path, target: Path) -> dict[str, Any]:
    """Copy the checkpoint's files into the new folder `target`, and return a record of them.

    `local` is `config.source` as a path. If that is not a folder, the source is a Hugging Face id.
    """
    folder = local
    record: dict[str, Any] = {}
    if not local.is_dir():
        # The config alone comes first, so that a wrong kind of model costs no large download.
        config.check_checkpoint(_download(config.source, config.revision, ["config.json"]))
        folder = _download(config.source, config.revision, config.file_patterns)
        record = {"id": config.source, "commit": folder.name}
    config.check_checkpoint(folder)
    files = config.checkpoint_files(folder)
    if not any(file.suffix == ".safetensors" for file in files):
        raise AsrlabError(
            "has no model.safetensors. A pytorch_model.bin is a pickle, which can run code, so "
            "it is not read. Name a revision that has safetensors, such as the hub's own "
            "conversion in refs/pr/N, or a folder written by save_pretrained."
        )
    target.mkdir()
    digests: dict[str, str] = {}
    with progress("copying the checkpoint's files", len(files)) as report:
        for file in files:
            shutil.copyfile(file, target / file.name)
            digests[file.name] = digest_file(target / file.name)
            report(len(digests))
    digest = digest_value(digests)
    log.info("fetched %s, with the digest %s", config.source, digest)
    return {**record, "digest": digest, "files": digests}


def lineage_note(folder: Path) -> dict[str, Any]:
    """Return the entry of a bundle's `lineage` for the checkpoint that is in `folder`."""
    record = read_json(folder / RECORD_FILE)
    return {"pretrained": {key: record[key] for key in ("id", "commit", "digest") if key in record}}


def _download(model_id: str, revision: str, patterns: Sequence[str]) -> Path:
    """Download the matching files into Hugging Face's cache. Returns the commit's folder there."""
    if not _HUB_ID.fullmatch(model_id):
        raise AsrlabError("is not a folder, nor an id such as facebook/wav2vec2-base-960h")
    try:
        from huggingface_hub import errors, snapshot_download, utils
    except ImportError:
        raise AsrlabError(needs_extra("pretrained")) from None
    utils.disable_progress_bars()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        with progress(f"downloading {model_id}, MB", None) as task:
            bar = _reporting_bar(utils.tqdm, task)
            folder = snapshot_download(
                model_id, revision=revision, allow_patterns=list(patterns), tqdm_class=bar
            )
    except errors.RevisionNotFoundError:
        raise AsrlabError(f"has no revision '{revision}'") from None
    except Exception as error:  # from the hub, or from any layer of its HTTP client
        raise AsrlabError(_explain_failure(error)) from None
    return Path(str(folder))


def _reporting_bar(tqdm: Any, task: Task) -> Any:
    """Return a subclass of `tqdm` whose bars pass the megabytes downloaded on to `task`."""

    class ReportingBar(tqdm):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            self._counts_bytes = options.get("unit") == "B"  # another bar counts files
            self._bytes = 0.0
            super().__init__(*arguments, **options)

        def update(self, n: float | None = 1) -> None:
            if self._counts_bytes and n:
                self._bytes += n
                task.total = int((self.total or 0) // _MEGABYTE)
                task(max(task.done, int(self._bytes // _MEGABYTE)))

    return ReportingBar


def _explain_failure(error: Exception) -> str:
    """Return the message for a failed download, with the remedy."""
    response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
    if getattr(response, "status_code", 0) in _NO_ACCESS_STATUSES:
        return (
            "is not a folder here, and Hugging Face has no such model, or keeps it private. "
            "Check the spelling, or log in with `hf auth login`."
        )
    cause = str(error.__cause__ or error).partition("\n")[0][:_ERROR_CHARACTERS]
    return (
        f"cannot be downloaded ({cause}). Check the network, or download it elsewhere and name "
        "the folder."
    )
