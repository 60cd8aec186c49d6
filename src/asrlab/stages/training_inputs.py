"""The settings and the data of a training job, from its params and files."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import torch

from asrlab.audio.config import AugmentConfig
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame, first_few
from asrlab.core.files import read_lines
from asrlab.data.alignments import read_alignments
from asrlab.data.audio_cache import AudioCache
from asrlab.data.augmentation import load_augmentation
from asrlab.data.config import FilterConfig, SamplerConfig
from asrlab.data.dataset import AudioReader, Example, load_clip
from asrlab.data.manifest import Rejected, read_manifest
from asrlab.data.splicing import Splicer
from asrlab.models.base import AsrModel
from asrlab.nn.frontend import Frontend
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.vocab import make_phonemizer
from asrlab.text.normalize import TextConfig, normalize
from asrlab.text.vocab import Vocabulary
from asrlab.training.config import OptimizerConfig, ScheduleConfig, SelectionConfig, TrainingConfig
from asrlab.training.filtering import can_be_spliced, select_examples
from asrlab.training.frame_states import FrameStates
from asrlab.training.frozen import FrozenCache
from asrlab.training.loader import TrainingData
from asrlab.training.settings import TrainingSettings

MAX_SENTENCE_CHARACTERS = 1000
FROZEN = "frozen"  # the cache, in the run's folder


def training_settings(job: Job) -> TrainingSettings:
    return TrainingSettings(
        seed=job.param("seed"),
        lr=job.param("lr"),
        epochs=job.param("epochs"),
        batching=job.settings("batching", SamplerConfig),
        augment=load_augmentation(job.settings("augment", AugmentConfig), job.input_file),
        optimizer=job.settings("optimizer", OptimizerConfig),
        schedule=job.settings("schedule", ScheduleConfig),
        training=job.settings("training", TrainingConfig),
        selection=job.settings("selection", SelectionConfig),
        precision=job.param("precision"),
    )


def training_data(
    job: Job,
    model: AsrModel,
    frontend: Frontend,
    vocabularies: Mapping[str, Vocabulary],
    settings: TrainingSettings,
) -> tuple[TrainingData, list[Rejected]]:
    spell: dict[str, Callable[[str], str]] = {"text": str}
    if "phone" in vocabularies:
        spell["phone"] = make_phonemizer(job)

    def label(text: str) -> tuple[dict[str, str], dict[str, list[int]]]:
        references = {head: convert(text) for head, convert in spell.items()}
        return references, {head: vocabularies[head].encode(r) for head, r in references.items()}

    sets = {}
    for split in ("train", "dev"):
        clips = read_manifest(paths.manifest(split))
        _report_unknown(split, [clip.text for clip in clips], vocabularies["text"])
        sets[split] = [Example(clip, *label(clip.text)) for clip in clips]
    filters, fastest = job.settings("filters", FilterConfig), _fastest(settings)
    train, dropped = select_examples(sets["train"], filters, fastest, model, frontend)
    sentences = _read_sentences(job, model.config.text_only_file())
    _report_unknown("text_file", sentences, vocabularies["text"])
    text_only = [label(sentence)[1] for sentence in sentences]
    splicer, augment, alignments = None, settings.augment.config, read_alignments(paths.ALIGNMENTS)
    if augment.splice_share:
        fits = partial(can_be_spliced, fastest=fastest, model=model, frontend=frontend)
        splicer = Splicer(train, alignments, augment, label, fits)
    cached = job.machine.cache_audio or bool(splicer)  # or each word would decode a whole clip
    reader = _reader(job, [*train, *sets["dev"]] if cached else [], frontend.rate, model.device)
    data = TrainingData(reader, vocabularies, train, sets["dev"], text_only, splicer=splicer)
    if classes := model.config.state_classes():
        with blame(f"models.{job.param('model')}"):
            data = replace(data, states=FrameStates(alignments, classes))
    if variants := model.config.frozen_variants():
        data = replace(
            data, prepare=FrozenCache(model, job.checkpoint_dir / FROZEN), variants=variants
        )
    return data, dropped


def _fastest(settings: TrainingSettings) -> float:
    config = settings.augment.config
    return max(*config.speeds, 1.0 if config.chances.speed < 1 else 0.0)


def _reader(job: Job, cached: Sequence[Example], rate: int, device: torch.device) -> AudioReader:
    machine, shard = job.machine, None
    if clips := [example.utterance for example in cached]:
        load = partial(load_clip, job.corpus_root, rate=rate)
        shard = AudioCache(job.home / ".asrlab/audio", clips, rate, load, machine.thread_count())
    workers = machine.loader_workers
    if workers is None:
        workers = min(4, machine.thread_count()) if device.type == "cuda" else 0
    return AudioReader(job.corpus_root, rate, workers, shard)


def _read_sentences(job: Job, name: str | None) -> list[str]:
    if not name:
        return []
    config = job.settings("text", TextConfig)
    lines = ((n, normalize(line, config)) for n, line in read_lines(job.input_file(name)))
    sentences = []
    for number, sentence in lines:
        if len(sentence) > MAX_SENTENCE_CHARACTERS:
            raise AsrlabError(
                f"{name}, line {number}: is over {MAX_SENTENCE_CHARACTERS} characters long; "
                "put one sentence on each line"
            )
        if sentence:
            sentences.append(sentence)
    if not sentences:
        raise AsrlabError(f"{name}: has no sentences")
    return sentences


def _report_unknown(source: str, texts: Sequence[str], vocabulary: Vocabulary) -> None:
    unknown = Counter(token for text in texts for token in vocabulary.unknown(text))
    if unknown:
        share = 100 * vocabulary.unknown_share(texts)
        examples = first_few([repr(token) for token, _ in unknown.most_common()])
        log.warning("%.2f%% of %s tokens are not in the vocabulary: %s", share, source, examples)
