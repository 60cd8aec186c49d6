"""A GPU need not plan anew in each step: attention is fused, and the other shapes are few."""

import numpy as np
import pytest
import torch

from asrlab.audio.config import AugmentConfig
from asrlab.data.batching import plan_epoch
from asrlab.data.config import SamplerConfig
from asrlab.data.examples import TrainingItem
from asrlab.models.config import family_config
from asrlab.models.preparation import AudioBatch
from asrlab.nn.attention import MultiHeadAttention
from asrlab.nn.masks import AttentionSpan, attention_mask, valid_mask
from asrlab.nn.shapes import SAMPLE_STEP, round_size
from asrlab.nn.spec_augment import spec_augment
from asrlab.project.recipes import compose, describe_recipes
from asrlab.stages.params import parse_params
from asrlab.training.distributed import DistributedContext
from forms import FAMILIES
from simulated_gpu import counting
from trainers import RATE, make_trainer, noise_example

GPU = DistributedContext(torch.device("cuda"))


@pytest.fixture(scope="module")
def attention_layers():
    """The (width, heads, whether positions are relative) of each recipe's attention."""
    layers = set()
    for name in describe_recipes():
        params = parse_params(compose(name, ["corpus_dir=corpus"]))
        config = family_config(params.model, params.models.get(params.model, {}))
        if hasattr(config, "encoder"):
            block = config.encoder.block_config()
            layers.add((block.width, block.heads, block.positions == "relative"))
    return layers


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_every_recipe_gets_a_fused_kernel_without_a_plan(attention_layers, dtype):
    assert {28, 36, 64} <= {width // heads for width, heads, _ in attention_layers}
    valid = valid_mask(torch.tensor([7, 3], device="cuda"), 7)
    masks = [None, attention_mask(valid), attention_mask(valid, AttentionSpan(2))]
    for width, heads, relative in attention_layers:
        layer = MultiHeadAttention(width, heads, relative).cuda()
        x = torch.randn(2, 7, width, device="cuda")
        with counting() as counts, torch.autocast("cuda", dtype, dtype != torch.float32):
            for mask in masks:
                layer(x, mask)
        assert counts.attention["flash"] + counts.attention["efficient"] == len(masks)
    assert torch.backends.cuda.cudnn_sdp_enabled()  # for the rest of the process


@pytest.mark.parametrize("head_size, kernel", [(64, "cudnn"), (36, "math")])
def test_plain_attention_would_not(head_size, kernel):
    x = torch.randn(1, 4, 7, head_size, device="cuda", dtype=torch.bfloat16)
    mask = torch.ones(7, 7, device="cuda", dtype=torch.bool)
    with counting() as counts:
        torch.nn.functional.scaled_dot_product_attention(x, x, x, mask)
    assert counts.attention == {kernel: 1}


@pytest.mark.parametrize("form", [*FAMILIES, "conformer_ctc-phones", "conformer_ctc-zipformer"])
def test_batches_of_nearly_one_length_share_their_plans(tmp_path, form):
    run = make_trainer(tmp_path, form, distributed=GPU)
    preparer = run.data.preparer
    plans = []
    for number, samples in [(1, SAMPLE_STEP + 500), (4, 2 * SAMPLE_STEP - 500)]:
        example = noise_example(number, preparer.context.tokenizers)  # of 2 tokens, then 3
        item = TrainingItem([example], 0, samples / RATE)
        noise = torch.randn(1, samples, device="cuda")
        lengths = torch.tensor([samples])
        audio = AudioBatch([item], noise, lengths.cuda(), 0, [0], 1, lengths)
        with counting() as counts, torch.no_grad():
            run.model(preparer.training_batch(audio))
        plans.append(counts.plans)
    assert plans[0] and plans[0] == plans[1]


@pytest.mark.parametrize(
    "batching, most_shapes",
    [
        ({"size": 64, "unit": "utterances", "sampler": "batch_shuffle"}, 50),
        ({"size": 32, "unit": "utterances", "sampler": "instance_shuffle"}, 5),
        ({"size": 800, "unit": "seconds", "sampler": "buckets"}, 40),
    ],
)
def test_an_epoch_has_few_shapes(batching, most_shapes):
    """The clips are like LibriSpeech's: three in four last 12 to 17 s, and the rest 1 to 12 s."""
    rng = np.random.default_rng(0)
    durations = np.concatenate([rng.uniform(12, 17, 75_000), rng.uniform(1, 12, 25_000)])
    batches = plan_epoch(durations.tolist(), SamplerConfig(**batching), 0, 0)
    exact = [(len(batch), round(RATE * durations[batch].max())) for batch in batches]
    rounded = [(rows, round_size(samples, SAMPLE_STEP)) for rows, samples in exact]
    extra = np.prod(rounded, axis=1).sum() / np.prod(exact, axis=1).sum() - 1
    assert len(set(rounded)) <= most_shapes
    assert 0 < extra < 0.04


def test_the_memory_probe_allows_for_the_round_size(tmp_path):
    """Before rounding, 2 x 1.2 s is the most audio. After it, 3 x 0.79 s grows to 3 x 1.024 s."""
    run = make_trainer(tmp_path, "jasper", distributed=GPU)
    examples = run.data.dev
    many = [TrainingItem([examples[0]], 0, 0.79)] * 3
    long = [TrainingItem([examples[0]], 0, 1.2)] * 2
    run.data.source.plan = lambda epoch: [long, many]
    assert [step.items for step in run.data.source.largest_steps()] == [many]


def test_spec_augment_launches_no_more_for_more_clips():
    config = AugmentConfig(time_warp_frames=5, substitutions=3)
    totals = []
    for clips in (2, 16):
        features = torch.randn(clips, 50, 8, device="cuda")
        with counting() as counts:
            spec_augment(features, torch.full([clips], 50), config, list(range(clips)))
        totals.append(counts.operations.total())
    assert totals[0] == totals[1]
