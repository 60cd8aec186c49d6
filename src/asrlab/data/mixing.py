"""The params `mix` and `labels`: more training corpora, their weights, and labels from a model."""

from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from asrlab.core.config import Settings, option
from asrlab.core.seeds import derive_seed
from asrlab.data.manifest import Utterance

MAX_WEIGHT = 100

_SEED_RANGE = 2**63  # `derive_seed` gives numbers below this


class MixEntry(Settings):
    """One entry of the param `mix`: a corpus that is only trained on."""

    corpus_dir: str = option(..., "the corpus's folder or list", is_path=True, min_length=1)
    weight: float = option(
        1.0, "times that each clip is seen in an epoch; the main corpus has 1", gt=0, le=MAX_WEIGHT
    )
    label_from: str | None = option(
        None, "model that transcribes the audio; null: the corpus has transcripts", is_path=True
    )
    corpus: str | None = option(None, "a name from `corpora`; null: told from the files")
    settings: dict[str, Any] = option({}, "keys of that entry of `corpora`, such as `encoding`")


class LabelConfig(Settings):
    """The section `labels`: how audio without transcripts is labelled, and which labels stay."""

    clip_seconds: float = option(
        20.0, "longer recordings are cut at pauses into clips of at most this", ge=2, le=150
    )
    recheck_share: float = option(
        0.25, "share of clips, the least confident, that are decoded again, slower", ge=0, le=1
    )
    min_confidence: float = option(
        0.6, "drop a label whose words have a lower mean confidence", ge=0, le=1
    )
    min_agreement: float = option(
        0.9, "drop a rechecked label if 1 - the CER between its two texts is lower", ge=0, le=1
    )


def name_entries(mix: Sequence[MixEntry]) -> dict[str, MixEntry]:
    """Return the entries by the names that their clips carry: mix1, mix2 and so on."""
    return {f"mix{number}": entry for number, entry in enumerate(mix, 1)}


def without_location(name: str | None) -> str | None:
    """Return a path or a model's id for a result to show: of an absolute path, only the end."""
    if name and name.startswith(("/", "~")):
        return PurePosixPath(name).name
    return name


def copies_in_epoch(clip: Utterance, weights: Mapping[str, float], seed: int, epoch: int) -> int:
    """Return how often an epoch has a clip. `weights` are by corpus, and 1 where absent.

    Each clip gathers its weight from epoch to epoch, from a random start. So at a weight of 0.1,
    each epoch has about a tenth of the clips, and ten epochs have every clip once.
    """
    weight = weights.get(clip.corpus or "", 1)
    if weight == 1:
        return 1
    start = derive_seed(seed, "copies", clip.id) / _SEED_RANGE
    return int(start + (epoch + 1) * weight) - int(start + epoch * weight)
