"""The weights that a run starts from: its family's checkpoint, or what `init_from` names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from asrlab.core import registry
from asrlab.core.errors import AsrlabError
from asrlab.models.config import CheckpointConfig, family_config
from asrlab.runtime.hub import hub_model
from asrlab.runtime.public import is_checkpoint
from asrlab.stages.job import input_path


class StartParams(Protocol):
    """The params that decide a run's first weights."""

    @property
    def model(self) -> str: ...

    @property
    def models(self) -> Mapping[str, Any]: ...

    @property
    def init_from(self) -> str | None: ...

    @property
    def epochs(self) -> int: ...


def is_public_model(name: str | None, home: Path) -> bool:
    """Tell whether a param's value is a Hugging Face id or folder. `home` is the project."""
    if not name:
        return False
    return hub_model(name, home) is not None or is_checkpoint(input_path(name, home))


def locate_model(name: str, home: Path) -> str | Path:
    """Return what `open_model` takes for a param's value: an id as it is, or else a path."""
    return name if hub_model(name, home) else input_path(name, home)


def any_model_modules() -> list[str]:
    """Name the code of every family and encoder, for a stage that runs a model of the user's."""
    modules = []
    packages: tuple[registry.Package, ...] = ("models", "nn.encoders")
    for package in packages:
        for name in registry.names(package):
            modules += [f"{package}.{name}.config", f"{package}.{name}.model"]
    return modules


def checkpoint_config(params: StartParams, home: Path) -> CheckpointConfig | None:
    """Return the settings of the chosen family, if it starts from a checkpoint.

    A public model in `init_from` takes the place of the family's `source`.
    """
    config = family_config(params.model, params.models.get(params.model, {}))
    if not params.init_from or not is_public_model(params.init_from, home):
        return config if isinstance(config, CheckpointConfig) else None
    if not isinstance(config, CheckpointConfig):
        raise AsrlabError(
            f"init_from: {params.init_from} names a public model, whose weights do not fit "
            f"{params.model}. Start from the recipe custom_whisper or custom_pretrained. If you "
            "meant a bundle, there is no such folder."
        )
    on_hub = hub_model(params.init_from, home)
    if on_hub:
        return config.model_copy(update={"source": on_hub.id, "revision": on_hub.revision})
    return config.model_copy(update={"source": params.init_from})


def untrained_model(params: StartParams, home: Path) -> str | None:
    """Return the name of the model that a run of no epochs scores as it is, if there is one."""
    if params.epochs:
        return None
    config = checkpoint_config(params, home)
    if params.init_from or config is None:
        return params.init_from
    if input_path(config.source, home).is_dir():
        return config.source
    return f"{config.source}@{config.revision}"
