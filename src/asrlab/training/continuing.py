"""What may differ between a checkpoint's run and the run that continues it (`continue_from`)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from asrlab.core.config import Settings, flatten, walk_fields
from asrlab.core.console import log
from asrlab.core.errors import AsrlabError, first_few

# The keys and sections of a set-up that say what a checkpoint's tensors mean. They must stay the
# same, but for the fields in them that are declared with `may_change_on_resume`.
_DEFINE_TENSORS = (
    "model",
    "models",
    "vocabulary",
    "features",
    "sample_rate",
    "optimizer.name",
    "trained weights",
)


@dataclass(frozen=True)
class RunSetup:
    """A run's params by dotted key, and what is needed to compare them with another run's."""

    values: Mapping[str, Any] = field(default_factory=dict)  # checkpoints store these
    # A set-up that lacks a param was stored before that param existed. A new param's default
    # keeps the earlier behaviour, so the default stands in for it.
    defaults: Mapping[str, Any] = field(default_factory=dict)
    may_change: frozenset[str] = frozenset()  # the params declared with `may_change_on_resume`


def describe_setup(values: Mapping[str, Any], sections: Mapping[str, Settings]) -> RunSetup:
    """Return the set-up of a run, without the params that are paths.

    `values` are its params, and any digests to compare beside them. `sections` are the parsed forms
    of those values that are sections, under the same keys. They replace the unparsed ones, and
    their fields carry the metadata.
    """
    parsed = dict(values)
    paths = set()
    may_change = set()
    defaults: dict[str, Any] = {}
    for name, section in sections.items():
        parsed[name] = section.model_dump()
        defaults.update(_declared_defaults(section, f"{name}."))
        # A section may give a subsection other defaults than the subsection's class declares.
        defaults.update(flatten(type(section)().model_dump(), f"{name}."))
        for key, _, metadata in walk_fields(section, f"{name}."):
            if metadata.is_path:
                paths.add(key)
            if metadata.may_change_on_resume:
                may_change.add(key)
    stored = {key: value for key, value in flatten(parsed) if key not in paths}
    return RunSetup(stored, defaults, frozenset(may_change))


def _declared_defaults(section: Settings, prefix: str) -> Iterator[tuple[str, Any]]:
    """Yield each dotted key of a section, at any depth, with the default that its class gives."""
    for name, value in section:
        if isinstance(value, Settings):
            yield from _declared_defaults(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", type(section).model_fields[name].default


def allowed_changes(old: Mapping[str, Any], new: RunSetup) -> dict[str, list[Any]]:
    """Return the old and the new value of each key in which a stored set-up differs from `new`.

    Raises an `AsrlabError` if a difference would give the checkpoint's tensors another meaning.
    """
    changes = {}
    for key in sorted({*old, *new.values}):
        default = new.defaults.get(key)
        before = old.get(key, default)
        after = new.values.get(key, default)
        if before != after:
            changes[key] = [before, after]
    refused = [key for key in changes if _defines_tensors(key) and key not in new.may_change]
    if refused == ["vocabulary"] and "text.rules" not in old:
        log.warning("the checkpoint is from the first normaliser; text.rules=1 gives its tokens")
    if refused:
        raise AsrlabError(
            f"its run differs in {first_few(refused)}. To start from its weights alone, make it a "
            "bundle with `asrlab bundle`, and use init_from."
        )
    if "statistics" in changes:
        log.warning("the feature statistics are not those that the checkpoint learnt with")
    return changes


def _defines_tensors(key: str) -> bool:
    section = key.partition(".")[0]
    return key in _DEFINE_TENSORS or section in _DEFINE_TENSORS
