"""A run's folder of checkpoints. Each is one safetensors file, written whole or not at all."""

import json
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, check_version
from asrlab.core.files import atomic
from asrlab.nn.weights import FetchedWeights
from asrlab.runtime.weight_references import FETCHED_FOLDER, as_metadata, read_references

FORMAT_VERSION = 2  # that of a file which refers to fetched weights; any other is still of 1
PARTS = "model"  # the folder beside the checkpoints that holds all of a bundle but its weights
FAMILY_CACHE = "cache"  # the folder there for what a family computes while it prepares batches
_STEP_DIGITS = 8  # in a file's name

# A checkpoint's tensors, by group and then by name. The groups are "model", "average" (the moving
# average of the weights), "optimizer" and "tally" (the counters of `TrainStep`).
TensorGroups = dict[str, dict[str, Tensor]]
_WEIGHT_GROUPS = ("model", "average")
Kind = Literal["step", "best"]


@dataclass
class RunState:
    """Where a run stands. It has no random state, since every draw derives from these numbers."""

    step: int = 0  # finished steps
    epoch: int = 0  # finished epochs
    batch: int = 0  # finished steps of the current epoch
    curves: list[dict[str, float]] = field(default_factory=list)  # a row for each evaluation
    setup: dict[str, Any] = field(default_factory=dict)  # the params, and what `auto` became
    lineage: list[dict[str, Any]] = field(default_factory=list)  # the weights that it started from
    cursors: list[Any] = field(default_factory=list)  # by rank, if the source of clips has them


class DamagedError(AsrlabError):
    """A file is not a whole checkpoint."""


def save_checkpoint(
    path: Path, groups: TensorGroups, run_state: RunState, fetched: FetchedWeights | None = None
) -> None:
    """Write the tensors, with the run's state and a checksum of both in the file's metadata.

    Weights that are as in the checkpoint `fetched` are only referred to.
    """
    tensors = {
        f"{group}.{name}": tensor.detach().cpu().contiguous()
        for group, named in groups.items()
        for name, tensor in named.items()
    }
    weights = {key: tensors[key] for key in tensors if key.partition(".")[0] in _WEIGHT_GROUPS}
    references = fetched.find(weights) if fetched else {}
    for key in references:
        del tensors[key]
    stored = asdict(run_state)
    if not run_state.cursors:
        del stored["cursors"]  # so that a version without cursors can read the file
    state_json = json.dumps(stored)
    version = FORMAT_VERSION if references else 1
    header = {"format_version": version, "crc32": _checksum(tensors, state_json)}
    metadata = {"asrlab": json.dumps(header), "progress": state_json, **as_metadata(references)}
    try:
        with atomic(path) as partial:
            save_file(tensors, partial, metadata)
    except (SafetensorError, OSError) as error:
        raise AsrlabError(
            f"{path}: cannot be written ({error}). Earlier checkpoints are kept: make room, or "
            "move them to another checkpoint_dir, and run again."
        ) from None


def load_checkpoint(path: Path) -> tuple[TensorGroups, RunState]:
    """Read what `save_checkpoint` wrote. Raises `DamagedError` if the file is not whole."""
    try:
        with safe_open(path, framework="pt") as file:
            header = json.loads(file.metadata()["asrlab"])
            state_json = file.metadata()["progress"]
            check_version(header["format_version"], FORMAT_VERSION, path)
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        if header["crc32"] != _checksum(tensors, state_json):
            raise ValueError("its checksum is wrong")
        run_state = RunState(**json.loads(state_json))
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"{path}: is damaged, or not a checkpoint ({error})") from None
    try:
        references = read_references(path)
    except AsrlabError as error:
        raise DamagedError(str(error)) from None
    tensors |= Checkpoints(path.parent).fetched.read(references)
    groups: TensorGroups = {}
    for key, tensor in tensors.items():
        group, name = key.split(".", 1)
        groups.setdefault(group, {})[name] = tensor
    return groups, run_state


def _checksum(tensors: dict[str, Tensor], state_json: str) -> int:
    """Return the CRC-32 of the run's state, and of each tensor's name and bytes."""
    crc = zlib.crc32(state_json.encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(name.encode(), crc)
        crc = zlib.crc32(tensor.flatten().view(torch.uint8).numpy().data, crc)
    return crc


class Checkpoints:
    """A run's checkpoints: `step-N` files with all that resuming needs, `best-N` with weights."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.fetched = FetchedWeights(folder / PARTS / FETCHED_FOLDER)

    def save(self, kind: Kind, groups: TensorGroups, run_state: RunState) -> None:
        """Write the file of this kind for the step at which `run_state` stands."""
        save_checkpoint(self.path(kind, run_state.step), groups, run_state, self.fetched)

    def path(self, kind: Kind, step: int) -> Path:
        return self.folder / f"{kind}-{step:0{_STEP_DIGITS}}.safetensors"

    def steps(self, kind: Kind) -> list[int]:
        """Return the steps that have a file of this kind, in rising order."""
        steps = set()
        for file in self.folder.glob(f"{kind}-*.safetensors"):
            digits = file.stem.split("-")[1]
            if digits.isdecimal() and len(digits) >= _STEP_DIGITS:
                steps.add(int(digits))
        return sorted(steps)

    def newest(self) -> tuple[TensorGroups, RunState] | None:
        """Load the newest `step` file that is whole. Returns None if there are no such files."""
        steps = self.steps("step")
        for step in reversed(steps):
            try:
                return load_checkpoint(self.path("step", step))
            except FileNotFoundError:
                if step in self.steps("step"):
                    raise
                return self.newest()  # a run that is still going has just replaced the file
            except DamagedError as error:
                if step == steps[0]:
                    raise AsrlabError(
                        f"{error}, and there is no earlier one. To train from the start, delete "
                        f"{self.folder}."
                    ) from None
                log.warning("%s; falling back to the one before", error)
        return None

    def copy_best(self, other: "Checkpoints", until: int) -> None:
        """Take over another run's `best` files up to the step `until`, but for damaged ones."""
        for step in other.steps("best"):
            if step > until:
                continue
            try:
                self.save("best", *load_checkpoint(other.path("best", step)))
            except DamagedError as error:
                log.warning("%s; it is left out", error)

    def remove_except(self, kind: Kind, kept: set[int]) -> None:
        """Delete the files of this kind whose step is not in `kept`."""
        for step in set(self.steps(kind)) - kept:
            self.path(kind, step).unlink(missing_ok=True)


def open_checkpoint(path: Path) -> tuple[TensorGroups, RunState, Path]:
    """Load a checkpoint file, or the newest one in a run's folder. Also returns that folder."""
    if not path.exists():
        raise AsrlabError(f"{path}: no such checkpoint or folder")
    if not path.is_dir():
        return (*load_checkpoint(path), path.parent)
    newest = Checkpoints(path).newest()
    if newest is None:
        raise AsrlabError(f"{path}: has no checkpoints; name one run's folder, or a file in it")
    return (*newest, path)
