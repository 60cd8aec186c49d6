"""Loss and greedy error rates on dev data."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import torch

from asrlab.data.batching import sorted_batches
from asrlab.data.dataset import Example
from asrlab.models.base import AsrModel, Ctc
from asrlab.models.batch import Batch, pad_targets
from asrlab.models.greedy import ctc_greedy, greedy
from asrlab.nn.frontend import Frontend
from asrlab.scoring.errors import character_errors, word_errors
from asrlab.text.vocab import Vocabulary
from asrlab.training.distributed import DistributedContext
from asrlab.training.loader import Row, TrainingData, cut_into_passes
from asrlab.training.settings import TrainingSettings

Pairs = list[tuple[str, str]]  # a reference and a hypothesis for each clip


class _Result(NamedTuple):
    loss: float  # summed over the clips
    frames: int
    tokens: int
    pairs: dict[str, Pairs]  # by head


@torch.no_grad()
def validate(
    model: AsrModel,
    frontend: Frontend,
    data: TrainingData,
    settings: TrainingSettings,
    distributed: DistributedContext,
) -> dict[str, float]:
    """Every clip counts once, unfiltered and unaugmented. Leaves the model in evaluation mode."""
    model.eval()
    frontend.eval()
    groups = distributed.share([*_groups(data.dev, settings, distributed.size)])
    audio = data.reader.read(
        ([([e.utterance], 0) for e in group] for group in groups), distributed.device
    )
    results = []
    for group, samples in zip(groups, audio, strict=True):
        targets = pad_targets([example.targets for example in group], distributed.device)
        features, lengths = frontend(*samples)
        results.append(_judge(model, data.prepare(Batch(features, lengths, targets)), group, data))
    losses, frames, tokens, by_head = zip(*distributed.collect(results), strict=True)
    pairs = {head: [pair for each in by_head for pair in each[head]] for head in data.vocabularies}
    loss = sum(losses) / len(data.dev)
    figures = {
        "dev_loss": round(loss, 4) if math.isfinite(loss) else math.inf,
        "dev_wer": word_errors(pairs["text"]).rate,
        "dev_cer": character_errors(pairs["text"]).rate,
        "dev_blank": math.floor(1000 * max(0, 1 - sum(tokens) / sum(frames))) / 10,
    }
    if "phone" in pairs:
        figures["dev_per"] = word_errors(pairs["phone"]).rate
    return figures


def _groups(
    clips: Sequence[Example], settings: TrainingSettings, members: int
) -> Iterator[list[Example]]:
    """No larger than what one member takes in one pass of training."""
    config = settings.training
    for batch in sorted_batches([clip.utterance.duration for clip in clips], settings.batching):
        rows = [Row([clips[i]], 0, clips[i].utterance.duration) for i in batch]
        for indices in cut_into_passes(rows, members * config.accumulate, config.max_lattice):
            yield [clips[batch[i]] for i in indices]


def _judge(model: AsrModel, batch: Batch, group: Sequence[Example], data: TrainingData) -> _Result:
    encoded = model.encode_batch(batch)
    found = {"text": greedy(model, encoded)}
    if "phone" in data.vocabularies:
        found["phone"] = ctc_greedy(cast(Ctc, model), encoded, "phone")
    pairs = {
        head: [
            (example.references[head], data.vocabularies[head].decode(hypothesis.tokens))
            for example, hypothesis in zip(group, hypotheses, strict=True)
        ]
        for head, hypotheses in found.items()
    }
    loss = model.losses(encoded, batch).total.item() * len(group)
    return _Result(
        loss, int(encoded.lengths.sum()), sum(len(h.tokens) for h in found["text"]), pairs
    )


@torch.no_grad()
def hear_batch(model: AsrModel, batch: Batch, vocabulary: Vocabulary) -> Pairs:
    """What the model makes of a training batch, augmented as it is, without dropout."""
    found = greedy(model.eval(), model.encode_batch(batch))
    rows = zip(batch.targets["text"].ids.tolist(), found, strict=True)
    return [(vocabulary.decode(ids), vocabulary.decode(best.tokens)) for ids, best in rows]
