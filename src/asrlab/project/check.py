"""What the pipeline would make of a corpus, before any training."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from asrlab.core import registry
from asrlab.core.config import parse
from asrlab.core.errors import AsrlabError
from asrlab.core.machine import MachineConfig
from asrlab.data.assembly import Assembly, assemble
from asrlab.data.manifest import Utterance, corpus_root, count_speakers, hours
from asrlab.pipeline.project import PARAMS, Project
from asrlab.stages.fetch import has_checkpoint
from asrlab.stages.job import find_input_file
from asrlab.stages.manifests import read_frozen, read_items
from asrlab.stages.params import Params
from asrlab.stages.vocab import text_vocabulary

_RARE = 5  # times in the training text


def check_corpus(path: Path, name: str | None) -> dict[str, Any]:
    """With the params of the project that we are in, or else the defaults."""
    project = Project() if PARAMS.is_file() and Path("dvc.yaml").is_file() else None
    params, machine = (project.params, project.machine) if project else (Params(), MachineConfig())
    if not path.exists():
        raise AsrlabError(f"{path}: no such folder or file")
    if project and not name and project.corpus_path.resolve() == path.resolve():
        name = params.corpus
    registry.require("corpora", name := name or _recognise(path), "--corpus")
    corpus, root = registry.load("corpora", name), corpus_root(path)
    config = parse(corpus.Config, params.corpora.get(name, {}), f"corpora.{name}")
    find = partial(find_input_file, home=Path(), corpus_root=root)
    frozen = read_frozen(params.sets, find)
    items = read_items(name, path, config, Path(), params.text)
    found = assemble(root, items, params.text, params.sets, frozen, machine.thread_count())
    clips = [clip for kept in found.sets.values() for clip in kept]
    report = {"corpus": name, **_describe(clips)}
    report["sets"] = {split: _describe(kept) for split, kept in found.sets.items()}
    report["sample_rates"] = {str(rate): count for rate, count in found.rates.most_common()}
    quantiles = (
        np.percentile([c.duration for c in clips] or [0], [0, 50, 99, 100]).round(2).tolist()
    )
    report["seconds"] = dict(zip(("least", "median", "p99", "most"), quantiles, strict=True))
    texts = [clip.text for clip in found.sets["train"]]
    counts = Counter(character for text in texts for character in text)
    report["rare_characters"] = {c: n for c, n in sorted(counts.items()) if n < _RARE and c != " "}
    try:
        vocabulary = text_vocabulary(texts, params.vocab, find)
        for split, kept in found.sets.items():
            share = vocabulary.unknown_share(clip.text for clip in kept)
            report["sets"][split]["unknown_tokens"] = round(100 * share, 2)
    except AsrlabError as error:
        found.problem = found.problem or str(error)
    report["advice"] = list(_advice(found, params, counts))
    for kind in ("rejected", "doubtful"):
        report[kind] = [asdict(item) for item in getattr(found, kind)]
    return report | {"problem": found.problem}


def _recognise(path: Path) -> str:
    for name in registry.names("corpora") if path.is_dir() else ():
        if getattr(registry.load("corpora", name), "recognises", lambda _: False)(path):
            return name
    return "custom"


def _describe(clips: list[Utterance]) -> dict[str, Any]:
    speakers = count_speakers(clips)
    return {"utterances": len(clips), "hours": round(hours(clips), 4), "speakers": speakers}


def _advice(found: Assembly, params: Params, characters: Counter[str]) -> Iterator[str]:
    if found.rates and max(found.rates) < params.sample_rate and not has_checkpoint(params.model):
        yield f"No file has a higher rate, so sample_rate={max(found.rates)} would suit them."
    limit = params.filters.max_seconds
    if limit and (count := sum(clip.duration > limit for clip in found.sets["train"])):
        yield f"Training will leave out {count:,} clips over filters.max_seconds ({limit:g})."
    if not params.text.numbers and any(map(str.isdecimal, characters)):
        yield "The transcripts have digits; text.numbers=en, or your language, spells them out."
