"""The losses on a GPU, where they are Triton kernels, against independent forms on the CPU."""

import itertools

import pytest
import torch
import torch.nn.functional as F

import simulated_gpu
from asrlab.nn.kernels.guard import MAX_TOKENS
from asrlab.nn.losses.ctc import Tokens, ctc_loss
from asrlab.nn.losses.lattice import Arcs, lattice_loss
from asrlab.nn.losses.transducer import pruned_rnnt_loss, rnnt_loss
from asrlab.nn.masks import valid_mask

needs_real_gpu = pytest.mark.skipif(simulated_gpu.is_installed(), reason="too large to interpret")


@pytest.fixture(autouse=True)
def _no_plain_forms(monkeypatch):
    """Fail if a kernel falls back, since the plain form would pass these tests in its place."""

    def fail(guard, circumstance):
        pytest.fail(f"a kernel is not used {circumstance}")

    monkeypatch.setattr("asrlab.nn.kernels.guard.KernelGuard._warn", fail)


def random_targets(lengths, units):
    lengths = torch.tensor(lengths)
    longest = int(lengths.max())
    ids = torch.randint(1, units, (len(lengths), longest))
    return Tokens(ids * valid_mask(lengths, longest), lengths)


def evaluate(loss, device, inputs, frames, targets):
    """Return `loss(*inputs, frames, targets)` on `device` and its gradients, as CPU tensors.

    Each value of the loss has its own weight, so that gradients cannot be mixed up unnoticed.
    """
    inputs = [tensor.detach().to(device).requires_grad_() for tensor in inputs]
    values = loss(*inputs, torch.tensor(frames).to(device), targets.to(device))
    weights = torch.linspace(0.5, 1.5, values.numel()).view(values.shape).to(device)
    gradients = torch.autograd.grad((values * weights).sum(), inputs)
    return [tensor.detach().cpu().float() for tensor in (values, *gradients)]


def our_ctc(blank=0):
    return lambda logits, frames, targets: ctc_loss(logits.log_softmax(2), frames, targets, blank)


def torch_ctc(blank=0):
    def loss(logits, frames, targets):
        log_probs = logits.double().log_softmax(2).transpose(0, 1)
        lengths = targets.lengths
        return F.ctc_loss(log_probs, targets.ids, frames, lengths, blank, "none", True).mean()

    return loss


def torchaudio_rnnt(logits, frames, targets):
    functional = pytest.importorskip("torchaudio.functional")
    integers = (targets.ids.int(), frames.int(), targets.lengths.int())
    return functional.rnnt_loss(logits.float(), *integers, blank=0, reduction="none")


def pruned(band):
    def loss(acoustic, language, frames, targets):
        inputs = (acoustic, language)
        losses = pruned_rnnt_loss(
            lambda a, b: 3 * (a + b).tanh(), inputs, inputs, frames, targets, band
        )
        return torch.stack(losses)

    return loss


@pytest.mark.parametrize("blank", [0, 4])
def test_ctc_equals_torch_with_repeats_padding_and_empty_and_impossible_targets(blank):
    clips = [
        (9, [1, 2, 2, 1]),
        (5, [3, 3, 3]),  # only one path
        (4, [3, 3, 3]),  # none
        (3, []),
        (1, [2]),
    ]
    frames = [count for count, _ in clips]
    ids = torch.tensor([text + [0] * (6 - len(text)) for _, text in clips])
    targets = Tokens(ids, torch.tensor([len(text) for _, text in clips]))
    logits = 2 * torch.randn(len(clips), 11, 5)
    found = evaluate(our_ctc(blank), "cuda", [logits], frames, targets)
    wanted = evaluate(torch_ctc(blank), "cpu", [logits], frames, targets)
    torch.testing.assert_close(found, wanted, rtol=1e-5, atol=1e-5)
    assert not found[1][2].any()


def test_ctc_sums_over_all_paths_also_where_a_unit_is_ruled_out():
    text = [1, 1, 2]
    paths = [
        path
        for path in itertools.product(range(3), repeat=6)
        if [unit for unit, _ in itertools.groupby(path) if unit] == text
    ]

    def brute_force(scores, frames, targets):
        return -scores[0, range(6), torch.tensor(paths)].sum(dim=1).logsumexp(dim=0)

    scores = torch.randn(1, 6, 3)
    scores[0, 0, 0] = -torch.inf
    arguments = ([scores], [6], Tokens(torch.tensor([text]), torch.tensor([3])))
    found = evaluate(ctc_loss, "cuda", *arguments)
    torch.testing.assert_close(found, evaluate(brute_force, "cpu", *arguments))


@pytest.mark.parametrize("tokens", [[0, 0, 0], [0, 2, 0]])
def test_ctc_counts_a_clip_without_frames_as_zero(tokens):
    logits = torch.randn(3, 4, 5)
    loss, gradient = evaluate(our_ctc(), "cuda", [logits], [0, 0, 4], random_targets(tokens, 5))
    torch.testing.assert_close(loss, -logits.log_softmax(2)[2, :, 0].sum() / 3)
    assert not gradient[:2].any()


@pytest.mark.filterwarnings("ignore:All-NaN slice")  # from the interpreter
def test_a_nan_reaches_the_losses_so_that_the_batch_is_skipped():
    logits = torch.randn(1, 5, 3, 4)
    logits[0, 2] = torch.nan
    arguments = (torch.tensor([5]).to("cuda"), random_targets([2], 4).to("cuda"))
    logits = logits.to("cuda")
    assert our_ctc()(logits[:, :, 0], *arguments).isnan()
    assert rnnt_loss(logits, *arguments).isnan()


@pytest.mark.parametrize(
    ("frames", "tokens", "units"),
    [
        ([35], [17], 4),  # two warps of states, and two blocks of frames
        pytest.param([400, 371, 200, 64] * 8, [90, 127, 31, 64] * 8, 5000, marks=needs_real_gpu),
        pytest.param([900, 850, 300], [420, 255, 256], 29, marks=needs_real_gpu),
        pytest.param([2400], [MAX_TOKENS], 29, marks=needs_real_gpu),
    ],
)
def test_ctc_equals_torch_and_repeats_exactly(frames, tokens, units):
    arguments = (
        [torch.randn(len(frames), max(frames), units)],
        frames,
        random_targets(tokens, units),
    )
    found = evaluate(our_ctc(), "cuda", *arguments)
    wanted = evaluate(torch_ctc(), "cpu", *arguments)
    torch.testing.assert_close(found[0], wanted[0], rtol=1e-5, atol=0)
    # The scores are sums in float32, so their error grows with the number of frames.
    assert (found[1] - wanted[1]).norm() <= 1e-5 * max(frames) * wanted[1].norm()
    torch.testing.assert_close(evaluate(our_ctc(), "cuda", *arguments), found, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("frames", "tokens", "units", "dtype"),
    [
        ([7, 3, 1], [4, 5, 2], 9, torch.float32),
        ([3, 2], [1, 2], 600, torch.bfloat16),
        ([3, 2], [1, 2], 9, torch.float16),
        pytest.param([200, 150, 90], [70, 31, 64], 500, torch.float32, marks=needs_real_gpu),
        pytest.param([120, 100], [33, 20], 5000, torch.bfloat16, marks=needs_real_gpu),
    ],
)
def test_the_exact_transducer_loss_equals_torchaudio(frames, tokens, units, dtype):
    logits = (2 * torch.randn(len(frames), max(frames), max(tokens) + 1, units)).to(dtype)
    arguments = ([logits], frames, random_targets(tokens, units))
    loss, gradient = evaluate(rnnt_loss, "cuda", *arguments)
    wanted_loss, wanted_gradient = evaluate(torchaudio_rnnt, "cpu", *arguments)
    torch.testing.assert_close(loss, wanted_loss, rtol=1e-5, atol=1e-4)
    # torchaudio sums in float32, and both round the gradient to `dtype`.
    tolerance = 3e-5 * max(frames) + 2 * torch.finfo(dtype).eps
    assert (gradient - wanted_gradient).norm() <= tolerance * wanted_gradient.norm()


def test_the_lattice_sums_over_all_paths_and_leaves_out_the_padding():
    frames = [3, 4, 1, 2, 0, 0]
    tokens = [2, 0, 3, 1, 0, 2]  # the last clip has no path

    def brute_force(scores, frame_count, token_count):
        if not frame_count:
            return scores.sum() * 0 + (torch.inf if token_count else 0)
        arcs = frame_count + token_count
        path_scores = []
        for token_places in itertools.combinations(range(arcs - 1), token_count):
            is_token = torch.tensor([int(place in token_places) for place in range(arcs)])
            rows = is_token.cumsum(0) - is_token
            path_scores.append(scores[is_token, torch.arange(arcs) - rows, rows].sum())
        return -torch.stack(path_scores).logsumexp(0)

    def all_clips(scores, frames, targets):
        return torch.stack(list(map(brute_force, scores, frames.tolist(), tokens)))

    def ours(scores, frames, targets):
        return lattice_loss(Arcs(*scores.unbind(1)), frames, targets.lengths)[0]

    arguments = ([torch.randn(len(frames), 2, 5, 5)], frames, random_targets(tokens, 2))
    wanted = evaluate(all_clips, "cpu", *arguments)
    torch.testing.assert_close(evaluate(ours, "cuda", *arguments), wanted)
    torch.testing.assert_close(evaluate(ours, "cpu", *arguments), wanted)


@pytest.mark.parametrize(
    ("frames", "tokens", "units", "band"),
    [
        ([8, 2, 3], [5, 7, 0], 6, 3),  # the second text does not fit
        pytest.param([400, 300, 40, 9] * 4, [100, 63, 0, 120] * 4, 500, 5, marks=needs_real_gpu),
        pytest.param([700, 20], [MAX_TOKENS, 1500], 29, 5, marks=needs_real_gpu),
    ],
)
def test_the_pruned_and_simple_losses_equal_the_plain_ones_and_repeat_exactly(
    frames, tokens, units, band
):
    inputs = [torch.randn(len(frames), size, units) for size in (max(frames), max(tokens) + 1)]
    arguments = (inputs, frames, random_targets(tokens, units))
    found = evaluate(pruned(band), "cuda", *arguments)
    wanted = evaluate(pruned(band), "cpu", *arguments)
    # Where two bands of a frame hold the same paths to within rounding, either may be taken.
    tolerance = 1e-4 if simulated_gpu.is_installed() else 2e-2
    torch.testing.assert_close(found[0][0], wanted[0][0], rtol=tolerance, atol=0)
    torch.testing.assert_close(found[0][1], wanted[0][1], rtol=1e-5, atol=1e-4)
    for gradient, wanted_gradient in zip(found[1:], wanted[1:], strict=True):
        assert (gradient - wanted_gradient).norm() <= tolerance * wanted_gradient.norm()
    torch.testing.assert_close(evaluate(pruned(band), "cuda", *arguments), found, rtol=0, atol=0)


@needs_real_gpu
def test_offsets_pass_two_to_the_31():
    shape = (9, 500, 100, 5000)  # the last clip's logits reach past 2**31 entries
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB of free memory")
    logits = torch.randn(shape, dtype=torch.float16, device="cuda", requires_grad=True)
    frames = torch.full((9,), 500, device="cuda")
    targets = random_targets([99] * 9, 5000).to("cuda")
    loss = rnnt_loss(logits, frames, targets)[-1]
    last_logits = logits[-1:].detach().requires_grad_()
    alone = rnnt_loss(last_logits, frames[-1:], Tokens(targets.ids[-1:], targets.lengths[-1:]))[0]
    torch.testing.assert_close(loss, alone)
    gradient = torch.autograd.grad(loss, logits)[0][-1:]
    assert torch.equal(gradient, torch.autograd.grad(alone, last_logits)[0])
