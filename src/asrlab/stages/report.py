"""Write one self-contained HTML page about the run, and its tables as CSV."""

from typing import Any

from asrlab.core.console import log
from asrlab.core.files import write_bytes
from asrlab.core.progress import progress
from asrlab.data.mixing import name_entries, without_location
from asrlab.report.config import ReportConfig
from asrlab.report.run_files import RunFiles
from asrlab.stages import paths
from asrlab.stages.job import Job
from asrlab.stages.spec import ScanContext, StageSpec


def _mix_params(context: ScanContext) -> dict[str, Any]:
    """Return what the report says of each entry of the param `mix`."""
    entries = {
        name: {
            "folder": without_location(entry.corpus_dir),
            "weight": entry.weight,
            "label_from": without_location(entry.label_from),
        }
        for name, entry in name_entries(context.params.mix).items()
    }
    return {"mix": entries} if entries else {}


SPEC = StageSpec(derived_params=_mix_params)


def run(job: Job) -> None:
    """Report on the files that training and scoring left."""
    from asrlab.report.page import render_page
    from asrlab.report.tables import gather_tables, write_tables

    config = job.settings("report", ReportConfig)
    files = RunFiles(
        params_file=paths.RUN_PARAMS,
        scores=paths.SCORES,
        outcomes=paths.OUTCOMES,
        curves=paths.CURVES,
        training_summary=paths.TRAINING_SUMMARY,
        rejected=paths.REJECTED,
        lm=paths.LM if paths.has_content(paths.LM) else None,
        manifest=paths.manifest,
        corpus_root=job.corpus_root,
        mix=job.params.get("mix", {}),
    )
    with progress("writing the report", None):
        tables = gather_tables(files)
        write_tables(paths.TABLES, tables)
        page = render_page(files, tables, config)
        write_bytes(paths.REPORT, page.encode(errors="backslashreplace"))
    log.info("wrote %s and %s", paths.REPORT, paths.TABLES)
