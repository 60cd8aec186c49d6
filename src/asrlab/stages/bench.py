"""Print training throughput, or the largest batch that fits. Only `asrlab bench` runs it."""

import json
from typing import TYPE_CHECKING

from asrlab.audio.config import FeatureConfig
from asrlab.core.errors import AsrlabError
from asrlab.models.config import resolve_family
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.spec import StageSpec
from asrlab.text.estimate import VocabConfig
from asrlab.text.phones import PhoneConfig

if TYPE_CHECKING:
    import torch

    from asrlab.training.generated import Workload

SPEC = StageSpec(uses_torch=True, uses_device=True, processes="exact", trains=True)


def run(job: Job) -> None:
    """Time the model's steps on generated batches, or with the option `fit` try batch sizes."""
    from asrlab.training.distributed import init_distributed
    from asrlab.training.fitting import fit_batch_size
    from asrlab.training.throughput import measure_throughput

    options = job.param("bench")
    distributed = init_distributed(job.param("device"), job.machine.timeout_minutes)
    if options["fit"] and distributed.device.type != "cuda":
        raise AsrlabError(
            "--fit needs a GPU. It tries batches until memory runs out, which on a CPU makes the "
            "system swap or kill programs. Without --fit, bench prints the peak memory of one "
            "batching.size."
        )
    workload = build_workload(job, distributed.device)
    if options["fit"]:
        _, longest = options["seconds"]
        measured = fit_batch_size(workload, distributed, longest)
    else:
        measured = measure_throughput(workload, distributed, options["steps"], options["seconds"])
    if not distributed.is_rank_zero:
        return
    figures = {"model": job.param("model")} | measured
    if options["json"]:
        print(json.dumps(figures, indent=2))
    else:
        print("\n".join(f"{key:<26}{value}" for key, value in figures.items()))


def build_workload(job: Job, device: "torch.device") -> "Workload":
    """Build the job's model on `device`, with random weights and assumed vocabulary sizes."""
    from asrlab.models.base import build_model
    from asrlab.nn.frontend import Frontend
    from asrlab.stages.training_inputs import job_family, training_settings
    from asrlab.training.generated import Workload
    from asrlab.training.memory import explaining_out_of_memory

    fetched = paths.PRETRAINED if (paths.PRETRAINED / "config.json").is_file() else None
    config, features, rate = resolve_family(
        job_family(job), job.settings("features", FeatureConfig), job.param("sample_rate"), fetched
    )
    vocab = job.settings("vocab", VocabConfig)
    phones = job.settings("phones", PhoneConfig)
    sizes = {head.name: head.assumed_size(vocab, phones)[0] for head in config.head_specs()}
    settings = training_settings(job)
    per_clip = features.model_copy(update={"normalize": "utterance"})  # needs no statistics
    with explaining_out_of_memory(settings):
        model = build_model(job.param("model"), config, features.dimension(rate), sizes).to(device)
        frontend = Frontend(per_clip, rate, None).to(device)
    workers = job.machine.loader_worker_count(device.type == "cuda")
    return Workload(model, frontend, sizes, settings, workers)
