"""Installing into a new environment outside the checkout, and running a project there.

PyTorch is too large to install again, so the environment gets links to this one's packages: those
that the runtime requirements lead to, and no others. pip fetches only the build backend.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from helpers import REPOSITORY, TINY, Checkout, replace_text

pytestmark = pytest.mark.slow

PIP = (sys.executable, "-m", "pip")


class Elsewhere(Checkout):
    """A folder in a shell where no environment is activated."""

    def environment(self):
        kept = {k: v for k, v in super().environment().items() if not k.startswith("PYTHON")}
        bare = Path(sys.base_prefix, "bin")  # has a python3, without our packages
        return kept | {"PATH": os.pathsep.join([str(bare), os.defpath])}


def runtime_distributions():
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    pending, found = [Requirement(line) for line in project["dependencies"]], {}
    while pending:
        wanted = pending.pop()
        own = distribution(wanted.name)
        for extra in {"", *wanted.extras}:
            if (own.name, extra) not in found:
                found[own.name, extra] = own
                needs = map(Requirement, own.requires or ())
                pending += [n for n in needs if not n.marker or n.marker.evaluate({"extra": extra})]
    return found.values()


def make_environment(folder):
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": folder}))
    for own in runtime_distributions():
        names = {line.partition(",")[0].split("/")[0] for line in own.read_text("RECORD").split()}
        for name in names - {"..", "__pycache__"}:
            if not (packages / name).is_symlink():
                (packages / name).symlink_to(own.locate_file(name))
        for script in own.entry_points.select(group="console_scripts"):
            (folder / "bin" / script.name).write_text(
                f"#!{folder}/bin/python\nimport sys, {script.module}\n"
                f"sys.exit({script.module}.{script.attr}())\n"
            )
            (folder / "bin" / script.name).chmod(0o755)
    return folder / "bin"


def commit_working_tree(folder):
    """A repository with the files as they stand, so that uncommitted changes are tested too."""
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listed, cwd=REPOSITORY, text=True).split("\0"):
        if (REPOSITORY / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(REPOSITORY / name, folder / name)
    Checkout(folder).run("git init --quiet")
    Checkout(folder).commit()


def install(source, top):
    """Returns the folder of the new environment's programs."""
    shell, programs = Elsewhere(top), make_environment(top / "environment")
    for absent in ("asrlab", "pytest", "transformers"):
        assert "No module named" in shell.run("", programs / "python", "-m", absent, fails=True)
    commit_working_tree(top / "source")
    target = f"git+{(top / 'source').as_uri()}"
    if source == "wheel":
        shell.run("", *PIP, "wheel", "--no-deps", "--wheel-dir", top, top / "source")
        (target,) = top.glob("asrlab-*.whl")
    # With --no-deps, pip cannot replace a borrowed package through its link.
    shell.run("", *PIP, "--python", programs / "python", "install", "--no-deps", target)
    shell.run("", *PIP, "--python", programs / "python", "check")
    shutil.rmtree(top / "source")
    home = shell.run("", programs / "python", "-c", "import asrlab; print(asrlab.__file__)")
    assert Path(home.strip()).resolve().is_relative_to(top / "environment")
    return programs


def new_project(programs, top, speech):
    Elsewhere(top).run("", programs / "asrlab", "init", "my project")
    project = Elsewhere(top / "my project")
    (project / "params.local.yaml").write_text("threads: 1\n")
    project.run("", programs / "asrlab", "recipe", *TINY, f"corpus_dir={speech}")
    assert "test WER" in project.run("", programs / "snakemake", "--cores", "all")
    assert project.json("results/metrics.json").keys() == {"dev", "test"}
    return project


def test_from_a_wheel_with_both_drivers(tmp_path, speech):
    programs = install("wheel", tmp_path)
    project, dvc = new_project(programs, tmp_path, speech), programs / "dvc"
    changed = project.run("git status --porcelain --untracked-files").splitlines()
    assert sorted(changed) == [" M params.yaml", "?? dvc.lock", "?? results/metrics.json"]
    assert project.executed("", dvc, "repro") == set()
    assert project.executed("", dvc, "exp", "run", "lm", "-S", "lm.order=2") == {"lm"}
    project.run("", dvc, "exp", "run", "lm", "--temp", "--name", "four", "-S", "lm.order=4")
    assert "ngram 3=" not in (project / "data/lm/lm.arpa").read_text()
    project.run("", dvc, "get", ".", "data/lm/lm.arpa", "--rev", "four", "--out", "four.arpa")
    assert "ngram 4=" in (project / "four.arpa").read_text()


@pytest.mark.long
def test_from_a_git_url_and_then_another_version(tmp_path, speech):
    programs = install("git", tmp_path)
    project = new_project(programs, tmp_path, speech)
    (shipped,) = tmp_path.glob("environment/lib/*/site-packages/asrlab/template/dvc.yaml")
    replace_text(shipped, "      - lm\n", "      - lm\n      - seed\n")
    for program, *arguments in (["snakemake", "--cores", "all"], ["dvc", "repro"]):
        output = project.run("", programs / program, *arguments, fails=True)
        assert "made by another version of asrlab" in output
        assert "Traceback" not in output
    assert "Updated dvc.yaml" in project.run("", programs / "asrlab", "init", "--update", ".")
    assert project.run("", programs / "asrlab", "status").split()[:4] == [
        *("lm", "params", "changed:", "seed")
    ]
