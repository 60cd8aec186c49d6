"""Conformer-CTC that trains on windows of joined clips, each padded with silence to one length."""

import random

import torch
import torch.nn.functional as F

from asrlab.data.examples import make_item
from asrlab.models.conformer_ctc import model as conformer_ctc
from asrlab.models.preparation import BatchPreparer


class WindowPacker(BatchPreparer):
    def __init__(self, context, seconds):
        super().__init__(context)
        self.seconds = seconds

    def pack(self, items, seed):
        """Fill one window after another with the items, in a random order."""
        first, *others = random.Random(seed).sample(items, len(items))
        windows = [first]
        for item in others:
            longer = make_item(
                windows[-1].parts + item.parts, windows[-1].seed, self.context.augment
            )
            if longer.seconds <= self.seconds:
                windows[-1] = longer
            else:
                windows.append(item)
        return [window._replace(seconds=self.seconds) for window in windows]

    def training_batch(self, audio):
        size = self.seconds * self.context.frontend.rate
        samples = F.pad(audio.samples, (0, size - audio.samples.shape[1]))
        lengths = torch.full_like(audio.lengths, size)
        host_lengths = torch.full_like(audio.host_lengths, size)
        windows = audio._replace(samples=samples, lengths=lengths, host_lengths=host_lengths)
        return super().training_batch(windows)


class Model(conformer_ctc.Model):
    def batch_preparer(self, context):
        return WindowPacker(context, self.config.packed_seconds)
