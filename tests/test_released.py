"""The files and the interface of the first release keep working. See `released/README.md`.

These tests use only what is public: the names in `asrlab`, its commands, and files on disk.
"""

import inspect
import json
import math
import os
import re
import shutil
import tarfile
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import asrlab
from asrlab import Recognizer
from helpers import Checkout
from released import observe
from released.observe import command

PINNED = Path(__file__).parent / "released/v1"


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


OUTPUTS = read_json(PINNED / "outputs.json")  # by the folder of a bundle or an export
GRAPHS = read_json(PINNED / "graphs.json")  # by the name of a bundle
RUNS = read_json(PINNED / "runs.json")
INTERFACE = read_json(PINNED / "interface.json")

SEARCHES = [(model, decoder) for model in OUTPUTS for decoder in OUTPUTS[model]["decoders"]]
ALIGNERS = [model for model in OUTPUTS if "align" in OUTPUTS[model]]
QUICK_EXPORT = "deepspeech2-stream"  # tracing and checking the others takes seconds each
FRESH_EXPORTS = [
    pytest.param(name, marks=() if name == QUICK_EXPORT else pytest.mark.slow) for name in GRAPHS
]


def assert_pinned(pinned, found):
    """Require equal texts and structure, and floats within their tolerances."""
    changes = observe.differences(pinned, found)
    assert not changes, "\n".join(changes)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The unpacked archive, to read and not to change."""
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(PINNED / "files.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture
def project(files, tmp_path, monkeypatch):
    """A copy of the released project, as the working folder, after `asrlab init --update`."""
    for name in ("project", "corpus", "encoder"):
        # The archive's files have the time 0, at which Snakemake never finds an output stale.
        shutil.copytree(files / name, tmp_path / name, copy_function=shutil.copy)
    monkeypatch.chdir(tmp_path / "project")
    # The drivers must run the same asrlab as this process.
    monkeypatch.setenv("PYTHONPATH", str(Path(asrlab.__file__).parents[1]), prepend=os.pathsep)
    checkout = Checkout(tmp_path / "project")
    checkout.run("git init --quiet")
    command("init", "--update", ".")
    return checkout


def test_differences_are_found_beyond_the_tolerances():
    pinned = {"text": "go", "nbest": [{"score": -1.0}]}
    assert not observe.differences(pinned, {"text": "go", "nbest": [{"score": -1.001}], "new": 1})
    assert observe.differences(pinned, {"text": "no", "nbest": [{"score": -1.0}]})
    assert observe.differences(pinned, {"text": "go", "nbest": [{"score": -1.1}]})
    assert observe.differences(pinned, {"text": "go", "nbest": [{"score": math.nan}]})
    assert observe.differences(pinned, {"text": "go", "nbest": []})
    assert observe.differences(pinned, {"text": "go"})


@pytest.mark.parametrize(("model", "decoder"), SEARCHES)
def test_clips_and_streams_give_the_pinned_transcripts(files, model, decoder):
    pinned = OUTPUTS[model]["decoders"][decoder]
    recognizer = Recognizer.load(files / model, device="cpu", decoder=decoder)
    found = observe.transcripts(recognizer, files / "corpus", pinned["nbest_size"])
    assert_pinned(pinned["clips"], found)
    if "stream" in pinned:
        assert_pinned(pinned["stream"], observe.stream_finals(recognizer, files / "corpus"))


@pytest.mark.parametrize("model", OUTPUTS)
def test_the_default_decoder_gives_the_pinned_transcripts(files, model):
    recognizer = Recognizer.load(files / model, device="cpu")
    assert_pinned(OUTPUTS[model]["default"], observe.transcripts(recognizer, files / "corpus", 1))


@pytest.mark.parametrize("model", ALIGNERS)
def test_alignment_keeps_its_times_and_its_text_normaliser(files, model):
    recognizer = Recognizer.load(files / model, device="cpu")
    assert_pinned(OUTPUTS[model]["align"], observe.alignments(recognizer, files / "corpus"))
    sentences = observe.normalized_sentences(recognizer, files / "corpus")
    assert sentences == OUTPUTS[model]["normalized"]


@pytest.mark.parametrize("name", FRESH_EXPORTS)
def test_a_fresh_export_keeps_the_documented_graphs(files, tmp_path, name):
    export = tmp_path / "export"
    command("export", files / "bundles" / name, export)
    assert_pinned(GRAPHS[name], observe.graph_interfaces(export))
    released = read_json(files / "exports" / name / "export.json")
    del released["format_version"]
    assert_pinned(released, read_json(export / "export.json"))
    found = observe.transcripts(Recognizer.load(export), files / "corpus", 1)
    assert_pinned(OUTPUTS[f"exports/{name}"]["default"], found)


def test_the_checkpoint_becomes_a_bundle(files, tmp_path):
    lm = files / "project/data/lm/lm.arpa"
    command("bundle", files / "checkpoint", tmp_path / "bundle", "--lm", lm)
    recognizer = Recognizer.load(tmp_path / "bundle", device="cpu")
    assert_pinned(RUNS["checkpoint"], observe.transcripts(recognizer, files / "corpus", 1))


def test_the_manifest_is_transcribed(files):
    found = observe.manifest_transcripts(files / "bundles/conformer_ctc", files)
    assert_pinned(RUNS["manifest"], found)


def test_the_results_are_compared(files, monkeypatch):
    monkeypatch.chdir(files / "results")
    assert_pinned(RUNS["compare_two"], observe.comparison("conformer_ctc", "u2"))
    ranking = observe.comparison("conformer_ctc", "transducer", "chunk_conformer")
    assert_pinned(RUNS["compare_three"], ranking)


def test_the_public_names_remain(files):
    assert set(INTERFACE["names"]) <= set(asrlab.__all__)
    recognizer = Recognizer.load(files / "bundles/deepspeech2-stream", device="cpu")
    transcript = recognizer.transcribe(files / "corpus/train-0.flac")
    assert recognizer.sample_rate == 16000
    assert isinstance(recognizer.stream(), asrlab.Stream)
    assert isinstance(transcript, asrlab.Transcript)
    assert isinstance(transcript, str)
    assert isinstance(transcript.words[0], asrlab.Word)
    with pytest.raises(asrlab.AsrlabError):
        recognizer.transcribe(files / "corpus/missing.flac")


@pytest.mark.parametrize("name", INTERFACE["signatures"])
def test_a_released_signature_accepts_the_same_calls(name):
    owner, method = name.split(".")
    signature = inspect.signature(getattr(getattr(asrlab, owner), method))
    released = INTERFACE["signatures"][name]
    named = [entry for entry in released if entry["kind"] != "VAR_KEYWORD"]
    positional = [entry["name"] for entry in named if entry["kind"] == "POSITIONAL_OR_KEYWORD"]
    required = [entry["name"] for entry in named if "default" not in entry]
    defaults = {entry["name"]: entry["default"] for entry in named if "default" in entry}

    assert list(signature.bind(*positional).arguments) == positional
    signature.bind(**{entry["name"]: None for entry in named})
    shortest_call = signature.bind(*required)
    shortest_call.apply_defaults()
    assert_pinned(defaults, shortest_call.arguments)
    if len(named) < len(released):
        signature.bind(*required, lm_weight=0)


@pytest.mark.parametrize("name", INTERFACE["commands"])
def test_a_released_command_accepts_its_flags(name):
    """The parser refuses an unknown flag, or a missing value, before it prints the help."""
    flags = INTERFACE["commands"][name]
    arguments = []
    for flag, usage in flags.items():
        arguments += [flag, *["1"] * usage["values"]]
    text = command(name, *arguments, "--help")
    assert f"asrlab {name}" in text
    choices = {choice for usage in flags.values() for choice in usage["choices"]}
    assert choices <= set(re.findall(r"\w+", text))


def test_the_released_recipes_are_listed():
    assert set(INTERFACE["recipes"]) <= set(command("recipe").split())


def test_every_released_params_key_is_accepted(project):
    released = INTERFACE["params"].copy()
    del released["format_version"]
    command("recipe", *(f"{key}={as_argument(value)}" for key, value in released.items()))
    written = observe.read_params(project / "params.yaml")
    # An empty section, such as `corpora.aishell`, may have gained keys.
    assert_pinned({key: value for key, value in released.items() if value != {}}, written)


def as_argument(value):
    """Write a value as a user does in KEY=VALUE."""
    return value if isinstance(value, str) else json.dumps(value)


def test_every_released_local_key_is_accepted(project):
    YAML().dump(INTERFACE["local_params"], project / "params.local.yaml")
    assert command("status")


@pytest.mark.parametrize("name", RUNS["parameters"])
def test_released_params_build_the_same_model(files, project, name):
    shutil.rmtree(project / "data/vocab")  # belongs to the project's own params
    shutil.copy(files / "params" / f"{name}.yaml", project / "params.yaml")
    shutil.copy(files / "project/workflow/origin.json", project / "workflow/origin.json")
    command("init", "--update", ".")
    summary = json.loads(command("summary", "--json", "--units", 20))
    assert summary["parameters"] == RUNS["parameters"][name]


def users_values(files):
    """Return the values in the released project's params.yaml, by dotted key."""
    values = observe.read_params(files / "project/params.yaml")
    del values["format_version"]
    return {key: value for key, value in values.items() if value != {}}


def test_an_update_keeps_the_users_values_and_comments(files, project):
    assert_pinned(users_values(files), observe.read_params(project / "params.yaml"))
    text = (project / "params.yaml").read_text(encoding="utf-8")
    for comment in RUNS["user_comments"]:
        assert comment in text
    assert command("status")


def learnt_texts(bundle, files):
    """Transcribe the pinned clips, which a model trained on the corpus knows by heart."""
    recognizer = Recognizer.load(bundle, device="cpu")
    return [result["text"] for result in observe.transcripts(recognizer, files / "corpus", 1)]


LEARNT = [result["text"] for result in RUNS["checkpoint"]]


@pytest.mark.slow
def test_the_updated_project_runs(files, project):
    params = project / "params.yaml"
    text = params.read_text(encoding="utf-8")
    params.write_text(text.replace("epochs: 150", "epochs: 160"), encoding="utf-8")
    project.run("snakemake --cores 1")
    assert read_json(project / "results/train/summary.json")["steps"] == 160
    assert learnt_texts(project / "results/model", files) == LEARNT
    recorded = read_json(project / "results/params.json")
    assert recorded["seed"] == users_values(files)["seed"]
    assert "WER" in command("compare", files / "results/conformer_ctc", "workspace")


@pytest.mark.slow
def test_training_continues_from_the_checkpoint(files, project):
    steps = users_values(files)["epochs"]  # an epoch is one batch
    checkpoint = files / "checkpoint"
    command("recipe", "params.yaml", f"epochs={steps + 2}", f"continue_from={checkpoint}")
    project.run("snakemake --cores 1")
    lineage = read_json(project / "results/model/config.json")["lineage"]
    assert lineage[-1]["continued_at_step"] == steps
    assert learnt_texts(project / "results/model", files) == LEARNT


@pytest.mark.slow
def test_training_starts_from_a_released_bundle(files, project):
    """Two small steps teach nothing, so the texts come from the bundle's weights."""
    bundle = files / "bundles/conformer_ctc"
    command("recipe", "params.yaml", "epochs=2", "lr=0.0001", f"init_from={bundle}")
    project.run("snakemake --cores 1")
    lineage = read_json(project / "results/model/config.json")["lineage"]
    assert "fine_tuned_from" in lineage[-1]
    assert learnt_texts(project / "results/model", files) == LEARNT


@pytest.mark.slow
def test_training_reads_the_released_manifests_normalizer_and_alignments(files, project):
    command("recipe", "params.yaml", "epochs=2")
    for stage in ("scan", "train"):
        project.run("dvc repro --single-item", stage)
    for name in ("manifests/train.jsonl", "normalizer/mean_std.npz", "align/train.jsonl"):
        released = files / "project/data" / name
        assert (project / "data" / name).read_bytes() == released.read_bytes()
    assert read_json(project / "results/train/summary.json")["steps"] == 2
