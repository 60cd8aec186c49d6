"""The state that a run resumes from: one safetensors file, replaced atomically."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from asrlab.core.errors import AsrlabError, check_version
from asrlab.core.files import atomic
from asrlab.training.optimizers import Optimizers

FORMAT_VERSION = 1


@dataclass
class Progress:
    """Where a run stands. Random state is absent because every draw derives from these numbers."""

    step: int = 0  # batches so far
    epoch: int = 0  # finished epochs
    batch: int = 0  # finished batches of the current epoch
    loss_sum: float = 0.0  # over the current epoch's clips
    clips: int = 0
    bad_batches: int = 0  # consecutive ones with a non-finite gradient
    curves: list[dict[str, float]] = field(default_factory=list)  # a row per finished epoch


def save_checkpoint(
    path: Path, model: nn.Module, optimizers: Optimizers, progress: Progress
) -> None:
    parts = {"model": model.state_dict(), "optimizer": optimizers.state_tensors()}
    tensors = {
        f"{part}.{name}": tensor.contiguous()
        for part, state in parts.items()
        for name, tensor in state.items()
    }
    header = json.dumps({"format_version": FORMAT_VERSION, "progress": asdict(progress)})
    try:
        with atomic(path) as partial:
            save_file(tensors, partial, {"asrlab": header})
    except SafetensorError as error:
        raise AsrlabError(f"{path}: cannot be written ({error})") from None


def load_checkpoint(path: Path, model: nn.Module, optimizers: Optimizers) -> Progress:
    try:
        with safe_open(path, framework="pt") as file:
            header = json.loads(file.metadata()["asrlab"])
            check_version(header["format_version"], FORMAT_VERSION, path)
            parts: dict[str, dict[str, Tensor]] = {"model": {}, "optimizer": {}}
            for key in file.keys():  # noqa: SIM118 (not a dict)
                part, name = key.split(".", 1)
                parts[part][name] = file.get_tensor(key).clone()
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise AsrlabError(
            f"{path}: the checkpoint is damaged ({error}). Delete it to train from the start."
        ) from None
    model.load_state_dict(parts["model"])
    optimizers.load_state_tensors(parts["optimizer"])
    return Progress(**header["progress"])
