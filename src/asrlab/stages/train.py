"""Train the configured model, resuming an interrupted run of the same inputs."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial

from safetensors.torch import save

from asrlab.audio.config import AugmentConfig, FeatureConfig
from asrlab.audio.frontend import Frontend
from asrlab.audio.normalizer import Normalizer
from asrlab.core.console import log
from asrlab.core.devices import choose_device, describe_device
from asrlab.core.errors import AsrlabError, first_few
from asrlab.core.files import read_lines, write_bytes, write_json, write_text
from asrlab.data.augmentation import load_augmentation
from asrlab.data.config import FilterConfig, SamplerConfig
from asrlab.data.dataset import AudioReader, Example, load_clip
from asrlab.data.manifest import Rejected, hours, read_manifest
from asrlab.data.shards import AudioShard
from asrlab.inference.bundle import DECODING_KEYS, BundleConfig
from asrlab.models.base import AsrModel, build_model, count_parameters, family_config
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.vocab import make_phonemizer
from asrlab.text.normalize import TextConfig, normalize
from asrlab.text.vocab import Vocabulary, load_vocabularies
from asrlab.training.config import OptimizerConfig, ScheduleConfig
from asrlab.training.loop import Trainer, TrainingData, TrainingSettings, seed_torch
from asrlab.training.selection import select_examples

MAX_SENTENCE_CHARACTERS = 1000


def run(job: Job) -> None:
    device = choose_device(job.param("device"))
    name, rate = job.param("model"), job.param("sample_rate")
    config = family_config(name, job.param(f"models.{name}"))
    features = job.settings("features", FeatureConfig)
    settings = _training_settings(job)
    vocabularies = load_vocabularies(paths.VOCAB, job.param("vocab.unit"), config.heads())
    frontend = Frontend(features, rate, Normalizer.load(paths.NORMALIZER, features, rate))
    seed_torch(device, settings.seed, "weights")
    sizes = {head: len(vocabulary) for head, vocabulary in vocabularies.items()}
    model = build_model(name, config, features.dimension(rate), sizes).to(device)
    data, dropped = _training_data(job, model, frontend.to(device), vocabularies, settings)
    trainer = Trainer(model, frontend, data, settings)
    summary = {
        "model": name,
        "parameters": count_parameters(model),
        "clips": len(data.train),
        "hours": round(hours(example.utterance for example in data.train), 3),
        "epochs": settings.epochs,
        "steps": trainer.total_steps,
        "lr": settings.lr,
        "optimizer": settings.optimizer.name,
        "schedule": settings.schedule.name,
        "batch": f"{settings.batching.size:g} {settings.batching.unit}",
        "seed": settings.seed,
    }
    shown = (f"{k} {v:,}" if isinstance(v, int) else f"{k} {v}" for k, v in summary.items())
    log.info("%s, device %s", ", ".join(shown), describe_device(device))

    board = job.home / "logs/tensorboard" / f"{name}-lr{settings.lr:g}-{job.key[:8]}"
    curves = trainer.run(job.scratch / "last.safetensors", job.runtime.checkpoint_minutes, board)
    if curves[-1]["dev_cer"] >= 95:
        log.warning("the model gives almost nothing right on dev; try more epochs or another lr")

    write_bytes(paths.WEIGHTS, save(model.state_dict()))
    rows = [list(curves[0]), *(map(str, row.values()) for row in curves)]
    write_text(paths.CURVES, "".join(",".join(row) + "\n" for row in rows))
    write_json(paths.TRAINING_SUMMARY, summary | {"dropped": [asdict(clip) for clip in dropped]})
    description = BundleConfig(
        model=name,
        model_settings=config.model_dump(),
        heads=list(config.heads()),
        vocab_unit=vocabularies["text"].unit,
        sample_rate=rate,
        features=features,
        text=job.settings("text", TextConfig),
    )
    write_json(paths.MODEL_CONFIG, description.model_dump(exclude=DECODING_KEYS))


def _training_settings(job: Job) -> TrainingSettings:
    return TrainingSettings(
        seed=job.param("seed"),
        lr=job.param("lr"),
        epochs=job.param("epochs"),
        batching=job.settings("batching", SamplerConfig),
        augment=load_augmentation(job.settings("augment", AugmentConfig), job.input_file),
        optimizer=job.settings("optimizer", OptimizerConfig),
        schedule=job.settings("schedule", ScheduleConfig),
    )


def _training_data(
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
    reader = _reader(job, [*train, *sets["dev"]], frontend.rate, model.device.type == "cuda")
    return TrainingData(reader, vocabularies, train, sets["dev"], text_only), dropped


def _fastest(settings: TrainingSettings) -> float:
    config = settings.augment.config
    return max(*config.speeds, 1.0 if config.chances.speed < 1 else 0.0)


def _reader(job: Job, examples: Sequence[Example], rate: int, on_gpu: bool) -> AudioReader:
    runtime, shard = job.runtime, None
    if runtime.cache_audio:
        clips, load = (
            [e.utterance for e in examples],
            partial(load_clip, job.corpus_root, rate=rate),
        )
        shard = AudioShard(job.home / ".asrlab/audio", clips, rate, load, runtime.thread_count())
    workers = runtime.loader_workers
    if workers is None:
        workers = min(4, runtime.thread_count()) if on_gpu else 0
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
        share = 100 * unknown.total() / sum(len(vocabulary.split(text)) for text in texts)
        examples = first_few([repr(token) for token, _ in unknown.most_common()])
        log.warning("%.2f%% of %s tokens are not in the vocabulary: %s", share, source, examples)
