"""The light install's requirements, and asrlab under `light_python.py`, which simulates it.

`benchmarks/light_install.py` makes the real one.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
from importlib import metadata

import pytest
import soundfile
from packaging.requirements import Requirement

import light_probe
from asrlab.core.errors import AsrlabError
from asrlab.core.files import read_json, write_json
from asrlab.core.light_install import explain_missing_packages
from asrlab.export.folder import export_bundle
from helpers import REPOSITORY, ending
from light_python import REQUIREMENTS, light_packages, package_key
from released.observe import command, differences
from serving import Client, as_pcm, as_wav, speak
from test_phone_models import phone_bundle

LIGHT_PYTHON = [sys.executable, REPOSITORY / "tests/light_python.py"]
PROJECT = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
DECLARED = {
    package_key(Requirement(line).name)
    for line in PROJECT["dependencies"] + PROJECT["optional-dependencies"]["server"]
}
# What the light packages ask for, and do not import in the ways that asrlab uses them.
NEVER_IMPORTED = {
    *("torch", "packaging", "flatbuffers", "protobuf", "docopt", "markdown-it-py", "pygments"),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(REPOSITORY / "tests/released/v1/files.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def run_light(*arguments, folder, **options):
    return subprocess.run([*LIGHT_PYTHON, *arguments], capture_output=True, cwd=folder, **options)


def requirements_of(package):
    """Return the packages that an installed package asks for, on Linux or on Windows."""
    linux = {"extra": ""}
    windows = {"extra": "", "platform_system": "Windows", "sys_platform": "win32", "os_name": "nt"}
    return {
        package_key(requirement.name)
        for requirement in map(Requirement, metadata.requires(package) or ())
        if not requirement.marker or any(map(requirement.marker.evaluate, (linux, windows)))
    }


def test_the_list_is_asrlabs_own_dependencies_and_all_of_theirs():
    listed = light_packages()
    asked_for = set().union(*map(requirements_of, listed))
    assert asked_for - listed == NEVER_IMPORTED
    assert listed <= DECLARED | asked_for
    pins = re.findall(r"^([\w.-]+)==", (REPOSITORY / "constraints.txt").read_text(), re.MULTILINE)
    assert listed <= set(map(package_key, pins))


def test_the_manual_has_the_command_of_the_file():
    (install,) = re.findall(r"pip install .*", REQUIREMENTS.read_text())
    for page in ("README.md", "docs/light-install.md"):
        assert install in (REPOSITORY / page).read_text(encoding="utf-8")


def test_the_absence_of_every_other_dependency_is_explained():
    left_out = DECLARED - light_packages()
    for package in left_out:
        module = package.removesuffix("-ling")
        message = f"needs {module}, .* pip install ({package}|SOURCE)"
        with pytest.raises(AsrlabError, match=message), explain_missing_packages("this"):
            raise ModuleNotFoundError(name=f"{module}.part")
    assert {"torch", "dvc", "snakemake"} < left_out
    with pytest.raises(ModuleNotFoundError), explain_missing_packages("this"):
        raise ModuleNotFoundError(name="asrlab.misspelt")


def test_every_search_gives_what_it_gives_in_the_full_install(files, tmp_path):
    clips = [files / "corpus/train-0.flac"]
    sound, _ = soundfile.read(clips[0], dtype="float32")
    export_bundle(phone_bundle("jasper", sound, tmp_path), tmp_path / "phones")
    exports = [files / "exports/u2", files / "exports/transducer-stream", tmp_path / "phones"]
    done = run_light(light_probe.__file__, *exports, "--", *clips, folder=files)
    assert done.returncode == 0, done.stderr.decode()
    wanted = [light_probe.observe(export, clips) for export in exports]
    assert differences(wanted, json.loads(done.stdout)) == []
    for use in ("beam", "attention", "rescore", "lexicon", "hotwords", "stream", "align"):
        assert any(results[use] and results[use][0]["words"] for results in wanted), use


COMMANDS = """
import json, sys
from asrlab.cli import main
for arguments in json.loads(sys.argv[1]):
    sys.argv = ["asrlab", *arguments]
    try:
        main()
    except SystemExit as ending:
        print(f"status {ending.code}", flush=True)
"""


def run_commands(commands, folder, **options):
    """Run asrlab's commands in one light process. Returns their outputs, and the error lines."""
    (folder / "commands.py").write_text(COMMANDS)
    words = [line.split() for line in commands]
    done = run_light("commands.py", json.dumps(words), folder=folder, **options)
    assert done.returncode == 0, done.stderr.decode()
    errors = [line for line in done.stderr.decode().splitlines() if line.startswith("error")]
    return done.stdout.decode(), errors


def test_the_commands_give_what_they_give_in_the_full_install(files, monkeypatch):
    monkeypatch.chdir(files)
    (files / "said.txt").write_text("Go left.")
    (files / "list.jsonl").write_text('{"id": "C:x", "audio_filepath": "corpus/train-0.flac"}')
    samples, rate = soundfile.read("corpus/train-0.flac")
    soundfile.write("clip.mp3", samples, rate)
    printing = [
        "transcribe exports/u2 corpus/clips.csv clip.mp3 --format json --hotwords left --nbest 2",
        "transcribe exports/u2 corpus/recording.flac --stream --format srt",
        "transcribe exports/jasper corpus/recording.flac --format textgrid --lm exports/u2/lm.arpa",
        "align exports/jasper corpus/train-0.flac said.txt",
    ]
    families = ("chunk_conformer", "conformer_ctc-phones", "deepspeech2", "pretrained")
    printing += [f"transcribe exports/{name} corpus/train-0.flac" for name in families]
    others = ["transcribe exports/u2 list.jsonl --output-dir out", "transcribe exports/u2 -"]
    output, errors = run_commands(printing + others, files, input=as_wav(samples))
    wanted = "".join(f"{command(*line.split())}status 0\n" for line in printing)
    assert (output, errors) == (f"{wanted}status 0\n-\tgo left\nstatus 0\n", [])
    assert (files / "out/C_x.txt").read_text().endswith("go left\n")


def test_what_needs_more_is_refused_with_its_remedy(files):
    dutch = shutil.copytree(files / "exports/jasper", files / "dutch")
    config = read_json(dutch / "config.json")
    config["text"] |= {"numbers": "nl", "language": "nl", "rules": 2}
    write_json(dutch / "config.json", config)
    (files / "decimal.txt").write_text("2,5")
    (files / "whole.txt").write_text("1")
    (files / "list.xlsx").write_bytes(b"PK\x03\x04")
    (files / "said.srt").write_text("1\n00:00:00,000 --> 00:00:01,000\ngo left\n")
    remedies = {
        "transcribe bundles/u2 corpus/train-0.flac": r"needs torch.*pip install SOURCE.*export",
        "transcribe exports/u2 list.xlsx": "pip install openpyxl",
        "align exports/u2 corpus/train-0.flac said.srt": "pip install pysubs2",
        "align dutch corpus/train-0.flac decimal.txt": "pip install babel",
        "export bundles/u2 new": "pip install",
        "bundle checkpoint new": "pip install SOURCE",
    }
    output, errors = run_commands([*remedies, "align dutch corpus/train-0.flac whole.txt"], files)
    assert re.fullmatch(r"(status 2\n)+train-0 1 .* één .*\nstatus 0\n", output), errors
    for error, remedy in zip(errors, remedies.values(), strict=True):
        assert re.search(remedy, error)


def test_the_server_takes_uploads_and_streams(files):
    samples, _ = soundfile.read(files / "corpus/train-0.flac")
    serve = ["-m", "asrlab", "serve", files / "exports/u2", "--port", "0", "--max-minutes", "0.05"]
    pipes = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    environment = os.environ | {"ASRLAB_API_KEY": ""}
    process = subprocess.Popen([*LIGHT_PYTHON, *serve], env=environment, **pipes)
    with ending(process), process.stderr as log:
        address = next(line for line in log if "http://" in line)
        client = Client(int(address.rpartition(":")[2]))
        assert json.loads(client.post(as_wav(samples)).text) == {"text": "go left"}
        assert client.post(as_wav(samples.repeat(9))).status == 413  # its file is closed first
        with client.websocket() as websocket:
            assert "go left" in [reply.get("text") for reply in speak(websocket, as_pcm(samples))]
        assert client.request("/").status == client.request("/metrics").status == 200
