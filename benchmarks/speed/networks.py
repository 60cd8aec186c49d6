"""The training step, the encoder and the transducer's loss."""

import random
from collections.abc import Iterator
from functools import partial
from typing import Any, cast

import torch
import torchaudio
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.flop_counter import FlopCounterMode

from asrlab.core.config import merge
from asrlab.models.base import build_model
from asrlab.models.batch import Batch, pad_targets
from asrlab.models.config import family_config
from asrlab.models.transducer import model as transducer
from asrlab.models.transducer.config import Config as TransducerConfig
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
from speed.timing import Row, compare, in_turns, peak_megabytes, require

CPU, MELS, UNITS = torch.device("cpu"), 80, 4233

# ESPnet has no causal or even kernel, no layer norm in its convolution, and no dynamic chunks.
_AS_ESPNET = {
    "dynamic_chunks": False,
    "encoder": {"kernel": 9, "causal": False, "conv_norm": "batch"},
}


def random_batch(seconds: list[float], units: int = UNITS) -> Batch:
    draw = random.Random(0)
    clips = [torch.randn(round(100 * length), MELS) for length in seconds]
    texts = [{"text": draw.choices(range(1, units), k=round(3.3 * length))} for length in seconds]
    lengths = torch.tensor([len(clip) for clip in clips])
    return Batch(pad_sequence(clips, batch_first=True), lengths, pad_targets(texts, CPU))


def spread_out(count: int) -> list[float]:
    return torch.linspace(2, 8, count).tolist()


def u2_pair() -> tuple[u2.Model, Any, TrainingSettings]:
    from speed.espnet_u2 import EspnetU2

    params = parse_params(compose("aishell_u2", []))
    config = family_config("u2", merge(params.models["u2"], _AS_ESPNET))
    ours = cast(u2.Model, build_model("u2", config, MELS, {"text": UNITS})).eval()
    for name, weight in ours.named_parameters():
        if name.endswith("_bias"):  # they start at zero, where a mix-up would not show
            torch.nn.init.normal_(weight, std=0.3)
    linear.pack_weights(ours)  # as loading a bundle does
    theirs = EspnetU2(ours, MELS).eval()
    _check_u2(ours, theirs)
    return ours, theirs, TrainingSettings(1, 1e-5, 1, optimizer=params.optimizer)


def _check_u2(ours: u2.Model, theirs: Any) -> None:
    """ESPnet's convolutions see padding, so it gets a clip alone, or clips of one length."""
    batch = random_batch([2, 3])
    with torch.no_grad():
        frames = ours.encode(batch.features, batch.lengths).clip(0).frames
        alone = theirs.encoder(batch.features[:1, :200], batch.lengths[:1])[0]
    require(torch.allclose(frames, alone, atol=2e-3), "encoder frames")
    batch, results = random_batch([3, 3]), []
    for model, first in ((ours, ours.encoder.first), (theirs, theirs.encoder.embed.conv[0])):
        for part in model.train().modules():
            if isinstance(part, Dropout | torch.nn.Dropout):
                part.eval()
        loss = ours(batch).total if model is ours else theirs(batch)
        results.append((loss.detach(), *torch.autograd.grad(loss, first.weight)))
        model.eval()
    for mine, wanted in zip(*results, strict=True):
        require(bool((mine - wanted).norm() < 0.005 * wanted.norm()), "U2's loss and gradient")


def u2_rows() -> Iterator[Row]:
    ours, theirs, settings = u2_pair()
    for clips in ([5.0], spread_out(16)):
        batch, repeats = random_batch(clips), 5 if len(clips) == 1 else 1
        sides = (
            partial(_encode, encode, batch, repeats) for encode in (ours.encode, theirs.encoder)
        )
        own, other = sides
        yield compare(f"Encoder inference, batch of {len(clips)}", "ESPnet", 1.3, own, other, 5)

    batch, config = random_batch(spread_out(8)), settings.optimizer
    step = partial(
        TrainStep(ours, settings, DistributedContext(CPU)).step,
        MicroBatches([(batch, 1.0)], 8, 40),
        1,
    )
    betas = (config.betas[0], config.betas[1])
    adam = torch.optim.Adam(theirs.parameters(), 1e-5, betas, config.epsilon, config.weight_decay)

    def their_step() -> None:
        theirs.train()(batch).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), config.clip_norm or 0)
        adam.step()
        adam.zero_grad()

    row = compare("Training step, aishell_u2 size", "ESPnet", 1.4, step, their_step, 4)
    rate, peak = _operations(step) / row.details["seconds"], _peak_rate()
    row.details |= {"gflops": rate / 1e9, "peak_gflops": peak / 1e9, "share_of_peak": rate / peak}
    yield row


@torch.inference_mode()
def _encode(encode: Any, batch: Batch, repeats: int) -> None:
    for _ in range(repeats):
        encode(batch.features, batch.lengths)


def _operations(step: Any) -> int:
    """In matrix products and convolutions. The counter does not know oneDNN's own operator."""
    usual, linear._AVAILABLE = linear._AVAILABLE, False
    with FlopCounterMode(display=False) as counter:
        step()
    linear._AVAILABLE = usual
    return int(counter.get_total_flops())


@torch.no_grad()
def _peak_rate() -> float:
    x = torch.randn(2048, 2048)
    times = in_turns([lambda: x @ x, lambda: linear.linear(x, x, None)], 5)
    return 2 * 2048**3 / min(map(min, times))


def transducer_rows() -> Iterator[Row]:
    def build(band: int) -> transducer.Model:
        torch.manual_seed(0)
        config = family_config("transducer", {"joint_width": 512, "band": band})
        return cast(transducer.Model, build_model("transducer", config, MELS, {"text": 500}))

    model, wide = build(TransducerConfig().band or 0), build(61)
    frames, predictions = (torch.randn(8, size, 512, requires_grad=True) for size in (250, 61))
    lengths = torch.full((8,), 250)
    text = Tokens(torch.randint(1, 500, (8, 60)), torch.full((8,), 60))

    def gradients(loss: Tensor) -> tuple[Tensor, ...]:
        return (loss.detach(), *torch.autograd.grad(loss, (frames, predictions, *weights)))

    def ours() -> None:
        model.transducer_loss(frames, predictions, lengths, text)[0].backward()
        model.zero_grad()

    def theirs() -> tuple[Tensor, ...]:
        hidden = (frames.unsqueeze(2) + predictions.unsqueeze(1)).tanh()
        logits = torch.nn.functional.linear(hidden, wide.joint.weight, wide.joint.bias)
        arguments = (text.ids.int(), lengths.int(), text.lengths.int())
        return gradients(torchaudio.functional.rnnt_loss(logits, *arguments, blank=0))

    weights = list(wide.joint.parameters())
    whole = gradients(wide.transducer_loss(frames, predictions, lengths, text)[1]["rnnt"])
    for mine, wanted in zip(whole, theirs(), strict=True):
        require(bool((mine - wanted).norm() < 0.01 * wanted.norm()), "RNN-T with the widest band")
    row = compare("Transducer joint and loss", "torchaudio, full joint", 5, ours, theirs, 3)
    yield row
    own, other = peak_megabytes(ours), peak_megabytes(theirs)
    details = {"megabytes": own, "peer_megabytes": other}
    yield Row("Transducer memory", row.peer, other / own, 4, details=details)
