"""Print, as JSON, the counts that `make bench PARTS=launches` reports. Needs tests/ on the path."""

import json
import tempfile
from typing import get_args

import torch

import simulated_gpu
from asrlab.models.base import build_model
from asrlab.models.config import family_config
from asrlab.nn.config import Cell
from asrlab.project.recipes import compose
from asrlab.stages.params import parse_params
from asrlab.training.distributed import DistributedContext
from asrlab.training.optimizers import Optimizers
from forms import FORMS
from simulated_gpu import counting
from trainers import first_epoch, make_trainer

GPU = torch.device("cuda")
OPTIMIZERS = [("novograd", "librispeech_jasper"), ("muon", "aishell_u2"), ("adam", "aishell_u2")]
FRAMES_PER_SECOND = 100  # of features
PICKS_FRAMES = "chunk_conformer"  # this family may wait once, for the number of frames that it kept


def totals(counts):
    return {"operations": counts.operations.total(), "waits": counts.waits.total()}


def count_form(form):
    """Count a form's second training step in bf16, from its audio to the new weights."""
    with tempfile.TemporaryDirectory() as folder:
        trainer = make_trainer(folder, form, distributed=DistributedContext(GPU), precision="bf16")
        steps = first_epoch(trainer)
        trainer.train_step.step(next(steps), 1)  # makes state, and checks the kernels
        with counting() as counts:
            trainer.train_step.step(next(steps), 1)
    return totals(counts) | {"allowed_waits": int(form.startswith(PICKS_FRAMES))}


def build_recipe(recipe, changes):
    """Return a recipe's params with `changes`, and its model on the GPU."""
    params = parse_params(compose(recipe, changes))
    config = family_config(params.model, params.models[params.model])
    heads = config.head_specs()
    sizes = {head.name: head.assumed_size(params.vocab, params.phones)[0] for head in heads}
    model = build_model(params.model, config, params.features.dimension(params.sample_rate), sizes)
    return params, model.to(GPU)


def count_optimizer(name, recipe):
    """Count an optimiser's second step over the weights of a published-size recipe."""
    params, model = build_recipe(recipe, [f"optimizer.name={name}"])
    weights = list(model.parameters())
    for weight in weights:
        weight.grad = torch.ones_like(weight)
    optimizers = Optimizers(model, params.optimizer, params.lr, lambda name: 1.0)
    divisor = torch.ones((), device=GPU)
    finite = divisor > 0
    optimizers.step(1, divisor, finite)
    with counting() as counts:
        optimizers.step(1, divisor, finite)
    return totals(counts) | {"tensors": len(weights)}


def count_cell(cell):
    """Count the encoder of `librispeech_deepspeech2`, forward and back, on 0.3 s and on 0.6 s.

    The layers are made narrow, which changes no count. The totals are those of the longer clip.
    """
    changes = [f"models.deepspeech2.cell={cell}", "models.deepspeech2.width=8"]
    params, model = build_recipe("librispeech_deepspeech2", changes)
    bins = params.features.dimension(params.sample_rate)
    extra_frames = 30
    found = []
    for frames in (30, 30 + extra_frames):
        features = torch.randn(1, frames, bins, device=GPU)
        lengths = torch.tensor([frames], device=GPU)
        model.zero_grad()
        with counting() as counts:
            with torch.autocast("cuda", torch.bfloat16):
                encoded = model.encode(features, lengths)
            encoded.frames.sum().backward()
        found.append(totals(counts))
    short, long = found
    rate = (long["operations"] - short["operations"]) * FRAMES_PER_SECOND / extra_frames
    return long | {"operations_per_second": round(rate)}


if __name__ == "__main__":
    simulated_gpu.install()
    torch.manual_seed(0)
    report = {
        "forms": {form: count_form(form) for form in FORMS},
        "optimizers": {
            f"{name}, {recipe}": count_optimizer(name, recipe) for name, recipe in OPTIMIZERS
        },
        "cells": {cell: count_cell(cell) for cell in get_args(Cell)},
    }
    print(json.dumps(report))
