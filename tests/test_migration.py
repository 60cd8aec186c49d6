"""`asrlab init --update` completes params.yaml, and keeps what the user wrote."""

import codecs
import re
import subprocess
import sys
from pathlib import Path

import pytest

from asrlab import AsrlabError
from asrlab.core.config import flatten
from asrlab.core.yaml import parse_yaml, read_yaml
from asrlab.pipeline.locks import lock_project
from asrlab.pipeline.project import PARAMS, Project
from asrlab.project import migration
from asrlab.project.init import update_project
from asrlab.project.params_file import render
from asrlab.stages import params as schema
from helpers import REPOSITORY

HERE = Path()
DEFAULT = render(schema.Params())

WRITTEN = {
    "block": "# Mine\nlr: 5e-4  # low\n\n# About features\nfeatures:\n  # wide\n  mels: 64\n",
    "odd indentation": "  lr: 0.5\n  models:\n       u2:\n        encoder:\n              width: 8",
    "flow": "features: {mels: 64}  # wide\nlm: {}\nmodels: {u2: {encoder: {\n  width: 8 # !\n}}}\n",
    "json": '{"lr": 0.5, "features": {"mels": 64}}\n',
    "other order": "report:\n  rows: 3\nseed: 7\nsets:\n  scored:\n  - dev\n  - test\n",
    "document markers": "%YAML 1.2\n---\n# caf\u00e9 \U0001f3a4\nlr: 0.5\n...\n",
    "only comments": "# nothing yet\n",
    "anchor": (
        "models:\n  transducer:\n    encoder: &e\n      width: 8\n"
        "  conformer_ctc:\n    encoder: *e\n"
    ),
    "merge key": "searches:\n  attention: &s\n    size: 3\n  beam:\n    <<: *s\n",
}


@pytest.fixture(autouse=True)
def _checkout(tmp_path, monkeypatch):
    (tmp_path / "dvc.yaml").write_bytes((REPOSITORY / "dvc.yaml").read_bytes())
    monkeypatch.chdir(tmp_path)


def is_subsequence(part, whole):
    remaining = iter(whole)
    return all(item in remaining for item in part)


@pytest.mark.parametrize("style", WRITTEN)
def test_missing_keys_are_added_and_nothing_is_removed(style):
    text = WRITTEN[style]
    PARAMS.write_text(text, encoding="utf-8")
    assert update_project(HERE) == ["params.yaml"]
    migrated = PARAMS.read_text(encoding="utf-8")
    given = {key: value for key, value in flatten(parse_yaml(text, "") or {}) if value != {}}
    assert dict(flatten(read_yaml(PARAMS))) == dict(flatten(parse_yaml(DEFAULT, ""))) | given
    assert is_subsequence(text, migrated)
    if "{" not in text:
        assert is_subsequence(text.splitlines(), migrated.splitlines())
    assert update_project(HERE) == []
    assert PARAMS.read_text(encoding="utf-8") == migrated
    assert {path.name for path in HERE.glob("[!.]*")} == {"dvc.yaml", "params.yaml"}


def test_a_comment_stays_above_its_key():
    PARAMS.write_text(WRITTEN["block"])
    update_project(HERE)
    migrated = PARAMS.read_text()
    assert migrated.startswith("# Mine\nseed: 1 ")
    assert "\n\n# About features\nfeatures:\n" in migrated
    assert "\n  # wide\n  mels: 64\n" in migrated


@pytest.mark.parametrize(("mark", "ending"), [(b"", b"\n"), (codecs.BOM_UTF8, b"\r\n")])
def test_deleted_keys_return_in_place_with_their_comments(mark, ending):
    def save(text):
        return mark + text.encode().replace(b"\n", ending)

    keys = "seed|lr|max_rejected|unicode_form|middle_weight|label_smoothing"
    old, count = re.subn(rf"(?m)^( +#.*\n)? *({keys}):.*\n", "", DEFAULT)
    assert count == 9
    PARAMS.write_bytes(save(re.sub(r"\n# .*\nreport:\n(  .*\n)+", "", old)))
    with pytest.raises(AsrlabError, match=r"is missing.*`asrlab init --update \.`"):
        Project()
    update_project(HERE)
    assert PARAMS.read_bytes() == save(DEFAULT)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("epoch: 3\n", "params.yaml: epoch: unknown key; did you mean 'epochs'"),
        ("lr: [\n", "params.yaml, line 2: not valid YAML"),
        ("lr:\xa00.5\nepochs: 3\n", "Line 1 has a no-break space"),
        ("features:\n\tmels: 64\n", "Line 2 is indented with a tab"),
        ('lr: "5e-4"\n', "lr: '5e-4' is text; write the number without quotes"),
        ("corpus:\n", "corpus: has no value"),
        ("corpus: \uff43\uff55\uff53\uff54\uff4f\uff4d\n", "did you mean 'custom'"),
        ("format_version: 99\n", "If a newer asrlab wrote it, upgrade"),
        (
            "models:\n  transducer:\n    encoder: &e\n      width: 8\n  u2:\n    encoder: *e\n",
            "share a YAML anchor",
        ),
    ],
)
def test_a_file_that_cannot_be_migrated_is_left_alone(text, message):
    PARAMS.write_text(text, encoding="utf-8")
    with pytest.raises(AsrlabError, match=message):
        update_project(HERE)
    assert PARAMS.read_text(encoding="utf-8") == text


def test_the_command_in_the_message_mends_an_old_file_in_a_checkout():
    def asrlab(*arguments):
        command = [sys.executable, "-m", "asrlab", *arguments]
        return subprocess.run(command, capture_output=True, text=True)

    old = re.sub(r"(?m)^align:.*\n", "", DEFAULT).replace("\nepochs: 12", "\n# mine\nepochs: 7 ")
    PARAMS.write_text(old, encoding="utf-8")
    refused = asrlab("status")
    assert refused.returncode == 2
    (command,) = re.findall(r"`asrlab ([^`]*)`", refused.stderr)
    assert asrlab(*command.split()).stdout == "Updated params.yaml.\n"
    assert asrlab("status").returncode == 0
    assert "\n# mine\nepochs: 7 " in PARAMS.read_text(encoding="utf-8")


def test_a_running_project_is_left_alone():
    PARAMS.write_text("lr: 0.5\n")
    with lock_project(), pytest.raises(AsrlabError, match="another run"):
        update_project(HERE)
    assert PARAMS.read_text() == "lr: 0.5\n"


def test_a_linked_file_stays_linked():
    Path("shared.yaml").write_text("lr: 0.5\n")
    Path("shared.yaml").chmod(0o640)
    PARAMS.symlink_to("shared.yaml")
    update_project(HERE)
    assert "epochs" in read_yaml(Path("shared.yaml"))
    assert PARAMS.stat().st_mode & 0o777 == 0o640


def test_the_steps_between_format_versions_run_in_order(monkeypatch):
    def rename(document):
        document["lr"] = document.pop("learning_rate")

    def halve(document):
        document["lr"] /= 2

    monkeypatch.setattr(migration, "STEPS", {1: rename, 2: halve})
    for module in (migration, schema):
        monkeypatch.setattr(module, "FORMAT_VERSION", 3)
    PARAMS.write_text("format_version: 1\nlearning_rate: 0.5\nseed: 7  # lucky\n")
    with pytest.raises(AsrlabError, match=r"older asrlab. `asrlab init --update \.`"):
        Project()
    update_project(HERE)
    assert (Project().params.lr, Project().params.format_version) == (0.25, 3)
    assert "seed: 7  # lucky\n" in PARAMS.read_text()
    assert update_project(HERE) == []
