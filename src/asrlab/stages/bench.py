"""Print training throughput on generated batches. `asrlab bench` runs it; the pipeline does not."""

import json

from asrlab.audio.config import FeatureConfig
from asrlab.models.config import resolve_family
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec
from asrlab.text.estimate import VocabConfig
from asrlab.text.phones import PhoneConfig

SPEC = StageSpec(uses_torch=True, uses_device=True, processes="exact", trains=True)


def run(job: Job) -> None:
    """Build the model with random weights and assumed vocabulary sizes, and time its steps."""
    from asrlab.models.base import build_model
    from asrlab.nn.frontend import Frontend
    from asrlab.stages.training_inputs import job_family, training_settings
    from asrlab.training.distributed import init_distributed
    from asrlab.training.throughput import measure_throughput

    distributed = init_distributed(job.param("device"), job.machine.timeout_minutes)
    fetched = paths.PRETRAINED if (paths.PRETRAINED / "config.json").is_file() else None
    config, features, rate = resolve_family(
        job_family(job), job.settings("features", FeatureConfig), job.param("sample_rate"), fetched
    )
    vocab = job.settings("vocab", VocabConfig)
    phones = job.settings("phones", PhoneConfig)
    sizes = {head.name: head.assumed_size(vocab, phones)[0] for head in config.head_specs()}
    name = job.param("model")
    model = build_model(name, config, features.dimension(rate), sizes).to(distributed.device)
    per_clip = features.model_copy(update={"normalize": "utterance"})  # needs no statistics
    frontend = Frontend(per_clip, rate, None).to(distributed.device)

    options = job.param("bench")
    settings = training_settings(job)
    figures = {"model": name} | measure_throughput(
        model, frontend, sizes, settings, distributed, options["steps"], options["seconds"]
    )
    if not distributed.is_rank_zero:
        return
    if options["json"]:
        print(json.dumps(figures, indent=2))
    else:
        print("\n".join(f"{key:<26}{value}" for key, value in figures.items()))
