"""Train the configured model, resuming an interrupted run of the same inputs."""

import csv
import io
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from asrlab.audio.config import FeatureConfig
from asrlab.core.config import flatten
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, blame
from asrlab.core.files import digest_file, digest_value, read_json, remove, write_json, write_text
from asrlab.data.manifest import hours
from asrlab.models.base import AsrModel, build_model, count_parameters
from asrlab.models.config import family_config
from asrlab.nn.devices import describe_device
from asrlab.nn.frontend import Frontend
from asrlab.nn.weights import read_weights, write_weights
from asrlab.runtime.bundle import DECODING_KEYS, Bundle, BundleConfig, read_bundle, write_bundle
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.training_inputs import FROZEN, training_data, training_settings
from asrlab.text.normalize import TextConfig
from asrlab.text.vocab import Vocabulary, load_vocabularies
from asrlab.training.checkpoint import PARTS
from asrlab.training.distributed import init_distributed
from asrlab.training.loader import seed_torch
from asrlab.training.loop import Trainer
from asrlab.training.settings import TrainingSettings
from asrlab.training.transfer import token_tables, transfer_weights


def run(job: Job) -> None:
    distributed = init_distributed(job.param("device"), job.machine.timeout_minutes)
    name, settings = job.param("model"), training_settings(job)
    config = family_config(name, job.param(f"models.{name}")).resolved(paths.PRETRAINED)
    features, rate = config.audio(job.settings("features", FeatureConfig), job.param("sample_rate"))
    vocabularies = load_vocabularies(paths.VOCAB, job.param("vocab.unit"), config.heads())
    frontend = Frontend.load(paths.NORMALIZER, features, rate)
    description = BundleConfig(
        model=name,
        model_settings=config.model_dump(),
        heads=list(config.heads()),
        vocab_unit=vocabularies["text"].unit,
        sample_rate=rate,
        features=features,
        text=job.settings("text", TextConfig),
    )
    seed_torch(distributed.device, settings.seed, "weights")
    sizes = {head: len(vocabulary) for head, vocabulary in vocabularies.items()}
    model = build_model(name, config, features.dimension(rate), sizes)
    model.load_pretrained(paths.PRETRAINED, vocabularies)
    lineage = _start_from_bundle(job, model, description, vocabularies)
    model.to(distributed.device)
    data, dropped = training_data(
        job, model, frontend.to(distributed.device), vocabularies, settings
    )
    trainer = Trainer(model, frontend, data, settings, distributed, job.machine, job.checkpoint_dir)
    trainer.progress.lineage = lineage
    trainer.progress.setup = _setup(job, vocabularies) | trainer.progress.setup
    if not trainer.resume() and (source := job.param("continue_from")):
        with blame("continue_from"):
            trainer.continue_from(job.input_path(source))

    summary = {
        "model": name,
        "parameters": count_parameters(model),
        "clips": len(data.train),
        "hours": round(hours(example.utterance for example in data.train), 3),
        **_describe(settings, trainer),
    }
    shown = (f"{k} {v:,}" if isinstance(v, int) else f"{k} {v}" for k, v in summary.items())
    log.info("%s, device %s", ", ".join(shown), describe_device(distributed.device))
    if distributed.is_rank_zero:
        _open_folder(job.checkpoint_dir, description)
    trainer.run(job.home / "logs/tensorboard" / _run_name(job, settings))
    if distributed.is_rank_zero:
        remove(job.checkpoint_dir / FROZEN)
        _write_results(trainer, description, summary | {"dropped": [*map(asdict, dropped)]})


def _start_from_bundle(
    job: Job, model: AsrModel, description: BundleConfig, vocabularies: Mapping[str, Vocabulary]
) -> list[dict[str, Any]]:
    """Load `init_from`, and return the note of it that the new bundle will carry."""
    if not (name := job.param("init_from")):
        record = read_json(paths.PRETRAINED / "source.json")
        facts = {key: record[key] for key in ("id", "commit", "digest") if key in record}
        return [{"pretrained": facts}] if facts else []
    log.info("starting from %s", name)
    with blame(f"init_from: {name}"):
        source = read_bundle(job.input_path(name), exports=False)
        theirs, ours = (c.model_settings.get("architecture") for c in (source.config, description))
        if theirs != ours:
            raise AsrlabError(
                "is of another architecture. Set `model`, and models.pretrained.source, to those "
                "that it was made from; `lineage` in its config.json names any id."
            )
        known = load_vocabularies(source.vocab, source.config.vocab_unit, source.config.heads)
        old, new = ({h: v.tokens for h, v in found.items()} for found in (known, vocabularies))
        dimension = description.features.dimension(description.sample_rate)
        tables = token_tables(partial(build_model, description.model, model.config, dimension), new)
        transfer_weights(model, read_weights(source.weights), tables, old, new)
    return [*source.config.lineage, {"fine_tuned_from": digest_file(source.weights)}]


def _setup(job: Job, vocabularies: Mapping[str, Vocabulary]) -> dict[str, Any]:
    """What a checkpoint is compared by when it is continued. It holds no path."""
    params = {
        key: value
        for key, value in flatten(job.params)
        if not key.endswith(("_from", "_file")) and key != "models.pretrained.source"
    }
    vocabulary = digest_value([vocabulary.tokens for vocabulary in vocabularies.values()])
    return params | {
        "vocabulary": vocabulary,
        "statistics": digest_file(paths.NORMALIZER),
        "inputs": job.key,
    }


def _describe(settings: TrainingSettings, trainer: Trainer) -> dict[str, Any]:
    return {
        "epochs": settings.epochs,
        "steps": trainer.total_steps,
        "lr": settings.lr,
        "optimizer": settings.optimizer.name,
        "schedule": settings.schedule.name,
        "batch": f"{settings.batching.size:g} {settings.batching.unit}",
        "seed": settings.seed,
        **{key: trainer.progress.setup[key] for key in ("processes", "precision")},
    }


def _run_name(job: Job, settings: TrainingSettings) -> str:
    main = f"lr{settings.lr:g}-batch{settings.batching.size:g}-epochs{settings.epochs}"
    return f"{job.param('model')}-{main}-seed{settings.seed}-{job.key[:8]}"


def _open_folder(folder: Path, description: BundleConfig) -> None:
    """With all of a bundle but its weights beside them, any checkpoint can become one."""
    for leftover in folder.glob(".*.partial"):
        remove(leftover)
    if not (folder / PARTS).is_dir():
        parts = Bundle(description, paths.WEIGHTS, paths.NORMALIZER, paths.VOCAB)
        write_bundle(folder / PARTS, parts, with_weights=False)
    log.info("checkpoints go to %s", folder)


def _write_results(trainer: Trainer, description: BundleConfig, summary: dict[str, Any]) -> None:
    progress, (weights, steps) = trainer.progress, trainer.chosen_weights()
    if steps != [progress.step]:
        log.info("the model is the mean of the weights at steps %s", ", ".join(map(str, steps)))
    if min(row.get("dev_cer", 0) for row in progress.curves) >= 95:
        log.warning("the model gives almost nothing right on dev; try more epochs or another lr")
    write_weights(paths.WEIGHTS, weights)
    write_text(paths.CURVES, _format_curves(progress.curves))
    outcome = {"steps": progress.step, "skipped": int(trainer.train_step.tally.skipped)}
    write_json(paths.TRAINING_SUMMARY, summary | outcome | {"chosen_steps": steps})
    stored = description.model_dump(exclude=DECODING_KEYS) | {"lineage": progress.lineage}
    write_json(paths.MODEL_CONFIG, stored)


def _format_curves(curves: Sequence[Mapping[str, float]]) -> str:
    text, columns = io.StringIO(), list(dict.fromkeys(key for row in curves for key in row))
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(curves)
    return text.getvalue()
