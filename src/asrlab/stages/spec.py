"""What a stage tells the pipeline about itself.

A stage is a module with `SPEC = StageSpec(...)` and `run(job)`, in this package or in a project's
`workflow/stages/`. The pipeline imports every stage to read its spec, even when there is nothing
to do. So a stage's module must import no torch, pandas, matplotlib or numba at its top; `run`
imports those inside its body.

A stage of many independent tasks may also define `run_part(job, part)`, which Snakemake can run as
several jobs before the stage. It does `part.share(tasks)`, keeps each result in
`job.checkpoint_dir`, and writes no output. `run` then does the tasks that have no result yet.

A spec does not list code. The pipeline follows the module's import statements, and adds the
corpus, family, encoder and searches that the params select (`pipeline/code.py`).
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from asrlab.stages.mix_corpora import MixCorpus
    from asrlab.stages.params import Params


@dataclass(frozen=True)
class ScanContext:
    """What the `scan` stage hands to the functions of a spec."""

    params: "Params"  # all of params.yaml, not only what the stage declares
    home: Path  # the project's folder, which paths in params are relative to
    find_file: Callable[[str], Path]  # looks a name up in the project, then in the corpus
    digest: Callable[[Path], str | None]  # of a file or a folder; cached by size and time


@dataclass(frozen=True)
class StageSpec:
    """How to launch a stage, and what it depends on besides its entry in `dvc.yaml`."""

    # The stage always computes with torch, so the launcher first sets up torch's threads.
    uses_torch: bool = False
    # The stage runs on the param `device`, and claims a GPU of its own if the machine lists `gpus`.
    uses_device: bool = False
    # How the stage follows the param `processes`. "one": it does not. "exact": the count changes
    # the result, so too few GPUs is an error. "at_most": it runs with as many as there are GPUs.
    processes: Literal["one", "exact", "at_most"] = "one"
    # The stage takes training steps, so its process keeps freed memory for the next step.
    trains: bool = False
    # The stage imports the corpus, so it reruns when any file of the corpus changes.
    reads_corpus: bool = False
    # `job.params` also holds every param that an earlier stage declares, for the stage to record.
    # It reruns when one of them changes.
    records_params: bool = False

    # Returns values computed from all params, which `job.param` then offers under their names. The
    # stage reruns only when such a value changes, so it can depend on a part of a section.
    derived_params: Callable[[ScanContext], Mapping[str, Any]] | None = None
    # Returns digests of further inputs, each under a label that `asrlab status` shows. A file that
    # a param names needs no entry: `option(tracked=...)` covers it.
    extra_inputs: Callable[[ScanContext], Mapping[str, str | None]] | None = None
    # Returns further modules whose names the stage computes, as dotted names below `asrlab`.
    extra_modules: Callable[[ScanContext], Iterable[str]] | None = None
    # Returns the corpora of the param `mix` that the stage imports. It reruns when they change.
    reads_mix: Callable[[ScanContext], Iterable["MixCorpus"]] | None = None
