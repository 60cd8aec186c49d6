"""The files of a finished run that a report is made from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from asrlab.core.files import read_json
from asrlab.scoring.outcomes import Outcome, read_outcomes, read_params


@dataclass(frozen=True)
class RunFiles:
    """Where a run's results are. What both the page and the tables need is read only once."""

    params_file: Path  # the params that led to the scores
    scores: Path  # error rates by set and decoder
    outcomes: Path  # each utterance's reference, hypothesis and error counts
    curves: Path  # a CSV row for each validation during training
    training_summary: Path
    rejected: Path  # the clips that importing the corpus left out
    lm: Path | None  # the language model, as an ARPA file
    manifest: Callable[[str], Path]  # of a set, by its name
    corpus_root: Path  # what the manifests' audio paths are relative to
    # The `folder`, `weight` and `label_from` of each corpus of the param `mix`, by its name.
    mix: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    @cached_property
    def params(self) -> dict[str, Any]:
        """The run's params, by dotted key."""
        return read_params(self.params_file)

    @cached_property
    def analysed_set(self) -> str:
        """The set whose errors are shown: dev, as analysing test would steer the next experiment.

        Only a run that trains on nothing can lack dev. It shows its first scored set.
        """
        return next(iter(read_json(self.scores)))

    @cached_property
    def analysed_outcomes(self) -> list[Outcome]:
        """The first decoder's results on that set."""
        first_decoder = self.params["decoders"][0]
        return read_outcomes(self.outcomes)[self.analysed_set, first_decoder]
