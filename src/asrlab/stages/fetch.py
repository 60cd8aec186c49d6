"""Fetch the pretrained model's checkpoint, and record what it is. Other families need nothing."""

import logging
import re
import shutil
from pathlib import Path
from typing import Any

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame, needs_extra
from asrlab.core.files import atomic, digest_file, digest_value, write_json
from asrlab.models.pretrained.source import FILES, checkpoint_files, require_speech_encoder
from asrlab.stages import paths
from asrlab.stages.job import Job, input_path
from asrlab.stages.spec import ScanContext, StageSpec

FORMAT_VERSION = 1


def has_checkpoint(model: str) -> bool:
    """Whether the family starts from one, which then decides its sizes and its sample rate."""
    return model == "pretrained"


def _checkpoint_source(context: ScanContext) -> dict[str, Any]:
    """Return the params that say what to fetch. No other param makes this stage rerun."""
    params = context.params
    if not has_checkpoint(params.model):
        return {}
    section = params.models[params.model]
    return {f"models.pretrained.{key}": section[key] for key in ("source", "revision")}


def _digest_local_checkpoint(context: ScanContext) -> dict[str, str]:
    """Digest what this stage would copy from a folder of the user's."""
    source = _checkpoint_source(context).get("models.pretrained.source")
    files = checkpoint_files(input_path(source, context.home)) if source else []
    if not files:
        return {}
    return {"checkpoint": digest_value({file.name: context.digest(file) for file in files})}


SPEC = StageSpec(derived_params=_checkpoint_source, extra_inputs=_digest_local_checkpoint)


def run(job: Job) -> None:
    with atomic(paths.PRETRAINED) as folder:
        record = _fetch(job, folder) if has_checkpoint(job.param("model")) else {}
        write_json(folder / "source.json", {"format_version": FORMAT_VERSION, **record})


def _fetch(job: Job, target: Path) -> dict[str, object]:
    name, revision = (job.param(f"models.pretrained.{key}") for key in ("source", "revision"))
    source, record = job.input_path(name), {}
    with blame(f"models.pretrained.source: {name}"):
        if not source.is_dir():
            require_speech_encoder(_download(name, revision, ["config.json"]))
            source = _download(name, revision, FILES)
            record = {"id": name, "commit": source.name}
        require_speech_encoder(source)
        if not any(file.suffix == ".safetensors" for file in checkpoint_files(source)):
            raise AsrlabError(
                "has no model.safetensors. A pytorch_model.bin is a pickle, which can run code, so "
                "it is not read. Name a revision that has safetensors, such as the hub's own "
                "conversion in refs/pr/N, or a folder written by save_pretrained."
            )
    target.mkdir()
    for file in checkpoint_files(source):
        shutil.copyfile(file, target / file.name)
    files = {file.name: digest_file(file) for file in checkpoint_files(target)}
    log.info("%s has the digest %s", name, digest := digest_value(files))
    return {**record, "digest": digest, "files": files}


def _download(name: str, revision: str, files: list[str]) -> Path:
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
        raise AsrlabError("is not a folder, nor an id such as facebook/wav2vec2-base-960h")
    try:
        from huggingface_hub import errors, snapshot_download, utils
    except ImportError:
        raise AsrlabError(needs_extra("pretrained")) from None
    utils.disable_progress_bars()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    log.info("fetching %s", "its config" if len(files) == 1 else name)
    try:
        return Path(str(snapshot_download(name, revision=revision, allow_patterns=files)))
    except errors.RevisionNotFoundError:
        raise AsrlabError(f"has no revision '{revision}'") from None
    except Exception as error:  # from the hub, or from any layer of its HTTP client
        answer = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if getattr(answer, "status_code", 0) in (401, 403, 404):
            raise AsrlabError(
                "is not a folder here, and Hugging Face has no such model, or keeps it private. "
                "Check the spelling, or log in with `hf auth login`."
            ) from None
        raise AsrlabError(
            f"cannot be downloaded ({str(error.__cause__ or error).splitlines()[0][:150]}). Check "
            "the network, or download it elsewhere and name the folder."
        ) from None
