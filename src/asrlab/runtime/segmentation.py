"""Cutting a long recording and its whole transcript into clips, with a model as the aligner.

The manifests stage imports this module by name, and only when there is an aligner. So without one
that stage neither loads torch nor depends on the code of any model.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from asrlab.audio.loading import Samples, measure_seconds, stream_audio
from asrlab.audio.pauses import quietest
from asrlab.core.errors import AsrlabError, blame
from asrlab.core.progress import progress
from asrlab.corpora.layouts.config import AlignerConfig
from asrlab.data.manifest import Rejected, Utterance
from asrlab.runtime.acoustic import AcousticModel
from asrlab.runtime.align import MAX_HOURS, align, require_ctc
from asrlab.runtime.engine import Engine
from asrlab.runtime.public import open_model
from asrlab.runtime.recognizer import load_engine
from asrlab.scoring.errors import character_errors
from asrlab.text.normalize import TextConfig, join_words, normalize, split_at_tags, split_words

# A CTC head marks each token with a short spike, so aligned words are narrower than spoken ones.
_PAUSE_SECONDS = 0.9  # between the spikes of two words; no clip holds a pause this long
_MARGIN_SECONDS = 0.7  # a word can reach this far beyond its first or last spike
_GUARD_SECONDS = 0.25  # and usually reaches no further than this
_MAX_SECONDS = MAX_HOURS * 3600
_BLOCK_SAMPLES = 1 << 20  # given to the aligner at a time


class _TimedWord(NamedTuple):
    """A word of the transcript, and the seconds of its first and last spike."""

    text: str  # as the project's normaliser spells it, which may not be the aligner's
    start: float
    end: float


def cut_recordings(
    items: Iterable[Utterance | Rejected],
    root: Path,
    aligner: str | Path,
    config: AlignerConfig,
    text_config: TextConfig,
    language: str | None = None,
) -> Iterator[Utterance | Rejected]:
    """Yield a corpus's items, with each whole file over `config.over_seconds` cut into clips.

    `root` is the corpus's folder, and `aligner` is any model's folder or id. A recording
    that cannot be aligned is yielded as `Rejected`, and so is a clip that its text fits badly.
    """
    with blame("corpora.custom.aligner.model_from"):
        # Phones become words only through the bundle's own search.
        gives_only_phones = open_model(aligner).config.vocab_unit == "phone"
        decoder = None if gives_only_phones else "greedy"
        engine = load_engine(aligner, "auto", decoder, language=language)
        acoustic = engine.acoustic
        require_ctc(acoustic)
    for item in items:
        if isinstance(item, Rejected) or item.offset is not None:
            yield item
            continue
        path = root / item.audio_filepath
        try:
            seconds = measure_seconds(path, 0, _MAX_SECONDS + 1)
            if seconds <= config.over_seconds:
                yield item
                continue
            if seconds > _MAX_SECONDS:
                raise AsrlabError(f"it is over {MAX_HOURS} hours long; split it and its transcript")
            with progress(f"aligning {item.audio_filepath}, {seconds / 60:.1f} minutes", None):
                # `load_audio` would hold all of it at the file's own rate too.
                blocks = stream_audio(path, acoustic.rate, channel=item.channel)
                audio = np.concatenate(list(blocks))
                words = _time_words(acoustic, audio, _words_and_tags(item.text, text_config))
        except AsrlabError as error:
            reason = str(error).removeprefix(f"{path}: ")
            yield Rejected(item.id, reason, item.audio_filepath, item.split)
            continue
        yield from _make_clips(item, words, audio, engine, config)


def _words_and_tags(text: str, config: TextConfig) -> list[str]:
    """Split a transcript into normalised words and its tags.

    Tags stay, since one such as `[inaudible]` must keep its clip out of training.
    """
    words = []
    for number, part in enumerate(split_at_tags(text)):
        is_tag = number % 2 == 1
        if is_tag:
            words.append(part)
        else:
            words += split_words(normalize(part, config))
    return words


def _time_words(acoustic: AcousticModel, audio: Samples, words: list[str]) -> list[_TimedWord]:
    """Align a transcript's words with its recording.

    The aligner's own normaliser may turn a word into several, or into none, as it does a tag. Such
    a word has no time, and is joined to the next word, or at the end to the last.
    """
    respelt = [split_words(normalize(word, acoustic.config.text)) for word in words]
    aligner_words = [part for parts in respelt for part in parts]
    blocks = np.array_split(audio, len(audio) // _BLOCK_SAMPLES + 1)
    aligned = align(acoustic, blocks, join_words(aligner_words)).words or ()
    if len(aligned) != len(aligner_words):
        raise AsrlabError("the aligner's vocabulary does not keep the words of its text apart")
    remaining = iter(aligned)
    timed: list[_TimedWord] = []
    untimed: list[str] = []
    for word, parts in zip(words, respelt, strict=True):
        untimed.append(word)
        if parts:
            times = [next(remaining) for _ in parts]
            timed.append(_TimedWord(join_words(untimed), times[0].start, times[-1].end))
            untimed = []
    timed[-1] = timed[-1]._replace(text=join_words([timed[-1].text, *untimed]))
    return timed


def _group_words(words: Sequence[_TimedWord], max_seconds: float) -> list[Sequence[_TimedWord]]:
    """Split the words at their widest gap, until no group is too long or holds a pause."""
    groups = []
    pending = [words]  # a stack, with the earliest words on top
    while pending:
        group = pending.pop()
        gaps = [second.start - first.end for first, second in pairwise(group)]
        too_long = group[-1].end - group[0].start + 2 * _MARGIN_SECONDS > max_seconds
        if gaps and (too_long or max(gaps) >= _PAUSE_SECONDS):
            cut = gaps.index(max(gaps)) + 1
            pending += [group[cut:], group[:cut]]
        else:
            groups.append(group)
    return groups


def _quietest_second(audio: Samples, rate: int, start: float, end: float) -> float:
    """Return the quietest moment of the gap between two words. All times are in seconds.

    The gap's edges are left out, since a stop consonant of either word is quiet too.
    """
    guard = min(_GUARD_SECONDS, (end - start) / 3)
    first = round((start + guard) * rate)
    last = round((end - guard) * rate)
    return (first + quietest(audio[first:last], rate)) / rate


def _make_clips(
    recording: Utterance,
    words: list[_TimedWord],
    audio: Samples,
    engine: Engine,
    config: AlignerConfig,
) -> Iterator[Utterance | Rejected]:
    """Yield a clip for each group of a recording's words, or reject it if its text fits badly."""
    rate = engine.acoustic.rate
    groups = _group_words(words, config.clip_seconds)
    cuts = [
        _quietest_second(audio, rate, before[-1].end, after[0].start)
        for before, after in pairwise(groups)
    ]
    limits = pairwise([0, *cuts, len(audio) / rate])
    with progress(f"checking the clips of {recording.audio_filepath}", len(groups)) as report:
        for done, (group, (earliest, latest)) in enumerate(zip(groups, limits, strict=True), 1):
            start = round(max(earliest, group[0].start - _MARGIN_SECONDS), 3)
            end = min(latest, group[-1].end + _MARGIN_SECONDS)
            clip_id = f"{recording.id}-{round(start * 1000):08}"
            text = join_words([word.text for word in group])
            score = _match_score(engine, audio[round(start * rate) : round(end * rate)], text)
            report(done)
            if score >= config.least_score:
                duration = round(end - start, 3)
                yield replace(recording, id=clip_id, text=text, offset=start, duration=duration)
            else:
                reason = f"its text matches badly: score {score:.2f}, for '{text[:80]}'"
                file = recording.audio_filepath
                yield Rejected(clip_id, reason, file, recording.split, spare=True)


def _match_score(engine: Engine, samples: Samples, text: str) -> float:
    """Return how well a clip fits `text`, from 0 to 1: one minus the CER of decoding it alone."""
    acoustic = engine.acoustic
    (nbest,) = engine.search.search_clips(acoustic.encode([samples]))
    reference = normalize(text, acoustic.config.text).casefold()
    hypothesis = engine.text(nbest[0])
    if nbest[0].window:  # it has case and punctuation
        hypothesis = normalize(hypothesis, acoustic.config.text)
    hypothesis = hypothesis.casefold()
    return max(0.0, 1 - character_errors([(reference, hypothesis)]).rate / 100)
