"""Copying a family's checkpoint from a folder or from Hugging Face. Imports no torch."""

import shutil
from pathlib import Path
from typing import Any

from asrlab.core.console import log
from asrlab.core.files import digest_file, digest_value, read_json
from asrlab.core.progress import progress
from asrlab.models.config import CheckpointConfig
from asrlab.runtime.hub import download, require_safetensors
from asrlab.runtime.model_card import CARD_FILE, read_languages, read_licence

RECORD_FILE = "source.json"  # beside the fetched files: where they came from, and their digests


def fetch_checkpoint(config: CheckpointConfig, local: Path, target: Path) -> dict[str, Any]:
    """Copy the checkpoint's files into the new folder `target`, and return a record of them.

    `local` is `config.source` as a path. If that is not a folder, the source is a Hugging Face id.
    """
    folder = local
    record: dict[str, Any] = {}
    if not local.is_dir():
        # The config alone comes first, so that a wrong kind of model costs no large download.
        config.check_checkpoint(download(config.source, config.revision, ["config.json"]))
        folder = download(config.source, config.revision, [*config.file_patterns, CARD_FILE])
        record = {"id": config.source, "commit": folder.name}
    config.check_checkpoint(folder)
    files = config.checkpoint_files(folder)
    require_safetensors(folder, files)
    target.mkdir()
    digests: dict[str, str] = {}
    with progress("copying the checkpoint's files", len(files)) as report:
        for file in files:
            shutil.copyfile(file, target / file.name)
            digests[file.name] = digest_file(target / file.name)
            report(len(digests))
    digest = digest_value(digests)
    log.info("fetched %s, with the digest %s", config.source, digest)
    record |= {"languages": read_languages(folder), "licence": read_licence(folder)}
    return {**record, "digest": digest, "files": digests}


def lineage_note(folder: Path) -> dict[str, Any]:
    """Return the entry of a bundle's `lineage` for the checkpoint that is in `folder`."""
    record = read_json(folder / RECORD_FILE)
    return {"pretrained": {key: record[key] for key in ("id", "commit", "digest") if key in record}}
