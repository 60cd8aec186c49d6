"""The settings, model and data of a training job, from its params. This module imports torch."""

from collections.abc import Mapping

from asrlab.audio.config import AugmentConfig, FeatureConfig
from asrlab.core.config import Settings
from asrlab.core.console import log
from asrlab.core.errors import blame
from asrlab.core.files import digest_file, digest_value
from asrlab.data.augmentation import load_augmentation
from asrlab.data.config import FilterConfig, SamplerConfig
from asrlab.models.base import AsrModel
from asrlab.models.config import ModelConfig, family_config, resolve_family
from asrlab.nn.frontend import Frontend
from asrlab.runtime.bundle import BundleConfig
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.starting_point import is_public_model
from asrlab.text.normalize import TextConfig
from asrlab.text.phones import PhoneConfig
from asrlab.text.tokenizer import Tokenizer
from asrlab.training.checkpoint import Checkpoints
from asrlab.training.config import OptimizerConfig, ScheduleConfig, SelectionConfig, TrainingConfig
from asrlab.training.continuing import RunSetup, describe_setup
from asrlab.training.datasets import DataFiles, LoadedData, load_training_data
from asrlab.training.distributed import DistributedContext
from asrlab.training.initial_weights import Lineage, load_bundle, load_fetched
from asrlab.training.labelling import Labeller
from asrlab.training.settings import TrainingSettings

# The sections of the params that `train` reads, apart from its family's.
_SECTIONS: dict[str, type[Settings]] = {
    "text": TextConfig,
    "phones": PhoneConfig,
    "features": FeatureConfig,
    "filters": FilterConfig,
    "batching": SamplerConfig,
    "augment": AugmentConfig,
    "optimizer": OptimizerConfig,
    "schedule": ScheduleConfig,
    "training": TrainingConfig,
    "selection": SelectionConfig,
}


def job_family(job: Job) -> ModelConfig:
    """Return the settings of the family that the param `model` names."""
    name = job.param("model")
    return family_config(name, job.param(f"models.{name}"))


def training_settings(job: Job) -> TrainingSettings:
    """Return the settings of the loop, with the noises and room responses that they list."""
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
        corpus_weights=job.params.get("mix_weights", {}),
    )


def describe_model(job: Job) -> tuple[ModelConfig, BundleConfig]:
    """Return the family's settings, and the description of the model that its bundle will have."""
    features = job.settings("features", FeatureConfig)
    config, features, rate = resolve_family(
        job_family(job), features, job.param("sample_rate"), paths.PRETRAINED
    )
    config = config.with_language(job.param("language"))
    description = BundleConfig(
        model=job.param("model"),
        model_settings=config.model_dump(),
        heads=list(config.heads()),
        vocab_unit=job.param("vocab.unit"),
        sample_rate=rate,
        features=features,
        text=job.settings("text", TextConfig),
        language=job.param("language") or config.forced_language(),
    )
    return config, description


def load_initial_weights(
    job: Job, model: AsrModel, description: BundleConfig, tokenizers: Mapping[str, Tokenizer]
) -> Lineage:
    """Load the fetched checkpoint and then `init_from`, and return the lineage that they give."""
    if job.param("continue_from") or Checkpoints(job.checkpoint_dir).steps("step"):
        return []  # a training checkpoint will replace both the weights and the lineage
    lineage = load_fetched(model, paths.PRETRAINED, tokenizers)
    bundle = job.param("init_from")
    if not bundle or is_public_model(bundle, job.home):  # which is then the fetched checkpoint
        return lineage
    log.info("starting from %s", bundle)
    with blame(f"init_from: {bundle}"):
        return load_bundle(model, description, job.input_path(bundle), tokenizers)


def load_data(
    job: Job,
    model: AsrModel,
    description: BundleConfig,
    tokenizers: Mapping[str, Tokenizer],
    settings: TrainingSettings,
    distributed: DistributedContext,
) -> LoadedData:
    """Return the job's training and dev clips, labelled and filtered for `model`."""
    frontend = Frontend.load(paths.NORMALIZER, description.features, description.sample_rate)
    frontend.to(distributed.device)
    heads = model.config.heads_with_unit(description.vocab_unit)
    phones = job.settings("phones", PhoneConfig)
    labeller = Labeller(heads, tokenizers, description.text, phones, job.input_file)
    filters = job.settings("filters", FilterConfig)
    files = DataFiles(
        corpus_root=job.corpus_root,
        train_manifest=paths.manifest("train"),
        dev_manifest=paths.manifest("dev"),
        alignments=paths.ALIGNMENTS,
        audio_cache_dir=job.home / ".asrlab/audio",
        checkpoint_dir=job.checkpoint_dir,
    )
    return load_training_data(
        files, labeller, filters, model, frontend, settings, distributed, job.machine
    )


def run_setup(job: Job, tokenizers: Mapping[str, Tokenizer]) -> RunSetup:
    """Return what this run's checkpoints are compared by when another run continues them."""
    sections = {key: job.settings(key, schema) for key, schema in _SECTIONS.items()}
    sections[f"models.{job.param('model')}"] = job_family(job)
    values = dict(job.params)
    del values["init_from"], values["continue_from"]  # the lineage records those, without a path
    tokens = [list(tokenizer.tokens) for tokenizer in tokenizers.values()]
    values["vocabulary"] = digest_value(tokens)
    values["statistics"] = digest_file(paths.NORMALIZER)
    values["inputs"] = job.key
    return describe_setup(values, sections)
