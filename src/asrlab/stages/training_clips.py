"""The training clips that a stage estimates something from: all of them, or a stated sample."""

from collections.abc import Iterator

from asrlab.core.console import log
from asrlab.data.manifest import Utterance, iter_manifest
from asrlab.data.manifest_index import has_shards
from asrlab.data.manifest_sample import count_clips, sample_manifest
from asrlab.stages import paths


def training_sample(
    purpose: str, size: int | None, size_for_shards: int, run_length: int = 1
) -> Iterator[Utterance]:
    """Yield at most `size` training clips, and say so if they are a sample.

    With no `size`, a set in shards gives `size_for_shards` clips, and any other set all. `purpose`
    names in the log what they are for, and `run_length` is as for `sample_manifest`.
    """
    manifest = paths.manifest("train")
    if size is None and has_shards(manifest):
        size = size_for_shards
    if size is None:
        return iter_manifest(manifest)
    total = count_clips(manifest)
    if total > size:
        log.info(
            "%s: from a sample of %s of the %s training clips", purpose, f"{size:,}", f"{total:,}"
        )
    return sample_manifest(manifest, size, run_length)
