"""What may differ between a checkpoint's run and one that continues it."""

from collections.abc import Mapping
from typing import Any

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few
from asrlab.training.checkpoint import State

# These say what a checkpoint's tensors mean.
_FIXED = ("model", "vocabulary", "features", "sample_rate", "optimizer.name", "trained weights")
# Except for these, which only steer the training.
_FREE = ("dropout", "_weight", "smoothing", "mask_share", "encoder_lr", "_variants", "dither")


def allowed_changes(state: State, old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    """The old and new value of each key of the set-up that differs. Refuses what cannot."""
    if "tally" not in state:
        raise AsrlabError("holds only weights; name a step-N file")
    changed = sorted(key for key in {*old, *new} if old.get(key) != new.get(key))
    if fixed := [key for key in changed if key.startswith(_FIXED) and not key.endswith(_FREE)]:
        raise AsrlabError(
            f"its run differs in {first_few(fixed)}. To start from its weights alone, make it a "
            "bundle with `asrlab bundle`, and use init_from."
        )
    if "statistics" in changed:
        log.warning("the feature statistics are not those that the checkpoint learnt with")
    return {key: [old.get(key), new.get(key)] for key in changed}
