"""Corpora, model families, encoders and searches, found by name.

A name in `params.yaml` is the name of a module, so there is no central list to edit. A corpus or
a search is one file. A family or an encoder is a folder: its `config.py` imports no torch, so that
params are checked at once, and its `model.py` holds the network.
"""

import importlib
import pkgutil
from pathlib import Path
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
    if name in names(package):
        return
    if package in _FOLDER_PACKAGES and _is_one_file_with_a_config(package, str(name)):
        file = f"{package.replace('.', '/')}/{name}.py"
        raise AsrlabError(
            f"{key}: {file} must become a folder, with its `Config` in {name}/config.py and its "
            f"network in {name}/model.py; see 'After an upgrade' in docs/params.md"
        )
    raise AsrlabError(f"{key}: {name!r} is not valid; {suggest(name, names(package))}")


def _is_one_file_with_a_config(package: Package, name: str) -> bool:
    """Return whether the package has a file `name`.py that defines `Config`, as a family once did.

    The file is read and not imported, since what it imports may have moved.
    """
    for folder in importlib.import_module(f"asrlab.{package}").__path__:
        for file in Path(folder).glob("*.py"):
            if file.stem == name and b"\nclass Config(" in file.read_bytes():
                return True
    return False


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
