"""The `label` stage: a model transcribes each corpus of `mix` that has `label_from`.

It keeps every label with its scores. `manifests` drops the doubtful ones, so that a change of the
limits does not label again.
"""

import os
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any

from asrlab.core import registry
from asrlab.core.errors import blame
from asrlab.core.files import atomic, read_jsonl, write_json, write_jsonl
from asrlab.core.parts import WHOLE, Part
from asrlab.core.progress import progress
from asrlab.data.labels import FORMAT_VERSION, Label
from asrlab.data.manifest import Utterance
from asrlab.data.mixing import LabelConfig, name_entries
from asrlab.runtime.hub import hub_model
from asrlab.stages import paths
from asrlab.stages.job import Job, find_bundle
from asrlab.stages.mix_corpora import MixCorpus, described_corpora, find_corpora, is_for_training
from asrlab.stages.spec import ScanContext, StageSpec
from asrlab.stages.starting_point import any_model_modules, locate_model

# Imported by this name, which `scan` does not follow, so that the stage depends on the code of
# models only when there is something to label.
_LABELLER_MODULE = "runtime.pseudo_labels"
_INDEX_FILE = "index.json"  # is there in any run, since DVC keeps no empty folder
_TASK_RECORDINGS = 64
_TASK_BYTES = 32 * 2**20


def _unlabelled(context: ScanContext) -> list[MixCorpus]:
    corpora = find_corpora(context.params.mix, context.home)
    return [corpus for corpus in corpora if corpus.needs_labels]


def _label_params(context: ScanContext) -> dict[str, Any]:
    """Return what decides the labels. That leaves out weights, locations and the limits."""
    params = context.params
    entries = name_entries(params.mix)
    corpora = {
        corpus.name: corpus.describe() | {"label_from": entries[corpus.name].label_from}
        for corpus in _unlabelled(context)
    }
    if not corpora:
        return {}
    labels = params.labels.model_dump(include={"clip_seconds", "recheck_share"})
    return {"mix": corpora, "labels": labels, "language": params.language, "device": params.device}


def _digest_models(context: ScanContext) -> dict[str, str | None]:
    """Digest each model that is a folder. One on Hugging Face is known by its name."""
    digests = {}
    for name, entry in name_entries(context.params.mix).items():
        if entry.label_from and not hub_model(entry.label_from, context.home):
            with blame(f"params.yaml: {name}: label_from"):
                folder = find_bundle(entry.label_from, context.home)
            digests[f"{name}.label_from"] = context.digest(folder)
    return digests


def _label_modules(context: ScanContext) -> list[str]:
    """Name the importers of the corpora to label, and the code of any model and search."""
    importers = [f"corpora.{corpus.kind}" for corpus in _unlabelled(context)]
    if not importers:
        return []
    searches = [f"search.{name}" for name in registry.names("search")]
    return [_LABELLER_MODULE, *importers, *any_model_modules(), *searches]


SPEC = StageSpec(
    uses_device=True,
    reads_mix=_unlabelled,
    derived_params=_label_params,
    extra_inputs=_digest_models,
    extra_modules=_label_modules,
)


def run(job: Job) -> None:
    """Write a file of labels for each corpus, and an index that names those corpora."""
    corpora = described_corpora(job)
    with atomic(paths.LABELS) as folder:
        names = [corpus.name for corpus in corpora]
        write_json(folder / _INDEX_FILE, {"format_version": FORMAT_VERSION, "corpora": names})
        for corpus in corpora:
            files = _label_corpus(job, corpus)
            records = (record for file in files for _, record in read_jsonl(file))
            write_jsonl(folder / paths.labels(corpus.name).name, records)


def run_part(job: Job, part: Part) -> None:
    """Label a share of each corpus, so that `run` finds it labelled."""
    for corpus in described_corpora(job):
        _label_corpus(job, corpus, part)


def _label_corpus(job: Job, corpus: MixCorpus, part: Part = WHOLE) -> list[Path]:
    """Do each task of `part` whose file of labels is not there yet, and return all its files."""
    labeller = import_module(f"asrlab.{_LABELLER_MODULE}")
    config = job.settings("labels", LabelConfig)
    model = job.param("mix")[corpus.name]["label_from"]

    @cache
    def load_engine() -> Any:
        with blame(f"{corpus.name}: label_from"):
            location = locate_model(model, job.home)
            return labeller.load_labeller(location, job.param("device"), job.param("language"))

    def own_tasks() -> Iterator[tuple[int, list[Utterance]]]:
        return islice(enumerate(_tasks(corpus)), part.index, None, part.count)

    files = []
    total = sum(len(recordings) for _, recordings in own_tasks())
    done = 0
    with progress(f"labelling {corpus.name} with {model}", total) as report:
        for number, recordings in own_tasks():
            file = job.checkpoint_dir / f"{corpus.name}-{number:06}.jsonl"
            if not file.exists():
                engine = load_engine()
                report(done)
                labels = labeller.label_recordings(engine, corpus.root, recordings, config)
                write_jsonl(file, map(Label.record, labels))
            files.append(file)
            done += len(recordings)
    return files


def _recordings(corpus: MixCorpus) -> Iterator[Utterance]:
    """Yield the recordings to label. `manifests` reports the corpus's other items."""
    for item in corpus.read():
        if isinstance(item, Utterance) and is_for_training(item):
            yield item


def _tasks(corpus: MixCorpus) -> Iterator[list[Utterance]]:
    """Group the recordings into tasks of some minutes of audio, or of one long recording."""
    task: list[Utterance] = []
    task_bytes = 0
    for recording in _recordings(corpus):
        task.append(recording)
        path = corpus.root / recording.audio_filepath
        if recording.offset is None and os.path.isfile(path):  # a clip in a shard is no file
            task_bytes += os.path.getsize(path)
        if len(task) == _TASK_RECORDINGS or task_bytes >= _TASK_BYTES:
            yield task
            task = []
            task_bytes = 0
    if task:
        yield task
