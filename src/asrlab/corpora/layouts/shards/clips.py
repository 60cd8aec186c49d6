"""What the readers of all kinds of shard share: a clip's columns, its utterance, and damage."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

from asrlab.core.errors import AsrlabError, first_few
from asrlab.corpora.layouts.columns import MAX_NAMES_IN_MESSAGE, TIME_FIELDS, find_columns
from asrlab.corpora.layouts.config import Columns
from asrlab.corpora.layouts.folder import CorpusFolder
from asrlab.corpora.layouts.rows import make_utterance
from asrlab.corpora.layouts.shards.finding import Shard
from asrlab.data.manifest import Rejected, Utterance

NO_TRANSCRIPT = "no transcript"  # starts the reason for audio that is readable but has no text

# Beside a clip that is already cut out, these say where in a longer recording it came from.
_SOURCE_FIELDS = (*TIME_FIELDS, "channel")


@lru_cache(maxsize=64)
def find_clip_columns(names: tuple[str, ...], configured: Columns) -> dict[str, int]:
    """Return each field's position among `names`. Times and channels count only if configured."""
    positions = find_columns(names, configured)
    return {
        field: position
        for field, position in positions.items()
        if 0 <= position < len(names)
        and (field not in _SOURCE_FIELDS or getattr(configured, field) is not None)
    }


def explain_no_text(names: tuple[str, ...]) -> str:
    """Return the reason to reject a clip that has the columns `names`, and no text among them."""
    if not names:
        return NO_TRANSCRIPT
    return (
        f"{NO_TRANSCRIPT} among {first_few(names, MAX_NAMES_IN_MESSAGE)}; "
        "name it in corpora.custom.columns.text"
    )


def make_clip(
    folder: CorpusFolder,
    shard: Shard,
    audio_file: str,
    fields: Mapping[str, Any],
    no_text: str = NO_TRANSCRIPT,
) -> Utterance | Rejected:
    """Return the utterance of a clip's `fields`, which have its id, or the reason why it has none.

    `no_text` is the reason to give if they have no text.
    """
    fields = folder.adapt_row({"text": None, **fields})
    own_subset = fields.get("split")
    subset = shard.subset
    if isinstance(own_subset, str) and own_subset.strip() and not shard.is_subset_fixed:
        subset = own_subset.strip().lower()
    reason = no_text
    if fields.get("text") is not None:
        try:
            utterance = make_utterance(audio_file, "", {**fields, "split": subset})
        except AsrlabError as error:
            reason = str(error)
        else:
            return replace(utterance, split=subset)  # in the case that the params give it
    return Rejected(str(fields["id"]), reason, audio_file, subset)


def reject_shard(shard: Shard, reason: object) -> Rejected:
    """Return the one record that stands for all the clips that a shard fails to give."""
    return Rejected(shard.name, str(reason), split=shard.subset)
