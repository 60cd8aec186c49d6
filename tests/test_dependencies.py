"""docs/dependencies.md, pyproject.toml, constraints.txt and the code agree."""

import ast
import re
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from helpers import REPOSITORY

PACKAGE = REPOSITORY / "src/asrlab"
PAGE = (REPOSITORY / "docs/dependencies.md").read_text(encoding="utf-8")

# Modules that are internal although their names have no underscore.
INTERNAL = ("dvc.", "snakemake.", "numba.core.", "torch.distributed.elastic.")
DOCUMENTED = ("dvc.api.", "snakemake.io.")


def table(heading):
    """Return the code spans of each cell, for each row under a heading."""
    section = PAGE.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    rows = [line.split("|")[1:-1] for line in section.splitlines() if line.startswith("|")]
    assert rows[2:]
    return [[re.findall("`([^`]+)`", cell) for cell in row] for row in rows[2:]]


def requirements():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    found = [Requirement(line) for group in groups for line in group]
    return [requirement for requirement in found if requirement.name != "asrlab"]


def private_dependencies(source):
    """Return the third-party packages whose internals `source` imports, or reaches by a name."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = {}  # dotted names, by the name that the file knows them by
    used = []
    for node in nodes:
        if isinstance(node, ast.Import):
            used += [alias.name for alias in node.names]
            imported |= {alias.asname or alias.name: alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names = {a.asname or a.name: f"{node.module}.{a.name}" for a in node.names}
            used += names.values()
            imported |= names
    for node in nodes:
        if isinstance(node, ast.Attribute):
            first, _, rest = ast.unparse(node).partition(".")
            if first in imported:
                used.append(f"{imported[first]}.{rest}")
    packages = set()
    for name in used:
        is_internal = name.startswith(INTERNAL) and not name.startswith(DOCUMENTED)
        if is_internal or re.search(r"\._[A-Za-z]", name):
            packages.add(name.partition(".")[0])
    return packages - {"asrlab", *sys.stdlib_module_names}


def test_the_page_has_the_upper_bounds_of_pyproject():
    declared = {
        requirement.name: str(bound)
        for requirement in requirements()
        for bound in requirement.specifier
        if bound.operator == "<"
    }
    assert {name: bound for (name,), (bound,), _ in table("Upper bounds")} == declared


def test_a_dependency_is_bounded_exactly_if_its_private_api_is_used():
    bounded = {name for (name,), *_ in table("Upper bounds")}
    assert {name for (name,), *_ in table("Private APIs")} == bounded


def test_each_listed_name_is_in_its_file():
    for _, (file,), names, _ in table("Private APIs"):
        source = (PACKAGE / file).read_text(encoding="utf-8")
        assert [name for name in names if name not in source] == [], file


def test_each_file_that_uses_a_private_api_is_listed():
    listed = {(name, file) for (name,), (file,), *_ in table("Private APIs")}
    found = {
        (name, file.relative_to(PACKAGE).as_posix())
        for file in PACKAGE.rglob("*.py")
        for name in private_dependencies(file.read_bytes())
    }
    assert ("torch", "nn/linear.py") in found
    assert found - listed == set(), "add these to docs/dependencies.md"


@pytest.mark.parametrize(
    ("source", "packages"),
    [
        ("from dvc.repo import Repo", {"dvc"}),
        ("import torch\ntorch.ops.mkldnn._linear_pointwise()", {"torch"}),
        ("from rich import _loop", {"rich"}),
        ("import numpy as np\nnp._core.umath", {"numpy"}),
        ("import os, torch\nfrom snakemake.io import directory\nos._exit(torch.__name__)", set()),
    ],
)
def test_the_search_for_private_apis(source, packages):
    assert private_dependencies(source) == packages


def test_each_dependency_is_pinned_within_its_range():
    lines = (REPOSITORY / "constraints.txt").read_text(encoding="utf-8").splitlines()
    pairs = [line.split("==") for line in lines if not line.startswith("#")]
    pins = {canonicalize_name(name): version for name, version in pairs}
    for requirement in requirements():
        assert pins[canonicalize_name(requirement.name)] in requirement.specifier, requirement
