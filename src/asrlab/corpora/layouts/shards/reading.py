"""Reading shards of any kind, one after another."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from asrlab.core.errors import first_few
from asrlab.corpora.layouts.config import CustomConfig
from asrlab.corpora.layouts.folder import CorpusFolder
from asrlab.corpora.layouts.shards.clips import reject_shard
from asrlab.corpora.layouts.shards.finding import Shard, id_prefix
from asrlab.corpora.layouts.shards.parquet import names_files, read_parquet
from asrlab.corpora.layouts.shards.shar import read_shar
from asrlab.corpora.layouts.shards.webdataset import read_tar
from asrlab.data.manifest import Rejected, Utterance
from asrlab.data.subsets import standard_set

_LFS_POINTER = b"version https://git-lfs"  # how the stand-in for a large file in git begins


def read_shards(
    folder: CorpusFolder,
    shards: Sequence[Shard],
    config: CustomConfig,
    announce: Callable[[str], object],
) -> Iterator[Utterance | Rejected]:
    """Yield the clips of all `shards`, and announce the shards and any damage to them."""
    announce(f"shards: {first_few([shard.name for shard in shards], limit=3)}")
    for sentence in describe_unnamed(shards):
        announce(sentence)
    for shard in mark_local_ids(folder, shards, config):
        for item in read_shard(folder, shard, config):
            if isinstance(item, Rejected) and item.id == shard.name:
                announce(f"{shard.name}: {item.reason}")
            yield item


def describe_unnamed(shards: Sequence[Shard]) -> Iterator[str]:
    """Yield a sentence if shards of no subset, such as `invalidated`, join a training subset."""
    unnamed = [shard.name for shard in shards if not shard.subset]
    if unnamed and any(standard_set(shard.subset) == "train" for shard in shards):
        yield (
            f"shards that are not named after a set count as training data: {first_few(unnamed)}. "
            "The corpus's setting `lists` can leave them out."
        )


def read_shard(
    folder: CorpusFolder, shard: Shard, config: CustomConfig
) -> Iterator[Utterance | Rejected]:
    """Yield a shard's clips in their stored order. Damage gives one `Rejected` with its name."""
    items: Iterator[Utterance | Rejected]
    if _is_lfs_pointer(folder, shard):
        items = iter([reject_shard(shard, "is only a Git LFS pointer; run `git lfs pull`")])
    elif shard.cuts:
        items = read_shar(folder, shard, shard.cuts)
    elif _is_parquet(shard):
        items = read_parquet(folder, shard, config)
    else:
        items = read_tar(folder, shard, config)
    prefix = id_prefix(shard)
    for item in items:
        if shard.has_local_ids and item.audio_filepath and not item.id.startswith(prefix):
            item = replace(item, id=prefix + item.id)
        yield item


def mark_local_ids(
    folder: CorpusFolder, shards: Sequence[Shard], config: CustomConfig
) -> list[Shard]:
    """Return the shards, with `has_local_ids` set if each numbers its clips anew.

    That is told from the first two shards of the subset that has the most.
    """
    ((largest_subset, count),) = Counter(shard.subset for shard in shards).most_common(1)
    if count < 2:
        return list(shards)
    first_ids, second_ids = (
        {item.id for item in read_shard(folder, shard, config) if item.audio_filepath}
        for shard in [shard for shard in shards if shard.subset == largest_subset][:2]
    )
    repeats = 2 * len(first_ids & second_ids) > min(len(first_ids), len(second_ids))
    return [shard._replace(has_local_ids=repeats) for shard in shards]


def use_files(folder: CorpusFolder, shards: Sequence[Shard], config: CustomConfig) -> None:
    """Record in `folder` the files that `shards` depend on, reading as little as possible."""
    for shard in shards:
        for name in shard.files:
            folder.use(name)
        if _is_parquet(shard) and names_files(folder, shard, config):
            for _ in read_parquet(folder, shard, config):
                pass  # reading records the files


def _is_parquet(shard: Shard) -> bool:
    return shard.name.lower().endswith(".parquet")


def _is_lfs_pointer(folder: CorpusFolder, shard: Shard) -> bool:
    with suppress(OSError), folder.use(shard.name).open("rb") as file:
        return file.read(len(_LFS_POINTER)) == _LFS_POINTER
    return False
