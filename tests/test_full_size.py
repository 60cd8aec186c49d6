"""Whole trainings, and one step of each published-size model. Run by `make test-slow`.

Accuracy is checked on dev, so that a failure here never steers a change by the test set.
"""

import os
from pathlib import Path

import pytest
import torch

from asrlab.audio.augment import Augmentation
from asrlab.data.dataset import AudioReader
from asrlab.data.examples import Example
from asrlab.data.manifest import Utterance
from asrlab.data.source import SourcePosition
from asrlab.models.base import build_model
from asrlab.models.config import family_config
from asrlab.models.preparation import PreparationContext
from asrlab.nn.frontend import Frontend
from asrlab.project.recipes import compose, describe_recipes
from asrlab.stages.params import parse_params
from asrlab.training.distributed import DistributedContext
from asrlab.training.loader import TrainLoader
from asrlab.training.manifest_source import ManifestSource
from asrlab.training.settings import TrainingSettings
from asrlab.training.step import TrainStep
from forms import CPU
from helpers import Checkout, read_rows, sclite

pytestmark = pytest.mark.slow

PUBLISHED = [name for name in describe_recipes() if name.startswith(("librispeech", "aishell"))]


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_size_recipe_takes_a_step(name, speech):
    params = parse_params(compose(name, []))
    config = family_config(params.model, params.models[params.model])
    heads = config.head_specs()
    sizes = {head.name: head.assumed_size(params.vocab, params.phones)[0] for head in heads}
    model = build_model(params.model, config, params.features.dimension(params.sample_rate), sizes)
    targets = {head: [3, 4, 5] for head in config.heads()}
    files = ("m1-0.wav", "m1-3.wav")
    clips = [Example(Utterance(file, file, "", "", duration=1), {}, targets) for file in files]
    augment = Augmentation(params.augment)
    settings = TrainingSettings(1, params.lr, 1, params.batching, augment, params.optimizer)
    distributed = DistributedContext(CPU)
    frontend = Frontend(params.features, params.sample_rate, None)
    preparer = model.batch_preparer(PreparationContext(frontend, {}, params.augment))
    reader = AudioReader(speech / "wav/train/m1", params.sample_rate)
    source = ManifestSource(clips, reader, preparer, settings, distributed)
    loader = TrainLoader(reader, preparer, settings, distributed)
    work = next(loader.read(source.steps(SourcePosition()), 0))
    work = work._replace(earlier_steps=10**6)  # at first, a Zipformer skips half of its blocks
    train_step = TrainStep(model, settings, distributed)
    matrices = [weight for weight in model.parameters() if weight.ndim > 1]
    before = [weight.detach().clone() for weight in matrices]
    assert 0 < train_step.step(work, 0.1)["loss"] < torch.inf
    assert not any(map(torch.equal, before, matrices))
    assert all(weight.isfinite().all() for weight in model.parameters())


def test_the_default_run_learns(tmp_path):
    project = Checkout.create(tmp_path / "project", threads=None)
    project.run("asrlab recipe default")
    project.run("snakemake --cores all")
    assert project.json("results/metrics.json")["dev"]["wer"] <= 10


@pytest.mark.skipif("AN4_DIR" not in os.environ, reason="set AN4_DIR to a copy of AN4")
def test_the_an4_recipe_learns_and_sclite_agrees(tmp_path):
    project = Checkout.create(tmp_path / "project", threads=None)
    project.run("asrlab recipe an4", f"corpus_dir={Path(os.environ['AN4_DIR']).resolve()}")
    project.run("snakemake --cores all")
    sets = {s: read_rows(project / f"data/manifests/{s}.jsonl") for s in ("train", "dev", "test")}
    assert (len(sets["train"]) + len(sets["dev"]), len(sets["test"])) == (948, 130)
    scores = project.json("results/scores.json")["dev"]["beam"]
    assert scores["wer"] <= 7
    files = (sets["dev"], read_rows(project / "results/decode/dev-beam/hyp.jsonl"))
    edits = sclite(*({row["id"]: row["text"] for row in rows} for rows in files), tmp_path)
    assert round(100 * sum(edits.values()) / scores["words"], 2) == scores["wer"]
