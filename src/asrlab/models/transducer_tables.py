"""The tables of a transducer's beam search, on the model's device."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from asrlab.models.base import Transducer
from asrlab.models.precision import InferencePrecision
from asrlab.nn.devices import send
from asrlab.search.interface.network import Floats, Ids


class DeviceTables:
    """`TransducerTables` of the search interface, for padded (clips, time, width) `frames`.

    Frames, predictions and states stay on the device. Only indices go there, and a call waits for
    it once, to read the log-probabilities.
    """

    def __init__(
        self,
        model: Transducer,
        precision: InferencePrecision,
        frames: Tensor,
        block_count: int,
        block_frames: int,
    ) -> None:
        padded = F.pad(frames, (0, 0, 0, block_count * block_frames - frames.shape[1]))
        self._model = model
        self._precision = precision
        self._blocks = padded.reshape(-1, block_frames, frames.shape[2])

    @torch.inference_mode()
    def load(self, slot_count: int, slots: Ids, predictions: Floats, states: Floats) -> None:
        # A prediction is (1, width), as the predictor gives it and as it broadcasts over a block.
        self._predictions = self._blocks.new_empty(slot_count, 1, predictions.shape[1])
        self._states = self._blocks.new_empty(slot_count, *states.shape[1:])
        index = self._send(slots)
        self._predictions.index_copy_(0, index, self._send(predictions).unsqueeze(1))
        self._states.index_copy_(0, index, self._send(states))

    def predict_and_join(self, predictions: Ids, joins: Ids) -> Floats:
        with self._precision.heads():
            if predictions.size:
                self._predict(*self._send_rows(predictions))
            slots, blocks = self._send_rows(joins)
            frames = self._blocks.index_select(0, blocks)
            logits = self._model.join(frames, self._predictions.index_select(0, slots))
            return logits.log_softmax(dim=2).cpu().numpy()

    @torch.inference_mode()
    def read(self, slots: Ids) -> tuple[Floats, Floats]:
        index = self._send(slots)
        return self._predictions[index, 0].cpu().numpy(), self._states[index].cpu().numpy()

    def _predict(self, parents: Tensor, tokens: Tensor, targets: Tensor) -> None:
        """Feed each token after the state in its parent slot, and fill its target slot."""
        states = self._states.index_select(0, parents)
        predictions, states = self._model.predict(tokens.unsqueeze(1), states)
        self._predictions.index_copy_(0, targets, predictions)
        self._states.index_copy_(0, targets, states)

    def _send_rows(self, array: Ids) -> Sequence[Tensor]:
        """Return the rows of an array on the device. A GPU gets them in one copy."""
        if self._blocks.is_cpu:
            return [torch.from_numpy(row) for row in array]
        return self._send(np.ascontiguousarray(array)).unbind()

    def _send(self, array: Floats | Ids) -> Tensor:
        return send(torch.from_numpy(array), self._blocks.device)
