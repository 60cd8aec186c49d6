"""Reading shards of any kind, one after another."""

from collections.abc import Callable, Iterator, Sequence

from asrlab.core.errors import first_few
from asrlab.corpora.layouts.config import CustomConfig
from asrlab.corpora.layouts.folder import CorpusFolder
from asrlab.corpora.layouts.shards.finding import Shard
from asrlab.corpora.layouts.shards.parquet import names_files, read_parquet
from asrlab.corpora.layouts.shards.shar import read_shar
from asrlab.corpora.layouts.shards.webdataset import read_tar
from asrlab.data.manifest import Rejected, Utterance


def read_shard(
    folder: CorpusFolder, shard: Shard, config: CustomConfig
) -> Iterator[Utterance | Rejected]:
    """Yield a shard's clips in their stored order. Damage gives one `Rejected` with its name."""
    if shard.cuts:
        return read_shar(folder, shard, shard.cuts)
    if _is_parquet(shard):
        return read_parquet(folder, shard, config)
    return read_tar(folder, shard, config)


def read_shards(
    folder: CorpusFolder,
    shards: Sequence[Shard],
    config: CustomConfig,
    announce: Callable[[str], object],
) -> Iterator[Utterance | Rejected]:
    """Yield the clips of all `shards`, and announce the shards and any damage to them."""
    announce(f"shards: {first_few([shard.name for shard in shards], limit=3)}")
    for shard in shards:
        for name in shard.files:
            folder.use(name)
        if folder.dry_run and not (_is_parquet(shard) and names_files(folder, shard, config)):
            continue
        for item in read_shard(folder, shard, config):
            if isinstance(item, Rejected) and item.id == shard.name:
                announce(f"{shard.name}: {item.reason}")
            yield item


def _is_parquet(shard: Shard) -> bool:
    return shard.name.lower().endswith(".parquet")
