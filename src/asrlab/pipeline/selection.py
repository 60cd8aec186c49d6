"""The corpus, model family, encoder and searches that the params select for a stage.

No import statement names these, as `core.registry` loads them by name. An entry is selected for a
stage if the param that chooses it is declared by that stage or by an earlier one. So `decode` has
the family that `train` declares, and `train` has no search.
"""

import typing
from collections.abc import Iterator

from asrlab.core import registry
from asrlab.core.config import Settings
from asrlab.pipeline.code import Selection
from asrlab.pipeline.graph import Stage, is_declared
from asrlab.pipeline.project import Project
from asrlab.stages.params import REGISTRIES

# For each section with one entry per module, the param that holds the chosen name or names.
_CHOSEN_BY = {"corpora": "corpus", "models": "model", "searches": "decoders"}


def select_entries(project: Project, stage: Stage) -> Selection:
    """Return the names of the entries that are selected for a stage, by registry package."""
    keys = project.graph.params_leading_to(stage)
    selection: dict[str, set[str]] = {}
    for section, param in _CHOSEN_BY.items():
        if param not in keys:
            continue
        chosen = getattr(project.params, param)
        for name in [chosen] if isinstance(chosen, str) else chosen:
            selection.setdefault(REGISTRIES[section], set()).add(name)
            if is_declared(f"{section}.{name}", keys):
                for package, inner_name in _entries_inside(project.entry(section, name)):
                    selection.setdefault(package, set()).add(inner_name)
    return selection


def _entries_inside(settings: Settings) -> Iterator[tuple[str, str]]:
    """Yield the package and name of each entry that a section chooses, such as its encoder.

    A subsection that chooses an entry is parsed into that entry's `Config`, so the module that
    defines its class tells which one it is.
    """
    for _, value in settings:
        if not isinstance(value, Settings):
            continue
        module = type(value).__module__
        for package in typing.get_args(registry.Package):
            name = module.removeprefix(f"asrlab.{package}.").partition(".")[0]
            if module.startswith(f"asrlab.{package}.") and name in registry.names(package):
                yield package, name
        yield from _entries_inside(value)
