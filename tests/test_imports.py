"""What works without importing torch, which takes seconds and much memory."""

import subprocess
import sys

import pytest

from helpers import REPOSITORY


def modules_imported_by(code, folder=REPOSITORY):
    """Run `code` in a new interpreter, and return the names of all modules that it imported."""
    program = f"{code}\nimport sys\nprint(*sys.modules)"
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, cwd=folder
    )
    assert done.returncode == 0, done.stderr
    return set(done.stdout.split())


def test_the_public_api_imports_no_torch():
    modules = modules_imported_by("from asrlab import Recognizer, Stream, Transcript, Word")
    assert "asrlab.runtime.recognizer" in modules
    assert "torch" not in modules


def test_checking_the_params_of_every_recipe_imports_no_torch(tmp_path):
    (tmp_path / "dvc.yaml").write_bytes((REPOSITORY / "dvc.yaml").read_bytes())
    code = """
from asrlab.pipeline.project import Project
from asrlab.project.recipes import apply_recipe, describe_recipes
for name in describe_recipes():
    apply_recipe(name, [])
    Project().check_entries()
"""
    modules = modules_imported_by(code, tmp_path)
    assert {"asrlab.models.pretrained.config", "asrlab.search.beam"} < modules
    assert modules.isdisjoint({"torch", "transformers", "numba"})


@pytest.mark.parametrize("package", ["cli", "project", "pipeline", "launch"])
def test_no_module_of_the_upper_packages_imports_torch_at_its_top(package):
    files = (REPOSITORY / "src/asrlab" / package).glob("[!_]*.py")
    names = {f"asrlab.{package}.{file.stem}" for file in files}
    modules = modules_imported_by("import " + ", ".join(sorted(names)))
    assert names < modules
    assert "torch" not in modules
