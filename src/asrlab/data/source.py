"""The contract between the training loop and whatever supplies its clips.

A source may hold a manifest in memory, stream shards, or mix other sources. The loop never asks it
for a list of clips, only for the next steps from a position.
"""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from asrlab.data.examples import TrainingItem

if TYPE_CHECKING:
    from asrlab.audio.shards import Member
    from asrlab.data.dataset import AudioReader


class SourcePosition(NamedTuple):
    """How far one rank has read a source. Checkpoints store it."""

    epoch: int = 0  # finished epochs
    batch: int = 0  # finished steps of the current epoch
    # The `cursor` of this rank's last finished step. It is None at the start of a run, and at the
    # start of the epoch at which a run with another number of ranks is continued.
    cursor: Any = None


class PlannedStep(NamedTuple):
    """One rank's share of the global batch of an optimiser step, before any audio is read."""

    items: Sequence[TrainingItem]  # never empty, since every rank takes part in every step
    rows: Sequence[int]  # the row of each item in the global batch
    item_weight: float  # of each item in the step's loss: 1 / global_items, or 0 for a filler
    global_items: int  # over all ranks
    global_seconds: float  # of audio, over all ranks
    # Whatever the source needs, beside the epoch and batch, to go on after this step: offsets into
    # shards, say, or the contents of a shuffle buffer. It must survive JSON unchanged, and must
    # not be modified afterwards. Either all ranks give one or none does.
    cursor: Any = None
    # By clip id: the encoded audio that the source has already read from shards, if it does so.
    fetched: dict[str, "Member"] | None = None


class ClipSource(Protocol):
    """Supplies the training steps of one rank."""

    @property
    def reader(self) -> "AudioReader":
        """Reads the audio of this source's items."""

    def steps_in_epoch(self, epoch: int) -> int:
        """Return the number of steps of an epoch, counted from 0: at least 1, on all ranks alike.

        The learning-rate schedule needs the sum over all epochs before the first step. A stream
        that cannot count its batches picks a number, and carries its cursor into the next epoch.
        """

    def steps(self, position: SourcePosition) -> Iterable[PlannedStep]:
        """Give the steps from `position` on, at least as far as the end of its epoch.

        The steps must depend only on the seed and `position`, so that a resumed run repeats them.
        The loader iterates in a background thread, ahead of training, and drops what it did not
        use. So iterating must neither change the source nor talk to other ranks.
        """

    def largest_steps(self) -> Sequence[PlannedStep]:
        """Return steps that need as much memory as any of the run, equally many on all ranks."""


def split_batch(
    batch: Sequence[TrainingItem], rank: int, world_size: int, cursor: Any = None
) -> PlannedStep:
    """Return a rank's share of a global batch that all ranks have planned alike.

    If the batch has no row left for this rank, the rank repeats the first with a weight of 0.
    """
    rows = range(rank, len(batch), world_size)
    item_weight = 1 / len(batch)
    if not rows:
        rows = range(1)
        item_weight = 0.0
    items = [batch[row] for row in rows]
    seconds = sum(item.seconds for item in batch)
    return PlannedStep(items, rows, item_weight, len(batch), seconds, cursor)
