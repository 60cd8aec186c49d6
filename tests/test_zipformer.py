"""The Zipformer encoder, against its formulas. Its two forms in `forms.py` have the rest."""

import math

import pytest
import torch
import torch.nn.functional as F

from asrlab import AsrlabError
from asrlab.models.base import build_model, count_parameters
from asrlab.models.config import family_config
from asrlab.nn.cache import Cache
from asrlab.nn.cache_batch import CacheBatch, batch_key
from asrlab.nn.encoders.base import build_encoder
from asrlab.nn.encoders.zipformer.layers import BiasNorm, hold_in_range, swoosh_l, swoosh_r
from asrlab.nn.encoders.zipformer.skipping import Skipping
from asrlab.nn.masks import AttentionSpan
from asrlab.nn.spec_augment import spec_augment
from asrlab.project.recipes import compose
from asrlab.stages.params import parse_entry, parse_params
from asrlab.training.model_setup import _blocks
from forms import CPU, SMALL_ZIPFORMER, build, configure
from trainers import finish, make_trainer

EVERY_RATE = [
    {"downsampling": 1, "width_share": 0.5, "kernel": 5},
    {"downsampling": 8, "width_share": 1.0, "kernel": 3, "blocks": 2},
    {"downsampling": 4, "width_share": 0.7, "kernel": 1},
    {"downsampling": 2, "width_share": 0.5, "kernel": 4},
]


def small_encoder(pad_left=False, **changes):
    """Return an encoder with every rate, whose weights are so large that each module counts."""
    section = SMALL_ZIPFORMER | {"width": 24, "stacks": EVERY_RATE} | changes
    encoder = build_encoder(configure("conformer_ctc", {"encoder": section}).encoder, 20, pad_left)
    for weight in encoder.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    return encoder.eval()


def plain_swoosh(x, shift, offset):
    return torch.log(1 + torch.exp(x.double() - shift)).to(x.dtype) - 0.08 * x - offset


def plain_distance(offset):
    compressed = math.copysign(48**0.5 * math.log(1 + abs(offset) / 48**0.5), offset)
    angle = math.atan(2 * math.pi * compressed / 48)
    pairs = [wave(n * angle) for n in range(1, 25) for wave in (math.cos, math.sin)]
    return [*pairs[:-1], 1.0]


def plain_block(block, x0):
    """Compute a block of two heads on one clip (time, width)."""
    steps = range(len(x0))
    projected = block.attention_weights.project(x0).split([64, 64, 8], dim=1)
    query, key, position_query = (part.unflatten(1, (2, -1)) for part in projected)
    distances = torch.tensor([[plain_distance(j - i) for j in steps] for i in steps])
    positions = block.attention_weights.position(distances).unflatten(2, (2, 4))
    scores = torch.einsum("ihc,jhc->hij", query, key) / 32**0.5
    scores += torch.einsum("ihc,ijhc->hij", position_query, positions) / 32**0.25
    weights = scores.softmax(dim=2)

    def feed_forward(module, x):
        return x + module.out(plain_swoosh(module.widen(x), 4, 0.035))

    def attend_and_convolve(attention, conv, x):
        values = attention.value(x).unflatten(1, (2, 12))
        x = x + attention.out(torch.einsum("hij,jhc->ihc", weights, values).flatten(1))
        taps = conv.depthwise
        y = F.conv1d(F.glu(conv.gate(x)).T, taps.weight, taps.bias, padding=1, groups=x.shape[1])
        return x + conv.out(plain_swoosh(y.T, 1, 0.313261687))

    x = feed_forward(block.first_feed_forward, x0)
    a, b, c = block.nonlinear_attention.project(x).chunk(3, dim=1)
    x = x + block.nonlinear_attention.out(c * (weights[0] @ (a.tanh() * b)))
    x = attend_and_convolve(block.first_attention, block.first_convolution, x)
    x = x0.lerp(feed_forward(block.second_feed_forward, x), block.middle_bypass.share)
    x = attend_and_convolve(block.second_attention, block.second_convolution, x)
    x = feed_forward(block.third_feed_forward, x)
    x = x * block.norm.log_scale.exp() / (x - block.norm.bias).square().mean(1, True).sqrt()
    return x0.lerp(x, block.bypass.share)


@torch.no_grad()
def test_a_stack_equals_its_formulas():
    stack = small_encoder().stacks[1]
    narrow = torch.randn(42, 16)
    before = F.pad(narrow, (0, 8))
    groups = torch.cat([before, before[-1].expand(6, -1)]).view(6, 8, 24)
    x = torch.einsum("gnc,n->gc", groups, stack.downsampling.logits.softmax(0))
    for block in stack.blocks:
        x = plain_block(block, x)
    wanted = before.lerp(x.repeat_interleave(8, dim=0)[:42], stack.bypass.share)
    padded = torch.cat([narrow, torch.randn(20, 16)])
    found = stack(padded[None], torch.tensor([42]), None)[0, :42]
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("swoosh", "shift", "offset"), [(swoosh_r, 1, 0.313261687), (swoosh_l, 4, 0.035)]
)
def test_the_activations_and_their_slopes(swoosh, shift, offset):
    x = torch.cat([torch.linspace(-8, 12, 81), torch.tensor([-300, 31, 300])]).requires_grad_()
    found = swoosh(x)
    wanted = plain_swoosh(x, shift, offset)
    torch.testing.assert_close(found, wanted)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, x.detach()) for y in (found, wanted)))


def test_a_held_weight_is_pushed_back_only_from_outside_its_range():
    weight = torch.tensor([0.1, 0.1, 0.5, 0.5, 1.2, 1.2], requires_grad=True)
    held = hold_in_range(weight, torch.tensor(0.2), 1.0)
    held.backward(torch.tensor([1.0, -1.0] * 3))
    assert held.equal(weight)
    assert weight.grad.tolist() == [-1, -1, 1, -1, 1, 1]


def test_the_norm_of_a_frame_at_its_bias_is_finite():
    assert not BiasNorm(4)(torch.zeros(4)).any()


@pytest.mark.parametrize(
    ("recipe", "units", "wanted", "tolerance"),
    [
        # icefall's count has a vector in each block that nothing uses.
        ("librispeech_zipformer", 500, 64_250_603 - 5_760, 0),
        ("default", 28, 504_188, 0.25),  # these two are the Conformers' counts
        ("mini_librispeech", 76, 884_444, 0.25),
    ],
)
def test_parameter_counts(recipe, units, wanted, tolerance):
    params = parse_params(compose(recipe, ["models.conformer_ctc.encoder.kind=zipformer"]))
    config = parse_entry(params, "models", params.model)
    with torch.device("meta"):
        model = build_model(params.model, config, params.features.dimension(16000), {"text": units})
    assert count_parameters(model) == pytest.approx(wanted, rel=tolerance, abs=0)


def test_the_recipe_masks_as_many_frames_as_icefall():
    """There a clip has ceil(0.15 T / 100) masks, of up to 0.15 T frames in all."""
    augment = parse_params(compose("librispeech_zipformer", [])).augment
    augment = augment.model_copy(update={"freq_masks": 0, "time_warp_frames": 0})
    lengths = torch.arange(1200, 1700).repeat(4)  # as most of LibriSpeech's
    features = torch.ones(len(lengths), 1700, 1)
    masked = spec_augment(features, lengths, augment, list(range(len(lengths)))) == 0
    counts = (0.0015 * lengths).ceil()
    published = lengths * (1 - (1 - 0.075 / counts) ** counts)  # masks may overlap
    assert float(masked.sum()) == pytest.approx(float(published.sum()), rel=0.06)


@pytest.mark.parametrize("causal", [False, True])
@torch.no_grad()
def test_a_clip_gives_the_same_at_any_length_in_a_batch(causal):
    encoder = small_encoder(causal=causal)
    lengths = torch.tensor([1, 11, 14, 15, 21, 26, 39, 40, 75])
    clips = [torch.randn(length, 20) for length in lengths]
    together = encoder(torch.nn.utils.rnn.pad_sequence(clips, batch_first=True), lengths)
    assert together.lengths.tolist() == [1, 1, 1, 2, 3, 4, 8, 8, 17]
    for row, clip in enumerate(clips):
        alone = encoder(clip[None], lengths[row, None])
        torch.testing.assert_close(together.clip(row).frames, alone.frames, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("chunk", "left_chunks", "pad_left"),
    [(1, 6, True), (1, 0, False), (3, 1, False), (4, None, True)],
)
@torch.no_grad()
def test_a_stream_equals_the_masked_pass_whatever_the_chunk(chunk, left_chunks, pad_left):
    """Chunks of 1 and 3 do not line up with the slow stacks' frames, or complete none of them."""
    encoder = small_encoder(pad_left, causal=True)
    span = AttentionSpan(chunk, left_chunks)
    features = torch.randn(1, 110, 20)
    packets = features.tensor_split([0, 3, 12, 16, 20, 24, 28, 61, 65, 69, 101], dim=1)
    cache = Cache()
    frames = []
    for packet in packets:
        cache.final = packet is packets[-1]
        frames.append(encoder.stream(packet, cache, span))
    whole = encoder(features, torch.tensor([110]), span).frames
    assert whole.shape[1] == (27 if pad_left else 25)
    torch.testing.assert_close(torch.cat(frames, dim=1), whole, atol=1e-4, rtol=0)


@torch.no_grad()
def test_streams_share_a_batch_only_if_their_slow_stacks_are_in_step():
    encoder = small_encoder(pad_left=True, causal=True)
    span = AttentionSpan(1, 9)
    ages = [1, 13, 14]
    clips = [torch.randn(1, 4 * (age + 5), 20) for age in ages]
    caches = [Cache() for _ in ages]
    for clip, cache in zip(clips, caches, strict=True):
        encoder.stream(clip[:, :-20], cache, span)
    young, old, out_of_step = (batch_key(cache, True) for cache in caches)
    assert young == old != out_of_step
    frames = []
    for packet in torch.cat([clip[:, -20:] for clip in clips[:2]]).split(4, dim=1):
        batch = CacheBatch(caches[:2], CPU)
        frames.append(encoder.stream(packet, batch, span))
        batch.write_back()
    for found, clip in zip(torch.cat(frames, dim=1), clips, strict=False):
        wanted = encoder(clip, torch.tensor([clip.shape[1]]), span).frames[0, -5:]
        torch.testing.assert_close(found, wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("step", "wanted", "least_share"),
    [
        (0, [0.5, 0.2, 0.2, 0.2, 0.1, 0.1, 0.5], 0.9),
        (20, [0, 0.05, 0.05, 0.05, 0.01, 0.01, 0.07], 0.76),
        (500, [0, 0, 0, 0, 0, 0, 0.07], 0.2),
    ],
)
def test_skipping_fades_as_published(step, wanted, least_share):
    skipping = Skipping(100, downsampling=4, width=8, unmasked=4)
    skipping.set_step(step)
    clips = torch.zeros(20_000, 1, 8)
    skipped = [1 - float(kept.mean()) for kept in skipping.draw_parts(clips)]
    assert skipped == pytest.approx(wanted, abs=0.012)
    assert float(skipping.least_bypass_share) == pytest.approx(least_share)
    zeroed = 1 - skipping.draw_channels(clips).float().mean(dim=(0, 1))
    assert zeroed.tolist() == pytest.approx([0] * 4 + [0.125] * 2 + [0.23] * 2, abs=0.012)
    assert skipping.eval().draw_channels(clips) is None
    assert not any(skipping.draw_parts(clips))


def test_the_published_way_to_train_it_resumes_exactly(tmp_path):
    def trainer():
        return make_trainer(
            tmp_path,
            "conformer_ctc",
            {"encoder": SMALL_ZIPFORMER | {"skip_steps": 10}},
            optimizer={"name": "scaled_adam"},
            training={"consistency": {"weight": 0.2, "warmup_steps": 5}, "recompute": True},
            selection={"evaluate": "never"},
        )

    unbroken = finish(trainer())
    least_share = unbroken.model.encoder.stacks[0].skipping.least_bypass_share
    assert float(least_share) == pytest.approx(0.55)  # the last of six steps comes after five
    unbroken.checkpoints.remove_except("step", {3})
    resumed = trainer()
    assert resumed.resume()
    assert resumed.state.step == 3
    resumed.run()
    states = (run.train_step.state() for run in (unbroken, resumed))
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_compiling_and_recomputing_go_block_by_block():
    encoder = build("u2-zipformer").encoder
    assert list(_blocks(encoder)) == [block for stack in encoder.stacks for block in stack.blocks]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"stacks": [{}, {"downsampling": 3}]}, r"stacks.1.downsampling: 3 is not valid"),
        ({"stacks": [{"width_share": 0.5}] * 3}, "must have a width_share of 1"),
        ({"stacks": [{}, {}]}, r"middle_stack must be below the number of stacks \(2\)"),
        ({"stacks": [{"kernal": 3}]}, "did you mean 'models.u2.encoder.stacks.0.kernel'"),
    ],
)
def test_a_mistake_in_its_section_is_named(section, message):
    with pytest.raises(AsrlabError, match=message):
        family_config("u2", {"encoder": {"kind": "zipformer"} | section})
