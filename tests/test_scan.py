"""An edit makes exactly the stages that it can affect stale."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from asrlab import AsrlabError
from asrlab.core.machine import MachineConfig
from asrlab.pipeline import code, scan
from asrlab.pipeline.project import Project
from asrlab.pipeline.syntax import summarize_source
from asrlab.stages.job import Job
from asrlab.stages.loading import load_stage
from helpers import replace_text

pytestmark = pytest.mark.slow

STATEMENT = "\nEDITED = 1\n"
RUNS_THE_MODEL = {"train", "tune", "decode"}


@pytest.fixture
def checkout(fresh, monkeypatch):
    fresh.set("decoders=[ctc_greedy, greedy]", "model=u2")
    monkeypatch.chdir(fresh.path)
    monkeypatch.setattr(sys, "path", [*sys.path])  # loading an own stage appends to it
    monkeypatch.setattr("asrlab.pipeline.digests._MIN_AGE_NANOSECONDS", 0)
    return fresh


def scan_files():
    return scan.compute(Project(), remember=True)


def stale_after(edit):
    """Return the rules whose scan file differs once `edit` has been called."""
    before = scan_files()
    edit()
    return {Path(path).stem for path, content in scan_files().items() if content != before[path]}


def stale_after_appending(path, text=STATEMENT):
    def append():
        with open(path, "a", encoding="utf-8") as file:
            file.write(text)

    assert Path(path).is_file()
    return stale_after(append)


def stale_after_editing(name):
    return stale_after_appending(f"src/asrlab/{name}")


def digest_of(source, folder):
    (folder / "module.py").write_text(source, encoding="utf-8")
    return summarize_source(folder / "module.py")["digest"]


SOURCE = """
from asrlab.core.config import option

class Config:
    width: int = option(96, "channels", ge=2)

def describe(value, *, unit=None, **more):
    if value < 0:
        pass
    return f"{value:>{unit}.1f} " "\\U0001fae8 s" f"{ {1: None, **more}!r}", u"text", b"a", 1.0
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\nfrom", '"""A docstring."""\n# A comment.\n\nfrom'),
        ("Config:", 'Config:  # A comment.\n    """A docstring."""\n'),
        ("**more):", '**more,\n):\n    """A docstring."""'),
        ("pass", '"""Nothing to do."""'),
        ('"channels"', "'the number of '\n 'channels'"),
        ('"channels"', 'comment="other words"'),
        ('"channels", ', ""),
        ("value < 0", "(value<0)"),
    ],
)
def test_words_and_layout_do_not_change_a_digest(tmp_path, old, new):
    assert old in SOURCE
    assert digest_of(SOURCE.replace(old, new), tmp_path) == digest_of(SOURCE, tmp_path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("96", "97"),
        ("ge=2", "ge=3"),
        ("<", "<="),
        ("1.0", "1"),
        ('b"a"', '"a"'),
        ('"text"', '""'),
        ("unit=None", "unit"),
        (".1f", ".2f"),
        ("!r", "!s"),
        ("    return", "        return"),
    ],
)
def test_any_change_of_code_changes_a_digest(tmp_path, old, new):
    assert old in SOURCE
    assert digest_of(SOURCE.replace(old, new), tmp_path) != digest_of(SOURCE, tmp_path)


def test_another_function_called_option_keeps_its_arguments(tmp_path):
    source = SOURCE.replace("asrlab.core.config", "click")
    assert digest_of(source.replace("channels", "units"), tmp_path) != digest_of(source, tmp_path)


def test_a_digest_is_the_same_under_every_python(tmp_path):
    assert digest_of(SOURCE, tmp_path) == "1c08b5684332a76193c16f01a86c5642"


def test_comments_and_help_texts_rerun_nothing(checkout):
    def reword():
        for file in (checkout / "src/asrlab").rglob("*.py"):
            text = file.read_text(encoding="utf-8").replace('"""', '"""Reworded. ', 1)
            file.write_text(f"# A comment.\n{text}", encoding="utf-8")
        config = checkout / "src/asrlab/lm/config.py"
        replace_text(config, "ARPA model to import", "an ARPA file")

    assert stale_after(reword) == set()


def test_a_stage_depends_on_the_modules_that_it_imports(checkout):
    assert stale_after_editing("training/step.py") == {"train"}
    assert stale_after_editing("lm/estimate.py") == {"lm"}
    assert stale_after_editing("cli/batch.py") == set()
    assert stale_after_editing("stages/params.py") == set()  # imported only for its types


def test_a_stage_depends_on_the_packages_that_it_imports_from(checkout):
    assert "train" in stale_after_editing("training/__init__.py")
    assert stale_after_editing("report/__init__.py") == {"report"}
    assert len(stale_after_editing("__init__.py")) == len(scan_files())


def test_a_stage_depends_on_the_entries_that_the_params_select(checkout):
    assert stale_after_editing("corpora/an4.py") == {"manifests", "bundle"}  # for its card
    assert stale_after_editing("models/u2/model.py") == RUNS_THE_MODEL
    assert stale_after_editing("nn/encoders/conformer/model.py") == RUNS_THE_MODEL
    assert stale_after_editing("models/u2/config.py") >= RUNS_THE_MODEL
    assert stale_after_editing("models/backend.py") == {"tune", "decode"}
    assert {"tune", "decode"} <= stale_after_editing("search/ctc_greedy.py")


def test_no_module_is_imported_by_a_name_that_the_scan_cannot_follow():
    computes_a_name = re.compile(r'import_module\(\s*f"asrlab')
    files = code.INSTALLED.rglob("*.py")
    found = {
        file.relative_to(code.INSTALLED).as_posix()
        for file in files
        if computes_a_name.search(file.read_text(encoding="utf-8"))
    }
    # The other tests of this file show that the scan knows what these four import.
    assert found == {"__init__.py", "core/registry.py", "stages/label.py", "stages/manifests.py"}


def test_searches_unused_entries_and_the_report_never_retrain(checkout):
    package = checkout / "src/asrlab"
    searches = [f"search/{name}.py" for name in ("base", "beam", "greedy", "ctc_greedy")]
    report = [*package.glob("report/*.*"), package / "stages/report.py"]
    unused = ["models/jasper/model.py", "models/jasper/config.py", "corpora/aishell.py"]

    def edit():
        for name in [*searches, *report, *unused]:
            with (package / name).open("a", encoding="utf-8") as file:
                file.write(STATEMENT)

    assert stale_after(edit) <= {"tune", "bundle", "decode", "report"}


def test_an_aligner_makes_the_manifests_depend_on_every_family(checkout):
    assert stale_after_editing("runtime/segmentation.py") == set()
    (checkout / "aligner").mkdir()
    for audio in (checkout / "../corpus").rglob("*.wav"):
        audio.with_suffix(".txt").write_text("yes")
    checkout.set("corpus=custom", "corpora.custom.aligner.model_from=aligner")
    for name in ("runtime/segmentation.py", "models/jasper/model.py"):
        assert stale_after_editing(name) == {"manifests"}
    assert "manifests" in stale_after_editing("models/backend.py")
    assert stale_after((checkout / "aligner/model.safetensors").touch) == {"manifests"}


def test_the_report_depends_on_its_template_and_no_stage_on_a_recipe(checkout):
    (template,) = (checkout / "src/asrlab/report").rglob("*.html")
    assert stale_after_appending(template, "<p>") == {"report"}
    assert stale_after_appending("src/asrlab/recipes/default.yaml", "lr: 0.5\n") == set()


@pytest.mark.parametrize(
    ("statement", "data_file"),
    [
        ("TABLE = open('src/asrlab/training/rates.csv')", "rates.csv"),
        ("PROMPT = open('src/asrlab/training/prompt.md')", "prompt.md"),
        ("KERNELS = Path(__file__).parent.glob('*/*.cu')", "kernels/add.cu"),
        ("import importlib.resources as r\nFOLDER = r.files('asrlab.training')", "rates.txt"),
    ],
)
def test_a_file_that_is_not_python_counts_once_code_beside_it_uses_it(
    checkout, statement, data_file
):
    folder = checkout / "src/asrlab/training"
    (folder / data_file).parent.mkdir(exist_ok=True)
    assert stale_after((folder / data_file).touch) == set()
    assert stale_after_appending(folder / "step.py", statement) == {"train"}
    assert stale_after_appending(folder / data_file) == {"train"}
    assert stale_after((folder / "step.py.orig").touch) == set()


def test_a_file_that_a_param_names_is_tracked(checkout):
    checkout.set("model=chunk_conformer", "models.chunk_conformer.text_file=extra.txt")
    with pytest.raises(AsrlabError, match=r"text_file: there is no file extra\.txt"):
        scan_files()
    for name in ("extra.txt", "first.txt", "second.txt"):
        (checkout / name).touch()
    checkout.set("lm.text_files=[first.txt, second.txt]")
    assert stale_after_appending("extra.txt") == {"train"}
    assert stale_after_appending("second.txt") == {"lm"}


def test_only_the_source_of_a_checkpoint_is_a_reason_to_fetch_again(checkout):
    def stale_after_setting(override):
        return stale_after(lambda: checkout.set(override))

    assert stale_after_setting("models.pretrained.source=other/model") == set()  # it is not used
    checkout.set("model=pretrained")
    assert "fetch" in stale_after_setting("models.pretrained.source=another/model")
    assert "fetch" in stale_after_setting("models.pretrained.revision=v2")
    assert "fetch" not in stale_after_setting("models.pretrained.dropout=0.25")


def test_scoring_reruns_for_any_param_that_it_records(checkout):
    assert stale_after(lambda: checkout.set("lr=0.003")) == {"score"}
    assert stale_after(lambda: checkout.set("models.jasper.repeats=3")) == set()


OWN_ENTRY = """
stages:
  count:
    cmd: exec python3 workflow/launch.py count
    deps: [data/scan/count.json, results/model]
    outs: [results/count.txt, .stamps/count.json]
"""
OWN_STAGE = """
from pathlib import Path

import count_units

def run(job):
    from asrlab import Recognizer

    Path("count.txt").write_text(count_units.UNIT + Path("workflow/stages/stop.txt").read_text())
"""


def add_own_stage(checkout):
    replace_text(checkout / "dvc.yaml", "\nstages:\n", OWN_ENTRY)
    folder = checkout / "workflow/stages"
    folder.mkdir(exist_ok=True)
    (folder / "count.py").write_text(OWN_STAGE)
    (folder / "count_units.py").write_text("UNIT = 'words'\n")
    (folder / "stop.txt").write_text(" without: the")
    return folder


@pytest.mark.parametrize("has_source", [True, False], ids=["checkout", "init"])
def test_an_own_stage_is_found_and_depends_on_its_files(checkout, has_source):
    if not has_source:
        shutil.rmtree(checkout / "src")
        assert code.package_folder(checkout.path) == code.INSTALLED
    folder = add_own_stage(checkout)
    load_stage("count").run(Job("count", {}, {}, "", Path(), Path(), Path(), MachineConfig()))
    assert (checkout / "count.txt").read_text() == "words without: the"
    for name in ("count.py", "count_units.py", "stop.txt"):
        assert stale_after_appending(folder / name) == {"count"}
    assert stale_after_appending(folder / "count.py", "# A comment.\n") == set()


def test_an_own_stage_depends_on_the_code_behind_the_public_names(checkout):
    add_own_stage(checkout)
    for name in ("runtime/recognizer.py", "models/u2/model.py", "search/greedy.py"):
        assert "count" in stale_after_editing(name)
    assert stale_after_editing("training/step.py") == {"train"}


def test_an_own_stage_takes_the_place_of_a_built_in_one(checkout):
    (checkout / "workflow/stages").mkdir(exist_ok=True)
    own_file = checkout / "workflow/stages/lm.py"
    assert stale_after(lambda: own_file.write_text("def run(job): ...\n")) == {"lm"}
    assert load_stage("lm").__file__ == str(own_file)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, r"stage count has no code; write it in workflow/stages/count\.py"),
        ("def main(job): ...\n", r"count\.py: a stage needs a function `run\(job\)`"),
        ("\ndef run(job)\n", r"count\.py, line 2: expected ':'"),
    ],
)
def test_a_mistake_in_an_own_stage_is_explained(checkout, source, message):
    file = add_own_stage(checkout) / "count.py"
    file.unlink()
    if source:
        file.write_text(source)
    with pytest.raises(AsrlabError, match=message):
        scan_files()


def test_a_second_scan_parses_no_file(checkout, monkeypatch):
    first = scan_files()
    monkeypatch.setattr("asrlab.pipeline.syntax.summarize_source", pytest.fail)
    assert scan_files() == first
