"""DVC, Snakemake and the launcher see one graph, and a stage sees only its part of it."""

import re
from pathlib import Path
from types import SimpleNamespace

import pytest
from dvc.repo import Repo

from asrlab import AsrlabError
from asrlab.core.machine import MachineConfig
from asrlab.launch.torchrun import run_job
from asrlab.pipeline import scan
from asrlab.pipeline.graph import SCAN
from asrlab.pipeline.project import Project
from asrlab.stages.job import Job


@pytest.fixture
def project(fresh, monkeypatch):
    fresh.set("decoders=[ctc_greedy, greedy]", "model=u2", "sets.scored=[dev, test, test-far]")
    monkeypatch.chdir(fresh.path)
    monkeypatch.setenv("DVC_SITE_CACHE_DIR", str(fresh / "../dvc-site"))
    return Project()


def test_dvc_resolves_the_same_stages(project):
    with Repo() as repo:
        found = {
            stage.name: (
                stage.cmd,
                {key for dep in stage.params for key in dep.params},
                {dep.def_path for dep in stage.deps if dep not in stage.params},
                {out.def_path for out in stage.outs},
            )
            for stage in repo.index.stages
        }
    assert len(found) == 18
    assert found == {
        name: (s.cmd, {*s.params}, {*s.deps}, {*s.outs} if name == SCAN else {*s.outs, s.stamp})
        for name, s in project.graph.items()
    }


def test_snakemake_has_the_same_jobs(project, fresh):
    output = fresh.run("snakemake --cores all --dry-run --printshellcmds")
    jobs = re.findall(r"(?:input: ([^\n]*)\n +)?output: ([^\n]*)\n.*?(exec [^\n]*)", output, re.S)
    found = {
        command: ({*inputs.split(", ")}, {*outputs.split(", ")})
        for inputs, outputs, command in jobs
    }
    graph = project.graph

    def parts(paths):
        return {part for path in paths for part in graph.parts(path)}

    assert found.pop(graph[SCAN].cmd)[1] == {*graph.scan_files()}
    assert {
        command: ({name for name in inputs if not name.endswith("-is-stale")}, outputs)
        for command, (inputs, outputs) in found.items()
    } == {
        s.cmd: (parts(graph.inputs(s)), parts([*s.outs, s.stamp]))
        for s in graph.values()
        if s.name != SCAN
    }


def test_a_stage_depends_on_the_code_it_runs(project, fresh):
    def changed_by(name):
        before = scan.compute(project, remember=False)
        with (fresh / "src/asrlab" / name).open("a") as file:
            file.write("\n")
        after = scan.compute(project, remember=False)
        return {Path(path).stem for path in after if after[path] != before[path]}

    assert (
        changed_by("models/u2/model.py")
        == changed_by("nn/decoder.py")
        == {"train", "tune", "decode"}
    )
    assert changed_by("training/step.py") == {"train"}
    assert changed_by("search/ctc_greedy.py") == {"tune", "decode"}
    assert changed_by("lm/estimate.py") == {"lm"}
    assert changed_by("corpora/an4.py") == {"manifests"}
    assert changed_by("report/page.html") == {"report"}
    assert changed_by("models/jasper/model.py") == changed_by("cli/batch.py") == set()


def test_a_file_that_a_param_names_is_tracked(project, fresh):
    fresh.set("model=chunk_conformer", "models.chunk_conformer.text_file=extra.txt")
    with pytest.raises(AsrlabError, match=r"text_file: there is no file extra\.txt"):
        scan.compute(Project(), remember=False)
    seen = set()
    for text in ("one", "two"):
        (fresh / "extra.txt").write_text(text)
        seen.add(scan.compute(Project(), remember=False)["data/scan/train.json"])
    assert len(seen) == 2


def test_an_undeclared_param_is_an_error():
    job = Job("vocab", {}, {"text": {}}, "", Path(), Path(), Path(), MachineConfig())
    with pytest.raises(AsrlabError, match="stage vocab reads `lr`"):
        job.param("lr")


def test_the_scores_record_every_param_that_led_to_them(project):
    recorded = project.graph["score"].params
    earlier = (stage for stage in project.graph.values() if stage.rule not in ("fetch", "report"))
    for key in {key for stage in earlier for key in stage.params}:
        assert key in recorded or key.split(".")[0] in recorded, f"add {key} to score in dvc.yaml"


def test_scoring_runs_in_one_process_whatever_training_used():
    params, ran = {"processes": 2, "device": "cpu", "training": {"nodes": 1}}, []
    job = Job("score", {}, params, "", Path(), Path(), Path(), MachineConfig())
    run_job(job, SimpleNamespace(run=ran.append))
    assert ran == [job]
