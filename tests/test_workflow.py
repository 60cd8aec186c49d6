"""The workflow as its users meet it: Snakemake's tools, a stage of their own, and the terminal."""

import contextlib
import os
import pty
import re
import subprocess
import zipfile

import pytest

from asrlab.project.init import create_project
from helpers import (
    DVC,
    REPOSITORY,
    SNAKEMAKE,
    TINY,
    Checkout,
    either_driver,
    replace_text,
)

pytestmark = pytest.mark.slow

QUIET_DVC = f"{DVC} --quiet"


def test_lint_has_only_its_hint_on_software_environments(fresh):
    output = fresh.run("snakemake --lint", fails=True)
    hints = set(re.findall(r"^ +\* (.*):$", output, re.MULTILINE))
    assert hints == {"Specify a conda environment or container for each rule."}


def test_snakemakes_report_has_the_metrics_the_curves_and_the_report(finished):
    project = finished()
    project.run("snakemake --report run.zip")
    with zipfile.ZipFile(project / "run.zip") as archive:
        packed = {
            os.path.basename(name): archive.read(name)
            for name in archive.namelist()
            if "/raw/" in name
        }
    names = ["results/metrics.json", "results/train/curves.csv", "results/report.html"]
    assert packed == {os.path.basename(name): (project / name).read_bytes() for name in names}


def add_the_manuals_stage(project):
    """Do what "Adding a stage" says: each block of code goes into the file named before it."""
    manual = (REPOSITORY / "docs/experiments.md").read_text(encoding="utf-8")
    section = manual.partition("## Adding a stage\n")[2].partition("\n## ")[0]
    blocks = dict(re.findall(r"`([\w/.]+)`:\n\n```\w+\n(.*?)```", section, re.DOTALL))
    replace_text(project / "dvc.yaml", "\nstages:\n", "\nstages:\n" + blocks.pop("dvc.yaml"))
    assert list(blocks) == ["workflow/stages/unseen.py", "workflow/rules/unseen.smk"]
    for name, text in blocks.items():
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text(text)


def test_the_manuals_stage_runs_in_a_checkout(finished):
    project = finished()
    add_the_manuals_stage(project)
    assert project.executed(SNAKEMAKE) == {"unseen"}
    assert project.json("results/unseen.json") == {"count": 0, "words": []}
    project.assert_nothing_to_do()
    replace_text(project / "workflow/stages/unseen.py", ' - words_of("train")', "")
    assert project.executed(DVC) == {"unseen"}
    assert "hello" in project.json("results/unseen.json")["words"]
    project.assert_nothing_to_do()


def test_the_manuals_stage_runs_in_a_project_made_by_init(tmp_path, speech):
    create_project(tmp_path / "project")
    project = Checkout(tmp_path / "project")
    project.set(*TINY, f"corpus_dir={speech}")
    add_the_manuals_stage(project)
    assert project.executed(f"{DVC} unseen") == {"label", "manifests", "unseen"}
    project.set("report.rows=1")
    assert project.executed(f"{SNAKEMAKE} unseen") == {"unseen"}
    assert project.json("results/unseen.json")["count"] == 0


def test_a_rule_that_lacks_a_file_of_its_entry_is_refused(fresh):
    add_the_manuals_stage(fresh)
    replace_text(fresh / "workflow/rules/unseen.smk", '"data/manifests/dev.jsonl",', "")
    output = fresh.run(SNAKEMAKE, fails=True)
    assert output.endswith("rule unseen must list data/manifests/dev.jsonl, as dvc.yaml does\n")


def test_a_rule_that_is_no_stage_follows_file_times_and_shows_its_failure(finished):
    project = finished()
    with (project / "Snakefile").open("a") as file:
        file.write('\nrule copy:\n    input: "a"\n    output: "b"\n    shell: "grep . a > b"\n')
    (project / "b").write_text("old\n")
    os.utime(project / "b", (1, 1))
    (project / "a").write_text("new\n")
    project.run(f"{SNAKEMAKE} b")
    assert (project / "b").read_text() == "new\n"
    (project / "a").write_text("")
    assert "Error in rule copy" in project.run(f"{SNAKEMAKE} b", fails=True)


@pytest.mark.parametrize(
    "driver", [SNAKEMAKE, pytest.param(QUIET_DVC, marks=pytest.mark.long)], ids=["snakemake", "dvc"]
)
def test_a_run_prints_at_most_50_lines(fresh, driver):
    fresh.set("epochs=20", "decoders=[beam, greedy]")  # as many jobs as a default run has
    lines = fresh.run(driver).splitlines()
    assert len(lines) <= 50, "\n".join(lines)
    assert any(line.startswith("test, beam: WER") for line in lines)


def add_stage_that_does(project, statement):
    """Add the manual's stage, with `statement` as the first of its `run`."""
    add_the_manuals_stage(project)
    imports = "import os, signal, time; from asrlab import AsrlabError"
    start = "def run(job):\n"
    replace_text(
        project / "workflow/stages/unseen.py", start, f"{start}    {imports}\n    {statement}\n"
    )


@pytest.mark.parametrize(
    ("driver", "statement", "message"),
    [
        (SNAKEMAKE, "raise AsrlabError('mend it')", "mend it"),
        (QUIET_DVC, "raise AsrlabError('mend it')", "mend it"),
        (SNAKEMAKE, "{}['key']", "unseen failed with KeyError('key'); logs/unseen.log has the"),
        (SNAKEMAKE, "os.kill(os.getpid(), signal.SIGTERM)", "unseen was asked to stop"),
        (SNAKEMAKE, "os.kill(os.getpid(), signal.SIGKILL)", "unseen was killed by SIGKILL"),
    ],
    ids=["mistake", "mistake-dvc", "bug", "sigterm", "sigkill"],
)
def test_the_error_is_the_last_line(finished, driver, statement, message):
    project = finished()
    add_stage_that_does(project, statement)
    output = project.run(driver, fails=True)
    assert output.splitlines()[-1].startswith(f"error: {message}"), output
    assert output.count("error: ") == 1
    assert "Error in rule" not in output


def test_the_error_comes_after_the_jobs_that_go_on_and_those_are_recorded(finished):
    project = finished()
    add_stage_that_does(project, "raise AsrlabError('mend it')")
    project.set("report.rows=3")
    output = project.run(f"{SNAKEMAKE} --keep-going --prioritize unseen", fails=True)
    assert output.endswith("\nerror: mend it\n")
    assert project.run("asrlab status") == "unseen  it has not run\n"


def run_on_terminal(project, command):
    """Return all that `command` writes to a pseudo-terminal."""
    reader, terminal = pty.openpty()
    environment = project.environment() | {"TERM": "xterm"}
    streams = {"stdin": subprocess.DEVNULL, "stdout": terminal, "stderr": terminal}
    output = b""
    with subprocess.Popen(command.split(), cwd=project.path, env=environment, **streams) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):  # Linux reports the end of a terminal as an error
            while block := os.read(reader, 4096):
                output += block
    os.close(reader)
    assert process.returncode == 0, output
    return output.decode()


@either_driver
def test_a_stages_bar_shows_on_a_terminal(finished, driver):
    project = finished()
    work = "with progress('counting words', 2) as report: report(1); time.sleep(3)"
    add_stage_that_does(project, f"from asrlab.core.progress import progress\n    {work}")
    assert re.search(r"counting words [^\n]*━[^\n]* 1 of 2", run_on_terminal(project, driver))
