"""`asrlab init` loses no file of the user's, and a project follows the installed version."""

import os
import subprocess
from pathlib import Path

import pytest

from asrlab import AsrlabError
from asrlab.pipeline import template
from asrlab.pipeline.project import Project
from asrlab.project import init
from asrlab.project.init import create_project, update_project
from asrlab.stages.params import Params
from helpers import REPOSITORY, replace_text

HERE = Path()


@pytest.fixture(autouse=True)
def _no_git_identity(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in [name for name in os.environ if name.startswith(("GIT_", "EMAIL"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_SYSTEM", os.devnull)


@pytest.fixture
def upgrade(monkeypatch):
    """`upgrade(name)`: as if another version were installed, in which that file differs."""

    def change(name):
        files = template.template_files()
        files[name] = files.get(name, b"") + b"# of the next version\n"
        for module in (init, template):
            monkeypatch.setattr(module, "template_files", lambda: files)

    return change


def git(command):
    return subprocess.check_output(["git", *command.split()], text=True)


def contents():
    return {path: path.read_bytes() for path in HERE.rglob("*") if path.is_file()}


def test_a_new_project_is_committed_without_the_users_files(caplog):
    Path("clip.wav").write_text("private")
    create_project(HERE)
    assert git("status --porcelain") == "?? clip.wav\n"
    assert "needs user.name and user.email" in caplog.text
    assert Project().params.lr == Params().lr
    for name in ("Snakefile", "dvc.yaml", "workflow/rules/data.smk", ".dvc/config"):
        assert git(f"show HEAD:{name}") == (REPOSITORY / name).read_text()
    with pytest.raises(AsrlabError, match="is a project already"):
        create_project(HERE)


@pytest.mark.parametrize(
    "name", ["Snakefile", "params.yaml", "results/model/mine.pt", "data/scan/mine.pt", "data"]
)
def test_a_file_in_the_way_stops_it_before_any_write(name):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text("mine")
    with pytest.raises(AsrlabError, match=f"already has {name.removesuffix('/mine.pt')},"):
        create_project(HERE)
    assert contents() == {Path(name): b"mine"}


def test_every_declared_output_counts_as_in_the_way(tmp_path):
    create_project(HERE)
    for number, out in enumerate(out for stage in Project().graph.values() for out in stage.outs):
        (tmp_path / str(number) / out).mkdir(parents=True)
        with pytest.raises(AsrlabError, match="already has"):
            create_project(tmp_path / str(number))


def test_an_existing_repository_keeps_its_history_and_settings():
    git("init --quiet")
    Path(".gitignore").write_text("secret.txt")
    Path(".dvc").mkdir()
    Path(".dvc/config").write_text("[core]\nremote = mine\n")
    create_project(HERE)
    assert git("rev-list --all") == ""
    assert git("check-ignore secret.txt logs/train.log").split() == ["secret.txt", "logs/train.log"]
    assert Path(".dvc/config").read_text() == "[core]\nremote = mine\n"


def test_files_of_another_version_are_refused_until_they_are_updated(upgrade):
    create_project(HERE)
    replace_text(Path("Snakefile"), "rule all:", "# mine\nrule all:")
    replace_text(Path("params.yaml"), "seed: 1", "seed: 7")
    upgrade("profiles/slurm/config.yaml")
    Project()  # none of that matters
    upgrade("dvc.yaml")
    upgrade("workflow/rules/new.smk")
    with pytest.raises(AsrlabError, match=r"dvc.yaml, workflow/rules/new.smk no longer fit"):
        Project()
    assert sorted(update_project(HERE)) == ["dvc.yaml", "workflow/rules/new.smk"]
    assert Path("dvc.yaml").read_text().endswith("# of the next version\n")
    assert "# mine" in Path("Snakefile").read_text()
    assert Project().params.seed == 7
    assert update_project(HERE) == []


def test_an_update_never_replaces_an_edited_file(upgrade):
    create_project(HERE)
    replace_text(Path("dvc.yaml"), "stages:", "# mine\nstages:")
    upgrade("Snakefile")
    upgrade("dvc.yaml")
    before = contents()
    with pytest.raises(AsrlabError, match=r"you have edited dvc\.yaml"):
        update_project(HERE)
    assert contents() == before
    Path("dvc.yaml").rename("mine.yaml")
    assert sorted(update_project(HERE)) == ["Snakefile", "dvc.yaml"]
    Project()
