"""Train the configured model, resuming an interrupted run of the same inputs."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from asrlab.core.errors import blame
from asrlab.core.files import atomic, digest_value, link_or_copy, remove, write_json, write_text
from asrlab.core.progress import progress
from asrlab.data.augmentation import files_behind
from asrlab.data.mixing import name_entries
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.spec import ScanContext, StageSpec
from asrlab.training.config import TrainingConfig

if TYPE_CHECKING:
    from asrlab.runtime.bundle import BundleConfig
    from asrlab.training.checkpoint import Checkpoints
    from asrlab.training.datasets import LoadedData
    from asrlab.training.loop import Trainer

_KEY_CHARACTERS = 8  # of the job's digest, in the name of a TensorBoard run


def _digest_augmentation_sounds(context: ScanContext) -> dict[str, str]:
    """Digest the noises and impulse responses that the lists in `augment` name."""
    files = files_behind(context.params.augment, context.find_file)
    if not files:
        return {}
    return {"augment sounds": digest_value([context.digest(file) for file in files])}


def _mix_weights(context: ScanContext) -> dict[str, dict[str, float]]:
    """Return the weights of the param `mix`. The rest of it is in the training manifest."""
    weights = {name: entry.weight for name, entry in name_entries(context.params.mix).items()}
    return {"mix_weights": weights} if weights else {}


SPEC = StageSpec(
    uses_torch=True,
    uses_device=True,
    processes="exact",
    trains=True,
    derived_params=_mix_weights,
    extra_inputs=_digest_augmentation_sounds,
)


def run(job: Job) -> None:
    """Build the model and its data, take up any checkpoint, train, and write the results."""
    from asrlab.models.base import build_model
    from asrlab.stages import training_inputs as inputs
    from asrlab.stages.checkpoint_fit import warn_about_checkpoint
    from asrlab.stages.untrained import write_untrained
    from asrlab.training import summary
    from asrlab.training.determinism import use_strict_algorithms
    from asrlab.training.distributed import init_distributed
    from asrlab.training.idle_ranks import warn_of_idle_ranks
    from asrlab.training.loader import seed_torch
    from asrlab.training.loop import Trainer

    if job.settings("training", TrainingConfig).strict:
        use_strict_algorithms()  # before NCCL starts
    distributed = init_distributed(job.param("device"), job.machine.timeout_minutes)
    with progress("preparing to train", None):
        settings = inputs.training_settings(job)
        config, description = inputs.describe_model(job)
        tokenizers = config.load_tokenizers(paths.VOCAB, description.vocab_unit)
        vocab_sizes = {head: len(tokenizer) for head, tokenizer in tokenizers.items()}
        feature_dim = description.features.dimension(description.sample_rate)

        seed_torch(distributed.device, settings.seed, "weights")
        model = build_model(description.model, config, feature_dim, vocab_sizes)
        lineage = inputs.load_initial_weights(job, model, description, tokenizers)
        if distributed.is_rank_zero:
            warn_about_checkpoint(config, description.language)
        if not paths.has_content(paths.manifest("train")):
            if distributed.is_rank_zero:
                write_untrained(model, description, lineage)
            return
        model.to(distributed.device)

        loaded = inputs.load_data(job, model, description, tokenizers, settings, distributed)
        setup = inputs.run_setup(job, tokenizers)
        data = replace(loaded.data, ngram_clips=loaded.kept)
        trainer = Trainer(
            model, data, settings, distributed, job.machine, job.checkpoint_dir, setup
        )
        trainer.state.lineage = lineage
    if distributed.is_rank_zero:
        _prepare_checkpoint_dir(trainer.checkpoints, description)
    distributed.barrier()
    if not trainer.resume() and job.param("continue_from"):
        with blame("continue_from"):
            trainer.continue_from(job.input_path(job.param("continue_from")))

    facts = summary.describe_run(description.model, trainer, loaded.selection(exact=False))
    summary.log_start(facts, trainer)
    warn_of_idle_ranks([clip.utterance.duration for clip in loaded.kept], settings, distributed)
    trainer.run(_tensorboard_dir(job))
    if distributed.is_rank_zero:
        with progress("writing the model", None):
            _write_results(trainer, description, facts, loaded)


def _tensorboard_dir(job: Job) -> Path:
    """Return the folder of this run's TensorBoard files, named after its main params.

    It is in the main project, so that it outlives a temporary DVC experiment. `job.key` digests the
    stage's params and inputs, so other runs get other folders, and a resumed run keeps its own.
    """
    batch_size = job.param("batching")["size"]  # a float, in seconds or in utterances
    name = (
        f"{job.param('model')}-lr{job.param('lr'):g}-batch{batch_size:g}"
        f"-epochs{job.param('epochs')}-seed{job.param('seed')}-{job.key[:_KEY_CHARACTERS]}"
    )
    return job.home / "logs/tensorboard" / name


def _prepare_checkpoint_dir(checkpoints: "Checkpoints", description: "BundleConfig") -> None:
    """Delete half-written files, and add what turns any of the checkpoints into a bundle."""
    from asrlab.runtime.bundle import Bundle, write_bundle
    from asrlab.training.checkpoint import PARTS

    folder = checkpoints.folder
    for leftover in folder.glob(".*.partial"):
        remove(leftover)
    if not (folder / PARTS).is_dir():
        parts = Bundle(description, paths.WEIGHTS, paths.NORMALIZER, paths.VOCAB)
        write_bundle(folder / PARTS, parts, with_weights=False)
    fetched_files = sorted(paths.PRETRAINED.glob("*.safetensors"))
    if fetched_files and not checkpoints.fetched.folder.is_dir():
        with atomic(checkpoints.fetched.folder) as partial:
            for file in fetched_files:
                link_or_copy(file, partial / file.name)


def _write_results(
    trainer: "Trainer", description: "BundleConfig", facts: dict[str, Any], loaded: "LoadedData"
) -> None:
    """Write the chosen weights, the curves, the summary and the model's description."""
    from asrlab.nn.weights import write_weights
    from asrlab.runtime.bundle import DECODING_KEYS
    from asrlab.training import summary
    from asrlab.training.checkpoint import FAMILY_CACHE
    from asrlab.training.suspects import describe_suspects

    weights, chosen_steps = trainer.chosen_weights()
    summary.log_outcome(trainer, chosen_steps)
    write_weights(paths.WEIGHTS, weights, trainer.checkpoints.fetched)
    write_text(paths.CURVES, summary.format_curves(trainer.state.curves))
    outcome = summary.describe_outcome(trainer, loaded.selection(), chosen_steps)
    fit = describe_suspects(trainer, weights, loaded.kept)
    remove(trainer.checkpoints.folder / FAMILY_CACHE)
    write_json(paths.TRAINING_SUMMARY, facts | outcome | fit)
    stored = description.model_dump(exclude=DECODING_KEYS) | {"lineage": trainer.state.lineage}
    write_json(paths.MODEL_CONFIG, stored)
