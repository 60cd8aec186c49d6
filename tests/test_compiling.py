"""`training.compile` builds one graph for each kind of block, whatever shapes the batches have.

The models are on the meta device, which takes a GPU's branches of the code and computes nothing.
"""

from functools import partial

import pytest
import torch

from asrlab.project.recipes import compose
from asrlab.training.config import TrainingConfig
from asrlab.training.model_setup import set_up_model
from forms import build

pytestmark = pytest.mark.slow

SHAPES = [(3, 101), (5, 77), (32, 1664), (7, 256)]  # clips and feature frames


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that Dynamo has captured. They run as they are, and a break in one is an error."""
    captured = []

    def backend(graph, example_inputs):
        captured.append(graph)
        return graph.forward

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend, fullgraph=True))
    torch.compiler.reset()
    with torch._dynamo.config.patch(recompile_limit=8, accumulated_recompile_limit=256):
        yield captured
    torch.compiler.reset()


def train_and_validate(form, changes=None, shapes=SHAPES):
    """Encode batches of `shapes` with a compiled model, and then one as validation does."""
    with torch.device("meta"):
        model = build(form, changes=changes)
    set_up_model(model, TrainingConfig(compile=True))
    for clips, frames in shapes:
        features = torch.empty(clips, frames, 40, device="meta")
        lengths = torch.empty(clips, dtype=torch.long, device="meta")
        model.encode(features, lengths)
    with torch.no_grad():
        model.eval().encode(features, lengths)


def test_more_kinds_of_block_than_dynamo_allows_by_default(graphs):
    body = [{"kernel": kernel, "channels": 16} for kernel in range(3, 12)]
    plain = {"repeats": 1, "convolutions": 1, "residual": "none", "separable": False}
    train_and_validate("jasper", {"body": body, "epilogue": [], **plain})
    assert len(graphs) == len(body)


def test_jasper_at_published_size(graphs):
    train_and_validate("jasper", compose("librispeech_jasper", [])["models"]["jasper"])
    assert len(graphs) == 11  # of its 12 blocks, only the first two are alike


@pytest.mark.parametrize("form", ["u2-published", "conformer_ctc"])
def test_conformer_blocks_share_their_graphs(graphs, form):
    train_and_validate(form)
    assert len(graphs) == 1


def test_a_zipformer_has_a_graph_for_each_shape_of_block(graphs):
    """Dynamo would tie a first batch of up to 7 clips to the layout of the 7 draws for skipping."""
    stacks = [{"width_share": 0.5, "blocks": 2}, {"downsampling": 4}]
    changes = {"encoder": {"stacks": stacks, "skip_steps": 10}}
    train_and_validate("conformer_ctc-zipformer", changes, [(11, 333), *SHAPES])
    assert len(graphs) == len(stacks)
