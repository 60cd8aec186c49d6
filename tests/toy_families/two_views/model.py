"""Conformer-CTC with a loss that draws the encodings of two views of a clip together."""

from asrlab.core.seeds import derive_seed
from asrlab.models.base import Losses
from asrlab.models.conformer_ctc import model as conformer_ctc
from asrlab.models.preparation import BatchPreparer


class TwoViews(BatchPreparer):
    def views(self, item):
        return [item, item._replace(seed=derive_seed(item.seed, "second view"))]


class Model(conformer_ctc.Model):
    def batch_preparer(self, context):
        return TwoViews(context)

    def forward(self, batch):
        encoded = self.encode_batch(batch)
        losses = self.losses(encoded, batch)
        distance = (encoded.frames[0::2] - encoded.frames[1::2]).square().mean()
        total = losses.total + self.config.consistency_weight * distance
        return Losses(total, {**losses.parts, "consistency": distance})
