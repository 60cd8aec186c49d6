"""Cutting a long recording and its whole transcript into clips, with a bundle as aligner.

The manifests stage imports this by name, only when there is an aligner. So without one it neither
loads torch nor depends on the code of any model.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from asrlab.audio.loading import Samples, measure_seconds, stream_audio
from asrlab.audio.pauses import quietest
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame
from asrlab.corpora.layouts.config import AlignerConfig
from asrlab.data.manifest import Rejected, Utterance
from asrlab.models.greedy import greedy
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.align import MAX_HOURS, align, require_ctc
from asrlab.runtime.bundle import read_bundle
from asrlab.scoring.errors import character_errors
from asrlab.stages.job import input_path
from asrlab.text.normalize import TextConfig, join_words, normalize, split_at_tags, split_words

_PAUSE_SECONDS = 0.9  # between the spikes of two words; a clip never spans so long a one
_MARGIN_SECONDS = 0.7  # a spike can be this far from either end of its word
_GUARD_SECONDS = 0.25  # and is usually within this


class _Said(NamedTuple):
    text: str  # as the project spells it
    start: float
    end: float


def cut_recordings(
    items: Iterable[Utterance | Rejected],
    root: Path,
    home: Path,
    config: AlignerConfig,
    text: TextConfig,
) -> Iterator[Utterance | Rejected]:
    with blame("corpora.custom.aligner.model_from"):
        bundle = read_bundle(input_path(config.model_from or "", home))
        require_ctc(acoustic := AcousticModel(bundle, "auto"))
    for item in items:
        if isinstance(item, Rejected) or item.offset is not None:
            yield item
            continue
        path = root / item.audio_filepath
        try:
            if (seconds := measure_seconds(path, 0, MAX_HOURS * 3600 + 1)) <= config.over_seconds:
                yield item
                continue
            if seconds > MAX_HOURS * 3600:
                raise AsrlabError(f"it is over {MAX_HOURS} hours long; split it and its transcript")
            log.info("aligning %s, %.1f minutes", item.audio_filepath, seconds / 60)
            # `load_audio` would hold all of it at the file's own rate too.
            audio = np.concatenate(list(stream_audio(path, acoustic.rate, channel=item.channel)))
            words = _time_words(acoustic, audio, _words_and_tags(item.text, text))
        except AsrlabError as error:
            reason = str(error).removeprefix(f"{path}: ")
            yield Rejected(item.id, reason, item.audio_filepath, item.split)
            continue
        yield from _clips(item, words, audio, acoustic, config)


def _words_and_tags(text: str, config: TextConfig) -> list[str]:
    """Tags stay, since one such as `[inaudible]` must keep its clip out of training."""
    words = []
    for number, part in enumerate(split_at_tags(text)):
        words += [part] if number % 2 else split_words(normalize(part, config))
    return words


def _time_words(acoustic: AcousticModel, audio: Samples, own: list[str]) -> list[_Said]:
    """The aligner may spell a word as several, or as none, which then joins its neighbour."""
    theirs = [split_words(normalize(word, acoustic.config.text)) for word in own]
    blocks = np.array_split(audio, len(audio) // 2**20 + 1)
    timed = align(acoustic, blocks, join_words([w for words in theirs for w in words])).words or ()
    if len(timed) != sum(map(len, theirs)):
        raise AsrlabError("the aligner's vocabulary does not keep the words of its text apart")
    said: list[_Said] = []
    rest, pending = iter(timed), []
    for word, parts in zip(own, theirs, strict=True):
        pending.append(word)
        if times := [next(rest) for _ in parts]:
            said.append(_Said(join_words(pending), times[0].start, times[-1].end))
            pending = []
    return [*said[:-1], said[-1]._replace(text=join_words([said[-1].text, *pending]))]


def _group(words: Sequence[_Said], longest: float) -> list[Sequence[_Said]]:
    """Cut at the widest gap between two words, until no group is too long or holds a pause."""
    groups, pending = [], [words]
    while pending:
        group = pending.pop()
        gaps = [second.start - first.end for first, second in pairwise(group)]
        too_long = group[-1].end - group[0].start + 2 * _MARGIN_SECONDS > longest
        if gaps and (too_long or max(gaps) >= _PAUSE_SECONDS):
            cut = gaps.index(max(gaps)) + 1
            pending += [group[cut:], group[:cut]]
        else:
            groups.append(group)
    return groups


def _cut(audio: Samples, rate: int, start: float, end: float) -> float:
    """The quietest moment of a gap. Its ends are left out: a stop consonant is quiet there too."""
    guard = min(_GUARD_SECONDS, (end - start) / 3)
    first, last = round((start + guard) * rate), round((end - guard) * rate)
    return (first + quietest(audio[first:last], rate)) / rate


def _clips(
    item: Utterance,
    words: list[_Said],
    audio: Samples,
    acoustic: AcousticModel,
    config: AlignerConfig,
) -> Iterator[Utterance | Rejected]:
    groups, rate = _group(words, config.clip_seconds), acoustic.rate
    cuts = [0, *(_cut(audio, rate, a[-1].end, b[0].start) for a, b in pairwise(groups))]
    for group, (earliest, latest) in zip(groups, pairwise([*cuts, len(audio) / rate]), strict=True):
        start = round(max(earliest, group[0].start - _MARGIN_SECONDS), 3)
        end = min(latest, group[-1].end + _MARGIN_SECONDS)
        key, text = f"{item.id}-{round(start * 1000):08}", join_words([word.text for word in group])
        score = _match(acoustic, audio[round(start * rate) : round(end * rate)], text)
        if score >= config.least_score:
            yield replace(item, id=key, text=text, offset=start, duration=round(end - start, 3))
        else:
            reason = f"its text matches badly: score {score:.2f}, for '{text[:80]}'"
            yield Rejected(key, reason, item.audio_filepath, item.split, spare=True)


@torch.inference_mode()
def _match(acoustic: AcousticModel, samples: Samples, text: str) -> float:
    """One minus the character error rate of what the aligner hears in the clip by itself."""
    (heard,) = greedy(acoustic.model, acoustic.encode([samples]))
    pair = normalize(text, acoustic.config.text), acoustic.vocab.decode(heard.tokens)
    return max(0.0, 1 - character_errors([(pair[0].casefold(), pair[1].casefold())]).rate / 100)
