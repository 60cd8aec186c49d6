"""Keeping the results that a project has, when Snakemake is about to start or touch their jobs."""

from collections.abc import Sequence

from asrlab.core.console import log
from asrlab.pipeline import scan
from asrlab.pipeline.dvc_lock import Scanned, params_of_present_outputs
from asrlab.pipeline.graph import Stage
from asrlab.pipeline.output_cache import cache_outputs
from asrlab.pipeline.project import Project
from asrlab.pipeline.stamps import (
    describe_inputs,
    digest_outputs,
    digest_params,
    inputs_key,
    read_stamp,
    stamp_differences,
    write_stamp,
)
from asrlab.pipeline.stray_files import remove_abandoned_partial_files


def cache_present_outputs(project: Project, stages: Sequence[Stage]) -> None:
    """Put the intact outputs of `stages` into the output cache, before Snakemake deletes them.

    They may not be there yet, as after `dvc pull`, and a stage may turn out to need no rerun.
    """
    for stage in stages:
        _follow_dvc_commit(project, stage)
        stamp = read_stamp(stage)
        if stamp is not None and stamp["outs"] == digest_outputs(project, stage):
            cache_outputs(stage, inputs_key(stamp))


def _follow_dvc_commit(project: Project, stage: Stage) -> None:
    """Renew the stage's stamp from `dvc.lock`, if that has the files that are on disk.

    The two differ only after the user's `dvc commit`, which does not write stamps. The params and
    the code may have changed again since, so this goes by the lock's params and the old scan files.
    """
    params = params_of_present_outputs(project, stage)
    if params is None:
        return
    inputs = describe_inputs(project, stage) | {"params": digest_params(params)}
    outputs = digest_outputs(project, stage)
    stamp = read_stamp(stage)
    if stamp is None or inputs_key(stamp) != inputs_key(inputs) or stamp["outs"] != outputs:
        write_stamp(project, stage, inputs)


def keep_results(project: Project, stages: Sequence[Stage], scanned: Scanned) -> None:
    """Declare the outputs of `stages` up to date, for `snakemake --touch`, and say what changed.

    A stage that never finished, or that lacks an input or an output, stays stale.
    """
    changes = {stage.name: stamp_differences(project, stage, scanned) for stage in stages}
    # `--touch` runs no job, so the work of `scan` is done here.
    remove_abandoned_partial_files(project)
    scan.run(project)
    for stage in stages:
        inputs = describe_inputs(project, stage)
        digests = [*inputs["deps"].values(), *digest_outputs(project, stage).values()]
        if read_stamp(stage) is None or None in digests:
            log.warning("%s has no finished result to keep", stage.name)
            continue
        write_stamp(project, stage, inputs)
        cache_outputs(stage, inputs_key(inputs))
        if changes[stage.name]:
            log.info("%s: kept, although %s", stage.name, "; ".join(changes[stage.name]))
