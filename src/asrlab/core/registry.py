"""Corpora, model families, encoders and searches, found by name.

A name in `params.yaml` is the name of a module, so there is no central list to edit. A corpus or
a search is one file. A family or an encoder is a folder: its `config.py` imports no torch, so that
params are checked at once, and its `model.py` holds the network.
"""

import importlib
import pkgutil
from types import ModuleType
from typing import Literal

from asrlab.core.errors import AsrlabError, suggest

Package = Literal["corpora", "models", "nn.encoders", "search"]

_FOLDER_PACKAGES = ("models", "nn.encoders")
_SHARED_MODULES = ("base", "capabilities", "config")


def names(package: Package) -> list[str]:
    """Return the entries of a package, sorted, without importing any of them."""
    path = importlib.import_module(f"asrlab.{package}").__path__
    has_folders = package in _FOLDER_PACKAGES
    modules = [module.name for module in pkgutil.iter_modules(path) if module.ispkg == has_folders]
    return sorted(name for name in modules if name not in _SHARED_MODULES and name[0] != "_")


def require(package: Package, name: object, key: str) -> None:
    """Refuse a name that the package lacks, in a message about the param `key`."""
    if name not in names(package):
        raise AsrlabError(f"{key}: {name!r} is not valid; {suggest(name, names(package))}")


def load(package: Package, name: str) -> ModuleType:
    """Import the module that holds an entry's `Config`: its file, or its folder's `config.py`."""
    require(package, name, package)
    module_name = f"asrlab.{package}.{name}"
    if package in _FOLDER_PACKAGES:
        module_name += ".config"
    module = importlib.import_module(module_name)
    if not hasattr(module, "Config"):
        file = module_name.replace(".", "/") + ".py"
        raise AsrlabError(f"{file} has no `Config`. If it is a helper, name it _{name}.")
    return module


def load_network(package: Package, name: str) -> ModuleType:
    """Import the `model.py` of a family or an encoder, which needs torch."""
    require(package, name, package)
    return importlib.import_module(f"asrlab.{package}.{name}.model")
