"""Our training step beside a plain PyTorch loop on `torchaudio.models.Conformer`.

Both train a Conformer of the size of `librispeech_u2`'s under a CTC head, with AdamW, clipping and
autocast, on the same features. Both have seen every shape before they are timed, so the plain loop
pays nothing for the plans that cuDNN makes for new shapes. Ours has `training.cuda_graphs`.
"""

import random
from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F
import torchaudio
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pad_sequence

from asrlab.models.base import build_model, count_parameters
from asrlab.models.batch import Batch, pad_targets
from asrlab.models.config import family_config
from asrlab.training.config import OptimizerConfig, TrainingConfig
from asrlab.training.distributed import DistributedContext
from asrlab.training.loader import MicroBatches
from asrlab.training.settings import TrainingSettings
from asrlab.training.step import TrainStep
from gpu.measuring import GPU, Work, median_seconds, sized, start_afresh, training_dtype
from gpu.runner import Figure

_TARGET = 1.5
_MELS = 80
_UNITS = sized(5000, 20)
_WIDTH = sized(256, 32)
_FEED_FORWARD = sized(2048, 128)
_BLOCKS = sized(12, 1)
_HEADS = 4
_KERNEL = 15
_DROPOUT = 0.1
_LR = 1e-5
_CLIP_NORM = 5.0
_FRAMES_PER_SECOND = 100
_FRAMES_PER_TOKEN = 25
_MAX_SIZE_DIFFERENCE = 0.02  # between the two models' counts of parameters
_DEFAULT_ATTENTION = [
    SDPBackend.CUDNN_ATTENTION,
    SDPBackend.FLASH_ATTENTION,
    SDPBackend.EFFICIENT_ATTENTION,
    SDPBackend.MATH,
]


class PlainModel(nn.Module):
    """Convolutions that subsample by 4, torchaudio's Conformer, and a CTC head."""

    def __init__(self) -> None:
        super().__init__()
        self.subsample = nn.Sequential(
            nn.Conv2d(1, _WIDTH, 3, 2), nn.ReLU(), nn.Conv2d(_WIDTH, _WIDTH, 3, 2), nn.ReLU()
        )
        self.project = nn.Linear(_WIDTH * ((_MELS - 3) // 4), _WIDTH)
        self.conformer = torchaudio.models.Conformer(
            _WIDTH, _HEADS, _FEED_FORWARD, _BLOCKS, _KERNEL, _DROPOUT
        )
        for layer in self.conformer.conformer_layers:
            layer.self_attn.dropout = 0.0  # ours has no dropout on attention weights
        self.head = nn.Linear(_WIDTH, _UNITS)

    def forward(self, batch: Batch) -> Tensor:
        """Return the CTC loss per clip."""
        image = self.subsample(batch.features.unsqueeze(1))  # (batch, channels, time, bins)
        frames = self.project(image.transpose(1, 2).flatten(2))
        frames, lengths = self.conformer(frames, (batch.lengths - 3) // 4)
        log_probs = self.head(frames).log_softmax(dim=2).transpose(0, 1)
        text = batch.targets["text"]
        total = F.ctc_loss(log_probs, text.ids, lengths, text.lengths, reduction="sum")
        return total / len(lengths)


def figures() -> Iterator[Figure]:
    """Yield the speed of each side, and their ratio."""
    start_afresh()
    longest_clips = sized(range(810, 1660, 120), [40])  # in frames
    batches = [_random_batch(sized(64, 2), longest) for longest in longest_clips]
    ours, our_size = _our_loop(batches)
    plain, plain_size = _plain_loop(batches)
    if abs(our_size / plain_size - 1) > _MAX_SIZE_DIFFERENCE:
        raise RuntimeError(f"the models differ in size: {our_size} and {plain_size} parameters")
    our_seconds, plain_seconds = median_seconds([ours, plain], rounds=5)
    audio_seconds = sum(int(batch.lengths.sum()) for batch in batches) / _FRAMES_PER_SECOND
    for name, seconds, size in (
        ("our step, Conformer-CTC with CUDA graphs", our_seconds, our_size),
        ("plain loop, torchaudio's Conformer", plain_seconds, plain_size),
    ):
        yield Figure(name, audio_seconds / seconds, "audio s/s", details={"parameters": size})
    yield Figure("our speed over the plain loop's", plain_seconds / our_seconds, "times", _TARGET)


def _random_batch(clips: int, longest: int) -> Batch:
    """Return features of 90% to 100% of `longest` frames, as a bucket has, with random texts."""
    rng = random.Random(longest)
    lengths = [longest, *(rng.randint(longest * 9 // 10, longest) for _ in range(clips - 1))]
    features = pad_sequence([torch.randn(length, _MELS) for length in lengths], batch_first=True)
    texts = [{"text": rng.choices(range(1, _UNITS), k=n // _FRAMES_PER_TOKEN)} for n in lengths]
    return Batch(features.to(GPU), torch.tensor(lengths).to(GPU), pad_targets(texts, GPU))


def _our_loop(batches: Sequence[Batch]) -> tuple[Work, int]:
    """Return a function that takes a step on each batch, and the model's count of parameters."""
    encoder = {
        "width": _WIDTH,
        "heads": _HEADS,
        "feed_forward": _FEED_FORWARD,
        "blocks": _BLOCKS,
        "kernel": _KERNEL,
        "dropout": _DROPOUT,
        "subsampling_channels": [_WIDTH, _WIDTH],
        "macaron": True,
        "conv_first": False,
        "conv_norm": "batch",
        "positions": "none",
        "middle_block": None,
    }
    config = family_config("conformer_ctc", {"encoder": encoder})
    model = build_model("conformer_ctc", config, _MELS, {"text": _UNITS}).to(GPU)
    optimizer = OptimizerConfig(name="adamw", clip_norm=_CLIP_NORM)
    training = TrainingConfig(cuda_graphs=True)
    settings = TrainingSettings(1, _LR, 1, optimizer=optimizer, training=training, precision="auto")
    train_step = TrainStep(model, settings, DistributedContext(GPU))

    def loop() -> None:
        for batch in batches:
            train_step.step(MicroBatches([(batch, 1.0)], len(batch.features), 0), 1)

    return loop, count_parameters(model)


def _plain_loop(batches: Sequence[Batch]) -> tuple[Work, int]:
    """Return the same for the loop of PyTorch's guide to mixed precision."""
    model = PlainModel().to(GPU)
    optimizer = torch.optim.AdamW(model.parameters(), _LR)
    dtype = training_dtype()
    scaler = torch.GradScaler("cuda", enabled=dtype == torch.float16)

    def loop() -> None:
        for batch in batches:
            # With PyTorch's own choice of attention kernels, whatever asrlab has turned off.
            with sdpa_kernel(_DEFAULT_ATTENTION), torch.autocast("cuda", dtype):
                loss = model(batch)
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(model.parameters(), _CLIP_NORM)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

    return loop, count_parameters(model)
