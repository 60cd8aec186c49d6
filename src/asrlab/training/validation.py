"""Loss and greedy error rates on dev data."""

from collections.abc import Mapping, Sequence
from typing import cast

import torch

from asrlab.audio.frontend import Frontend
from asrlab.data.batching import sorted_batches
from asrlab.data.config import BatchConfig
from asrlab.data.dataset import AudioReader, Example, pad_targets
from asrlab.models.base import AsrModel, Batch, Ctc
from asrlab.models.search import ctc_greedy, greedy
from asrlab.scoring.errors import character_errors, word_errors
from asrlab.text.vocab import Vocabulary


@torch.no_grad()
def validate(
    model: AsrModel,
    frontend: Frontend,
    vocabularies: Mapping[str, Vocabulary],
    examples: Sequence[Example],
    reader: AudioReader,
    batching: BatchConfig,
) -> dict[str, float]:
    """Every clip counts once, unfiltered and unaugmented. Leaves the model in evaluation mode."""
    model.eval()
    frontend.eval()
    plan = sorted_batches([example.utterance.duration for example in examples], batching)
    groups = [[examples[i] for i in indices] for indices in plan]
    audio = reader.read(([([e.utterance], 0) for e in group] for group in groups), model.device)
    loss = 0.0
    pairs: dict[str, list[tuple[str, str]]] = {head: [] for head in vocabularies}
    for group, samples in zip(groups, audio, strict=True):
        features, lengths = frontend(*samples)
        batch = Batch(features, lengths, pad_targets([e.targets for e in group], model.device))
        encoded = model.encode(features, lengths)
        loss += model.losses(encoded, batch).total.item() * len(group)
        found = {"text": greedy(model, encoded)}
        if "phone" in vocabularies:
            found["phone"] = ctc_greedy(cast(Ctc, model), encoded, "phone")
        for head, hypotheses in found.items():
            texts = (vocabularies[head].decode(hypothesis.tokens) for hypothesis in hypotheses)
            pairs[head] += zip((e.references[head] for e in group), texts, strict=True)
    figures = {
        "dev_loss": round(loss / len(examples), 4),
        "dev_wer": word_errors(pairs["text"]).rate,
        "dev_cer": character_errors(pairs["text"]).rate,
    }
    if "phone" in pairs:
        figures["dev_per"] = word_errors(pairs["phone"]).rate
    return figures
