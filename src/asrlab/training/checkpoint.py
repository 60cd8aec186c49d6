"""A run's folder of checkpoints. Each is one safetensors file, written whole or not at all."""

import json
import zlib
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, check_version
from asrlab.core.files import atomic

FORMAT_VERSION = 1
PARTS = "model"  # the folder beside the checkpoints with the rest of a bundle

State = dict[str, dict[str, Tensor]]  # by part, then by name


@dataclass
class Progress:
    """Where a run stands. Random state is absent because every draw derives from these numbers."""

    step: int = 0  # batches so far
    epoch: int = 0  # finished epochs
    batch: int = 0  # finished batches of the current epoch
    curves: list[dict[str, float]] = field(default_factory=list)
    setup: dict[str, Any] = field(default_factory=dict)  # the params, and what `auto` became
    lineage: list[dict[str, Any]] = field(default_factory=list)  # what it started from


class DamagedError(AsrlabError):
    pass


def save_checkpoint(path: Path, state: State, progress: Progress) -> None:
    tensors = {
        f"{part}.{name}": tensor.detach().cpu().contiguous()
        for part, named in state.items()
        for name, tensor in named.items()
    }
    position = json.dumps(asdict(progress))
    header = {"format_version": FORMAT_VERSION, "crc32": _checksum(tensors, position)}
    try:
        with atomic(path) as partial:
            save_file(tensors, partial, {"asrlab": json.dumps(header), "progress": position})
    except (SafetensorError, OSError) as error:
        raise AsrlabError(
            f"{path}: cannot be written ({error}). Earlier checkpoints are kept: make room, or "
            "move them to another checkpoint_dir, and run again."
        ) from None


def load_checkpoint(path: Path) -> tuple[State, Progress]:
    try:
        with safe_open(path, framework="pt") as file:
            header, position = json.loads(file.metadata()["asrlab"]), file.metadata()["progress"]
            check_version(header["format_version"], FORMAT_VERSION, path)
            tensors = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        if header["crc32"] != _checksum(tensors, position):
            raise ValueError("its checksum is wrong")
        progress = Progress(**json.loads(position))
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"{path}: is damaged, or not a checkpoint ({error})") from None
    state: State = {}
    for key, tensor in tensors.items():
        part, name = key.split(".", 1)
        state.setdefault(part, {})[name] = tensor
    return state, progress


def _checksum(tensors: dict[str, Tensor], position: str) -> int:
    total = zlib.crc32(position.encode())
    for name, tensor in sorted(tensors.items()):
        content = tensor.flatten().view(torch.uint8).numpy().data
        total = zlib.crc32(content, zlib.crc32(name.encode(), total))
    return total


class Checkpoints:
    """`step-N` files hold all that resuming needs, and `best-N` files only weights."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, kind: str, step: int) -> Path:
        return self.folder / f"{kind}-{step:08}.safetensors"

    def steps(self, kind: str) -> list[int]:
        numbers = (file.stem.split("-")[1] for file in self.folder.glob(f"{kind}-*.safetensors"))
        return sorted({int(n) for n in numbers if n.isdecimal() and len(n) >= 8})

    def newest(self) -> tuple[State, Progress] | None:
        """The newest that is whole. None if there are none at all."""
        steps = self.steps("step")
        for step in reversed(steps):
            try:
                return load_checkpoint(self.path("step", step))
            except FileNotFoundError:
                if step in self.steps("step"):
                    raise
                return self.newest()  # the run has just replaced it
            except DamagedError as error:
                if step == steps[0]:
                    raise AsrlabError(
                        f"{error}, and there is no earlier one. To train from the start, delete "
                        f"{self.folder}."
                    ) from None
                log.warning("%s; falling back to the one before", error)
        return None

    def is_whole(self, kind: str, step: int) -> bool:
        try:
            load_checkpoint(self.path(kind, step))
        except DamagedError as error:
            log.warning("%s; it is left out", error)
            return False
        return True

    def remove_except(self, kind: str, kept: set[int]) -> None:
        for step in set(self.steps(kind)) - kept:
            self.path(kind, step).unlink(missing_ok=True)


def open_checkpoint(path: Path) -> tuple[State, Progress, Path]:
    """A file, or the newest in a run's folder; and that folder."""
    if not path.exists():
        raise AsrlabError(f"{path}: no such checkpoint or folder")
    if not path.is_dir():
        return (*load_checkpoint(path), path.parent)
    if not (found := Checkpoints(path).newest()):
        raise AsrlabError(f"{path}: has no checkpoints; name one run's folder, or a file in it")
    return (*found, path)
