"""The loss and the greedy error rates on dev clips."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch

from asrlab.core.progress import progress
from asrlab.data.batching import sorted_batches
from asrlab.data.dataset import AudioReader
from asrlab.data.examples import TEXT_HEAD, Example, TrainingItem
from asrlab.models.base import AsrModel
from asrlab.models.batch import Batch
from asrlab.models.greedy import ctc_greedy, greedy
from asrlab.models.heads import Head
from asrlab.models.preparation import BatchPreparer, PreparationContext
from asrlab.scoring.errors import character_errors, word_errors
from asrlab.text.normalize import normalize
from asrlab.text.tokenizer import Tokenizer
from asrlab.text.vocab import Vocabulary
from asrlab.training.distributed import DistributedContext
from asrlab.training.loader import split_into_micro_batches
from asrlab.training.settings import TrainingSettings

Pairs = list[tuple[str, str]]  # a reference and a hypothesis for each clip

_COUNT_ERRORS = {"word": word_errors, "character": character_errors}
_WINDOWS_WITHOUT_GRADIENT = 8  # that fit into the memory which one window takes in training


class _BatchResult(NamedTuple):
    """Sums over the clips of one dev batch, and their texts."""

    loss: float
    frames: int  # of the encoder
    tokens: int  # in the hypotheses of the text head
    pairs: dict[str, Pairs]  # by head


@torch.no_grad()
def validate(
    model: AsrModel,
    preparer: BatchPreparer,
    dev: Sequence[Example],
    reader: AudioReader,
    settings: TrainingSettings,
    distributed: DistributedContext,
) -> dict[str, float]:
    """Return the dev columns of the curves: loss per clip, and in percent errors and blank frames.

    The ranks share the clips, and each clip counts once. The model is left in evaluation mode.
    """
    model.eval()
    window_seconds = model.config.window_seconds()
    groups = distributed.share(list(_dev_batches(dev, window_seconds, settings, distributed.size)))
    results = distributed.collect(_evaluate_groups(model, preparer, groups, reader, "validating"))

    loss = sum(result.loss for result in results) / len(dev)
    tokens = sum(result.tokens for result in results)
    frames = sum(result.frames for result in results)
    text_head, *other_heads = _heads(model, preparer.context.tokenizers[TEXT_HEAD])
    figures = {"dev_loss": round(loss, 4) if math.isfinite(loss) else math.inf}
    figures |= _error_rates(text_head, results)
    # Rounded down, so that 100 means no token at all.
    figures["dev_blank"] = math.floor(1000 * max(0, 1 - tokens / frames)) / 10
    for head in other_heads:
        figures |= _error_rates(head, results)
    return figures


@torch.no_grad()
def transcribe_clips(
    model: AsrModel,
    preparer: BatchPreparer,
    clips: Sequence[Example],
    reader: AudioReader,
    settings: TrainingSettings,
    world_size: int,
) -> Iterator[tuple[Example, tuple[str, str]]]:
    """Yield each clip with its reference and its greedy hypothesis, in no fixed order.

    One rank does this alone, in batches that fit its share of a step among `world_size` ranks.
    """
    model.eval()
    groups = list(_dev_batches(clips, model.config.window_seconds(), settings, world_size))
    results = _evaluate_groups(model, preparer, groups, reader, "hearing the training clips")
    for group, result in zip(groups, results, strict=True):
        yield from zip(group, result.pairs[TEXT_HEAD], strict=True)


def _evaluate_groups(
    model: AsrModel,
    preparer: BatchPreparer,
    groups: Sequence[Sequence[Example]],
    reader: AudioReader,
    title: str,
) -> list[_BatchResult]:
    """Evaluate each group of clips as a batch. `title` is for the progress display."""
    requests = ([([example.utterance], 0) for example in group] for group in groups)
    results = []
    with progress(title, len(groups)) as report:
        for group, audio in zip(groups, reader.read(requests, model.device), strict=True):
            batch = preparer.evaluation_batch(group, *audio)
            results.append(_evaluate_batch(model, batch, group, preparer.context))
            report(len(results))
    return results


def _heads(model: AsrModel, tokenizer: Tokenizer) -> tuple[Head, ...]:
    """Return the model's heads, given the `tokenizer` of its main one."""
    if isinstance(tokenizer, Vocabulary):
        return model.config.heads_with_unit(tokenizer.unit)
    return model.config.head_specs()


def _error_rates(head: Head, results: Sequence[_BatchResult]) -> dict[str, float]:
    """Return a head's error rates over all batches, in percent, by their column in the curves."""
    pairs = [pair for result in results for pair in result.pairs[head.name]]
    return {
        f"dev_{name}": _COUNT_ERRORS[unit](pairs).rate for name, unit in head.error_rates.items()
    }


def _dev_batches(
    dev: Sequence[Example],
    window_seconds: float | None,
    settings: TrainingSettings,
    world_size: int,
) -> Iterator[list[Example]]:
    """Yield the dev clips in batches that need no more memory than a micro-batch of training.

    `window_seconds` is the length to which the model pads every clip, if it does.
    """
    least_seconds = (window_seconds or 0) / _WINDOWS_WITHOUT_GRADIENT
    durations = [max(clip.utterance.duration, least_seconds) for clip in dev]
    count = world_size * settings.training.accumulate
    for indices in sorted_batches(durations, settings.batching):
        clips = [dev[index] for index in indices]
        items = [TrainingItem([clip], 0, clip.utterance.duration) for clip in clips]
        for rows in split_into_micro_batches(items, count, settings.training.max_lattice):
            yield [clips[row] for row in rows]


def _evaluate_batch(
    model: AsrModel, batch: Batch, examples: Sequence[Example], context: PreparationContext
) -> _BatchResult:
    """Search every head greedily and compute the loss, from one run of the encoder."""
    encoded = model.encode_batch(batch)
    hypotheses = {TEXT_HEAD: greedy(model, encoded)}
    for name in model.config.heads()[1:]:
        hypotheses[name] = ctc_greedy(model, encoded, name)
    pairs = {}
    for head in model.config.head_specs():
        tokenizer = context.tokenizers[head.name]
        references = [example.references[head.name] for example in examples]
        texts = [tokenizer.decode(hypothesis.tokens) for hypothesis in hypotheses[head.name]]
        if head.learns_written_text:
            texts = [normalize(text, context.text) for text in texts]
        pairs[head.name] = list(zip(references, texts, strict=True))
    loss = model.losses(encoded, batch).total.item() * len(examples)
    tokens = sum(len(hypothesis.tokens) for hypothesis in hypotheses[TEXT_HEAD])
    return _BatchResult(loss, int(encoded.lengths.sum()), tokens, pairs)


@torch.no_grad()
def transcribe_batch(model: AsrModel, batch: Batch, tokenizer: Tokenizer) -> Pairs:
    """Return the references and greedy hypotheses of a training batch, without dropout."""
    hypotheses = greedy(model.eval(), model.encode_batch(batch))
    targets = batch.targets[TEXT_HEAD]
    rows = zip(targets.ids.tolist(), targets.lengths.tolist(), hypotheses, strict=True)
    return [
        (tokenizer.decode(ids[:length]), tokenizer.decode(hypothesis.tokens))
        for ids, length, hypothesis in rows
    ]
