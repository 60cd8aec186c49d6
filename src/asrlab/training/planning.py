"""From labelled clips to global batches, and how much memory those need. All sources share it."""

from collections.abc import Sequence

from asrlab.audio.augment import draw_speed
from asrlab.core.seeds import derive_seed
from asrlab.data.examples import Example, TrainingItem, make_item, padded_seconds
from asrlab.data.splicing import Splicer
from asrlab.models.preparation import BatchPreparer
from asrlab.nn.shapes import SAMPLE_STEP, round_size
from asrlab.training.settings import TrainingSettings

_SEED_RANGE = 2**63  # `derive_seed` gives numbers below this

GlobalBatch = list[TrainingItem]


class ItemDrawer:
    """Draws what a clip becomes in an epoch: perhaps spliced, cut into pieces, or joined."""

    def __init__(
        self,
        partners: Sequence[Example],
        preparer: BatchPreparer,
        settings: TrainingSettings,
        splicer: Splicer | None,
    ) -> None:
        """`partners` are the clips that may be joined to another."""
        self._partners = partners
        self._preparer = preparer
        self._settings = settings
        self._splicer = splicer

    def seed(self, example: Example, epoch: int) -> int:
        """Return the seed of all that is drawn for a clip in an epoch."""
        variant = epoch
        if self._preparer.augmentation_variants:
            variant = epoch % self._preparer.augmentation_variants
        return derive_seed(self._settings.seed, variant, example.utterance.id)

    def draw(self, example: Example, seed: int) -> list[TrainingItem]:
        if not self._splicer:
            return [self._make_item([example], seed)]
        parts = self._splicer.draw(example, derive_seed(seed, "splice"))
        pieces = self._splicer.cut(parts, derive_seed(seed, "cut"))
        seeds = [seed, *(derive_seed(seed, "piece", number) for number in range(1, len(pieces)))]
        return list(map(self._make_item, pieces, seeds))

    def _make_item(self, parts: list[Example], seed: int) -> TrainingItem:
        """Return the item of `parts`, perhaps with another clip joined to them."""
        augment = self._settings.augment.config
        if augment.join_share and derive_seed(seed, "join") < augment.join_share * _SEED_RANGE:
            partner = self._partners[derive_seed(seed, "partner") % len(self._partners)]
            seconds = sum(part.audio.duration for part in parts) + partner.utterance.duration
            if seconds <= augment.join_seconds:
                # Not `make_item`, whose one sum over all parts can round differently.
                return TrainingItem([*parts, partner], seed, seconds / draw_speed(augment, seed))
        return make_item(parts, seed, augment)


class BatchSizes:
    """Measures batches with all their padding, which on a GPU goes on to a round size."""

    def __init__(self, rate: int, device_type: str) -> None:
        self._rate = rate
        self._device_type = device_type

    def padded_seconds(self, items: Sequence[TrainingItem]) -> float:
        if self._device_type == "cpu":
            return padded_seconds(items)
        longest = round(max(item.seconds for item in items) * self._rate)
        return len(items) * round_size(longest, SAMPLE_STEP) / self._rate

    def lattice_size(self, items: Sequence[TrainingItem]) -> float:
        return self.padded_seconds(items) * max(item.token_count for item in items)

    def largest(
        self, for_audio: Sequence[GlobalBatch], for_lattice: Sequence[GlobalBatch]
    ) -> list[GlobalBatch]:
        """Return the batch with the most padded audio and, if it is another, the largest lattice.

        Each is chosen among its own candidates.
        """
        most_audio = max(for_audio, key=self.padded_seconds)
        largest_lattice = max(for_lattice, key=self.lattice_size)
        if largest_lattice == most_audio:
            return [most_audio]
        return [most_audio, largest_lattice]
