"""Feature matrices, losses and layers against their formulas, torch and torchaudio's loss."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchaudio

from asrlab.nn.attention import MultiHeadAttention
from asrlab.nn.clipped_cells import run_clipped_cell
from asrlab.nn.decoder import smoothed_loss
from asrlab.nn.encoders.conformer.config import Config as ConformerConfig
from asrlab.nn.encoders.conformer.model import Encoder
from asrlab.nn.feature_matrices import kaldi_mel_filters, liftered_dct, slaney_mel_filters
from asrlab.nn.layers import Dropout, MaskedBatchNorm, TimeConv, sinusoids
from asrlab.nn.linear import Linear, pack_weights
from asrlab.nn.losses.ctc import Tokens, best_path, ctc_loss, frames_needed
from asrlab.nn.losses.transducer import pruned_rnnt_loss, rnnt_loss
from asrlab.nn.masks import AttentionSpan, valid_mask
from asrlab.nn.recurrent import RecurrentLayer, build_recurrent_layer

FILTER_BANKS = [(40, 512, 16000), (80, 512, 16000), (23, 256, 8000), (40, 512, 11025)]


def triangles(positions, corners):
    """Return (positions, filters): filter i rises from corner i to i + 1, and falls to i + 2."""
    filters = [np.interp(positions, corners[i : i + 3], [0, 1, 0]) for i in range(len(corners) - 2)]
    return np.stack(filters, axis=1)


def assert_rounded_once(found, exact):
    """Require the float32 nearest to `exact`, which arithmetic in float32 would not give."""
    assert found.dtype == torch.float32
    np.testing.assert_allclose(found.numpy(), exact, rtol=2**-24, atol=1e-12)


@pytest.mark.parametrize(("mels", "fft_size", "rate"), FILTER_BANKS)
def test_kaldi_filters_are_triangles_on_the_mel_scale(mels, fft_size, rate):
    def to_mel(hertz):
        return 1127 * np.log(1 + hertz / 700)

    corners = np.linspace(to_mel(20), to_mel(rate / 2), mels + 2)
    wanted = triangles(to_mel(np.fft.rfftfreq(fft_size, 1 / rate)), corners)
    assert_rounded_once(kaldi_mel_filters(mels, fft_size, rate), wanted)


@pytest.mark.parametrize(("mels", "fft_size", "rate"), FILTER_BANKS)
def test_slaney_filters_are_triangles_of_unit_area_in_hertz(mels, fft_size, rate):
    """1 kHz is 15 mels. Below that the scale is linear, and above it 27 mels are a factor 6.4."""
    highest_mel = 15 + 27 * np.log(rate / 2 / 1000) / np.log(6.4)
    corner_mels = np.linspace(0, highest_mel, mels + 2)
    corners = 1000 * np.where(corner_mels < 15, corner_mels / 15, 6.4 ** ((corner_mels - 15) / 27))
    areas = (corners[2:] - corners[:-2]) / 2
    wanted = triangles(np.fft.rfftfreq(fft_size, 1 / rate), corners) / areas
    assert_rounded_once(slaney_mel_filters(mels, fft_size, rate), wanted)


@pytest.mark.parametrize(("mels", "cepstra"), [(23, 13), (40, 40)])
def test_the_dct_is_the_spectrum_of_the_mirrored_input_with_a_lifter(mels, cepstra):
    orders = np.arange(cepstra)
    mirrored = np.hstack([np.eye(mels), np.eye(mels)[:, ::-1]])
    half_sample_delay = np.exp(-1j * np.pi * orders / (2 * mels))
    dct = (np.fft.fft(mirrored)[:, :cepstra] * half_sample_delay).real
    dct /= np.linalg.norm(dct, axis=0)
    lifter = 1 + 11 * np.sin(np.pi * orders / 22)
    assert_rounded_once(liftered_dct(mels, cepstra), dct * lifter)


@pytest.mark.parametrize(
    ("frames", "tokens", "scale"),
    [([7, 3, 1], [4, 5, 2], 1), ([9, 9], [3, 1], 10), ([400, 250], [60, 11], 3)],
)
def test_transducer_loss_and_gradient_match_torchaudio(frames, tokens, scale):
    frames, tokens = torch.tensor(frames), torch.tensor(tokens)
    logits = (scale * torch.randn(len(frames), max(frames), max(tokens) + 1, 9)).requires_grad_()
    ids = torch.randint(1, 9, (len(frames), max(tokens))) * valid_mask(tokens, max(tokens))
    wanted = torchaudio.functional.rnnt_loss(
        logits, ids.int(), frames.int(), tokens.int(), blank=0, reduction="none"
    )
    found = rnnt_loss(logits, frames, Tokens(ids, tokens))
    torch.testing.assert_close(found, wanted, rtol=1e-5, atol=1e-4)
    gradients = [torch.autograd.grad(loss.sum(), logits)[0] for loss in (found, wanted)]
    torch.testing.assert_close(*gradients, rtol=5e-3, atol=1e-4)  # torchaudio sums in float32


def test_transducer_loss_of_no_text_is_that_of_all_blanks():
    logits = torch.randn(1, 5, 2, 4)
    found = rnnt_loss(logits, torch.tensor([4]), Tokens(torch.tensor([[0]]), torch.tensor([0])))
    torch.testing.assert_close(found[0], -logits.log_softmax(dim=3)[0, :4, 0, 0].sum())


def test_transducer_loss_takes_bfloat16_and_padding_beyond_the_longest_clip():
    logits = torch.randn(1, 6, 4, 5).bfloat16()
    frames = torch.tensor([4])
    tokens = torch.tensor([2])
    padded = rnnt_loss(logits, frames, Tokens(torch.tensor([[3, 1, 0]]), tokens))
    tight = rnnt_loss(logits[:, :4, :3].float(), frames, Tokens(torch.tensor([[3, 1]]), tokens))
    torch.testing.assert_close(padded, tight)


def transducer_inputs(frames, tokens):
    """Return random encoder and predictor logits for clips of these lengths, with their targets."""
    frames, tokens = torch.tensor(frames), torch.tensor(tokens)
    sizes = (max(frames), max(tokens) + 1)
    acoustic, language = (
        (2 * torch.randn(len(frames), size, 9)).requires_grad_() for size in sizes
    )
    ids = torch.randint(1, 9, (len(frames), max(tokens))) * valid_mask(tokens, max(tokens))
    return acoustic, language, frames, Tokens(ids, tokens)


def test_a_band_as_wide_as_the_text_gives_the_exact_loss_and_gradient():
    acoustic, language, frames, targets = transducer_inputs([30, 3, 1, 12], [11, 8, 2, 0])
    joints = [lambda a, b: 3 * (a + b).tanh(), torch.add]
    losses = pruned_rnnt_loss(
        joints[0], (acoustic, language), (acoustic, language), frames, targets, 12
    )
    for join, found in zip(joints, losses, strict=True):
        wanted = rnnt_loss(join(acoustic.unsqueeze(2), language.unsqueeze(1)), frames, targets)
        torch.testing.assert_close(found, wanted)
        gradients = (
            torch.autograd.grad(loss.sum(), (acoustic, language)) for loss in (found, wanted)
        )
        torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("band", [2, 3, 5])
def test_a_narrow_band_always_holds_a_path_and_never_more_than_all(band):
    for _ in range(20):
        frames = torch.randint(1, 15, (6,))
        tokens = (torch.rand(6) * (frames * (band - 1) + 1)).long().clamp(min=1).tolist()
        acoustic, language, frames, targets = transducer_inputs(frames.tolist(), tokens)
        found, exact = pruned_rnnt_loss(
            torch.add, *[(acoustic, language)] * 2, frames, targets, band
        )
        assert ((exact - 1e-3 <= found) & (found < 1000)).all()


def test_the_band_follows_a_clear_alignment_and_ignores_a_text_that_cannot_fit():
    acoustic, language = torch.zeros(2, 40, 22), torch.zeros(2, 21, 22)
    acoustic[..., 0] = 10
    acoustic[0, range(18, 38), range(1, 21)] = 20  # silence, and then a token in each frame
    targets = Tokens(torch.arange(1, 21).expand(2, -1), torch.tensor([20, 20]))
    frames = [40, 9]
    found, exact = pruned_rnnt_loss(
        torch.add, *[(acoustic, language)] * 2, torch.tensor(frames), targets, 3
    )
    assert found.tolist() == [pytest.approx(float(exact[0]), abs=0.01), 0]


@pytest.mark.parametrize(("blank_id", "text"), [(0, [1, 1, 2]), (2, [0, 0, 1])])
def test_ctc_loss_sums_over_all_paths(blank_id, text):
    log_probs = torch.randn(1, 5, 3).log_softmax(dim=2)
    paths = [
        path
        for path in itertools.product(range(3), repeat=5)
        if [token for token, _ in itertools.groupby(path) if token != blank_id] == text
    ]
    wanted = -torch.stack([log_probs[0, range(5), path].sum() for path in paths]).logsumexp(0)
    target = Tokens(torch.tensor([text]), torch.tensor([3]))
    torch.testing.assert_close(ctc_loss(log_probs, torch.tensor([5]), target, blank_id), wanted)
    assert frames_needed(text) == 4


@pytest.mark.parametrize(("blank_id", "text"), [(0, [1, 2, 1]), (2, [0, 1, 1, 0])])
def test_the_best_path_drops_repeats_blanks_and_padding(blank_id, text):
    path = torch.tensor([[0, 0, 1, 1, 2, 1, 0, 1]])
    valid = valid_mask(torch.tensor([7]), 8)
    ids, starts_token = best_path(F.one_hot(path).float(), valid, blank_id)
    assert ids[starts_token].tolist() == text


def test_smoothed_loss_follows_its_formula():
    log_probs = torch.randn(2, 3, 5).log_softmax(dim=2)
    wanted = 0
    for clip, step, token in [(0, 0, 3), (0, 1, 4), (0, 2, 0), (1, 0, 2), (1, 1, 0)]:
        target = torch.tensor([0.9 if unit == token else 0.1 / 4 for unit in range(5)])
        wanted += (target * (target.log() - log_probs[clip, step])).sum() / 2
    targets = Tokens(torch.tensor([[3, 4], [2, 0]]), torch.tensor([2, 1]))
    torch.testing.assert_close(smoothed_loss(log_probs, targets, 0.1), wanted)


def test_relative_attention_follows_its_formula():
    layer = MultiHeadAttention(8, 2, relative=True)
    x = torch.randn(1, 6, 8)
    torch.nn.init.normal_(layer.content_bias)
    torch.nn.init.normal_(layer.position_bias)
    query = layer.query(x[0])
    keys, values = layer.key_value(x[0]).chunk(2, dim=1)
    positions = layer.position(sinusoids(x))
    heads = []
    for h in (slice(0, 4), slice(4, 8)):
        scores = (query + layer.content_bias)[:, h] @ keys[:, h].T
        scores += (query + layer.position_bias)[:, h] @ positions[:, h].T
        heads.append((scores / 2).softmax(dim=1) @ values[:, h])
    found = layer(x, torch.ones(1, 1, 1, 6, dtype=torch.bool))[0]
    torch.testing.assert_close(found, layer.out(torch.cat(heads, dim=1)))


def test_lstm_layer_matches_torch():
    ours = RecurrentLayer("lstm", 5, 4, True).eval()
    x = torch.randn(1, 7, 5)
    theirs = torch.nn.LSTM(5, 4, batch_first=True, bidirectional=True)

    def reorder(rows):  # torch has the input gate first and the output gate last
        forget_gate, input_gate, output_gate, candidate = rows.detach().chunk(4)
        return torch.cat([input_gate, forget_gate, candidate, output_gate])

    for direction, suffix in enumerate(["l0", "l0_reverse"]):
        weights = {
            "weight_ih": ours.project.weight.chunk(2)[direction] / (1 + ours.norm.eps) ** 0.5,
            "weight_hh": ours.recurrent[direction].weight,
            "bias_ih": ours.norm.bias.chunk(2)[direction],
            "bias_hh": torch.zeros(16),
        }
        for name, rows in weights.items():
            getattr(theirs, f"{name}_{suffix}").data.copy_(reorder(rows))
    torch.testing.assert_close(ours(x, torch.tensor([7])), theirs(x)[0])


def test_the_standard_gru_matches_torch_on_packed_clips():
    ours = build_recurrent_layer("standard_gru", 5, 4, True).eval()
    theirs = torch.nn.GRU(5, 4, batch_first=True, bidirectional=True)
    for direction, suffix in zip(ours.directions, ["", "_reverse"], strict=True):
        for name, weight in direction.named_parameters():
            getattr(theirs, name + suffix).data.copy_(weight)
    x = torch.randn(2, 7, 5)
    lengths = torch.tensor([7, 3])
    packed = torch.nn.utils.rnn.pack_padded_sequence(ours.norm(x), lengths, batch_first=True)
    wanted, _ = torch.nn.utils.rnn.pad_packed_sequence(theirs(packed)[0], batch_first=True)
    valid = valid_mask(lengths, 7)
    torch.testing.assert_close(ours(x, lengths)[valid], wanted[valid])


@pytest.mark.parametrize("blocks", [1, 3], ids=["rnn", "gru"])
def test_the_clipped_cells_gradients_match_finite_differences(blocks):
    inputs = 15 * torch.randn(2, 2, 5, 3 * blocks)  # large enough to be clipped at both ends
    inputs[..., :-3] /= 15  # but the gates are not saturated
    weights = torch.randn(2, 3, 3 * blocks) / 10
    initial = torch.rand(2, 2, 3)
    arguments = [each.double().requires_grad_() for each in (inputs, weights, initial)]
    assert torch.autograd.gradcheck(run_clipped_cell, arguments)


def test_the_plain_rnn_is_clipped_and_shares_its_input_weights():
    layer = RecurrentLayer("rnn", 5, 4, True).eval()
    assert layer.project.weight.shape == (4, 5)
    assert layer(1e4 * torch.randn(1, 9, 5), torch.tensor([9])).max() == 24


@pytest.mark.parametrize(("stride", "dilation", "groups"), [(1, 1, 1), (2, 1, 1), (1, 2, 4)])
def test_time_conv_matches_conv1d(stride, dilation, groups):
    layer = TimeConv(4, 4, 5, stride=stride, dilation=dilation, groups=groups)
    x = torch.randn(2, 11, 4)
    wanted = F.conv1d(x.mT, layer.weight, layer.bias, stride, 2 * dilation, dilation, groups)
    torch.testing.assert_close(layer(x), wanted.mT)


def test_batch_norm_statistics_leave_padding_out():
    x = torch.randn(2, 6, 3)
    valid = valid_mask(torch.tensor([6, 2]), 6)
    ours, theirs = MaskedBatchNorm(3), torch.nn.BatchNorm1d(3)
    torch.testing.assert_close(ours(x, valid)[valid], theirs(x[valid]))
    torch.testing.assert_close(ours.running_var, theirs.running_var)


def test_batch_norm_by_sums_equals_picking_the_frames():
    x = torch.randn(2, 6, 4, 3, requires_grad=True)
    valid = valid_mask(torch.tensor([6, 2]), 6)
    first, second = MaskedBatchNorm(3), MaskedBatchNorm(3)
    weights = torch.randn(x.shape)
    outputs = first(x, valid), second._normalize_by_sums(x, valid)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, weights) for y in outputs))
    torch.testing.assert_close([*first.buffers()][:2], [*second.buffers()][:2])


def test_dropout_drops_its_share_and_keeps_the_mean():
    dropped = Dropout(0.2)(torch.ones(400_001))
    assert (dropped == 0).float().mean() == pytest.approx(0.2, abs=0.004)
    assert dropped.mean() == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("shape", [(256, 512), (512, 256)])
def test_the_fast_linear_layer_matches_torch(shape):
    layer = Linear(*shape)
    x = torch.randn(3, 20, shape[0], requires_grad=True)
    wanted = F.silu(F.linear(x, layer.weight, layer.bias))
    outputs = (layer(x, silu=True), wanted)
    inputs = (x, *layer.parameters())
    gradients = (torch.autograd.grad(y, inputs, wanted.detach()) for y in outputs)
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
    pack_weights(layer.eval())
    with torch.inference_mode():
        torch.testing.assert_close(layer(x, silu=True), wanted)


@pytest.mark.parametrize("positions", ["none", "absolute", "relative"])
def test_packed_frames_and_products_give_what_plain_layers_do(positions, monkeypatch):
    config = ConformerConfig(dropout=0.0, subsampling_channels=[64, 8], positions=positions)
    encoder = Encoder(config, 20)
    lengths = torch.tensor([2, 50, 31, 18])
    features = torch.randn(4, 50, 20) * valid_mask(lengths, 50).unsqueeze(2)
    results = []
    for _ in range(2):  # the second pass has both shortcuts turned off
        encoded = encoder(features, lengths)
        frames = (encoded.frames + encoded.middle)[valid_mask(encoded.lengths, 11)]
        results.append((frames, torch.autograd.grad(frames.sin().sum(), [*encoder.parameters()])))
        monkeypatch.setattr("asrlab.nn.packing._MIN_PADDING_SHARE", 1)
        monkeypatch.setattr("asrlab.nn.encoders.conformer.model._MIN_CHANNELS_FOR_MATMUL", 65)
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)


def test_a_span_allows_its_own_chunk_and_so_many_on_either_side():
    assert AttentionSpan(2, 1).mask(8, "cpu")[4].tolist() == [0, 0, 1, 1, 1, 1, 0, 0]
    assert AttentionSpan(2).mask(8, "cpu")[4].tolist() == [1, 1, 1, 1, 1, 1, 0, 0]
    assert AttentionSpan(1, 1, 2).mask(8, "cpu")[4].tolist() == [0, 0, 0, 1, 1, 1, 1, 0]
