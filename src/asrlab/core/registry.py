"""A name in `params.yaml` is the name of a module, so there is no central list to edit."""

import importlib
import pkgutil
from types import ModuleType
from typing import Literal

from asrlab.core.errors import AsrlabError, suggest

Package = Literal["corpora", "models", "decoding"]

_SHARED_MODULES = {"base", "config", "search"}


def names(package: Package) -> list[str]:
    """What the package offers, found without importing any of it."""
    path = importlib.import_module(f"asrlab.{package}").__path__
    found = (module.name for module in pkgutil.iter_modules(path))
    return sorted(n for n in found if n not in _SHARED_MODULES and not n.startswith("_"))


def require(package: Package, name: object, key: str) -> None:
    """Refuse a name that the package lacks, blaming the param `key`."""
    if name not in names(package):
        raise AsrlabError(f"{key}: {name!r} is not valid; {suggest(name, names(package))}")


def load(package: Package, name: str) -> ModuleType:
    """Import one entry. Every entry has a `Config`."""
    require(package, name, package)
    module = importlib.import_module(f"asrlab.{package}.{name}")
    if not hasattr(module, "Config"):
        raise AsrlabError(
            f"asrlab/{package}/{name}.py has no `Config`. If it is a helper, name it _{name}.py."
        )
    return module
