"""What a stage tells the pipeline about itself.

A stage is a module with `SPEC = StageSpec(...)` and `run(job)`. The pipeline imports every stage
to read its spec, even when there is nothing to do. So a stage's module must import no torch,
pandas, matplotlib or numba at its top; `run` imports those inside its body.

A spec does not list code. The pipeline follows the module's import statements, and adds the
corpus, model and searches that the stage's entry in `dvc.yaml` leads to (`pipeline/selection.py`).
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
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

    # It always computes with torch, so the launcher sets torch's threads and denormals first.
    uses_torch: bool = False
    # It runs on the param `device`, so it takes a GPU of its own when the machine lists `gpus`.
    uses_device: bool = False
    # How it follows the param `processes`. "one": it does not. "exact": the count changes the
    # result, so too few GPUs is an error. "at_most": it runs with as many as there are GPUs.
    processes: Literal["one", "exact", "at_most"] = "one"
    # It takes training steps, so its process keeps freed memory of every size for the next step.
    trains: bool = False
    # It imports the corpus, so it reruns when any file of the corpus changes.
    reads_corpus: bool = False
    # `job.params` also holds every param that an earlier stage declares, for it to record.
    records_params: bool = False

    # Values computed from all params, which `job.param` then offers under these names. The stage
    # reruns only when a value changes, so this depends on less than a whole section would.
    derived_params: Callable[[ScanContext], Mapping[str, Any]] | None = None
    # Digests of further inputs, by a label that `asrlab status` shows. Files that a param names
    # need no entry: `option(tracked=...)` covers those.
    extra_inputs: Callable[[ScanContext], Mapping[str, str | None]] | None = None
    # Further modules that it imports by name, as dotted names below `asrlab`.
    extra_modules: Callable[[ScanContext], Iterable[str]] | None = None
