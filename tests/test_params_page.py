"""docs/params.md names every key of the schema, and no other."""

import re
from fnmatch import filter as matching
from typing import get_args

import pytest

from asrlab.core.config import Settings
from asrlab.core.machine import MachineConfig
from asrlab.stages.params import Params, parse_entries
from asrlab.training.config import ScheduleConfig
from helpers import REPOSITORY

PAGE = (REPOSITORY / "docs/params.md").read_text(encoding="utf-8")


def table(heading):
    """For each row under a heading, the code spans of each cell."""
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|")]
    assert rows[2:]
    return [[re.findall("`([^`]+)`", cell) for cell in row] for row in rows[2:]]


def keys_of(settings, prefix=""):
    for name, value in settings:
        yield from (
            keys_of(value, f"{prefix}{name}.") if isinstance(value, Settings) else [prefix + name]
        )


@pytest.fixture(scope="module")
def keys():
    found = set(keys_of(Params()))
    for section, entries in parse_entries(Params()).items():
        found = found - {section} | set(keys_of(entries.items(), f"{section}."))
    return found


def sections_of(keys):
    return {key[: dot.start()] for key in keys for dot in re.finditer(r"\.", key)}


def test_the_list_of_keys_is_the_schema(keys):
    listed = set()
    for patterns, names in table("Every key"):
        prefixes = [f"{s}." for p in patterns for s in matching(sections_of(keys), p) or [p]]
        listed |= {prefix + name for prefix in prefixes or [""] for name in names}
    assert listed == keys, "docs/params.md, under Every key, must list exactly the schema's"


def test_the_machine_settings_and_schedules_are_those_of_the_schema():
    assert {n for names, _ in table("Machine settings") for n in names} == {
        *MachineConfig.model_fields
    }
    schedules = get_args(ScheduleConfig.model_fields["name"].annotation)
    assert {name for (name,), _ in table("Schedules")} == {*schedules}


@pytest.mark.parametrize("heading", ["Beyond the comments", "Coming from another toolkit"])
def test_a_key_that_is_explained_exists(keys, heading):
    """A row may leave out the start of a key, and `.b` after `a.c` stands for `a.b`."""
    known = {f".{key}" for key in (*keys, *sections_of(keys), *MachineConfig.model_fields)}
    for names, *_ in table(heading):
        for name in names:
            full = names[0].rpartition(".")[0] + name if name.startswith(".") else name
            assert matching(known, "*." + full.partition(":")[0].replace("<name>", "*")), name
