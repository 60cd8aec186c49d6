"""`asrlab check`: what the pipeline would make of a corpus, before any training."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from asrlab.core.errors import AsrlabError
from asrlab.data.assembly import Assembly
from asrlab.data.manifest import Utterance, count_speakers, hours
from asrlab.models.config import CheckpointConfig
from asrlab.project.corpus import open_corpus
from asrlab.stages.params import Params, parse_entry
from asrlab.stages.starting_point import untrained_model
from asrlab.stages.vocab import NO_TRAINING_CLIPS, text_vocabulary

if TYPE_CHECKING:
    from asrlab.runtime.engine import Engine

_RARE_BELOW = 5  # occurrences of a character in the training text
_DURATION_PERCENTILES = {"least": 0, "median": 50, "p99": 99, "most": 100}


def check_corpus(
    path: Path, name: str | None, encoding: str | None = None, engine: "Engine | None" = None
) -> dict[str, Any]:
    """Import the corpus at `path` without writing anything, and return the report as JSON values.

    `name` is its kind, such as `an4`; with None that is told from its files. The params are those
    of the project in the working folder, or else the defaults. With an `engine`, the report also
    has `suspects`, from all sets.
    """
    corpus = open_corpus(path, name, encoding)
    assembly = corpus.assemble(corpus.read(), corpus.params.text)
    report = {"corpus": corpus.kind, **_describe_corpus(assembly, corpus.params, corpus.find_file)}
    if corpus.mix_name:
        report["advice"].append(
            f"This is {corpus.mix_name}. A run holds none of it out, and sets.exclude needs its "
            f"ids with `{corpus.mix_name}/` in front."
        )
    elif corpus.is_the_projects and corpus.params.mix:
        report["advice"].append("A run also trains on the corpora of `mix`; check each by itself.")
    if engine:
        from asrlab.project.suspects import find_suspects

        clips = [clip for members in assembly.sets.values() for clip in members]
        suspects = find_suspects(engine, corpus.root, clips, corpus.params.text)
        report["suspects"] = [suspect._asdict() for suspect in suspects]
    return report


def _describe_corpus(
    assembly: Assembly, params: Params, find_file: Callable[[str], Path]
) -> dict[str, Any]:
    """Return a corpus's figures, advice and rejected clips, and any `problem` that stops a run."""
    sets = {name: _describe_clips(clips) for name, clips in assembly.sets.items()}
    training_texts = [clip.text for clip in assembly.sets["train"]]
    problem = assembly.problem
    if training_texts:
        try:
            vocabulary = text_vocabulary(training_texts, params.vocab, find_file)
            for name, clips in assembly.sets.items():
                share = vocabulary.unknown_share(clip.text for clip in clips)
                sets[name]["unknown_tokens"] = round(100 * share, 2)
        except AsrlabError as error:
            problem = problem or str(error)
    elif not params.mix and not untrained_model(params, Path()):
        problem = problem or NO_TRAINING_CLIPS

    all_clips = [clip for clips in assembly.sets.values() for clip in clips]
    character_counts = Counter(character for text in training_texts for character in text)
    return {
        **_describe_clips(all_clips),
        "sets": sets,
        "sample_rates": {str(rate): count for rate, count in assembly.rates.most_common()},
        "seconds": _duration_percentiles(all_clips),
        "rare_characters": {
            character: count
            for character, count in sorted(character_counts.items())
            if count < _RARE_BELOW and character != " "
        },
        "advice": [*assembly.audio_flaws, *_advice(assembly, params, character_counts)],
        "rejected": [asdict(clip) for clip in assembly.rejected],
        "doubtful": [asdict(clip) for clip in assembly.doubtful],
        "problem": problem,
    }


def _describe_clips(clips: list[Utterance]) -> dict[str, Any]:
    """Return the numbers of utterances, hours and known speakers."""
    speakers = count_speakers(clips)
    return {"utterances": len(clips), "hours": round(hours(clips), 4), "speakers": speakers}


def _duration_percentiles(clips: Sequence[Utterance]) -> dict[str, float]:
    """Return the least, median, 99th-percentile and greatest duration in seconds; 0 if no clips."""
    durations = [clip.duration for clip in clips] or [0.0]
    seconds = np.percentile(durations, list(_DURATION_PERCENTILES.values())).round(2)
    return dict(zip(_DURATION_PERCENTILES, seconds.tolist(), strict=True))


def _advice(assembly: Assembly, params: Params, character_counts: Counter[str]) -> Iterator[str]:
    """Yield a sentence for each param that suits this corpus badly."""
    model_sets_rate = isinstance(parse_entry(params, "models", params.model), CheckpointConfig)
    highest_rate = max(assembly.rates, default=params.sample_rate)
    if highest_rate < params.sample_rate and not model_sets_rate:
        yield f"No file has a higher rate, so sample_rate={highest_rate} would suit them."
    limit = params.filters.max_seconds
    if limit:
        count = sum(clip.duration > limit for clip in assembly.sets["train"])
        if count:
            yield f"Training will leave out {count:,} clips over filters.max_seconds ({limit:g})."
    has_digits = any(character.isdecimal() for character in character_counts)
    if has_digits and not params.text.numbers:
        yield "The transcripts have digits; with `language` set, text.numbers=auto spells them out."
