"""The speed of U2's encoder and training step against ESPnet, and of the RNN-T loss."""

import random
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import torch
import torchaudio
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.utils.flop_counter import FlopCounterMode

from asrlab.core.config import merge
from asrlab.models.base import build_model
from asrlab.models.batch import Batch, pad_targets
from asrlab.models.config import family_config
from asrlab.models.transducer import model as transducer
from asrlab.models.u2 import model as u2
from asrlab.nn import linear
from asrlab.nn.layers import Dropout
from asrlab.nn.losses.ctc import Tokens
from asrlab.project.recipes import compose
from asrlab.stages.params import parse_params
from asrlab.training.distributed import DistributedContext
from asrlab.training.loader import MicroBatches
from asrlab.training.settings import TrainingSettings
from asrlab.training.step import TrainStep
from speed.timing import Row, Workload, compare, in_turns, peak_megabytes, require

CPU = torch.device("cpu")
MELS = 80
UNITS = 4233  # the characters of AISHELL-1, with the special tokens

_FRAMES_PER_SECOND = 100
_TOKENS_PER_SECOND = 3.3
_LR = 1e-5
_PEAK_MATRIX_SIZE = 2048

# ESPnet has no causal or even kernel, no layer norm in its convolution, and no dynamic chunks.
_AS_ESPNET = {
    "dynamic_chunks": False,
    "encoder": {"kernel": 9, "causal": False, "conv_norm": "batch"},
}

# The batch of the transducer's benchmark.
_RNNT_CLIPS = 8
_RNNT_FRAMES = 250
_RNNT_TOKENS = 60
_RNNT_UNITS = 500
_JOINT_WIDTH = 512


def random_batch(seconds: list[float], units: int = UNITS) -> Batch:
    """Return random features and texts for clips of these durations."""
    rng = random.Random(0)
    clips = [torch.randn(round(_FRAMES_PER_SECOND * duration), MELS) for duration in seconds]
    token_counts = [round(_TOKENS_PER_SECOND * duration) for duration in seconds]
    texts = [{"text": rng.choices(range(1, units), k=count)} for count in token_counts]
    lengths = torch.tensor([len(clip) for clip in clips])
    return Batch(pad_sequence(clips, batch_first=True), lengths, pad_targets(texts, CPU))


def spread_out(count: int) -> list[float]:
    """Return `count` clip durations, evenly spaced from 2 to 8 seconds."""
    return torch.linspace(2, 8, count).tolist()


def u2_rows() -> Iterator[Row]:
    """Compare encoder inference and a training step with ESPnet, at the size of `aishell_u2`."""
    ours, theirs, settings = u2_pair()
    for durations, repeats in (([5.0], 5), (spread_out(16), 1)):
        batch = random_batch(durations)
        our_encoder = partial(_encode, ours.encode, batch, repeats)
        their_encoder = partial(_encode, theirs.encoder, batch, repeats)
        work = f"Encoder inference, batch of {len(durations)}"
        yield compare(work, "ESPnet", 1.3, our_encoder, their_encoder, rounds=5)
    yield _training_row(ours, theirs, settings)


def u2_pair() -> tuple[u2.Model, Any, TrainingSettings]:
    """Return our U2++, ESPnet's with the same weights, and the settings to train them with."""
    from speed.espnet_u2 import EspnetU2

    params = parse_params(compose("aishell_u2", []))
    config = family_config("u2", merge(params.models["u2"], _AS_ESPNET))
    ours = cast(u2.Model, build_model("u2", config, MELS, {"text": UNITS})).eval()
    for name, weight in ours.named_parameters():
        if name.endswith("_bias"):  # attention's biases start at zero, which would hide a mix-up
            nn.init.normal_(weight, std=0.3)
    linear.pack_weights(ours)  # as loading a bundle does
    theirs = EspnetU2(ours, MELS).eval()
    _require_same_u2(ours, theirs)
    return ours, theirs, TrainingSettings(1, _LR, 1, optimizer=params.optimizer)


def _require_same_u2(ours: u2.Model, theirs: Any) -> None:
    """Stop unless both models give the same encoder frames, loss and first layer's gradient.

    ESPnet's convolutions see padding, so it gets a clip alone, or clips of one length.
    """
    batch = random_batch([2, 3])
    with torch.no_grad():
        our_frames = ours.encode(batch.features, batch.lengths).clip(0).frames
        first_clip = batch.features[:1, : int(batch.lengths[0])]
        their_frames = theirs.encoder(first_clip, batch.lengths[:1])[0]
    require(torch.allclose(our_frames, their_frames, atol=2e-3), "encoder frames")

    batch = random_batch([3, 3])
    our_loss = _without_dropout(ours)(batch).total
    our_results = _with_gradients(our_loss, [ours.get_parameter("encoder.first.weight")])
    their_loss = _without_dropout(theirs)(batch)
    their_results = _with_gradients(their_loss, [theirs.encoder.embed.conv[0].weight])
    ours.eval()
    theirs.eval()
    _require_close(our_results, their_results, 0.005, "U2's loss and gradient")


def _without_dropout(model: nn.Module) -> nn.Module:
    """Put `model` in training mode, but for its dropout layers, and return it."""
    for module in model.train().modules():
        if isinstance(module, Dropout | nn.Dropout):
            module.eval()
    return model


def _with_gradients(loss: Tensor, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Return `loss`, followed by its gradient with respect to each of `inputs`."""
    return (loss.detach(), *torch.autograd.grad(loss, inputs))


def _require_close(
    ours: Sequence[Tensor], theirs: Sequence[Tensor], tolerance: float, what: str
) -> None:
    """Stop unless each pair of tensors differs by under `tolerance`, relative to the norm."""
    for our_tensor, their_tensor in zip(ours, theirs, strict=True):
        require(bool((our_tensor - their_tensor).norm() < tolerance * their_tensor.norm()), what)


@torch.inference_mode()
def _encode(encoder: Callable[[Tensor, Tensor], object], batch: Batch, repeats: int) -> None:
    for _ in range(repeats):
        encoder(batch.features, batch.lengths)


def _training_row(ours: u2.Model, theirs: Any, settings: TrainingSettings) -> Row:
    """Time a whole optimiser step on each side, and add our share of the CPU's peak FLOP/s."""
    durations = spread_out(8)
    batch = random_batch(durations)
    work = MicroBatches([(batch, 1.0)], len(durations), sum(durations))
    our_step = partial(TrainStep(ours, settings, DistributedContext(CPU)).step, work, 1)
    config = settings.optimizer
    betas = (config.betas[0], config.betas[1])
    adam = torch.optim.Adam(theirs.parameters(), _LR, betas, config.epsilon, config.weight_decay)

    def their_step() -> None:
        theirs.train()(batch).backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), config.clip_norm or 0)
        adam.step()
        adam.zero_grad()

    row = compare("Training step, aishell_u2 size", "ESPnet", 1.4, our_step, their_step, rounds=4)
    rate = _count_flops(our_step) / row.details["seconds"]
    peak = _peak_flops_per_second()
    row.details |= {"gflops": rate / 1e9, "peak_gflops": peak / 1e9, "share_of_peak": rate / peak}
    return row


def _count_flops(step: Workload) -> int:
    """Return the floating-point operations in the matrix products and convolutions of `step`."""
    has_onednn = linear._AVAILABLE
    linear._AVAILABLE = False  # the counter does not know oneDNN's own operator
    with FlopCounterMode(display=False) as counter:
        step()
    linear._AVAILABLE = has_onednn
    return int(counter.get_total_flops())


@torch.no_grad()
def _peak_flops_per_second() -> float:
    """Return the best rate of a large matrix product, through torch's default or through oneDNN."""
    x = torch.randn(_PEAK_MATRIX_SIZE, _PEAK_MATRIX_SIZE)
    times = in_turns([lambda: x @ x, lambda: linear.linear(x, x, None)], rounds=5)
    return 2 * _PEAK_MATRIX_SIZE**3 / min(map(min, times))


def transducer_rows() -> Iterator[Row]:
    """Compare the time and memory of the joiner and pruned loss with torchaudio's exact loss.

    First, our loss with a band that prunes nothing must agree with torchaudio's.
    """
    pruned = _build_transducer({})
    unpruned = _build_transducer({"band": _RNNT_TOKENS + 1})
    frames = torch.randn(_RNNT_CLIPS, _RNNT_FRAMES, _JOINT_WIDTH, requires_grad=True)
    predictions = torch.randn(_RNNT_CLIPS, _RNNT_TOKENS + 1, _JOINT_WIDTH, requires_grad=True)
    lengths = torch.full((_RNNT_CLIPS,), _RNNT_FRAMES)
    ids = torch.randint(1, _RNNT_UNITS, (_RNNT_CLIPS, _RNNT_TOKENS))
    text = Tokens(ids, torch.full((_RNNT_CLIPS,), _RNNT_TOKENS))
    inputs = (frames, predictions, *unpruned.joint.parameters())

    def ours() -> None:
        loss, _ = pruned.transducer_loss(frames, predictions, lengths, text)
        loss.backward()
        pruned.zero_grad()

    def theirs() -> tuple[Tensor, ...]:
        hidden = (frames.unsqueeze(2) + predictions.unsqueeze(1)).tanh()
        logits = nn.functional.linear(hidden, unpruned.joint.weight, unpruned.joint.bias)
        loss = torchaudio.functional.rnnt_loss(
            logits, text.ids.int(), lengths.int(), text.lengths.int(), blank=0
        )
        return _with_gradients(loss, inputs)

    _, parts = unpruned.transducer_loss(frames, predictions, lengths, text)
    our_results = _with_gradients(parts["rnnt"], inputs)
    _require_close(our_results, theirs(), 0.01, "RNN-T with the widest band")
    row = compare("Transducer joint and loss", "torchaudio, full joint", 5, ours, theirs, rounds=3)
    yield row
    our_peak = peak_megabytes(ours)
    their_peak = peak_megabytes(theirs)
    details = {"megabytes": our_peak, "peer_megabytes": their_peak}
    yield Row("Transducer memory", row.peer, their_peak / our_peak, 4, details=details)


def _build_transducer(changes: dict[str, int]) -> transducer.Model:
    """Return a transducer with `changes` to its settings, and the same weights at every call."""
    torch.manual_seed(0)
    config = family_config("transducer", {"joint_width": _JOINT_WIDTH} | changes)
    return cast(transducer.Model, build_model("transducer", config, MELS, {"text": _RNNT_UNITS}))
