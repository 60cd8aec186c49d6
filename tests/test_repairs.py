"""A run mends what a killed run left, and deletes nothing of the user's."""

import json
import os
import shutil
import subprocess

import pytest

from asrlab import AsrlabError
from asrlab.core.yaml import read_yaml
from asrlab.pipeline.dvc_commit import commit_fresh_stages
from asrlab.pipeline.project import Project
from asrlab.pipeline.stamps import differences
from asrlab.pipeline.stray_files import set_aside_stray_files
from helpers import DVC, SNAKEMAKE, Checkout, either_driver, either_driver_dvc_long

pytestmark = pytest.mark.slow

WEIGHTS = "results/model/model.safetensors"
SET_ASIDE = "results/set-aside"


def run_without_recording(project, *overrides):
    """Leave the project as a Snakemake does that is killed just after its last stage."""
    lock = (project / "dvc.lock").read_bytes()
    cached = set((project / ".dvc/cache").rglob("*"))
    project.set(*overrides)
    project.run(SNAKEMAKE)
    (project / "dvc.lock").write_bytes(lock)
    added = set((project / ".dvc/cache").rglob("*")) - cached
    for path in sorted(added, reverse=True):  # a folder's content comes before the folder
        if path.is_file():
            path.unlink()
        else:
            path.rmdir()


@pytest.fixture
def entered(finished, monkeypatch):
    """A finished project, as the working directory."""
    project = finished()
    monkeypatch.chdir(project.path)
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(project / "../dvc-site"))
    return project


@either_driver_dvc_long
def test_a_run_without_work_repairs_the_lock_and_a_colleague_gets_the_new_model(finished, driver):
    project = finished()
    old_weights = (project / WEIGHTS).read_bytes()
    run_without_recording(project, "lr=0.02")
    assert project.run("asrlab status").startswith("dvc.lock is behind the results of train, ")

    assert project.executed(driver) == set()
    assert read_yaml(project / "dvc.lock")["stages"]["train"]["params"]["params.yaml"]["lr"] == 0.02
    assert project.run("asrlab status") == "Everything is up to date.\n"
    project.assert_nothing_to_do()

    project.run("dvc remote add --default store", project.path.parent / "store")
    project.commit()
    project.run("dvc push")
    project.run("git clone --quiet . ../colleague")
    colleague = Checkout(project.path.parent / "colleague")
    colleague.run("dvc pull")
    assert (colleague / WEIGHTS).read_bytes() == (project / WEIGHTS).read_bytes() != old_weights


@pytest.mark.parametrize("cut_after", ["", "  train:\n    cmd: ex", "  tune:\n    cm"])
def test_a_lock_that_is_cut_short_is_written_anew(finished, cut_after):
    project = finished()
    lock = project / "dvc.lock"
    entries = read_yaml(lock)
    text = lock.read_text()
    lock.write_text(text[: text.index(cut_after) + len(cut_after)])
    assert "dvc.lock is behind" in project.run("asrlab status")
    assert project.executed(SNAKEMAKE) == set()
    assert read_yaml(lock) == entries


def test_a_full_disk_leaves_the_old_lock_whole_and_is_an_error(entered, monkeypatch):
    lock = entered / "dvc.lock"
    behind = lock.read_text().replace("lr: 0.01", "lr: 0.5")
    lock.write_text(behind)

    def fill_disk(_data, stream):
        stream.write("schema:")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("dvc.utils.serialize._yaml._dump", fill_disk)
    with pytest.raises(AsrlabError, match=r"dvc\.lock is behind .*No space left"):
        commit_fresh_stages()
    assert lock.read_text() == behind


def test_the_lock_never_names_weights_that_a_full_disk_kept_from_the_cache(entered, monkeypatch):
    lock = entered / "dvc.lock"
    behind = lock.read_text().replace("lr: 0.01", "lr: 0.5")
    lock.write_text(behind)
    shutil.rmtree(entered / ".dvc/cache")

    def fill_disk(*_, **__):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as full_disk:
        full_disk.setattr("dvc_objects.fs.local.LocalFileSystem.put_file", fill_disk)
        with pytest.raises(AsrlabError, match=r"dvc\.lock is behind .*is the disk full"):
            commit_fresh_stages()
    assert lock.read_text() == behind
    commit_fresh_stages()
    assert lock.read_text() != behind


def test_both_drivers_write_the_same_lock(finished):
    assert read_yaml(finished(SNAKEMAKE) / "dvc.lock") == read_yaml(finished(DVC) / "dvc.lock")


@either_driver_dvc_long
def test_a_users_file_in_an_output_folder_is_set_aside(finished, driver):
    project = finished()
    names = ["results/model/NOTES.md", "results/tables/mine/.hidden"]
    for name in names:
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(name)
    project.set("lr=0.02")
    output = project.run(driver)
    for name in names:
        assert f"{name} was moved to {SET_ASIDE}" in output
        assert (project / SET_ASIDE / name).read_text() == name
    assert len([file for file in (project / SET_ASIDE).rglob("*") if file.is_file()]) == 2
    project.assert_nothing_to_do()


def test_a_file_that_is_set_aside_replaces_no_earlier_one(entered):
    project = Project()
    for text in ("first", "second"):
        (entered / "results/model/NOTES.md").write_text(text)
        set_aside_stray_files(project, project.graph.values())
    saved = sorted((entered / SET_ASIDE / "results/model").iterdir())
    assert [file.read_text() for file in saved] == ["first", "second"]
    assert not differences(project, project.graph["bundle"])


def test_a_folder_is_copied_whole_if_its_stamp_lists_no_files(entered):
    """The first release wrote such stamps."""
    stamp = entered.json(".stamps/bundle.json")
    del stamp["files"]
    (entered / ".stamps/bundle.json").write_text(json.dumps(stamp))
    project = Project()
    set_aside_stray_files(project, project.graph.values())
    assert not (entered / SET_ASIDE).exists()
    (entered / "results/model/NOTES.md").write_text("mine")
    set_aside_stray_files(project, project.graph.values())
    assert (entered / SET_ASIDE / "results/model/NOTES.md").read_text() == "mine"
    assert (entered / WEIGHTS).exists()


@either_driver
def test_half_written_files_go_unless_their_writer_is_alive(finished, driver):
    project = finished()
    with subprocess.Popen(["true"]) as ended:
        pass
    abandoned = [
        project / f"results/.model.{ended.pid}.partial/config.json",
        project / f"results/train/.curves.csv.{ended.pid}.partial",
        project / f"data/lm/.lm.arpa.{ended.pid}.partial",
        project / f".dvc.lock.{ended.pid}.partial",
    ]
    in_progress = project / f"results/.export.{os.getpid()}.partial"
    for file in (*abandoned, in_progress):
        file.parent.mkdir(exist_ok=True)
        file.touch()
    assert project.executed(driver) == set()
    assert list(project.path.rglob("*.partial")) == [in_progress]
