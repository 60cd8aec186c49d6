"""Keeping the results that a project has, when Snakemake is about to start or touch their jobs."""

from collections.abc import Sequence

from asrlab.core.console import log
from asrlab.pipeline import scan
from asrlab.pipeline.dvc_lock import Scanned, is_recorded
from asrlab.pipeline.graph import Stage
from asrlab.pipeline.output_cache import cache_outputs
from asrlab.pipeline.project import Project
from asrlab.pipeline.stamps import (
    describe_inputs,
    digest_outputs,
    inputs_key,
    read_stamp,
    stamp_differences,
    write_stamp,
)
from asrlab.pipeline.stray_files import remove_abandoned_partial_files


def cache_present_outputs(project: Project, stages: Sequence[Stage], scanned: Scanned) -> None:
    """Put the intact outputs of `stages` into the output cache, before Snakemake deletes them.

    They may not be there yet, as after `dvc pull`, and a stage may turn out to need no rerun.
    """
    for stage in stages:
        if stamp_differences(project, stage, scanned) and is_recorded(project, stage, scanned):
            # The user has run `dvc commit`, so these outputs count as those of the present inputs.
            write_stamp(project, stage, describe_inputs(project, stage, scanned))
        stamp = read_stamp(stage)
        if stamp is not None and stamp["outs"] == digest_outputs(project, stage):
            cache_outputs(stage, inputs_key(stamp))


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
