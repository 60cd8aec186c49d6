"""`asrlab summary`: the layers and size of the configured model. Needs no corpus."""

from pathlib import Path
from typing import Any

from asrlab.core.console import log
from asrlab.core.errors import blame
from asrlab.core.files import read_lines
from asrlab.models.config import CheckpointConfig, resolve_family
from asrlab.models.heads import Head
from asrlab.pipeline.project import PARAMS, Project
from asrlab.pipeline.stamps import differences
from asrlab.stages import paths
from asrlab.stages.params import parse_entries


def summarize(project: Project, units: int | None = None) -> dict[str, Any]:
    """Return what `asrlab summary --json` prints. `units` overrides the text vocabulary's size."""
    from asrlab.models.layer_sizes import count_by_layer

    params = project.params
    with blame(PARAMS):
        config = parse_entries(params)["models"][params.model]
    vocabularies = {head.name: _vocabulary_size(project, head) for head in config.head_specs()}
    if units:
        vocabularies["text"] = (units, "--units")

    checkpoint: Path | None = paths.PRETRAINED
    if isinstance(config, CheckpointConfig) and not _is_up_to_date(project, paths.PRETRAINED):
        log.warning("the checkpoint is not fetched yet, so the family's default size is assumed")
        checkpoint = None
    config, features, rate = resolve_family(config, params.features, params.sample_rate, checkpoint)
    feature_dim = features.dimension(rate)
    sizes = {head: size for head, (size, _) in vocabularies.items()}
    parameters, layers = count_by_layer(params.model, config, feature_dim, sizes)
    return {
        "model": params.model,
        "parameters": parameters,
        "feature_dim": feature_dim,
        "units": {
            head: {"size": size, "from": source} for head, (size, source) in vocabularies.items()
        },
        "layers": layers,
    }


def _vocabulary_size(project: Project, head: Head) -> tuple[int, str]:
    """Return the number of tokens of a head, and where that figure comes from.

    They are counted if the pipeline has built the vocabulary for the present params.
    """
    if _is_up_to_date(project, paths.MANIFESTS) and _is_up_to_date(project, paths.VOCAB):
        file = paths.VOCAB / head.vocabulary_file
        return sum(1 for _ in read_lines(file)), str(file)
    return head.assumed_size(project.params.vocab, project.params.phones)


def _is_up_to_date(project: Project, folder: Path) -> bool:
    """Return whether the stages that write into `folder` have run with the present params."""
    writers = [
        stage
        for stage in project.graph.values()
        if any(Path(output).is_relative_to(folder) for output in stage.outs)
    ]
    return bool(writers) and not any(differences(project, stage) for stage in writers)
