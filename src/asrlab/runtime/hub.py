"""Finding a checkpoint's files in a folder or on Hugging Face. No code is fetched or run."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from asrlab.core.errors import AsrlabError, needs_extra
from asrlab.core.progress import Task, progress

_HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_HUB_NAME = re.compile(r"(?P<id>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>[\w./-]+))?")
_PROJECT_FOLDERS = ("results", "data")  # a name in these is a path, also outside a project
_DEFAULT_REVISION = "main"
_NO_ACCESS_STATUSES = (401, 403, 404)
_ERROR_CHARACTERS = 150  # of the HTTP client's message that are shown
_MEGABYTE = 10**6
_ONLY_A_PICKLE = (
    "has no model.safetensors. A pytorch_model.bin is a pickle, which can run code, so it is not "
    "read. Name a revision that has safetensors, such as the hub's own conversion in refs/pr/N, or "
    "a folder written by save_pretrained."
)
_INCOMPLETE = (
    "its download is incomplete, and Hugging Face cannot be reached to finish it. Run again with a "
    "network and without HF_HUB_OFFLINE, or download it elsewhere and name the folder."
)


class HubModel(NamedTuple):
    """A model on Hugging Face."""

    id: str  # OWNER/NAME
    revision: str  # a branch, tag or commit


def hub_model(name: str | os.PathLike[str], home: Path = Path()) -> HubModel | None:
    """Return the model that `OWNER/NAME` or `OWNER/NAME@REVISION` names, or None for a path.

    A name that starts with a folder in `home` is a path, so that a mistyped one asks no server.
    """
    match = _HUB_NAME.fullmatch(name) if isinstance(name, str) else None
    if not match or match["owner"] in _PROJECT_FOLDERS or os.path.isdir(home / match["owner"]):
        return None
    return HubModel(match["id"], match["revision"] or _DEFAULT_REVISION)


def require_safetensors(folder: Path, files: Sequence[Path]) -> None:
    """Refuse the checkpoint in `folder` if its `files` hold no weights that are safe to read."""
    if any(file.suffix == ".safetensors" for file in files):
        return
    if any(folder.glob("pytorch_model*.bin")):
        raise AsrlabError(_ONLY_A_PICKLE)
    raise AsrlabError("has no model.safetensors. If its copy or download is incomplete, repeat it.")


def download(model_id: str, revision: str, patterns: Sequence[str]) -> Path:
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
    snapshot = Path(str(folder))
    wants_weights = any(pattern.endswith(".safetensors") for pattern in patterns)
    if wants_weights and not any(snapshot.glob("*.safetensors")):
        raise AsrlabError(_explain_missing_weights(model_id, revision))
    return snapshot


def _explain_missing_weights(model_id: str, revision: str) -> str:
    """Return why a download has no safetensors.

    Offline, the hub's library returns what an interrupted download left, unless it has kept the
    model's list of files. So only the hub can tell that from a model which has none.
    """
    from huggingface_hub import HfApi

    try:
        HfApi().model_info(model_id, revision=revision)
    except Exception:  # from the hub, or from any layer of its HTTP client
        return _INCOMPLETE
    return _ONLY_A_PICKLE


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
    if hasattr(error, "snapshot_path"):  # an `IncompleteSnapshotError`, which early versions lack
        return _INCOMPLETE
    cause = str(error.__cause__ or error).partition("\n")[0][:_ERROR_CHARACTERS]
    return (
        f"cannot be downloaded ({cause}). Check the network, or download it elsewhere and name "
        "the folder."
    )
