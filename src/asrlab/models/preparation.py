"""How a family turns clips into batches: the usual way, and the points at which it may differ.

Training asks `model.batch_preparer(context)` for a `BatchPreparer`, and calls it in this order:

    pack            an epoch's items, before they are grouped into batches
    views           each item of a micro-batch, before its audio is read
    training_batch  the audio of a micro-batch

Every random draw must derive from the seeds that are passed in, or resuming would not be exact.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from torch import Tensor

from asrlab.audio.config import AugmentConfig
from asrlab.core.seeds import derive_seed
from asrlab.data.alignments import Alignment
from asrlab.data.examples import Example, Targets, TrainingItem
from asrlab.models.batch import Batch, pad_targets
from asrlab.nn.frontend import Frontend
from asrlab.nn.shapes import pad_to_round_size
from asrlab.nn.spec_augment import spec_augment
from asrlab.text.normalize import TextConfig, join_words
from asrlab.text.tokenizer import Tokenizer


@dataclass(frozen=True)
class PreparationContext:
    """What a training run offers to a family. The defaults suit a run on generated clips."""

    frontend: Frontend
    tokenizers: Mapping[str, Tokenizer]  # by head
    augment: AugmentConfig
    # Returns the forced alignments of the training clips, by clip id. The first call reads them.
    read_alignments: Callable[[], Mapping[str, Alignment]] = dict
    # Returns the targets of each line of a text file that a param names.
    read_sentences: Callable[[str], Sequence[Targets]] = lambda name: ()
    # A folder that survives a restart of the run, and is deleted when the run has finished.
    cache_dir: Path | None = None
    text: TextConfig = field(default_factory=TextConfig)  # how the references were normalised


class AudioBatch(NamedTuple):
    """The augmented audio of one micro-batch, on the device.

    A preparer that changes `lengths` must change `host_lengths` alike.
    """

    items: Sequence[TrainingItem]  # one for each row of `samples`
    samples: Tensor  # (batch, time)
    lengths: Tensor  # (batch,) in samples
    seed: int  # the same for all micro-batches of the step, on all ranks
    global_rows: Sequence[int]  # each item's row in the step's global batch; views share theirs
    global_items: int  # the number of rows of that batch
    host_lengths: Tensor  # `lengths` on the CPU, where reading them needs no wait for the device
    mask_seeds: Sequence[int] | None = None  # for each row's SpecAugment masks; None: its item's

    def with_second_views(self) -> "AudioBatch":
        """Return these rows followed by a copy of each, which SpecAugment will mask differently.

        All that moves a frame in time stays the same, so the views can be compared frame by frame.
        """
        seeds = [item.seed for item in self.items]
        return self._replace(
            items=[*self.items] * 2,
            samples=self.samples.repeat(2, 1),
            lengths=self.lengths.repeat(2),
            global_rows=[*self.global_rows] * 2,
            host_lengths=self.host_lengths.repeat(2),
            mask_seeds=seeds + [derive_seed(seed, "second view") for seed in seeds],
        )


class BatchPreparer:
    """Computes features, applies SpecAugment and pads the targets."""

    # If above 0, each clip has only this many augmented forms, which take turns over the epochs.
    augmentation_variants = 0

    def __init__(self, context: PreparationContext) -> None:
        self.context = context

    def pack(self, items: list[TrainingItem], seed: int) -> list[TrainingItem]:
        """Return the items to batch. A family may merge short ones into windows (`make_item`).

        A source passes a whole epoch, or as much of it as its buffer holds.
        """
        return items

    def views(self, item: TrainingItem) -> list[TrainingItem]:
        """Return the batch rows that an item becomes. Copies with other seeds augment it anew."""
        return [item]

    def training_batch(self, audio: AudioBatch) -> Batch:
        """Return the batch that the model's `forward` takes in training."""
        frontend = self.context.frontend.train()
        features, lengths = frontend(pad_to_round_size(audio.samples), audio.lengths)
        if not frontend.gives_samples:
            seeds = [item.seed for item in audio.items]
            counts = self.frame_counts(audio)
            features = spec_augment(features, counts, self.context.augment, seeds, audio.mask_seeds)
        targets = pad_targets([self.item_targets(item) for item in audio.items], features.device)
        return Batch(features, lengths, targets, audio.seed)

    def evaluation_batch(
        self, examples: Sequence[Example], samples: Tensor, lengths: Tensor
    ) -> Batch:
        """Return a batch with one row for each dev clip, from unaugmented samples (batch, time)."""
        samples = pad_to_round_size(samples)
        features, frame_counts = self.context.frontend.eval()(samples, lengths)
        targets = pad_targets([example.targets for example in examples], features.device)
        return Batch(features, frame_counts, targets)

    def frame_counts(self, audio: AudioBatch) -> Tensor:
        """Return each row's feature frames (batch,), on the CPU."""
        return self.context.frontend.extractor.frame_counts(audio.host_lengths)

    def item_targets(self, item: TrainingItem) -> Targets:
        """Return an item's token ids by head. The texts of several parts are tokenised as one."""
        if len(item.parts) == 1:
            return item.parts[0].targets
        spoken = [part for part in item.parts if part.references["text"]]
        return {
            head: tokenizer.encode(join_words([part.references[head] for part in spoken]))
            for head, tokenizer in self.context.tokenizers.items()
        }
