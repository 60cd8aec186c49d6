"""Adding sentences without audio to ChunkConformer's training batches."""

import random
from collections.abc import Mapping
from dataclasses import dataclass

from asrlab.models.batch import Batch, pad_targets
from asrlab.models.preparation import AudioBatch, BatchPreparer, PreparationContext
from asrlab.nn.losses.ctc import Tokens


@dataclass(frozen=True, kw_only=True)
class TextOnlyBatch(Batch):
    """A batch with one extra sentence for each clip, unrelated to that clip's audio."""

    text_only: Mapping[str, Tokens]  # the sentences' ids, by head


class TextOnlyPreparer(BatchPreparer):
    """Draws the extra sentences from `text_file`, which has one on each line."""

    def __init__(self, context: PreparationContext, text_file: str) -> None:
        super().__init__(context)
        self._sentences = context.read_sentences(text_file)

    def training_batch(self, audio: AudioBatch) -> Batch:
        """Return the usual batch with its extra sentences."""
        batch = super().training_batch(audio)
        if not self._sentences:  # a run on generated clips reads no files
            return batch
        # Drawn for the whole step, so that neither ranks nor micro-batches change the sentences.
        drawn = random.Random(audio.seed).choices(self._sentences, k=audio.global_items)
        text_only = pad_targets([drawn[row] for row in audio.global_rows], batch.features.device)
        return TextOnlyBatch(**vars(batch), text_only=text_only)
