"""DVC, Snakemake and the launcher see one graph, and a stage sees only its part of it."""

import ast
import re
from pathlib import Path

import pytest
from dvc.repo import Repo

from asrlab import AsrlabError
from asrlab.core import registry
from asrlab.core.config import flatten
from asrlab.core.machine import MachineConfig
from asrlab.core.yaml import read_yaml
from asrlab.pipeline import scan
from asrlab.pipeline.graph import SCAN
from asrlab.pipeline.project import Project
from asrlab.stages.job import Job
from helpers import REPOSITORY, replace_text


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
    assert len(found) == 20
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
    assert found == {
        s.cmd: (parts(graph.inputs(s)), parts([*s.outs, s.stamp]))
        for s in graph.values()
        if s.name != SCAN
    }


def test_a_stage_depends_on_the_code_it_runs(project, fresh):
    def changed_by(name):
        before = scan.compute(project, remember=False)
        with (fresh / "src/asrlab" / name).open("a") as file:
            file.write("\nEDITED = True\n")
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
    assert changed_by("corpora/an4.py") == {"manifests", "bundle"}  # for its card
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


def test_a_stage_runs_after_its_inputs_wherever_it_is_declared(fresh, monkeypatch):
    monkeypatch.chdir(fresh.path)
    entry = "  archive:\n    cmd: tar cf model.tar results/model\n    deps: [results/model]\n"
    replace_text(fresh / "dvc.yaml", "\nstages:\n", f"\nstages:\n{entry}")
    names = list(Project().graph)
    assert names.index("archive") == names.index("bundle") + 1


def test_a_cycle_of_stages_is_refused(fresh, monkeypatch):
    monkeypatch.chdir(fresh.path)
    scan_file = "      - data/scan/vocab.json\n"
    replace_text(fresh / "dvc.yaml", scan_file, f"{scan_file}      - results/model\n")
    with pytest.raises(AsrlabError, match="cycle of stages"):
        Project()


@pytest.mark.parametrize("name", ["data/scan/lm.json", ".stamps/lm.json"])
def test_a_stage_cannot_leave_out_its_scan_file_or_its_stamp(fresh, monkeypatch, name):
    monkeypatch.chdir(fresh.path)
    replace_text(fresh / "dvc.yaml", f"      - {name}\n", "")
    with pytest.raises(AsrlabError, match=f"add {name} to the (deps|outs) of stage lm"):
        Project()


def test_scoring_is_handed_every_param_that_led_to_the_scores(project):
    """Those are all params but the report's, locations, and the unused corpora and families."""
    expected = project.params.model_dump(exclude={"report", "corpus_dir", "format_version"})
    expected["corpora"] = {"an4": expected["corpora"]["an4"]}
    expected["models"] = {"u2": expected["models"]["u2"]}
    handed = scan.job_params(project, project.graph["score"])
    assert dict(flatten(handed)) == dict(flatten(expected))


def test_the_language_reaches_the_stages_that_normalise_and_makes_them_stale(project):
    turkish = Project(project.values | {"language": "tr"})
    for name in ("manifests", "lm", "score"):
        handed = scan.job_params(turkish, turkish.graph[name])
        assert handed["text"]["language"] == "tr"
    before, after = (scan.compute(each, remember=False) for each in (project, turkish))
    changed = {Path(name).stem for name in before if before[name] != after[name]}
    assert {"manifests", "lm", "score"} <= changed
    assert "normalizer" not in changed


def test_other_stages_are_handed_only_what_they_declare(project):
    assert list(scan.job_params(project, project.graph["lm"])) == ["text", "lm"]


@pytest.mark.parametrize(
    "command", ["snakemake --cores all", pytest.param("dvc repro", marks=pytest.mark.long)]
)
@pytest.mark.slow
def test_a_param_that_changes_no_hypothesis_is_recorded_all_the_same(finished, command):
    project = finished(command)
    hypotheses = project / "results/decode/dev-greedy/hyp.jsonl"
    before = hypotheses.read_bytes()
    project.set("lm.order=2")  # greedy search uses no language model
    assert "score" in project.executed(command)
    assert hypotheses.read_bytes() == before
    assert project.json("results/params.json")["lm.order"] == 2


def _compared_strings(tree):
    """Yield each comparison that tests for a string, and that string."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            operands = [node.left, *node.comparators]
        elif isinstance(node, ast.MatchValue):
            operands = [node.value]
        else:
            continue
        for operand in operands:
            for item in getattr(operand, "elts", [operand]):  # a tuple, list or set has `elts`
                if isinstance(item, ast.Constant) and isinstance(item.value, str):
                    yield node, item.value


def _tests_of_names(source, rules, families):
    """Yield the line and the name of each comparison with the name of a stage or a family."""
    for node, value in _compared_strings(ast.parse(source)):
        # `train` is also a set and `lm` a param, so a stage's name is told by what it is held to.
        is_about_stage = re.search(r"rule|stage|job\.name", ast.unparse(node), re.IGNORECASE)
        if value in families or (value.partition("@")[0] in rules and is_about_stage):
            yield node.lineno, value


def test_comparisons_with_names_are_found():
    source = """
if job.rule != "decode" or params.model in ("u2", "jasper") or clip.split == "train":
    match name:
        case "u2": ...
"""
    found = _tests_of_names(source, {"train", "decode"}, {"u2", "jasper"})
    assert sorted(found) == [(2, "decode"), (2, "jasper"), (2, "u2"), (4, "u2")]


def test_no_code_outside_a_stage_or_a_family_tests_for_its_name():
    package = REPOSITORY / "src/asrlab"
    rules = set(read_yaml(REPOSITORY / "dvc.yaml")["stages"])
    families = set(registry.names("models"))
    offenders = []
    for file in sorted(package.rglob("*.py")):
        path = file.relative_to(package).as_posix()
        for line, name in _tests_of_names(file.read_bytes(), rules, families):
            if not path.startswith((f"stages/{name}.py", f"models/{name}/")):
                offenders.append(f"{path}:{line} tests for {name}")
    assert offenders == []
