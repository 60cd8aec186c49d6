"""Validating and rewriting params.yaml, and the built-in recipes."""

import re
import subprocess

import pytest

from asrlab import AsrlabError
from asrlab.core.config import flatten
from asrlab.core.yaml import read_yaml
from asrlab.pipeline import scan
from asrlab.pipeline.project import PARAMS, Project
from asrlab.project.params_file import render
from asrlab.project.recipes import apply_recipe, compose, describe_recipes
from asrlab.project.summary import summarize
from asrlab.stages.params import parse_params
from helpers import REPOSITORY, replace_text


@pytest.fixture(autouse=True)
def _empty_project(tmp_path, monkeypatch):
    (tmp_path / "dvc.yaml").write_bytes((REPOSITORY / "dvc.yaml").read_bytes())
    monkeypatch.chdir(tmp_path)
    apply_recipe("default", [])


def test_the_committed_params_have_every_key():
    shown = subprocess.run(["git", "show", "HEAD:params.yaml"], cwd=REPOSITORY, capture_output=True)
    if shown.returncode:
        pytest.skip("not a git checkout")
    # Values may differ, since people commit their experiments. A key may not go missing.
    (committed := PARAMS.with_name("committed.yaml")).write_bytes(shown.stdout)
    assert dict(flatten(read_yaml(committed))).keys() == dict(flatten(read_yaml(PARAMS))).keys()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["epoch=3"], "epoch: unknown key; did you mean 'epochs'"),
        (["optimizer.beat2=0.9"], "optimizer.beat2: unknown key; did you mean 'optimizer.betas'"),
        (["models.jaspr.repeats=2"], "models.jaspr: unknown key; did you mean 'models.jasper'"),
        (["models.u2.encoder.widht=8"], "did you mean 'models.u2.encoder.width'"),
        (["models.u2.encoder.kernl=3"], "did you mean 'models.u2.encoder.kernel'"),
        (["models.u2.encoder.kind=conformr"], "kind: 'conformr' is not valid; did you mean"),
        (["models.u2.encoder.conv_norm=layr"], "'layr' is not valid; did you mean 'layer'"),
        (["models.jasper.body=[{kernal: 3}]"], "did you mean 'models.jasper.body.0.kernel'"),
        (["model=conformer"], "model: 'conformer' is not valid; did you mean 'conformer_ctc'"),
        (["schedule.name=cosin"], "schedule.name: 'cosin' is not valid; did you mean 'cosine'"),
        (["lr=-1"], "lr: -1 is not valid; it should be greater than 0"),
        (["lr=.nan"], "lr: nan is not valid"),
        (["epochs=true"], "epochs: True is not valid"),
        (["batching=3"], "batching: 3 is not valid; it should be a section"),
        (["vocab.unit=bpe"], "vocab: unit bpe needs a size"),
        (["phones.source=lexicon"], "phones: source is lexicon, so lexicon_file must"),
        (["model=chunk_conformer", "phones.source=none"], "chunk_conformer has a phone head"),
        (["models.u2.encoder.causal=false"], "models.u2: dynamic_chunks needs encoder.causal"),
        (
            ["model=transducer", "models.transducer.ctc_weight=0", "decoders=[ctc_greedy]"],
            "ctc_greedy needs a Ctc output for text, and transducer has none",
        ),
        (["decoders=[rescore]"], "rescore needs an Attention output"),
        (
            ["model=u2", "models.u2.ctc_weight=0", "decoders=[rescore]"],
            "rescore needs a Ctc output",
        ),
        (["decoding.stream=true"], "decoding.stream: conformer_ctc cannot stream: it attends"),
        (["model=u2", "decoding.stream=true", "features.normalize=utterance"], "normalize: global"),
        (["decoding.chunk=4"], "stream must be true"),
        (["model=u2", "decoding={stream: true, chunk: 251}"], "decoding.chunk: 251 is not valid"),
        (["lm.prune=[2, 1]"], "lm: prune must not fall"),
        (["lm.unit=char", "searches.beam.known_words=true"], "needs lm.unit to be word"),
        (["processes=0"], "processes: 0 is not valid; use auto or a whole number from 1"),
        (["selection.evaluate=often"], "evaluate: 'often' is not valid; use epoch, never or a"),
        (["selection={evaluate: never, average: 2}"], "evaluate cannot be never"),
        (["format_version=2"], "If a newer asrlab wrote it, upgrade"),
    ],
)
def test_a_mistake_names_its_key_and_changes_nothing(overrides, message):
    before = PARAMS.read_bytes()
    with pytest.raises(AsrlabError, match=re.escape(message)):
        apply_recipe("default", overrides)
    assert PARAMS.read_bytes() == before


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["corpus=custom"], "corpus_dir: is not set"),
        (["corpus=an4", "corpus_dir=nowhere"], "there is no folder"),
        (["corpus=an4", "corpus_dir=."], "holds the pipeline's own outputs"),
        (["corpus_dir=/"], "corpus synthetic makes its own audio"),
    ],
)
def test_a_corpus_that_is_not_there(overrides, message):
    apply_recipe("default", overrides)
    with pytest.raises(AsrlabError, match=message):
        scan.compute(Project(), remember=False)


def test_params_are_yaml_1_2():
    replace_text(PARAMS, "lr: 0.01", "lr: 5e-4")
    replace_text(PARAMS, "language: en-us", "language: no")
    assert (Project().params.lr, Project().params.phones.language) == (0.0005, "no")


def test_a_missing_key_is_never_a_hidden_default():
    replace_text(PARAMS, "lr: 0.01", "")
    with pytest.raises(AsrlabError, match="lr is missing"):
        Project()
    assert apply_recipe("params.yaml", []) == {"lr": (None, 0.01)}


@pytest.mark.parametrize("path", ["2024", "a: b #c", "C:\\données\\new", "true", "$(x) 'y'"])
def test_a_path_stays_text(path):
    apply_recipe("an4", [f"corpus_dir={path}"])
    assert Project().params.corpus_dir == path


def test_a_recipe_starts_from_the_defaults_and_reports_changes(tmp_path):
    apply_recipe("default", ["seed=7"])
    (tmp_path / "base.yaml").write_text("lr: 0.5\nfeatures: {mels: 64}\n")
    (tmp_path / "mine.yaml").write_text("based_on: base.yaml\nfeatures: {deltas: 1}\n")
    assert apply_recipe("mine.yaml", ["lr=0.02"]) == {
        "seed": (7, 1),
        "lr": (0.01, 0.02),
        "features.mels": (40, 64),
        "features.deltas": (0, 1),
    }


@pytest.mark.parametrize("name", describe_recipes())
def test_every_recipe_builds_its_model_and_survives_being_rewritten(name):
    apply_recipe(name, [])
    assert apply_recipe("params.yaml", []) == {}
    assert render(parse_params(compose(name, []))) == PARAMS.read_text(encoding="utf-8")
    found = summarize(Project())
    assert 0 < sum(layer["parameters"] for layer in found["layers"]) == found["parameters"]


@pytest.mark.parametrize(
    ("name", "overrides", "published", "tolerance"),
    [
        ("librispeech_jasper", [], 322_286_877, 0),
        ("librispeech_jasper", ["models.jasper.residual=dense"], 332_632_349, 0),
        ("aishell_u2", [], 48_347_803, 0.01),
        ("librispeech_deepspeech2", [], 45.0e6, 0.01),
    ],
)
def test_published_sizes(name, overrides, published, tolerance):
    apply_recipe(name, overrides)
    assert summarize(Project())["parameters"] == pytest.approx(published, rel=tolerance, abs=0)
