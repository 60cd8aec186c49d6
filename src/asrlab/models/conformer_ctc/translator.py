"""The non-autoregressive translator from phones to text."""

from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from asrlab.models.conformer_ctc.config import Config
from asrlab.nn.conformer import BlockStack
from asrlab.nn.encoded import Encoded
from asrlab.nn.layers import Output, sinusoids
from asrlab.nn.losses.ctc import Tokens
from asrlab.nn.masks import valid_mask
from asrlab.nn.shapes import TOKEN_STEP, pad_to_round_size, size_to_hold


class PhoneTranslator(nn.Module):
    """Conformer blocks over embedded phones, which also attend to the encoder's frames.

    Each phone fills `slots_per_phone` positions, its slots, and each slot predicts one text token.
    The text starts at the first slot, and the slots after it predict the end token.
    """

    def __init__(self, config: Config, vocab_sizes: Mapping[str, int]) -> None:
        super().__init__()
        self.slots_per_phone = config.slots_per_phone
        self.end_id = config.special_tokens().end_id
        self.embedding = nn.Embedding(vocab_sizes["phone"], config.encoder.width)
        self.blocks = BlockStack(config.encoder.block_config(), config.translator_blocks)
        self.output = Output(config.encoder.width, vocab_sizes["text"])

    def slots(self, phones: Tokens) -> Tensor:
        """Return each clip's count of slots (batch,): its phones', and one for the end token."""
        return phones.lengths * self.slots_per_phone + 1

    def forward(self, encoded: Encoded, phones: Tokens, slots: Tensor) -> Tensor:
        """Return log-probabilities (batch, padded slots, units), given the slot counts (batch,).

        No count may exceed the slots of all columns of `phones.ids`, and one for the end token.
        """
        ids = phones.ids.repeat_interleave(self.slots_per_phone, dim=1)
        size = size_to_hold(slots, ids.shape[1] + 1)
        ids = F.pad(ids, (0, size - ids.shape[1]))
        x = self.embedding(pad_to_round_size(ids, TOKEN_STEP))
        x = x + sinusoids(x)
        x = self.blocks.cross_attend(x, slots, encoded.frames, encoded.lengths)
        return self.output.log_probs(x)

    def loss(self, encoded: Encoded, phones: Tokens, text: Tokens) -> Tensor:
        """Return the cross-entropy of translating `phones` to `text`, averaged over the batch.

        A clip's loss is the sum of three means: over all its slots, over those of its text and
        first end token, and over the rest. So neither of the last two groups drowns the other.
        """
        slots = self.slots(phones).maximum(text.lengths + 1)
        # A text may need more slots than its phones give.
        missing = max(0, text.ids.shape[1] - phones.ids.shape[1])
        padded_phones = phones._replace(ids=F.pad(phones.ids, (0, missing)))
        log_probs = self(encoded, padded_phones, slots)
        size = log_probs.shape[1]
        targets = F.pad(text.ids, (0, size - text.ids.shape[1]))
        targets = targets.masked_fill(~valid_mask(text.lengths, size), self.end_id)
        slot_losses = F.nll_loss(log_probs.transpose(1, 2), targets, reduction="none")
        all_slots = valid_mask(slots, size)
        text_slots = valid_mask(text.lengths + 1, size)
        groups = torch.stack([all_slots, text_slots, all_slots & ~text_slots])  # (3, batch, slots)
        group_means = (slot_losses * groups).sum(dim=2) / groups.sum(dim=2).clamp(min=1)
        return group_means.sum(dim=0).mean()
